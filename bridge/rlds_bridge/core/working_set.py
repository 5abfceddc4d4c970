"""A cache whose size follows the number of threads that use it."""

import collections
import os
import threading
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

_T = TypeVar("_T")


@dataclass
class _Slot(Generic[_T]):
    value: _T | None = None
    loading: threading.Lock = field(default_factory=threading.Lock)


class WorkingSet(Generic[_T]):
    """Holds the value that each live thread last asked for, and the `spare` values that were loaded last.

    No thread can push another's value out. Threads that want the same value load it once between them.
    """

    def __init__(self, spare: int) -> None:
        self._spare = spare
        self._reset()
        os.register_at_fork(after_in_child=self._reset)  # a thread that holds a lock does not live on in the child

    def get(self, key: Hashable, load: Callable[[], _T]) -> _T:
        """The value of `key`, from `load` if it is not held."""
        with self._lock:
            slot = self._slots.setdefault(key, _Slot())
        self._of_thread.slot = slot
        with slot.loading:
            if slot.value is None:
                slot.value = load()
                self._latest.append(slot)
            return slot.value

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._slots = weakref.WeakValueDictionary[Hashable, _Slot[_T]]()
        self._of_thread = threading.local()
        self._latest = collections.deque[_Slot[_T]](maxlen=self._spare)
