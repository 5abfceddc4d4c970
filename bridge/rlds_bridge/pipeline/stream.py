"""The stages in a row. Start reading here: `Stream.items` follows a sample from its number to the caller."""

import collections
import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from rlds_bridge.core.errors import ConfigError, DataChangedError
from rlds_bridge.core.text import warn
from rlds_bridge.core.tree import Tree
from rlds_bridge.pipeline.backend import MOST_BATCHES_AHEAD, ImageBackend
from rlds_bridge.pipeline.batch import Allocator, decode_text, split, stack
from rlds_bridge.pipeline.fetch import Fetcher
from rlds_bridge.pipeline.image_requests import BLANK, BadImage, ImageStore, Samples
from rlds_bridge.pipeline.order import IntArray, StepRefs
from rlds_bridge.pipeline.ordering import Ordering
from rlds_bridge.pipeline.remote_cache import REMOTE_LOOKAHEAD, RemoteCache
from rlds_bridge.pipeline.timings import Counter, Stopwatch
from rlds_bridge.pipeline.transforms import CameraAugmentations, NumberedTransform

_T = TypeVar("_T")
_SAMPLES_BUILT_TOGETHER = 512  # which spreads NumPy's cost per call
_LOCAL_LOOKAHEAD = 32  # samples whose reads start before they are decoded: over a hundred reads in flight


class SampleSource(Protocol):
    """The samples stage, which decides what a sample holds."""

    @property
    def store(self) -> ImageStore:
        """The tables that the refs of its samples point into."""

    @property
    def augmentations(self) -> Mapping[str, CameraAugmentations]:
        """By the key of a camera."""

    def samples(self, numbers: IntArray, step_refs: StepRefs) -> Samples:
        """The samples at these steps. Every random choice depends only on the seed and a sample's number."""

    def identity(self, ordering: Ordering) -> dict[str, Any]:
        """All that a saved position depends on, in a form that survives JSON and moving the data."""

    def on_bad_image(self, batch: Tree, key: str, bad: BadImage) -> None:
        """Raise an error that names the image, or mask it in the batch."""


@dataclass(frozen=True)
class Stream:
    """A numbered sequence of items, each a pure function of its number. It has no position of its own."""

    ordering: Ordering
    source: SampleSource
    remote_cache: RemoteCache | None = None
    transform: NumberedTransform | None = None
    batch_size: int | None = None
    text_as_bytes: bool = False
    """Leave text in object arrays of `bytes`, as TensorFlow gives it."""

    def __post_init__(self) -> None:
        if self.batch_size is not None and self.batch_size < 1:
            raise ConfigError(f"batch_size is 1 or more; found {self.batch_size}.")

    @property
    def gives_batches(self) -> bool:
        """Whether a chunk of numbers gives one batch. Otherwise it gives single samples."""
        return self.ordering.whole_episodes or self.batch_size is not None

    @property
    def decodes_in_place(self) -> bool:
        """Whether the batch that images are decoded into is the one that the caller gets."""
        return self.gives_batches and self.transform is None

    def items(
        self, chunks: Iterable[IntArray], backend: ImageBackend, allocate: Allocator, stopwatch: Stopwatch
    ) -> Iterator[tuple[Tree, int]]:
        """The batches or samples of these chunks of item numbers, each with the count of numbers that it used.

        `allocate` gives the memory of a batch that is stacked from transformed samples.
        """
        samples = self.samples(chunks, stopwatch)  # order, samples
        for numbers, batch in self.batches(samples, backend, stopwatch):  # fetch, decode
            batch = batch if self.text_as_bytes else decode_text(batch)
            count = 1 if self.ordering.whole_episodes else len(numbers)
            if self.decodes_in_place:
                yield batch, count
                continue
            singles = split(batch, len(numbers))
            if self.transform:
                singles = _transformed(singles, numbers, self.transform, stopwatch)  # transforms
            if not self.gives_batches:
                yield from ((sample, 1) for sample in singles)
                continue
            transformed = list(singles)
            with stopwatch.timing(Counter.BATCH):
                batch = stack(transformed, allocate)  # batch
            yield batch, count

    def samples(self, chunks: Iterable[IntArray], stopwatch: Stopwatch) -> Iterator[Samples]:
        """For each chunk of item numbers, its samples without their pixels."""
        for group in _groups(map(self.ordering.sample_numbers, chunks), _SAMPLES_BUILT_TOGETHER):
            with stopwatch.timing(Counter.SAMPLES):
                numbers = np.concatenate(group)
                together = self.source.samples(numbers, self.ordering.step_refs(numbers))
            start = 0
            for chunk in group:
                yield together[start : start + len(chunk)]
                start += len(chunk)

    def batches(
        self, stream: Iterable[Samples], backend: ImageBackend, stopwatch: Stopwatch
    ) -> Iterator[tuple[IntArray, Tree]]:
        """For each `Samples`, their numbers and the batch with their pixels. Text is in object arrays of `bytes`."""
        with contextlib.closing(backend):
            lookahead = REMOTE_LOOKAHEAD if self.remote_cache else _LOCAL_LOOKAHEAD
            prefetched = _ahead(stream, lambda samples: backend.prefetch(samples.images), lookahead)
            submitted = _ahead(
                (samples for samples, _ in prefetched), backend.submit, backend.lookahead, MOST_BATCHES_AHEAD
            )
            for samples, wait in submitted:
                decoded = wait()
                self._handle_bad_images(samples, decoded.batch, decoded.bad_images)
                with stopwatch.timing(Counter.TRANSFORMS):
                    for request, arrays in zip(samples.images, decoded.images, strict=True):
                        if augmentations := self.source.augmentations.get(request.output.key):
                            augmentations.finish(request, arrays, samples.numbers)
                yield samples.numbers, decoded.batch

    def fetcher(self) -> Fetcher:
        """The fetch stage that suits this order."""
        remote = self.remote_cache
        by_episode = self.ordering.uses_blocks or (self.ordering.is_sequential and remote is not None)
        if remote and remote.is_temporary and not by_episode:
            message = "A global shuffle fetches each image on its own, which is slow from a URL. Pass blocks=Blocks()."
            warn(message, stacklevel=2)
        return Fetcher(self.source.store, remote.ranges if remote else None, by_episode)

    def _handle_bad_images(self, samples: Samples, batch: Tree, bad_images: Sequence[BadImage]) -> None:
        for bad in bad_images:
            if isinstance(bad.error, DataChangedError):
                raise bad.error
            request = samples.images[bad.request]
            self.source.on_bad_image(batch, request.output.key, bad)
            request.refs["file"][bad.row, bad.slot] = BLANK


def _transformed(
    samples: Iterable[Tree], numbers: IntArray, transform: NumberedTransform, stopwatch: Stopwatch
) -> Iterator[Tree]:
    """A generator and not `map`, which would take a `StopIteration` from the user's code for the end."""
    for sample, number in zip(samples, numbers.tolist(), strict=True):
        with stopwatch.timing(Counter.TRANSFORMS):
            transformed = transform(sample, number)
        yield transformed


def _groups(chunks: Iterable[IntArray], size: int) -> Iterator[list[IntArray]]:
    """Consecutive chunks, until they have at least `size` numbers between them."""
    group = []
    count = 0
    for chunk in chunks:
        group.append(chunk)
        count += len(chunk)
        if count >= size:
            yield group
            group = []
            count = 0
    if group:
        yield group


def _ahead(
    stream: Iterable[Samples], start: Callable[[Samples], _T], count: int, most: float = math.inf
) -> Iterator[tuple[Samples, _T]]:
    """Each item with what `start` gave for it, once `count` samples or `most` items after it are started too."""
    started: collections.deque[tuple[Samples, _T]] = collections.deque()
    waiting = 0
    for samples in stream:
        started.append((samples, start(samples)))
        waiting += len(samples)
        while started and (waiting - len(started[0][0]) >= count or len(started) > most):
            waiting -= len(started[0][0])
            yield started.popleft()
    while started:
        yield started.popleft()
