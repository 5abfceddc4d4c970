"""What a dataset was before each edit in place. It is kept in the dataset's folder until the user purges it.

    .rlds-bridge/history/N/       the whole dataset before edit N, which opens as any other does
    .rlds-bridge/history/N.json   what that edit did
    .rlds-bridge/edited           an empty file, whose time is that of the last edit or undo

A file that an edit did not change is a hard link in both, and takes no room.
"""

import contextlib
import datetime
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rlds_bridge.core.errors import DataError
from rlds_bridge.storage.files import read_json
from rlds_bridge.storage.replacement import WORK_FOLDER
from rlds_bridge.storage.trees import files_under
from rlds_bridge.storage.writing import write_json

_HISTORY = f"{WORK_FOLDER}/history"
_EDITED = f"{WORK_FOLDER}/edited"
_VERSION = 1


@dataclass(frozen=True)
class Revision:
    """One edit."""

    number: int
    time: str
    changes: Sequence[str]
    """Sentences on what it did."""
    files: dict[str, list[int]]
    """Those of its result, as `own_files.describe_file` has them. An undo takes away no other."""

    @property
    def folder(self) -> str:
        """Where, within the dataset's folder, the dataset from before it is."""
        return f"{_HISTORY}/{self.number}"

    @property
    def tombstone(self) -> str:
        """The folder whose existence makes this revision void, so that half of it is never brought back."""
        return f"{self.folder}.gone"


def revisions(root: Path) -> list[Revision]:
    """The edits that can be undone, the oldest first."""
    found = []
    for path in (root / _HISTORY).glob("[0-9]*.json"):
        # Without its folder, the edit was killed before it took effect.
        if path.with_suffix("").is_dir() and not path.with_suffix(".gone").exists():
            content = read_json(path)
            if (version := content.pop("version", None)) != _VERSION:
                raise DataError(f"{path} has version {version!r}, and {_VERSION} is known. Upgrade rlds-bridge.")
            found.append(Revision(**content))
    return sorted(found, key=lambda revision: revision.number)


def begin_revision(root: Path, changes: Sequence[str], files: dict[str, list[int]]) -> Revision:
    """Note an edit that is about to take effect."""
    number = max((revision.number for revision in revisions(root)), default=0) + 1
    time = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
    revision = Revision(number, time, changes, files)
    (root / _HISTORY).mkdir(parents=True, exist_ok=True)
    write_json(root / f"{revision.folder}.json", {"version": _VERSION, **vars(revision)}, indent=None)
    note_change(root)
    return revision


def note_change(root: Path) -> None:
    (root / _EDITED).touch()


def last_change(root: Path) -> float:
    """When the dataset was last edited in place, in Unix seconds, or 0. Purging does not forget it."""
    return (root / _EDITED).stat().st_mtime if (root / _EDITED).exists() else 0


def forget(root: Path, revision: Revision) -> int:
    """Delete the dataset from before an edit. Returns how many bytes that freed."""
    folder = root / revision.folder
    statuses = [(folder / name).lstat() for name in files_under(folder)]
    (root / revision.tombstone).mkdir()
    finish_forgetting(root)
    return sum(status.st_size for status in statuses if status.st_nlink == 1)


def finish_forgetting(root: Path) -> None:
    """Delete every revision that has a tombstone."""
    for tombstone in list((root / _HISTORY).glob("[0-9]*.gone")):
        if tombstone.with_suffix("").exists():
            shutil.rmtree(tombstone.with_suffix(""))
        tombstone.with_suffix(".json").unlink(missing_ok=True)
        shutil.rmtree(tombstone)
    with contextlib.suppress(OSError):
        (root / _HISTORY).rmdir()
