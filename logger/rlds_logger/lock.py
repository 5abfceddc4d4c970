"""One writer per folder. The system releases the lock however its holder ends."""

import contextlib
import fcntl
import os
from pathlib import Path

from rlds_logger.errors import RecordingError

_held: set["FolderLock"] = set()


class FolderLock:
    """Locks `workspace`, a folder that exists only while it is locked or has something in it."""

    def __init__(self, workspace: Path) -> None:
        self._path = workspace / "lock"
        while not self._acquire():
            pass
        _held.add(self)

    def release(self) -> None:
        if self in _held:
            with contextlib.suppress(OSError):
                self._path.unlink()
                self._path.parent.rmdir()
            self._forget()

    def _forget(self) -> None:
        _held.discard(self)
        os.close(self._descriptor)

    def _acquire(self) -> bool:
        """False if the last holder removed the file just now, so that locking it would exclude nobody."""
        self._path.parent.mkdir(exist_ok=True)
        try:
            self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
        except FileNotFoundError:
            return False
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._descriptor)
            raise RecordingError(
                f"{self._path.parent.parent} is being written by another recorder. Close that one, or choose "
                "another folder."
            ) from None
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(self._descriptor), self._path.stat()):
                return True
        os.close(self._descriptor)
        return False


def _leave_to_parent() -> None:
    for lock in list(_held):
        lock._forget()  # or a forked camera process would keep the folder locked after a crash


os.register_at_fork(after_in_child=_leave_to_parent)
