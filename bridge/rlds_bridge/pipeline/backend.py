"""The interface behind which fetching and decoding run: in threads, in processes or on a GPU."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from numpy.typing import NDArray

from rlds_bridge.core.tree import Tree
from rlds_bridge.pipeline.image_requests import BadImage, ImageRequest, Samples

MOST_BATCHES_AHEAD = 48
"""Whatever a back end's `lookahead`. Each batch in shared memory holds file descriptors, of which there may be 256."""

ImageArrays: TypeAlias = Sequence[NDArray[Any]]
"""The arrays that one request is decoded into: one of shape (samples, images, ...) for each of its targets."""


class Decoded(NamedTuple):
    """A batch with its pixels. Text is in object arrays of `bytes`."""

    batch: Tree
    images: Sequence[ImageArrays]
    """For each request, views of its arrays in `batch`, for the user's augmentations to change."""
    bad_images: list[BadImage]
    """In the order of their rows."""


class ImageBackend(Protocol):
    """Makes batches from samples that lack their pixels. It serves one iteration, and runs no user code."""

    @property
    def lookahead(self) -> int:
        """How many samples to submit beyond the batch that is waited for."""

    def prefetch(self, requests: Sequence[ImageRequest]) -> None:
        """Start the reads of a batch that will be submitted later."""

    def submit(self, samples: Samples) -> Callable[[], Decoded]:
        """Start on a batch. The function that is returned waits until it is done."""

    def close(self) -> None:
        """End the iteration. Batches that were handed out stay as they are."""
