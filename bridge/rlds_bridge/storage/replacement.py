"""Replacing a dataset's files by those of a draft, in their folder. Any other file there stays as it is.

    .rlds-bridge/incoming/          the draft
    .rlds-bridge/replacement.json   which files go, while they move
    .rlds-bridge/outgoing/          the old files, as they are moved out
    .rlds-bridge/replaced/          the same, once all are

The file that makes the folder a dataset leaves first and arrives last, so nothing ever opens a mixture. Where the
disk allows, a stand-in shows the new dataset during those moves. After a kill, `settle` finishes or cancels them.
"""

import contextlib
import os
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.storage import stand_in
from rlds_bridge.storage.files import read_json
from rlds_bridge.storage.trees import files_under, folders_of, make_folders, remove_empty_folders, sync_folders
from rlds_bridge.storage.writer_lock import writer_lock
from rlds_bridge.storage.writing import sync_folder, write_json

WORK_FOLDER = ".rlds-bridge"
"""In a dataset's folder, what is ours and no part of the dataset."""
INCOMING = f"{WORK_FOLDER}/incoming"
"""Where a draft may be written, under the `writer_lock`. `settle` removes one that was never used."""
_OUTGOING = f"{WORK_FOLDER}/outgoing"
_REPLACED = f"{WORK_FOLDER}/replaced"
_PLAN = f"{WORK_FOLDER}/replacement.json"
_VERSION = 1


class Replacement(NamedTuple):
    """The content of replacement.json. All paths are within the dataset's folder."""

    old: Sequence[str]
    """The files that go."""
    marker: str
    """The file that makes the folder a dataset."""
    keep_in: str | None = None
    """The new folder that the old files are kept in. Without one, they are deleted."""


def replace_files(root: Path, draft: Path, replacement: Replacement) -> None:
    """Move the draft's files into `root`, in place of the old ones. The caller holds the `writer_lock`."""
    new = files_under(draft)
    others = set(files_under(root, skip=[WORK_FOLDER])).difference(replacement.old)
    _check_room(root, new, replacement.old, others)
    (root / WORK_FOLDER).mkdir(exist_ok=True)
    try:
        sync_folders(draft, new)
        if draft != root / INCOMING:
            os.rename(draft, root / INCOMING)
        write_json(root / _PLAN, {"version": _VERSION, **replacement._asdict()}, indent=None)
        shown = {name: f"{root}/{name}" for name in others} | {name: f"{root}/{INCOMING}/{name}" for name in new}
        if not stand_in.put_in_place(root, shown):
            _move_files(root)
        settle(root)
    except BaseException:
        settle(root)
        raise


def settle(root: Path) -> bool:
    """Finish a replacement that shows already, or cancel one that does not. True if one was finished.

    The caller holds the `writer_lock`.
    """
    root = root.resolve()  # the stand-in's other half is beside the real folder, not beside a link to it
    finished = stand_in.is_stand_in(root)
    if finished:
        if (stand_in.aside(root) / _PLAN).exists():
            _move_files(stand_in.aside(root))
        stand_in.take_away(root)
    elif (root / _PLAN).exists():
        finished = (root / _REPLACED).exists() or not (root / _read_plan(root).marker).exists()
        if finished:
            _move_files(root)
    stand_in.remove(root)
    (root / _PLAN).unlink(missing_ok=True)
    for folder in (root / INCOMING, root / _OUTGOING):
        if folder.exists():
            shutil.rmtree(folder)
    for leftover in (root / WORK_FOLDER).glob(".*.draft"):
        leftover.unlink()
    with contextlib.suppress(OSError):
        (root / WORK_FOLDER).rmdir()
    return finished


def settle_if_interrupted(root: Path) -> None:
    """`settle` for a caller without the lock. It touches only a folder in which a replacement was under way."""
    if (root / _PLAN).exists() or stand_in.is_stand_in(root):
        with writer_lock(root):
            settle(root)


def _check_room(root: Path, new: Sequence[str], old: Sequence[str], others: Collection[str]) -> None:
    """Raise for whatever would stop the moves halfway."""
    folders = folders_of([*new, *old])
    for name in (*new, *folders):
        if name in others or (name not in folders and os.path.isdir(f"{root}/{name}")):
            kind = "a symbolic link" if (root / name).is_symlink() else "not a part of the dataset"
            raise ConfigError(f"{root / name} is {kind}, and is in the way. Move it, or write to another folder.")
    for folder in (root / name for name in folders):
        if folder.exists() and (folder.stat().st_dev != root.stat().st_dev or not os.access(folder, os.W_OK)):
            raise ConfigError(f"{folder} is read-only, or on another disk than {root}. Write to another folder.")


def _move_files(root: Path) -> None:
    """Carry out the plan, from wherever an earlier attempt stopped."""
    old, marker, keep_in = _read_plan(root)
    incoming = root / INCOMING
    if incoming.exists():
        if not (root / _REPLACED).exists():
            _move(root, root / _OUTGOING, [marker] if marker in old else [])
            _move(root, root / _OUTGOING, old)
            remove_empty_folders(root, old)
            os.rename(root / _OUTGOING, root / _REPLACED)
            sync_folder(root / WORK_FOLDER)
        _move(incoming, root, [name for name in files_under(incoming) if name != marker])
        _move(incoming, root, [marker])
        shutil.rmtree(incoming)
    if (root / _REPLACED).exists() and keep_in:
        make_folders(root, [keep_in])
        os.rename(root / _REPLACED, root / keep_in)
        sync_folders(root, [keep_in])
    elif (root / _REPLACED).exists():
        shutil.rmtree(root / _REPLACED)
    (root / _PLAN).unlink()


def _move(source: Path, target: Path, names: Sequence[str]) -> None:
    """Move those of the files that have not moved yet."""
    make_folders(target, names)
    for name in names:
        with contextlib.suppress(FileNotFoundError):
            os.rename(f"{source}/{name}", f"{target}/{name}")
    sync_folders(target, names)
    sync_folders(source, names)


def _read_plan(root: Path) -> Replacement:
    content = read_json(root / _PLAN)
    if (version := content.pop("version", None)) != _VERSION:
        raise DataError(f"{root / _PLAN} has version {version!r}, and {_VERSION} is known. Upgrade rlds-bridge.")
    plan = Replacement(**content)
    for name in (*plan.old, plan.marker, plan.keep_in or ""):
        if name.startswith("/") or ".." in name.split("/"):
            raise DataError(f"{root / _PLAN} names {name!r}, which is outside the dataset. Remove that file.")
    return plan
