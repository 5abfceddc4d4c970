"""Locks between processes. The system releases one when its holder is killed."""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator
from pathlib import Path


@contextlib.contextmanager
def exclusive_lock(path: Path, *, wait: bool = True) -> Iterator[int]:
    """Hold the only lock on a file, which is created if absent, and give its descriptor.

    The holder may rename or remove the file. Without `wait`, raises `BlockingIOError` if it is locked.
    """
    while True:
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
            try:
                if _is_still_at(file.fileno(), path):
                    yield file.fileno()
                    return
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough: a child forked meanwhile would keep it


class SharedLock:
    """Marks an existing file as in use for as long as this object lives, here or in a forked child.

    It needs no write access. Raises `FileNotFoundError` if the file is absent, or was removed under an exclusive lock.
    """

    _descriptor: int | None = None

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        fcntl.flock(self._descriptor, fcntl.LOCK_SH)
        if not _is_still_at(self._descriptor, path):
            raise FileNotFoundError(path)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:  # at exit, `os` may be gone already
        if self._descriptor is not None:
            close(self._descriptor)


def _is_still_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False
