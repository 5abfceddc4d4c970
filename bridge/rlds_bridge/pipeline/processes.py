"""The back end that fetches and decodes in other processes, and so leaves this one's GIL to the training loop."""

import math
import sys
import threading
from collections.abc import Callable, Sequence

import numpy as np

from rlds_bridge.core.errors import BridgeError
from rlds_bridge.core.text import warn
from rlds_bridge.core.tree import map_leaves
from rlds_bridge.pipeline.backend import MOST_BATCHES_AHEAD, Decoded
from rlds_bridge.pipeline.batch import image_specs, offsets_of, place_images
from rlds_bridge.pipeline.decoder_messages import BatchPlan, PackedRequest, Setup, pack
from rlds_bridge.pipeline.decoder_pool import DecoderPool
from rlds_bridge.pipeline.fetch import Fetcher
from rlds_bridge.pipeline.image_requests import ImageRequest, ImageStore, IndexedVideo, Samples
from rlds_bridge.pipeline.ring import Ring, segment_of
from rlds_bridge.pipeline.tasks import gather
from rlds_bridge.pipeline.threads import ThreadBackend
from rlds_bridge.pipeline.timings import Counter, Stopwatch
from rlds_bridge.storage import remote

_SAMPLES_PER_TASK = 16  # each reply wakes the training process
_TASKS_AHEAD = 2  # for each process
SAMPLES_BEFORE_STARTING = 512  # a peek or a small validation set is over before processes could start


def can_use_processes(store: ImageStore) -> bool:
    """Whether this system has what they need, and a new interpreter can read these files."""
    files = (file.video.file if isinstance(file, IndexedVideo) else file for file in store.files)
    is_interpreter = bool(sys.executable) and not getattr(sys, "frozen", False)
    return sys.platform == "linux" and is_interpreter and all(remote.is_open_to_all(file.path) for file in files)


def lookahead_of(processes: int) -> int:
    """How many samples keep this many processes busy."""
    return _TASKS_AHEAD * _SAMPLES_PER_TASK * processes


def _split_rows(count: int, processes: int) -> list[range]:
    """The rows of each task. Small batches on many cores have smaller tasks, so that no process goes without."""
    size = min(_SAMPLES_PER_TASK, math.ceil(count * MOST_BATCHES_AHEAD / (_TASKS_AHEAD * processes)))
    return [range(count)[first : first + size] for first in range(0, count, size)]


class Decoders:
    """A dataset's decoding processes and their memory, which serve one iteration after another.

    Unless they are `required`, they start only once there is enough work, and nobody waits for them.
    """

    def __init__(self, fetcher: Fetcher, count: int, ring: Ring, *, required: bool) -> None:
        self.count = count
        self.ring = ring
        self.scratch = Ring(lookahead_of(count))
        """For when the user holds all of `ring`. The pixels are then copied out."""
        self._fetcher = fetcher
        self._required = required
        self._samples = 0
        self._cannot_start = False
        self._starting = threading.Lock()
        self._pool: DecoderPool | None = None

    def pool_for(self, samples: int) -> DecoderPool | None:
        """The processes for a batch of so many samples, if they are ready."""
        self._samples += samples
        if self._cannot_start or not (self._required or self._samples > SAMPLES_BEFORE_STARTING):
            return None
        try:
            with self._starting:
                if self._pool is None or not self._pool.is_usable:
                    self._pool = DecoderPool(Setup(self.count, self._fetcher, remote.current_settings()))
            return self._pool if self._pool.is_ready(wait=self._required) else None
        except (BridgeError, OSError) as error:
            reason = error if isinstance(error, OSError) else "their own error is printed above"
            fault = f"Decoding processes could not be started with {sys.executable} ({reason})."
            if self._required:
                raise BridgeError(f"{fault} Pass processes=0 to decode in threads.") from None
            warn(f"{fault} Threads are used instead, which is slower on many cores.", stacklevel=2)
            self._cannot_start = True
            return None


class ProcessBackend:
    """An `ImageBackend` whose processes write into shared memory. Until they are ready, `threads` does the work."""

    def __init__(self, decoders: Decoders, threads: ThreadBackend, stopwatch: Stopwatch) -> None:
        self.lookahead = lookahead_of(decoders.count)
        self._decoders = decoders
        self._threads = threads
        self._stopwatch = stopwatch
        self._pool: DecoderPool | None = None
        self._upcoming: list[list[PackedRequest]] = []

    def prefetch(self, requests: Sequence[ImageRequest]) -> None:
        if self._pool:
            self._upcoming.append(list(map(pack, requests)))  # they go with the next batch
        else:
            self._threads.prefetch(requests)

    def submit(self, samples: Samples) -> Callable[[], Decoded]:
        if self._pool is None and samples.images:
            self._pool = self._decoders.pool_for(len(samples))
        if self._pool is None:
            return self._threads.submit(samples)
        with self._stopwatch.timing(Counter.BATCH):
            return self._send(self._pool, samples)

    def close(self) -> None:
        self._threads.close()

    def _send(self, pool: DecoderPool, samples: Samples) -> Callable[[], Decoded]:
        decoders = self._decoders
        specs = image_specs(samples)
        memory = decoders.ring.allocate(specs)
        shared = memory if segment_of(memory[0]) else decoders.scratch.allocate(specs)
        segment = segment_of(shared[0])
        if segment is None:  # many iterators at once
            return self._threads.submit(samples)
        live_segments = decoders.ring.numbers() + decoders.scratch.numbers()
        requests = list(map(pack, samples.images))
        plan = BatchPlan(requests, offsets_of(specs), segment.number, live_segments, self._upcoming)
        pending = pool.send(plan, segment, _split_rows(len(samples), decoders.count), shared)
        self._upcoming = []

        def wait() -> Decoded:
            batch = map_leaves(np.ndarray.copy, samples.values)
            arrays = place_images(batch, samples, iter(memory))
            bad_images = gather(pool.results(pending), self._stopwatch)
            if shared is not memory:
                for target, source in zip(memory, shared, strict=True):
                    np.copyto(target, source)
            return Decoded(batch, arrays, bad_images)

        return wait
