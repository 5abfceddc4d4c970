"""Which back end a dataset's iterations get, and what it keeps from one to the next."""

import functools
import numbers
from typing import Any

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.pipeline.backend import ImageBackend
from rlds_bridge.pipeline.batch import Allocator, private_memory
from rlds_bridge.pipeline.processes import Decoders, ProcessBackend, can_use_processes, lookahead_of
from rlds_bridge.pipeline.ranks import cores_of_this_rank
from rlds_bridge.pipeline.ring import Ring
from rlds_bridge.pipeline.stream import Stream
from rlds_bridge.pipeline.threads import ThreadBackend
from rlds_bridge.pipeline.timings import Stopwatch


class CpuBackends:
    """Opens the back ends of one stream: by default a process for each of this rank's cores.

    Its processes and memory are its own, so a copy or a pickle starts without them.
    """

    def __init__(self, stream: Stream, threads: int | None = None, processes: int | None = None) -> None:
        for name, count in (("threads", threads), ("processes", processes)):
            if count is not None and not (isinstance(count, numbers.Integral) and count >= 0):
                raise ConfigError(f"{name} is 0 or more, as a whole number; found {count!r}.")
        if processes and threads is not None:
            raise ConfigError(f"Give threads or processes, not both; found {threads} and {processes}.")
        if processes and not can_use_processes(stream.source.store):
            raise ConfigError(
                "Decoding processes need Linux, and data on a disk or at an s3, gs, hf or http(s) URL. "
                "Leave processes out, and threads are used."
            )
        self.stream = stream
        self.threads = threads
        self.processes = processes

    @property
    def allocate(self) -> Allocator:
        """The memory of batches that this process fills."""
        return private_memory

    def open(self, stopwatch: Stopwatch) -> ImageBackend:
        """The back end for one iteration in the training process."""
        # One more than the cores runs while another waits for the GIL or the disk.
        count = cores_of_this_rank() + 1 if self.threads is None else self.threads
        threads = self.open_threads(count, self.allocate, stopwatch)
        return ProcessBackend(self._decoders, threads, stopwatch) if self._decoders else threads

    def open_threads(self, count: int, allocate: Allocator, stopwatch: Stopwatch) -> ThreadBackend:
        """A back end with this many threads. It uses `allocate` only for batches that the caller gets."""
        memory = allocate if self.stream.decodes_in_place else private_memory
        return ThreadBackend(self.stream.fetcher(), count, memory, stopwatch)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_decoders", "_ring")}

    @functools.cached_property
    def _decoders(self) -> Decoders | None:
        count = self.processes
        if count is None and self.threads is None and can_use_processes(self.stream.source.store):
            cores = cores_of_this_rank()
            count = cores if cores > 1 else 0
        if not count:
            return None
        return Decoders(self.stream.fetcher(), count, self._ring, required=self.processes is not None)

    @functools.cached_property
    def _ring(self) -> Ring:
        return self._new_ring(lookahead_of(self.processes or self.threads or cores_of_this_rank() + 1))

    def _new_ring(self, lookahead: int) -> Ring:
        return Ring(lookahead)
