"""A dataset's position, shared with the DataLoader workers that its own process starts and with no one else."""

import ctypes
import time

from rlds_bridge.pipeline.position import Position, PositionTracker, Progress
from rlds_bridge.torch.worker_memory import SharedWithWorkers


class _Board(ctypes.Structure):
    """What a process and its workers tell each other."""

    _fields_ = (
        ("start", ctypes.c_int64 * 2),  # so that persistent workers see a new epoch
        ("workers_start", ctypes.c_int64 * 2),  # where their latest iteration began
        ("workers_began_at", ctypes.c_int64),  # and when; 0 if none has since the start was moved
        ("workers_loader", ctypes.c_int64),  # and for which loader
        ("ended_loader", ctypes.c_int64),  # the number of the loader whose workers have read to the end
    )


class SharedTracker(PositionTracker):
    """A `PositionTracker` whose start is in shared memory. A copy of it, or a rank that inherits it, gets its own."""

    def __init__(self) -> None:
        super().__init__()
        self.memory = SharedWithWorkers(_Board)

    @property
    def start(self) -> Position:
        return Position(*self._board().start)

    @start.setter
    def start(self, position: Position) -> None:
        self._board().start = position

    @property
    def workers_start(self) -> Position:
        """Where the latest iteration in workers began."""
        return Position(*self._board().workers_start)

    def move(self, position: Position) -> None:
        super().move(position)
        self._board().workers_began_at = 0
        self._board().ended_loader = 0

    def latest(self) -> Progress | None:
        own = super().latest()
        board = self._board()
        if board.workers_began_at > (own.updated_at if own else 0):
            return Progress(self.workers_start, in_workers=True)
        return own

    def worker_began(self, start: Position, loader: int) -> None:
        """Tell the parent, from a worker, where an iteration starts."""
        self._board().workers_start = start
        self._board().workers_loader = loader
        self._board().workers_began_at = time.monotonic_ns()

    def is_read_by(self, loader: int) -> bool:
        """Whether the latest workers that began are this loader's."""
        return self._board().workers_loader == loader

    def worker_ended(self, loader: int) -> None:
        """Tell the parent, from a worker, that it has read to the end. The program may never ask for that much."""
        self._board().ended_loader = loader

    def loader_ended(self, loader: int) -> None:
        """Note that the program has had a loader's last batch. The pass after a resumed one is whole again."""
        board = self._board()
        if board.ended_loader == loader and self.workers_start == self.start:
            self.start = Position(self.start.epoch)
            board.ended_loader = 0

    def _board(self) -> _Board:
        return self.memory.get()
