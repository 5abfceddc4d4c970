"""The back end that runs the fetch and decode stages: a pool of threads, or the caller's own."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

from numpy.typing import NDArray

from rlds_bridge.core.errors import DataError
from rlds_bridge.pipeline.decode import decode_into, stored_images
from rlds_bridge.pipeline.fetch import Fetcher, Prefetcher
from rlds_bridge.pipeline.image_requests import BLANK, BadImage, ImageRef, ImageRequest

_SAMPLES_PER_TASK = 4  # milliseconds of work, yet every batch is shared out
_TASKS_PER_THREAD = 4

ImageArrays = Sequence[NDArray[Any]]
"""The arrays that one request is decoded into: one of shape (samples, images, ...) for each of its targets."""


class ImageBackend(Protocol):
    """Fills the image arrays of batches. It gets only arrays that describe the work, and runs no user code."""

    @property
    def lookahead(self) -> int:
        """How many samples to submit beyond the batch that is waited for."""

    def prefetch(self, requests: Sequence[ImageRequest]) -> None:
        """Start the reads of a batch that will be submitted later."""

    def submit(self, requests: Sequence[ImageRequest], arrays: Sequence[ImageArrays]) -> Callable[[], list[BadImage]]:
        """Start on a batch. The function that is returned waits until it is done."""

    def close(self) -> None: ...


class ThreadBackend:
    """An `ImageBackend` with this many threads. With none, the work is done by the thread that waits for it."""

    def __init__(self, fetcher: Fetcher, threads: int) -> None:
        self.lookahead = _TASKS_PER_THREAD * _SAMPLES_PER_TASK * threads
        self._fetcher = fetcher
        self._prefetcher = Prefetcher(fetcher)
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="rlds-bridge") if threads else None

    def prefetch(self, requests: Sequence[ImageRequest]) -> None:
        if self._pool:
            self._pool.submit(self._prefetcher.prefetch, requests)
        else:
            self._prefetcher.prefetch(requests)

    def submit(self, requests: Sequence[ImageRequest], arrays: Sequence[ImageArrays]) -> Callable[[], list[BadImage]]:
        rows = range(len(requests[0].refs) if requests else 0)
        if self._pool is None:
            return lambda: load_images(self._fetcher, requests, arrays, rows)
        tasks = [
            self._pool.submit(load_images, self._fetcher, requests, arrays, rows[first : first + _SAMPLES_PER_TASK])
            for first in rows[::_SAMPLES_PER_TASK]
        ]
        # Waiting for the last task first wakes this thread only once.
        return lambda: sorted((bad for task in reversed(tasks) for bad in task.result()), key=lambda bad: bad.row)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(wait=False)  # little is queued, and cancelling it fails at interpreter exit


def load_images(
    fetcher: Fetcher, requests: Sequence[ImageRequest], arrays: Sequence[ImageArrays], rows: range
) -> list[BadImage]:
    """Fetch and decode all the images of some samples of a batch."""
    bad_images = []
    for number, (request, targets) in enumerate(zip(requests, arrays, strict=True)):
        for row in rows:
            outs = [image for array in targets for image in array[row]]
            for slot, error in _load_camera(fetcher, request, row, outs).items():
                outs[slot].fill(0)
                bad_images.append(BadImage(number, row, slot, error))
    return bad_images


def _load_camera(fetcher: Fetcher, request: ImageRequest, row: int, outs: list[NDArray[Any]]) -> dict[int, DataError]:
    """Fill `outs` with one camera's images of one sample, and give the errors by slot."""
    slots_of: dict[ImageRef, list[int]] = {}  # an image may come twice, as in a window before the episode's start
    for slot, ref in enumerate(map(ImageRef._make, request.refs[row].tolist())):
        if ref.file == BLANK:
            outs[slot].fill(0)
        else:
            slots_of.setdefault(ref, []).append(slot)
    if not slots_of:
        return {}
    try:
        images = stored_images(fetcher.fetch(list(slots_of), tuple(request.extents[row].tolist())))
    except DataError as error:
        return {slot: error for slots in slots_of.values() for slot in slots}
    errors: dict[int, DataError] = {}
    for (ref, (first, *repeats)), image in zip(slots_of.items(), images, strict=True):
        try:
            encoding = fetcher.store.encodings[ref.encoding]
            decode_into(outs[first], image, encoding, request.output, request.parameters[row])
        except DataError as error:
            errors |= dict.fromkeys([first, *repeats], error)
        for slot in repeats:
            outs[slot][...] = outs[first]
    return errors
