"""Where iteration starts and how far it has come: the loader's saved state."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.pipeline.order import IntArray
from rlds_bridge.pipeline.sharding import Reader

STATE_VERSION = 1
_EPOCH, _POSITION, _IN_WORKERS, _FINISHED = range(4)
_MOST_WORKERS = 1024


class Tail(NamedTuple):
    """What becomes of the end of a pass, when it has fewer samples than there are ranks."""

    drop: bool
    batch_size: int | None

    def of(self, samples: int, world_size: int) -> tuple[int, int]:
        """How many samples are dropped, and how many are joined to the batches before them."""
        share, odd = divmod(samples, world_size)
        if self.drop:
            return odd, 0
        return 0, odd if self.batch_size and share and not share % self.batch_size else 0


class Cursor:
    """The position counts the items of all ranks since the epoch began."""

    def __init__(self, size: int, endless: bool, identity: dict[str, Any], tail: Tail) -> None:
        self._size = size
        self._endless = endless
        self._identity = identity
        self._tail = tail
        # Shared, so that persistent workers see a new start and the parent sees that workers ran.
        self._shared = torch.zeros(_FINISHED + _MOST_WORKERS, dtype=torch.int64).share_memory_()
        self._origin = 0, 0  # the epoch and position at which the latest iteration began
        self._reader: Reader | None = None
        self._restored: Mapping[str, Any] | None = None  # what StatefulDataLoader gave this worker
        self.taken = 0

    def begin(self, reader: Reader, in_worker: bool, chunk_size: int) -> Iterator[IntArray]:
        epoch, position, _ = self._shared[:_FINISHED].tolist()
        self.taken = 0
        if restored := self._restored:
            epoch = restored["epoch"]
            position = restored["position"]
            self.taken = restored["taken"]
            then = restored["reader"][1:]
            now = list(reader[1:])
            if self.taken and then != now:
                raise ConfigError(
                    f"This worker's state was saved with [world_size, worker, workers, batch_size] {then}, "
                    f"and they are now {now}. To change them, save `dataset.state_dict(consumed=...)` instead."
                )
        self._origin = (epoch, position)
        self._reader = reader
        self._restored = None
        self._shared[_IN_WORKERS] = in_worker
        first = epoch * self._size
        if self._endless:
            return reader.chunks(first + position, None, chunk_size, self.taken)
        dropped, joined = self._tail.of(self._size - position, reader.world_size)
        return reader.chunks(first + position, first + self._size - dropped, chunk_size, self.taken, joined)

    def finish(self, reader: Reader) -> None:
        """Once every worker has ended a resumed pass, the next one is whole again."""
        finished = self._shared[_FINISHED : _FINISHED + reader.workers]
        finished[reader.worker] = 1
        if finished.all():
            self._shared[_POSITION] = 0
            finished.zero_()

    def set_epoch(self, epoch: int) -> None:
        if epoch < 0:
            raise ConfigError(f"An epoch is 0 or more; found {epoch}.")
        if epoch != self._shared[_EPOCH]:
            self._move(epoch, 0)

    def state(self, world_size: int, consumed: int | None, in_worker: bool) -> dict[str, Any]:
        state = {"version": STATE_VERSION, "order": self._identity}
        if in_worker:
            epoch, position = self._origin if self._reader else self._shared[:_IN_WORKERS].tolist()
            own = {"epoch": epoch, "position": position, "taken": self.taken, "reader": list(self._reader or ())}
            return {**state, **(self._restored or own)}
        if consumed is None and self._shared[_IN_WORKERS]:
            raise ConfigError(
                "DataLoader workers read ahead, so only your loop knows how far training has come. Call "
                "state_dict(consumed=batches * batch_size), or use torchdata's StatefulDataLoader."
            )
        if consumed is not None and consumed < 0:
            raise ConfigError(f"consumed is 0 or more; found {consumed}.")
        epoch, position = self._origin
        # The few samples past the last that all ranks have are dropped, or come within the last batch.
        left = self._size - position
        tail = self._tail
        end = self._size - (left % world_size if tail.drop or (tail.batch_size and left > world_size) else 0)
        position += world_size * int(self.taken if consumed is None else consumed)
        return {**state, "epoch": epoch, "position": position if self._endless or position < end else self._size}

    def restore(self, state: Mapping[str, Any], in_worker: bool) -> None:
        if not (isinstance(state, Mapping) and {"version", "order", "epoch", "position"} <= state.keys()):
            raise ConfigError(f"Expected what state_dict() returned; found {state!r:.200}.")
        if state["version"] != STATE_VERSION:
            raise ConfigError(
                f"This state has version {state['version']}, and {STATE_VERSION} is known. Upgrade rlds-bridge."
            )
        differences = [
            f"\n  saved {key}: {state['order'].get(key)}\n  current {key}: {value}"
            for key, value in self._identity.items()
            if state["order"].get(key) != value
        ]
        if differences:
            raise ConfigError(
                f"This state belongs to another order of samples.{''.join(differences)}\n"
                "Restore those settings, or start without the state."
            )
        if in_worker:
            self._restored = {"taken": 0, "reader": [], **state}
        else:
            if "taken" in state:
                raise ConfigError("This is one worker's state. Load it through StatefulDataLoader.")
            self._move(state["epoch"], state["position"])

    def _move(self, epoch: int, position: int) -> None:
        self._shared.zero_()
        self._shared[_EPOCH] = epoch
        self._shared[_POSITION] = position
        self._origin = (epoch, position)
        self.taken = 0
