"""A small record that a process shares with the DataLoader workers that it starts, and with no one else."""

import ctypes
import multiprocessing
import multiprocessing.context
import os
from typing import Any, Generic, TypeVar

from torch.utils.data import get_worker_info

_Record = TypeVar("_Record", bound=ctypes.Structure)


class SharedWithWorkers(Generic[_Record]):
    """A record in shared memory. A copy of this object, or a rank that inherits it, gets its own."""

    def __init__(self, kind: type[_Record]) -> None:
        self._kind = kind
        self._inherited = bytes(kind())
        self._shared: _Record | None = None
        self._owner: int | None = None
        self.get()  # not in the middle of pickling, which learns of shared types before it starts

    @property
    def belongs_to_parent(self) -> bool:
        """Whether this is a worker, and the record is that of the process which started it."""
        return get_worker_info() is not None and self._shared is not None and self._owner != os.getpid()

    def get(self) -> _Record:
        """The record."""
        if self._shared is None or (self._owner != os.getpid() and get_worker_info() is None):
            self._shared = multiprocessing.RawValue(self._kind)
            ctypes.memmove(ctypes.byref(self._shared), self._inherited, len(self._inherited))
            self._owner = os.getpid()
        return self._shared

    def prepare_for_child(self) -> None:
        """Note the values as they are now, for a process that is about to get a copy of this object."""
        self._inherited = bytes(self.get())

    def __getstate__(self) -> dict[str, Any]:
        self.prepare_for_child()
        is_for_child = multiprocessing.context.get_spawning_popen() is not None
        return {**vars(self), "_shared": self._shared if is_for_child else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._shared is None:
            self.get()
