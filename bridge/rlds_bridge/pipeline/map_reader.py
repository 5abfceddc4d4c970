"""Reading a stream's samples by their numbers, for a caller that chooses the order."""

from dataclasses import replace

from rlds_bridge.core.text import warn
from rlds_bridge.core.tree import Tree
from rlds_bridge.pipeline.batch import Allocator, private_memory
from rlds_bridge.pipeline.fetch import Fetcher
from rlds_bridge.pipeline.order import IntArray
from rlds_bridge.pipeline.stream import Stream
from rlds_bridge.pipeline.threads import ThreadBackend
from rlds_bridge.pipeline.timings import Stopwatch


class MapReader:
    """Runs all stages for the numbers that it is given, and reads nothing ahead. Threads may share it."""

    def __init__(self, stream: Stream) -> None:
        self.stream = replace(stream, batch_size=None)
        remote = stream.remote_cache
        is_sequential = stream.ordering.is_sequential
        if remote and remote.is_temporary and not is_sequential:
            warn(
                "A sampler's order fetches each image on its own, which is slow from a URL. Download the data, or use "
                "TorchRLDSDataset with blocks=Blocks().",
                stacklevel=3,
            )
        self._fetcher = Fetcher(
            stream.source.store, remote.ranges if remote else None, by_episode=is_sequential and remote is not None
        )

    def samples(self, numbers: IntArray, threads: int) -> list[Tree]:
        """Single samples, decoded in this many threads, or with 0 in the caller's."""
        return self._items(self.stream, numbers, threads, private_memory)

    def batch(self, numbers: IntArray, threads: int, allocate: Allocator) -> Tree:
        """Those samples as one batch."""
        (batch,) = self._items(replace(self.stream, batch_size=len(numbers)), numbers, threads, allocate)
        return batch

    def _items(self, stream: Stream, numbers: IntArray, threads: int, allocate: Allocator) -> list[Tree]:
        stopwatch = Stopwatch()
        memory = allocate if stream.decodes_in_place else private_memory
        backend = ThreadBackend(self._fetcher, threads, memory, stopwatch)
        return [item for item, _ in stream.items([numbers], backend, allocate, stopwatch)]
