"""Sequences of images that stay in their file until someone asks for pixels."""

import abc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rlds_bridge.core import codecs, missing_frames
from rlds_bridge.core.errors import DataError
from rlds_bridge.core.schema import ImageSpec, LeafSpec, Shape

ByteRange: TypeAlias = tuple[int, int]
"""An offset and a size."""

STEPS_PER_READ = 32


class ByteSource(Protocol):
    """A file, or a buffer, that encoded images are read from."""

    def read_ranges(self, ranges: Sequence[ByteRange]) -> list[bytes]: ...


@dataclass(frozen=True, eq=False)
class MemorySource:
    """A `ByteSource` over bytes in memory."""

    data: bytes

    def read_ranges(self, ranges: Sequence[ByteRange]) -> list[bytes]:
        return [self.data[offset : offset + size] for offset, size in ranges]

    def __str__(self) -> str:
        return "memory"


@dataclass(frozen=True, eq=False, repr=False)
class Frames(abc.ABC):
    """A sequence of stored images, one for each step of an episode.

    A slice, an index array or a mask gives another `Frames` and reads nothing. `frames[t]` and
    `np.asarray(frames)` decode, and so does an index into the pixels such as `frames[..., ::-1]`.
    """

    spec: LeafSpec
    """Internal: the shape, type and encoding of one image."""

    @property
    def shape(self) -> Shape:
        """The shape of `np.asarray(frames)`, with None for a size that the schema leaves open."""
        return (len(self), *self.spec.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the decoded pixels."""
        return np.dtype(self.spec.dtype)

    @property
    def missing(self) -> NDArray[np.bool_]:
        """For each frame, whether the camera gave none. The recorder stores a black one then."""
        return np.zeros(len(self), bool)

    def encoded(self, t: int) -> bytes:
        """The bytes of frame `t` as they are stored. A video's frame has none of its own, so it is encoded."""
        return self._select([t]).all_encoded()[0]

    @abc.abstractmethod
    def all_encoded(self) -> list[bytes]:
        """Internal: the result of `encoded` for every frame."""

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def __iter__(self) -> Iterator[NDArray[Any]]: ...

    @abc.abstractmethod
    def _select(self, steps: Any) -> "Frames":
        """The frames that a slice, an index array or a mask picks."""

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            return self._index_pixels(index)
        if isinstance(index, int | np.integer):
            return next(iter(self._select([index])))
        return self._select(index)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if not len(self):
            return np.empty([size or 0 for size in self.shape], dtype or self.dtype)
        images = list(self)
        if len({image.shape for image in images}) > 1:
            raise DataError(f"{self} differ in size, so they make no array. Decode each with frames[t].")
        return np.stack(images).astype(dtype or self.dtype, copy=False)

    def __repr__(self) -> str:
        return f"Frames(shape={self.shape}, dtype={self.dtype})"

    def _index_pixels(self, index: tuple[Any, ...]) -> Any:
        """Index as NumPy does, decoding only the frames that a leading integer or slice picks."""
        first, *rest = index or (...,)
        if isinstance(first, slice):
            return np.asarray(self._select(first))[(slice(None), *rest)]
        if type(first) is int:
            return np.asarray(self._select([first]))[(0, *rest)]
        return np.asarray(self)[index]


@dataclass(frozen=True, eq=False, repr=False)
class EncodedFrames(Frames):
    """Frames that are each one byte range, such as a JPEG or a PNG."""

    source: ByteSource
    offsets: NDArray[np.int64]
    sizes: NDArray[np.int64]

    @classmethod
    def in_memory(cls, spec: LeafSpec, images: Sequence[bytes]) -> "EncodedFrames":
        """Frames over encoded images that are in no file."""
        sizes = np.array([len(image) for image in images], np.int64)
        return cls(spec, MemorySource(b"".join(images)), np.cumsum(sizes) - sizes, sizes)

    @property
    def missing(self) -> NDArray[np.bool_]:
        missing = self.sizes == 0
        suspects = np.flatnonzero(missing_frames.may_be_placeholders(self.sizes))
        if len(suspects) and isinstance(self.spec, ImageSpec):
            heads = self.source.read_ranges([(int(self.offsets[t]), missing_frames.HEAD_BYTES) for t in suspects])
            missing[suspects] = list(map(missing_frames.is_placeholder, heads))
        return missing

    def all_encoded(self) -> list[bytes]:
        return self.source.read_ranges(list(zip(self.offsets.tolist(), self.sizes.tolist(), strict=True)))

    def __len__(self) -> int:
        return len(self.offsets)

    def __iter__(self) -> Iterator[NDArray[Any]]:
        for first in range(0, len(self), STEPS_PER_READ):
            images = self._select(slice(first, first + STEPS_PER_READ)).all_encoded()
            for t, data in enumerate(images, first):
                yield self.decode(t, data)

    def decode(self, t: int, data: bytes) -> NDArray[Any]:
        """Frame `t` from its stored bytes. An error says where in the file they are."""
        try:
            return codecs.decode(self.spec, data)
        except DataError as error:
            raise DataError(f"{self.source}, the image at byte {self.offsets[t]}: {error}.") from None

    def _select(self, steps: Any) -> "EncodedFrames":
        return replace(self, offsets=self.offsets[steps], sizes=self.sizes[steps])


def is_images(value: object) -> TypeGuard[Frames]:
    """Whether a value is stored images. A large tensor is `Frames` too, but need not be a camera."""
    return isinstance(value, Frames) and isinstance(value.spec, ImageSpec)


def object_array(items: Sequence[Any]) -> NDArray[np.object_]:
    """An array with one element per item, whatever the items are. `np.array` would stack or decode them."""
    array = np.empty(len(items), object)
    for position, item in enumerate(items):
        array[position] = item
    return array
