"""The back end that fetches and decodes in a pool of threads, or in the caller's own."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from rlds_bridge.pipeline.backend import Decoded
from rlds_bridge.pipeline.batch import Allocator, allocate_batch
from rlds_bridge.pipeline.fetch import Fetcher, Prefetcher
from rlds_bridge.pipeline.image_requests import ImageRequest, Samples
from rlds_bridge.pipeline.tasks import gather, load_images
from rlds_bridge.pipeline.timings import Counter, Stopwatch

_SAMPLES_PER_TASK = 4  # milliseconds of work, yet every batch is shared out
_TASKS_AHEAD = 4  # for each thread


class ThreadBackend:
    """An `ImageBackend` with this many threads. With none, the work is done by the thread that waits for it."""

    def __init__(self, fetcher: Fetcher, threads: int, allocate: Allocator, stopwatch: Stopwatch) -> None:
        self.lookahead = _TASKS_AHEAD * _SAMPLES_PER_TASK * threads
        self._fetcher = fetcher
        self._threads = threads
        self._allocate = allocate
        self._stopwatch = stopwatch
        self._prefetcher = Prefetcher(fetcher)
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="rlds-bridge") if threads else None

    def prefetch(self, requests: Sequence[ImageRequest]) -> None:
        if self._pool:
            self._pool.submit(self._prefetcher.prefetch, requests)
            return
        with self._stopwatch.timing(Counter.FETCH):
            self._prefetcher.prefetch(requests)

    def submit(self, samples: Samples) -> Callable[[], Decoded]:
        with self._stopwatch.timing(Counter.BATCH):
            batch, arrays = allocate_batch(samples, self._allocate)
        work = (self._fetcher, samples.images, arrays)
        if self._pool is None or not samples.images:
            return lambda: Decoded(batch, arrays, gather([load_images(*work, range(len(samples)))], self._stopwatch))
        tasks = [self._pool.submit(load_images, *work, rows) for rows in _split_rows(len(samples), self._threads)]
        # Waiting for the last task first wakes this thread only once.
        return lambda: Decoded(batch, arrays, gather((task.result() for task in reversed(tasks)), self._stopwatch))

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(wait=False)  # little is queued, and cancelling it fails at interpreter exit


def _split_rows(count: int, threads: int) -> list[range]:
    """The rows of each task. A large batch has larger tasks, but still several for each thread."""
    size = max(_SAMPLES_PER_TASK, count // (_TASKS_AHEAD * threads))
    return [range(count)[first : first + size] for first in range(0, count, size)]
