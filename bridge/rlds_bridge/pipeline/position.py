"""Positions in a stream: their saved form, and which iterator's position a dataset reports."""

import copy
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rlds_bridge.core.errors import ConfigError

STATE_VERSION = 1


class Position(NamedTuple):
    """A place in a stream."""

    epoch: int = 0
    offset: int = 0
    """The items that all ranks together have had since the epoch began."""


def to_state(identity: Mapping[str, Any], position: Position) -> dict[str, Any]:
    """A position as plain data. `identity` is all that the order depends on."""
    order = copy.deepcopy(dict(identity))
    return {"version": STATE_VERSION, "order": order, "epoch": position.epoch, "position": position.offset}


def from_state(identity: Mapping[str, Any], state: Mapping[str, Any]) -> Position:
    """The position that `to_state` saved. Raises `ConfigError` if it is a position in another order."""
    if not (isinstance(state, Mapping) and {"version", "order", "epoch", "position"} <= state.keys()):
        raise ConfigError(f"Expected what state_dict() returned; found {state!r:.200}.")
    if state["version"] != STATE_VERSION:
        raise ConfigError(
            f"This state has version {state['version']}, and {STATE_VERSION} is known. Upgrade rlds-bridge."
        )
    differences = "".join(
        f"\n  saved {key}: {state['order'].get(key)}\n  current {key}: {identity.get(key)}"
        for key in {**identity, **state["order"]}
        if state["order"].get(key) != identity.get(key)
    )
    if differences:
        raise ConfigError(
            f"This state belongs to another order of samples.{differences}\n"
            "Restore those settings, or start without the state."
        )
    return Position(int(state["epoch"]), int(state["position"]))


@dataclass(eq=False)
class Progress:
    """How far one iterator has come."""

    start: Position
    taken: int = 0
    """The stream's items that it has handed out."""
    is_peek: bool = True
    """Whether it has given at most one batch, and has not ended."""
    in_workers: bool = False
    """Whether it runs in a DataLoader's workers, which read ahead, so that `taken` is not known."""
    read_ahead: int = 0
    """The size of the batch that a wrapper around the iterator holds back, if one does."""
    updated_at: int = field(default_factory=time.monotonic_ns)

    @property
    def used(self) -> int:
        """The items that have reached the program. A batch that is held back may be a pass's last, and short."""
        if not self.read_ahead:
            return self.taken
        return max(0, self.taken - 1) // self.read_ahead * self.read_ahead


class PositionTracker:
    """Where a dataset's next iterator starts, and how far its iterators have come since that was last moved."""

    def __init__(self) -> None:
        self._start = Position()
        self._open: list[Progress] = []
        self._closed: Progress | None = None
        self._furthest = 0  # of the loops that were left before their end

    @property
    def start(self) -> Position:
        """Where the next iterator starts."""
        return self._start

    @start.setter
    def start(self, position: Position) -> None:
        self._start = position

    def move(self, position: Position) -> None:
        """Set the start, and forget all iterators so far."""
        self.start = position
        self._open = []
        self._closed = None
        self._furthest = 0

    def open(self, start: Position) -> Progress:
        """Begin to follow an iterator."""
        self._open.append(progress := Progress(start))
        return progress

    def close(self, progress: Progress) -> None:
        """Note that an iterator has ended or was dropped. A peek leaves no trace."""
        if progress in self._open:
            self._open.remove(progress)
            if not progress.is_peek:
                self._closed = progress
                self._furthest = max(self._furthest, progress.taken)

    def end_pass(self, progress: Progress) -> None:
        """Note that an iterator has given its last item. The pass after a resumed one is whole again."""
        if progress in self._open and progress.start == self.start:
            self.start = Position(progress.start.epoch)
        progress.is_peek = False
        self.close(progress)
        self._furthest = 0

    def is_in_doubt(self, progress: Progress) -> bool:
        """Whether another iterator may well be the program's loop: it is live, or came further than this ended one."""
        if self._live_loop() not in (None, progress):
            return True
        return progress is self._closed and progress.taken < self._furthest

    def _live_loop(self) -> Progress | None:
        """Of the open iterators that are more than a peek, the one that moved last."""
        return _last_moved(progress for progress in self._open if not progress.is_peek)

    def latest(self) -> Progress | None:
        """The iteration that the program is in: the one that moved last, unless a live loop has come as far."""
        last = _last_moved(filter(None, [*self._open, self._closed]))
        loop = self._live_loop()
        return loop if loop and last and loop.taken >= last.taken else last

    def __getstate__(self) -> dict[str, Any]:
        """A copy reports what this does now, and follows only its own iterators from then on."""
        return {**vars(self), "_open": [], "_closed": copy.copy(PositionTracker.latest(self))}


def _last_moved(candidates: Iterable[Progress]) -> Progress | None:
    return max(candidates, key=lambda progress: progress.updated_at, default=None)
