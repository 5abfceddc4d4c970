"""DST.partial: where a new dataset lives until it is whole, and from where a job resumes.

lock             held by the job that is at work
conversion.json  the key of that job, or null if it cannot be resumed
units/N.zip      the checkpoint of each finished unit
draft/           the new dataset
replaced/        an old dataset that the first release moved aside

Where DST is a mount point, the folder is inside it, as .rlds-bridge/partial.
"""

import contextlib
import errno
import functools
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.text import warn
from rlds_bridge.formats.own_files import FILES, describe_files
from rlds_bridge.formats.provenance import PROVENANCE, UNFINISHED, write_provenance
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.index.fingerprint import Fingerprint
from rlds_bridge.jobs.destination import LINK_FILES, is_vacant, replaceable_files
from rlds_bridge.storage.files import read_json
from rlds_bridge.storage.locks import exclusive_lock
from rlds_bridge.storage.replacement import WORK_FOLDER, settle_if_interrupted
from rlds_bridge.storage.trees import files_under
from rlds_bridge.storage.writing import sync_folder, write_json

_VERSION = 1  # of conversion.json
_LOCK = "lock"
_KEY_FILE = "conversion.json"
_OWN_NAMES = ("replaced", "draft", "units", _KEY_FILE, _LOCK)  # in the order in which they are removed


@dataclass(frozen=True)
class Staging:
    """The staging folder of one job."""

    destination: Path
    family: str
    """The name, in the registry, of the format that is written."""
    overwrite: bool
    fingerprint: Fingerprint | None = None
    """Of the job's data, options and code. Without one, its work is not saved."""
    is_link: bool = False
    appends: bool = False
    """Whether the draft will have all that the destination has."""

    @property
    def key(self) -> str | None:
        """What a job must share with this one to go on from its work. None if none can."""
        return self.fingerprint.digest if self.fingerprint and not self.fingerprint.blind_spots else None

    @functools.cached_property
    def folder(self) -> Path:
        if _is_cut_off_from_parent(self.destination):
            return self.destination / WORK_FOLDER / "partial"
        return self.destination.with_name(self.destination.name + UNFINISHED)

    @property
    def draft(self) -> Path:
        return self.folder / "draft"

    @property
    def replaced(self) -> Path:
        return self.folder / "replaced"

    def checkpoint(self, unit: int) -> Path:
        return self.folder / "units" / f"{unit}.zip"

    def write_provenance(self, provenance: Mapping[str, Any]) -> None:
        """Keep with the draft how it was made, and which files it has. This is the last file to be written."""
        files: dict[str, object] = {FILES: describe_files(self.draft)}
        if self.is_link:
            files[LINK_FILES] = sorted({*files_under(self.draft), PROVENANCE})
        write_provenance(self.draft, {"key": self.key, **provenance, **files})

    def check_destination(self) -> set[str]:
        """The files that the draft may replace. Raises if the destination holds what must stay."""
        destination = self.destination
        if is_vacant(destination):
            return set()
        files = replaceable_files(destination, self.family, is_link=self.is_link)
        # A kill between publishing and tidying up leaves this job's own output there.
        keys = {_read_key(self.folder / _KEY_FILE), _read_key(destination / PROVENANCE)}
        if not (self.overwrite or (self.key and keys == {self.key})):
            raise ConfigError(f"{destination} exists. Pass --overwrite to replace it, or choose another folder.")
        if (
            not (self.appends or self.is_link)
            and (count := len(read_json(destination / PROVENANCE).get("episodes", ()))) > 1
        ):
            raise ConfigError(
                f"{destination / PROVENANCE} lists episodes from {count} sources, which one job cannot make again, so "
                "they are never replaced. Choose another folder, or remove this one yourself."
            )
        return files


@contextlib.contextmanager
def open_staging(staging: Staging, sources: Sequence[DatasetReader]) -> Iterator[Staging]:
    """The staging folder, locked, with an empty draft and any checkpoints that still hold.

    It is removed afterwards, unless the job failed and can be resumed. What a kill leaves, the next job clears.
    """
    _check_apart(staging, sources)
    with _locked(staging):
        succeeded = False
        try:
            _put_back_replaced(staging)
            settle_if_interrupted(staging.destination)
            staging.check_destination()
            _prepare(staging)
            if staging.fingerprint and staging.fingerprint.blind_spots:
                warn(
                    "If this job is interrupted, it cannot be resumed, since a change in its code might go unseen: "
                    f"{'; '.join(staging.fingerprint.blind_spots)}. Read such input outside the function, so that "
                    "its content is captured, or vouch for a recipe by setting its `version`.",
                    stacklevel=5,
                )
            yield staging
            succeeded = True
        finally:
            _put_back_replaced(staging)
            if succeeded or not _is_resumable(staging):
                _remove(staging, _OWN_NAMES)


def is_free(path: Path) -> bool:
    """Whether nothing is at `path`, or an empty folder."""
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def _is_cut_off_from_parent(folder: Path) -> bool:
    """Whether a folder exists, and what is written beside it could not be moved into it."""
    if not folder.is_dir():
        return False
    try:
        os.rename(folder / ".no such file", folder.parent / ".no such file")
    except OSError as error:
        if error.errno == errno.EXDEV:  # Linux checks this first, and so tells of bind mounts too
            return True
    return folder.is_mount() or not os.access(folder.parent, os.W_OK)


def _check_apart(staging: Staging, sources: Sequence[DatasetReader]) -> None:
    destination = staging.destination
    folders = [reader.path for reader in sources]
    # A link's files are elsewhere.
    folders += [
        shard.file.path.parent for reader in sources for shard in reader.shards[:1] if shard.path != reader.path
    ]
    for folder in folders:
        if not isinstance(folder, Path):
            continue
        source = folder.resolve()
        is_inside = source.is_relative_to(destination) or source.is_relative_to(staging.folder)
        if is_inside or destination.is_relative_to(source):
            raise ConfigError(
                f"{destination} and the source {source} lie one inside the other. Choose a folder beside it."
            )


@contextlib.contextmanager
def _locked(staging: Staging) -> Iterator[None]:
    folder = staging.folder
    names = {path.name for path in folder.glob("[!.]*")}
    is_ours = _LOCK in names and names <= set(_OWN_NAMES)
    if folder.is_file() or (names and not is_ours):
        raise ConfigError(f"{folder} is in the way, and is not ours. Move it.")
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        stack.callback(_remove_if_empty, folder)  # once the lock is closed: NFS keeps an open file in its folder
        try:
            stack.enter_context(exclusive_lock(folder / _LOCK, wait=False))
        except (BlockingIOError, FileNotFoundError):
            raise ConfigError(
                f"Another conversion or merge is writing {staging.destination}. Wait for it, or stop it."
            ) from None
        yield


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):  # it has checkpoints, or another job has begun in it
        folder.rmdir()
        if folder.parent.name == WORK_FOLDER:
            folder.parent.rmdir()


def _put_back_replaced(staging: Staging) -> None:
    """Return a dataset that was moved aside, if the draft never took its place."""
    if not (staging.replaced.exists() and staging.draft.exists()):
        return
    if not is_free(staging.destination):
        raise ConfigError(
            f"{staging.replaced} is the dataset that was at {staging.destination} when a job was interrupted, and "
            "something else is there now. Move or remove one of them."
        )
    os.rename(staging.replaced, staging.destination)
    sync_folder(staging.destination.parent)


def _prepare(staging: Staging) -> None:
    """Keep the earlier work if it is this job's, and otherwise clear it or refuse."""
    key_file = staging.folder / _KEY_FILE
    if staging.key is None or _read_key(key_file) != staging.key:
        if _is_resumable(staging) and staging.is_link and not read_json(key_file).get("is_link"):
            raise ConfigError(f"{staging.folder} holds an unfinished conversion. Finish it, or choose another folder.")
        if _is_resumable(staging) and not staging.overwrite:
            raise ConfigError(
                f"{staging.folder} holds an unfinished conversion with other options or data, or from another version. "
                "Repeat that command to resume it, or pass --overwrite to start again."
            )
        if key_file.exists():
            warn(f"The work in {staging.folder} cannot be resumed, so this job starts again.", stacklevel=6)
        _remove(staging, ["units"])
    _remove(staging, ["replaced", "draft"])
    write_json(key_file, {"version": _VERSION, "key": staging.key, "is_link": staging.is_link})
    staging.checkpoint(0).parent.mkdir(exist_ok=True)
    staging.draft.mkdir()


def _is_resumable(staging: Staging) -> bool:
    """Whether the folder holds checkpoints that some job could go on from."""
    return _read_key(staging.folder / _KEY_FILE) is not None and any(staging.folder.glob("units/*.zip"))


def _read_key(path: Path) -> object:
    return read_json(path).get("key") if path.exists() else None


def _remove(staging: Staging, names: Sequence[str]) -> None:
    for name in names:
        path = staging.folder / name
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
