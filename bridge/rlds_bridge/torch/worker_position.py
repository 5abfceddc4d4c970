"""A dataset's position, shared with the DataLoader workers that its own process starts and with no one else."""

import ctypes
import multiprocessing
import multiprocessing.context
import os
import time
from typing import Any

from torch.utils.data import get_worker_info

from rlds_bridge.pipeline.position import Position, PositionTracker, Progress


class _Board(ctypes.Structure):
    """What a process and its workers tell each other."""

    _fields_ = (
        ("start", ctypes.c_int64 * 2),  # so that persistent workers see a new epoch
        ("workers_start", ctypes.c_int64 * 2),  # where their latest iteration began
        ("workers_began_at", ctypes.c_int64),  # and when; 0 if none has since the start was moved
        ("ended_loader", ctypes.c_int64),  # the number of the loader whose workers have read to the end
    )


class SharedTracker(PositionTracker):
    """A `PositionTracker` whose start is in shared memory. A copy of it, or a rank that inherits it, gets its own."""

    def __init__(self) -> None:
        super().__init__()
        self._inherited = bytes(_Board())
        self._shared: _Board | None = None
        self._owner: int | None = None
        self._board()  # not in the middle of pickling, which learns of shared types before it starts

    @property
    def start(self) -> Position:
        return Position(*self._board().start)

    @start.setter
    def start(self, position: Position) -> None:
        self._board().start = position

    @property
    def belongs_to_parent(self) -> bool:
        """Whether this is a worker, and the position belongs to the process that started it."""
        return get_worker_info() is not None and self._shared is not None and self._owner != os.getpid()

    def move(self, position: Position) -> None:
        super().move(position)
        self._board().workers_began_at = 0
        self._board().ended_loader = 0

    def latest(self) -> Progress | None:
        own = super().latest()
        board = self._board()
        if board.workers_began_at > (own.updated_at if own else 0):
            return Progress(Position(*board.workers_start), in_workers=True)
        return own

    def worker_began(self, start: Position) -> None:
        """Tell the parent, from a worker, where an iteration starts."""
        self._board().workers_start = start
        self._board().workers_began_at = time.monotonic_ns()

    def worker_ended(self, loader: int) -> None:
        """Tell the parent, from a worker, that it has read to the end. The program may never ask for that much."""
        self._board().ended_loader = loader

    def loader_ended(self, loader: int) -> None:
        """Note that the program has had a loader's last batch. The pass after a resumed one is whole again."""
        board = self._board()
        if board.ended_loader == loader and Position(*board.workers_start) == self.start:
            self.start = Position(self.start.epoch)
            board.ended_loader = 0

    def prepare_for_child(self) -> None:
        """Note the position as it is now, for a process that is about to get a copy of this object."""
        self._inherited = bytes(self._board())

    def __getstate__(self) -> dict[str, Any]:
        self.prepare_for_child()
        is_for_child = multiprocessing.context.get_spawning_popen() is not None
        return {**super().__getstate__(), "_shared": self._shared if is_for_child else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._shared is None:
            self._board()

    def _board(self) -> _Board:
        if self._shared is None or (self._owner != os.getpid() and get_worker_info() is None):
            self._shared = multiprocessing.RawValue(_Board)
            ctypes.memmove(ctypes.byref(self._shared), self._inherited, len(self._inherited))
            self._owner = os.getpid()
        return self._shared
