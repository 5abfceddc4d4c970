"""Temporary folders that several processes share, and that a kill cannot leave behind for good."""

import contextlib
import shutil
import tempfile
import weakref
from pathlib import Path

from rlds_bridge.storage.locks import SharedLock, exclusive_lock

_PREFIX = "rlds-bridge-"
_IN_USE = "in-use"


class ScratchFolder:
    """A folder under $TMPDIR that goes with the last copy of this object, or after a kill when the next is made."""

    def __init__(self, path: Path | None = None) -> None:
        if path is None:
            for abandoned in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_IN_USE}"):
                _remove_if_unused(abandoned.parent)
        self._path = path or Path(tempfile.mkdtemp(prefix=_PREFIX))
        while True:
            with contextlib.suppress(FileNotFoundError):  # another process swept it away before it was locked
                self._path.mkdir(mode=0o700, exist_ok=True)
                (self._path / _IN_USE).touch()
                locks = [SharedLock(self._path / _IN_USE)]
                break
        weakref.finalize(self, _release, locks, self._path)

    def __fspath__(self) -> str:
        return str(self._path)

    def __reduce__(self) -> tuple[type["ScratchFolder"], tuple[Path]]:
        return ScratchFolder, (self._path,)


def _release(locks: list[SharedLock], path: Path) -> None:
    locks.clear()
    _remove_if_unused(path)


def _remove_if_unused(path: Path) -> None:
    with contextlib.suppress(OSError), exclusive_lock(path / _IN_USE, wait=False):
        shutil.rmtree(path)
