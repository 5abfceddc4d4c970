"""Iterating a stream. The iterator owns the position; the stream and the dataset only describe."""

import copy
import os
import time
from collections.abc import Iterator, Mapping
from typing import Any

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.text import warn
from rlds_bridge.core.tree import Tree
from rlds_bridge.pipeline.backend import ImageBackend
from rlds_bridge.pipeline.backend_choice import CpuBackends
from rlds_bridge.pipeline.batch import Allocator
from rlds_bridge.pipeline.position import Position, PositionTracker, Progress, from_state, to_state
from rlds_bridge.pipeline.ranks import Ranks, detect_ranks
from rlds_bridge.pipeline.replay import ReplayWatch
from rlds_bridge.pipeline.sharding import Epochs, WorkerShard
from rlds_bridge.pipeline.stream import Stream
from rlds_bridge.pipeline.timings import Stopwatch, TimeSheet, Timings, WaitMeter

_SAMPLES_PER_CHUNK = 8  # single samples are made this many at a time


class RankStream:
    """One rank's share of a stream, and the position that its next iterator starts from."""

    def __init__(self, backends: CpuBackends, ranks: Ranks | None, drop_tail: bool) -> None:
        stream = backends.stream
        self.stream = stream
        self.backends = backends
        self.epochs = Epochs(stream.ordering.size, stream.ordering.endless, stream.batch_size, drop_tail)
        self.identity = stream.source.identity(stream.ordering)
        self.tracker = PositionTracker()
        self.time_sheet = TimeSheet()
        self.replays = ReplayWatch()
        self._given_ranks = ranks

    def ranks(self) -> Ranks:
        """The user's, or else those of the launcher. They are asked for late, since a process group may come late."""
        return self._given_ranks or detect_ranks()

    def __len__(self) -> int:
        return self.epochs.length(self.ranks())

    def __iter__(self) -> "SampleIterator":
        return SampleIterator(self)

    def __copy__(self) -> "RankStream":
        """A copy with its own position."""
        return copy.deepcopy(self, {id(self.stream): self.stream})

    def timings(self, reset: bool) -> Timings:
        return self.time_sheet.read(reset)

    def set_epoch(self, epoch: int) -> None:
        if epoch < 0:
            raise ConfigError(f"An epoch is 0 or more; found {epoch}.")
        self.replays.forget()
        if epoch != self.tracker.start.epoch:
            self.tracker.move(Position(int(epoch)))

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        progress = self.tracker.latest() or Progress(self.tracker.start)
        if consumed is None and progress.in_workers:
            raise ConfigError(
                "DataLoader workers read ahead, so only your loop knows how far training has come. Call "
                "state_dict(consumed=batches * batch_size), or use torchdata's StatefulDataLoader."
            )
        if self.tracker.is_in_doubt(progress):
            warn(
                "Two iterators of this dataset have moved, and the state is of the later one. To choose, call "
                "state_dict() on the iterator itself.",
                stacklevel=3,
            )
        if consumed is not None and consumed < 0:
            raise ConfigError(f"consumed is 0 or more; found {consumed}.")
        return self.state_after(progress.start, progress.used if consumed is None else int(consumed))

    def state_after(self, start: Position, taken: int) -> dict[str, Any]:
        """The state once every rank has taken this many items from `start` on."""
        return to_state(self.identity, self.epochs.after(start, taken, self.ranks().world_size))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.tracker.move(self.position_in(state))
        self.replays.forget()

    def position_in(self, state: Mapping[str, Any]) -> Position:
        """The position that a state of this stream holds."""
        position = from_state(self.identity, state)
        if "taken" in state:
            raise ConfigError("This is one worker's state. Load it through StatefulDataLoader.")
        return position


class SampleIterator(Iterator[Tree]):
    """An iterator over a dataset. Its `state_dict` is exact, whatever the dataset's other iterators do.

    It takes its start from the dataset at the first `next`. After an error, the next call tries the same item again.
    """

    def __init__(self, rank_stream: RankStream) -> None:
        self._rank_stream = rank_stream
        self._progress: Progress | None = None
        self._items: Iterator[tuple[Tree, int]] | None = None
        self._process = os.getpid()
        self._wait_meter: WaitMeter | None = None
        self._peek_size = 0
        self._epoch_share = 0
        self._is_closed = False

    def __next__(self) -> Tree:
        if self._is_closed:
            raise StopIteration
        progress = self._progress or self._seek(self._rank_stream.tracker.start)
        asked_at = time.perf_counter()
        if self._items is None or self._process != os.getpid():  # threads and decoders do not come along in a fork
            self._items = self._start_reading(progress)
            self._process = os.getpid()
        try:
            item, count = next(self._items)
        except StopIteration:
            self._end_pass(progress)
            raise
        except BaseException:
            self._items = None  # a generator that has raised would seem to have ended
            raise
        if progress.is_peek and progress.taken >= self._peek_size:
            progress.is_peek = False
            if self._watches_replays():
                self._rank_stream.replays.loop_began(progress.start, None)
        progress.taken += count
        if progress.taken - count < self._epoch_share <= progress.taken and self._watches_replays():
            self._rank_stream.replays.loop_ran(progress.start, None)
        progress.updated_at = time.monotonic_ns()
        if self._wait_meter:
            self._wait_meter.item_arrived(asked_at)
        return item

    def state_dict(self) -> dict[str, Any]:
        """The position after the last item that this iterator gave, as plain data."""
        progress = self._progress or Progress(self._rank_stream.tracker.start)
        return self._rank_stream.state_after(progress.start, progress.taken)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a position that an iterator or a dataset saved."""
        self._seek(self._rank_stream.position_in(state))

    def close(self) -> None:
        """Stop reading ahead and give no more items, as a generator does. Dropping the iterator does the same."""
        self._items = None
        self._is_closed = True
        if self._progress:
            self._rank_stream.tracker.close(self._progress)

    def __del__(self) -> None:
        self.close()

    def _seek(self, position: Position) -> Progress:
        self.close()
        self._is_closed = False
        self._progress = self._rank_stream.tracker.open(position)
        return self._progress

    def _start_reading(self, progress: Progress) -> Iterator[tuple[Tree, int]]:
        stream = self._stream()
        shard = self._shard()
        self._peek_size = shard.batch_size
        # A loop that takes whole batches may stop just short of an epoch's end.
        share = self._rank_stream.epochs.size // shard.world_size
        self._epoch_share = max(share - shard.batch_size, self._peek_size + 1)
        if uneven := self._rank_stream.epochs.ranks_with_one_batch_more(shard.world_size, shard.batch_size):
            warn(
                f"{uneven} of {shard.world_size} ranks get one batch more, so a collective call in the loop would "
                "hang. Give the dataset batch_size= or drop_tail=True.",
                stacklevel=3,
            )
        chunk_size = 1 if stream.ordering.whole_episodes else stream.batch_size or _SAMPLES_PER_CHUNK
        chunks = self._rank_stream.epochs.chunks(progress.start, shard, progress.taken, chunk_size)
        stopwatch = self._rank_stream.time_sheet.stopwatch()
        self._wait_meter = self._new_wait_meter(stopwatch)
        return stream.items(chunks, self._backend(stopwatch), self._allocator(), stopwatch)

    def _stream(self) -> Stream:
        return self._rank_stream.stream

    def _watches_replays(self) -> bool:
        """Whether this iterator is itself the loop, over data that is meant to differ between epochs."""
        return self._rank_stream.stream.ordering.shuffled

    def _shard(self) -> WorkerShard:
        """The items that are this iterator's."""
        return WorkerShard(*self._rank_stream.ranks(), batch_size=self._rank_stream.stream.batch_size or 1)

    def _backend(self, stopwatch: Stopwatch) -> ImageBackend:
        return self._rank_stream.backends.open(stopwatch)

    def _new_wait_meter(self, stopwatch: Stopwatch) -> WaitMeter | None:
        """None if the loop's waiting is measured elsewhere."""
        return WaitMeter(stopwatch)

    def _allocator(self) -> Allocator:
        return self._rank_stream.backends.allocate

    def _end_pass(self, progress: Progress) -> None:
        self._rank_stream.tracker.end_pass(progress)
