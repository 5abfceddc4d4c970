"""The task that a thread or a process is given: fetch and decode all the images of some rows of a batch."""

from collections.abc import Iterable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import DataError
from rlds_bridge.pipeline.backend import ImageArrays
from rlds_bridge.pipeline.decode import decode_pixels, stored_images, write_pixels
from rlds_bridge.pipeline.fetch import Fetcher, Packets
from rlds_bridge.pipeline.image_requests import BLANK, BadImage, ImageRef, ImageRequest, ImageStore
from rlds_bridge.pipeline.timings import Counter, Stopwatch

_ROWS_FETCHED_TOGETHER = 8  # a decoder evicts Python's code from the caches, so fetching between images is slower


class TaskResult(NamedTuple):
    """What a task reports. Its pixels are in the batch."""

    bad_images: list[BadImage]
    seconds: list[float]
    """For each `Counter`."""


def load_images(
    fetcher: Fetcher, requests: Sequence[ImageRequest], arrays: Sequence[ImageArrays], rows: range
) -> TaskResult:
    """Fetch and decode all the images of some samples of a batch."""
    result = TaskResult([], [0.0] * len(Counter))
    for number, (request, targets) in enumerate(zip(requests, arrays, strict=True)):
        places = [(array, slot) for array in targets for slot in range(array.shape[1])]
        output = request.output
        normalize = None if output.normalizes_later else output.normalize
        scratch = [np.empty(output.shape, np.uint8) for _ in places] if normalize else []
        if output.normalizes_later:
            places = [(output.waiting_pixels(array), slot) for array, slot in places]
        for first in range(0, len(rows), _ROWS_FETCHED_TOGETHER):
            start = perf_counter()
            group = rows[first : first + _ROWS_FETCHED_TOGETHER]
            fetched_rows = [_fetch_row(fetcher, request, row) for row in group]
            _lap(result.seconds, Counter.FETCH, start)
            for row, fetched in zip(group, fetched_rows, strict=True):
                outs = scratch or [array[row, slot] for array, slot in places]
                for slot, error in _decode_row(fetched, fetcher.store, request, row, outs, result.seconds).items():
                    outs[slot].fill(0)
                    result.bad_images.append(BadImage(number, row, slot, error))
                if normalize:
                    start = perf_counter()
                    for pixels, (array, slot) in zip(scratch, places, strict=True):
                        normalize.write(pixels, array[row, slot])
                    _lap(result.seconds, Counter.AUGMENT, start)
    return result


def gather(results: Iterable[TaskResult], stopwatch: Stopwatch) -> list[BadImage]:
    """The bad images of a batch's tasks, in the order of their rows. Their time goes onto the stopwatch."""
    bad_images = []
    for result in results:
        bad_images += result.bad_images
        stopwatch.seconds += result.seconds
    return sorted(bad_images, key=lambda bad: bad.row)


class _FetchedRow(NamedTuple):
    """One camera's stored images of one sample."""

    blank_slots: list[int]
    slots_of: dict[ImageRef, list[int]]
    """An image may come twice, as in a window before the episode's start."""
    stored: list[bytes] | Packets | DataError


def _fetch_row(fetcher: Fetcher, request: ImageRequest, row: int) -> _FetchedRow:
    blank_slots = []
    slots_of: dict[ImageRef, list[int]] = {}
    for slot, ref in enumerate(map(ImageRef._make, request.refs[row].tolist())):
        if ref.file == BLANK:
            blank_slots.append(slot)
        else:
            slots_of.setdefault(ref, []).append(slot)
    try:
        stored = fetcher.fetch(list(slots_of), tuple(request.extents[row].tolist())) if slots_of else []
    except DataError as error:
        return _FetchedRow(blank_slots, slots_of, error)
    return _FetchedRow(blank_slots, slots_of, stored)


def _decode_row(
    fetched: _FetchedRow,
    store: ImageStore,
    request: ImageRequest,
    row: int,
    outs: list[NDArray[Any]],
    seconds: list[float],
) -> dict[int, DataError]:
    """Fill `outs` with one camera's images of one sample, and give the errors by slot."""
    for slot in fetched.blank_slots:
        outs[slot].fill(0)
    clock = perf_counter()
    try:
        if isinstance(fetched.stored, DataError):
            raise fetched.stored
        images = stored_images(fetched.stored)
    except DataError as error:
        return {slot: error for slots in fetched.slots_of.values() for slot in slots}
    errors: dict[int, DataError] = {}
    output = request.output
    parameters = request.parameters[row]
    for (ref, (first, *repeats)), image in zip(fetched.slots_of.items(), images, strict=True):
        try:
            pixels = decode_pixels(image, store.encodings[ref.encoding], output, outs[first])
            clock = _lap(seconds, Counter.DECODE, clock)
            write_pixels(outs[first], pixels, output, parameters)
            clock = _lap(seconds, Counter.AUGMENT, clock)
        except DataError as error:
            errors |= dict.fromkeys([first, *repeats], error)
        for slot in repeats:
            outs[slot][...] = outs[first]
    return errors


def _lap(seconds: list[float], counter: Counter, since: float) -> float:
    """Count the time since then, and give the time now."""
    now = perf_counter()
    seconds[counter] += now - since
    return now
