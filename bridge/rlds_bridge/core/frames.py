"""Images that stay on disk until someone asks for their pixels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rlds_bridge.core import codecs
from rlds_bridge.core.errors import DataError
from rlds_bridge.core.schema import LeafSpec, Shape
from rlds_bridge.formats.mp4.video import Video
from rlds_bridge.storage.files import Readable, read_ranges

_READ_TOGETHER = 32


@dataclass(frozen=True, eq=False, repr=False)
class Frames:
    """A sequence of stored images.

    A slice, an index array or a mask gives another `Frames` and reads nothing. `frames[t]` and
    `np.asarray(frames)` decode, and so does an index into the pixels such as `frames[..., ::-1]`.
    """

    _spec: LeafSpec
    _source: Readable | Video
    _offsets: NDArray[np.int64]  # in a video, frame numbers
    _sizes: NDArray[np.int64]

    @property
    def shape(self) -> Shape:
        return (len(self), *self._spec.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self._spec.dtype)

    def encoded(self, t: int) -> bytes:
        """The bytes of frame `t` as they are stored. A video's frame has none of its own, and is encoded now."""
        return stored_bytes(self[[t]])[0]

    def __len__(self) -> int:
        return len(self._offsets)

    def __iter__(self) -> Iterator[NDArray[Any]]:
        if isinstance(self._source, Video):
            yield from self._source.decode(self._offsets.tolist())
            return
        for first in range(0, len(self), _READ_TOGETHER):
            for t, data in enumerate(stored_bytes(self[first : first + _READ_TOGETHER]), first):
                yield self._decode(t, data)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            return np.asarray(self)[index]
        if not isinstance(index, int | np.integer):
            return replace(self, _offsets=self._offsets[index], _sizes=self._sizes[index])
        if isinstance(self._source, Video):
            return next(iter(self[[index]]))
        return self._decode(int(index), self.encoded(int(index)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if not len(self):
            return np.empty([size or 0 for size in self.shape], dtype or self.dtype)
        images = list(self)
        if len({image.shape for image in images}) > 1:
            raise DataError(f"{self} differ in size, so they make no array. Decode each with frames[t].")
        return np.stack(images).astype(dtype or self.dtype, copy=False)

    def __repr__(self) -> str:
        return f"Frames(shape={self.shape}, dtype={self.dtype})"

    def _decode(self, t: int, data: bytes) -> NDArray[Any]:
        try:
            return codecs.decode(self._spec, data)
        except DataError as error:
            where = "memory" if isinstance(self._source, bytes) else self._source
            raise DataError(f"{where}, frame {t} at byte {self._offsets[t]}: {error}.") from None


def stored_bytes(frames: Frames) -> list[bytes]:
    if isinstance(frames._source, Video):
        return [codecs.encode(frames._spec, pixels) for pixels in frames]
    return read_ranges(frames._source, zip(frames._offsets.tolist(), frames._sizes.tolist(), strict=True))


def frames_of(spec: LeafSpec, images: Sequence[bytes]) -> Frames:
    sizes = np.array([len(image) for image in images], np.int64)
    return Frames(spec, b"".join(images), np.cumsum(sizes) - sizes, sizes)


def object_array(items: Sequence[Any]) -> NDArray[np.object_]:
    """One element per item, whatever the items are. `np.array` would stack or decode them."""
    array = np.empty(len(items), object)
    for position, item in enumerate(items):
        array[position] = item
    return array
