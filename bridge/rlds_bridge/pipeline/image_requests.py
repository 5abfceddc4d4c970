"""What the samples stage hands on: a batch's values, and a few arrays that describe the images still to come."""

import enum
import functools
import math
import operator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import DataError
from rlds_bridge.core.schema import LeafSpec
from rlds_bridge.core.tree import Tree, map_leaves
from rlds_bridge.formats.mp4.video import Video
from rlds_bridge.images.fit import Fit
from rlds_bridge.images.normalize import Normalize
from rlds_bridge.index.table import Index
from rlds_bridge.pipeline.order import IntArray
from rlds_bridge.storage.pinned import PinnedFile

BLANK = -1
"""The file of an image that is padding."""


class ImageRef(NamedTuple):
    """Where one stored image is."""

    file: int
    """Its file's place in `ImageStore.files`, or `BLANK`."""
    encoding: int
    """A place in `ImageStore.encodings`."""
    offset: int
    """With `size`, where an encoded image is in the file."""
    size: int
    frame: int
    """Or, in a video, the frame's number."""
    packet_table: int
    """Where in the index's blobs that video's packets are listed."""


IMAGE_REF = np.dtype([(name, np.int64) for name in ImageRef._fields])
"""An `ImageRef` as an element of an array."""


class IndexedVideo(NamedTuple):
    """A video, and the index that lists its packets."""

    video: Video
    tables: Index


class Encoding(NamedTuple):
    """How stored bytes become pixels."""

    spec: LeafSpec
    bgr: bool = False


@dataclass(frozen=True)
class ImageStore:
    """The tables that the refs of one stream point into."""

    files: list[PinnedFile | IndexedVideo] = field(default_factory=list)
    encodings: list[Encoding] = field(default_factory=list)


class PixelFormat(enum.Enum):
    """What a camera's array in the batch holds."""

    RGB = enum.auto()
    """uint8 (height, width, 3), resized and augmented. `ImageOutput.normalize` may then make floats of it."""
    DEPTH = enum.auto()
    """float32 (height, width) in the stored unit, resized."""
    UNIT_DEPTH = enum.auto()
    """The same, with integer images scaled to 0..1."""
    PLANES = enum.auto()
    """float32 (channels, height, width) from 0 to 1, at the stored size."""
    UINT8_PLANES = enum.auto()
    """uint8 (channels, height, width), at the stored size."""
    DEPTH_PLANE = enum.auto()
    """float32 (1, height, width) in millimetres, at the stored size."""


class BatchField(NamedTuple):
    """An array of the batch that some of a sample's images go into."""

    path: tuple[str, ...]
    images: int | None
    """How many images a sample has there. None is one, without an axis for it."""

    def put(self, batch: Tree, array: Any) -> None:
        """Make `array` this field of the batch."""
        *parents, key = self.path
        functools.reduce(operator.getitem, parents, batch)[key] = array


@dataclass(frozen=True, eq=False)
class ImageOutput:
    """One camera of the batches. It is the same for all of them."""

    key: str
    format: PixelFormat
    shape: tuple[int, ...]
    """Of one image, before any `normalize`."""
    targets: tuple[BatchField, ...]
    """A sample's refs fill these in order, such as the window and then the goal."""
    augmentations: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    """The kernel's codes of the built-in steps that are applied while decoding."""
    reduced_decode: bool = False
    """Whether a JPEG may be decoded at a fraction of its size, as long as resizing will not then enlarge it."""
    fit: Fit = "stretch"
    normalize: Normalize | None = None
    """Makes the batch's images float32 and channels-first."""
    normalizes_later: bool = False
    """Whether that must wait for the user's augmentations. Until then the pixels are in `waiting_pixels`."""

    @property
    def dtype(self) -> np.dtype[Any]:
        is_uint8 = self.format in (PixelFormat.RGB, PixelFormat.UINT8_PLANES) and not self.normalize
        return np.dtype(np.uint8 if is_uint8 else np.float32)

    def array_shape(self, target: BatchField, samples: int) -> tuple[int, ...]:
        """The shape of a target's array in a batch."""
        shape = (3, *self.shape[:2]) if self.normalize else self.shape
        return (samples, *shape) if target.images is None else (samples, target.images, *shape)

    def waiting_pixels(self, floats: NDArray[Any]) -> NDArray[np.uint8]:
        """The first quarter of each float image's own memory, as uint8 of `shape`.

        Waiting there, they need no second array, and the result is in the batch's shared or pinned memory.
        """
        leading = floats.shape[:-3]
        memory = floats.reshape(*leading, -1).view(np.uint8)
        return memory[..., : math.prod(self.shape)].reshape(*leading, *self.shape)


@dataclass(frozen=True, eq=False)
class ImageRequest:
    """One camera's images for some samples. This and the `ImageStore` are all that fetching and decoding need."""

    output: ImageOutput
    refs: NDArray[np.void]
    """`IMAGE_REF` of shape (samples, images). A sample's images are all in one file."""
    extents: IntArray
    """For each sample, the offset and size of that camera's bytes over the whole episode."""
    parameters: NDArray[np.float32]
    """The drawn parameters of the camera's built-in augmentations, of shape (samples, steps, 4)."""

    def shapes(self) -> list[tuple[int, ...]]:
        """For each target, the shape that it is decoded in, which always has an axis for a sample's images.

        With `normalize` it is a view of the same memory, which `array_shape` shows channels-first.
        """
        return [(len(self.refs), target.images or 1, *self.output.shape) for target in self.output.targets]

    def __getitem__(self, rows: slice) -> "ImageRequest":
        return ImageRequest(self.output, self.refs[rows], self.extents[rows], self.parameters[rows])


@dataclass(frozen=True, eq=False)
class Samples:
    """Some samples with all but their pixels."""

    numbers: IntArray
    values: Tree
    """Arrays with a row for each sample. Text is in object arrays."""
    images: list[ImageRequest]

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice) -> "Samples":
        values = map_leaves(lambda leaf: leaf[rows], self.values)
        return Samples(self.numbers[rows], values, [request[rows] for request in self.images])


class BadImage(NamedTuple):
    """An image that could not be read or decoded. Its place in the batch is black."""

    request: int
    row: int
    slot: int
    """Its place among the sample's refs."""
    error: DataError


def blank_refs(shape: tuple[int, ...]) -> NDArray[np.void]:
    """Refs of images that are all padding."""
    refs = np.zeros(shape, IMAGE_REF)
    refs["file"] = BLANK
    return refs
