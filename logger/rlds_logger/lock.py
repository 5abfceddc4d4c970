"""One writer per folder. The system releases the lock however its holder ends, even if forked children live on."""

import contextlib
import os
from pathlib import Path

from rlds_bridge.storage.locks import exclusive_lock
from rlds_logger.errors import RecordingError

_active_locks: set["FolderLock"] = set()


class FolderLock:
    """The lock on a recording's workspace, a folder that exists only while it is locked or has something in it.

    Raises `RecordingError` if another recorder has it.
    """

    def __init__(self, workspace: Path) -> None:
        self._path = workspace / "lock"
        self._stack = contextlib.ExitStack()
        try:
            self._descriptor = self._acquire()
        except BlockingIOError:
            raise RecordingError(
                f"{workspace.parent} is being written by another recorder, or is being edited. "
                "Close that one, or choose another folder."
            ) from None
        _active_locks.add(self)

    def release(self) -> None:
        """Unlock, and remove the workspace if it is empty. Calling it again does nothing."""
        if self not in _active_locks:
            return
        with contextlib.suppress(OSError):
            self._path.unlink()
        _active_locks.discard(self)
        self._stack.close()
        with contextlib.suppress(OSError):  # only now: NFS keeps an open file in its folder
            self._path.parent.rmdir()

    def leave_to_parent(self) -> None:
        """In a forked child, let go without unlocking. A camera process must not keep a crashed recorder's lock."""
        # The descriptor shares its lock with the parent's, so it is pointed elsewhere before it is unlocked.
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), self._descriptor)
        self._stack.close()

    def _acquire(self) -> int:
        while True:
            self._path.parent.mkdir(exist_ok=True)
            with contextlib.suppress(FileNotFoundError):  # the last holder removed the workspace just now
                return self._stack.enter_context(exclusive_lock(self._path, wait=False))


def _leave_all_to_parent() -> None:
    while _active_locks:
        _active_locks.pop().leave_to_parent()


os.register_at_fork(after_in_child=_leave_all_to_parent)
