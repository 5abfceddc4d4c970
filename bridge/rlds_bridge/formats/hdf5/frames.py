"""A camera in an HDF5 file: an array of pixels, or a JPEG or PNG for each step."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core import codecs, limits
from rlds_bridge.core.errors import DataError
from rlds_bridge.core.frames import Frames
from rlds_bridge.core.schema import ImageSpec
from rlds_bridge.formats.hdf5.files import open_file
from rlds_bridge.storage.pinned import PinnedFile

_SMALLEST_PICTURE = 16  # an array with a shorter side is a matrix of some other kind
_BYTES_PER_READ = 32 << 20


def camera_spec(dataset: Any) -> ImageSpec | None:
    """The spec of an `h5py.Dataset`'s images. None if it holds none."""
    if is_encoded(dataset):
        return codecs.spec_of_image(_unpadded(dataset[0]))
    shape = dataset.shape[1:]
    is_bytes = dataset.dtype == np.uint8
    if is_bytes and _has_channels_first(shape):
        shape = (*shape[1:], shape[0])
    if is_bytes and len(shape) == 3 and shape[2] in (1, 3, 4):
        limits.check_pixels(*shape[:2])
        return ImageSpec(shape)
    is_map = len(shape) >= 2 and shape[2:] in ((), (1,)) and min(shape[:2]) >= _SMALLEST_PICTURE
    if is_map and dataset.dtype.name in ("uint16", "float32"):
        limits.check_pixels(*shape[:2])
        return ImageSpec((*shape[:2], 1), dataset.dtype.name)
    return None


def is_encoded(dataset: Any) -> bool:
    """Whether each step is the bytes of a JPEG or a PNG: padded with zeros, as ALOHA has them, or of its own length."""
    is_padded = dataset.ndim == 2 and dataset.dtype == np.uint8
    is_strings = dataset.ndim == 1 and dataset.dtype.kind in "OSV"
    return (is_padded or is_strings) and len(dataset) > 0 and codecs.is_image(_unpadded(dataset[0]))


@dataclass(frozen=True, eq=False, repr=False)
class Hdf5Frames(Frames):
    """Some rows of one dataset of a file."""

    file: PinnedFile
    name: str
    rows: NDArray[np.int64]
    is_encoded: bool
    is_bgr: bool

    def all_encoded(self) -> list[bytes]:
        if self.is_encoded and not self.is_bgr:
            return list(map(_unpadded, self._stored()))
        return [codecs.encode(self.spec, pixels) for pixels in self]

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[NDArray[Any]]:
        for row, stored in zip(self.rows, self._stored(), strict=True):
            try:
                pixels = codecs.decode(self.spec, _unpadded(stored)) if self.is_encoded else np.atleast_3d(stored)
            except DataError as error:
                raise DataError(f"{self.file}, {self.name}, step {row}: {error}.") from None
            if not self.is_encoded and _has_channels_first(pixels.shape):
                pixels = pixels.transpose(1, 2, 0)
            yield np.ascontiguousarray(pixels[..., ::-1] if self.is_bgr else pixels)

    def _select(self, steps: Any) -> "Hdf5Frames":
        return replace(self, rows=self.rows[steps])

    def _stored(self) -> Iterator[Any]:
        count = max(1, _BYTES_PER_READ // int(np.prod([size or 1 for size in self.spec.shape])))
        for first in range(0, len(self), count):
            with open_file(self.file) as opened:
                dataset = opened[self.name]
                block = [dataset[row] for row in self.rows[first : first + count].tolist()]
            yield from block


def _has_channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[0] in (1, 3, 4) and shape[2] > 4


def _unpadded(stored: Any) -> bytes:
    """Neither a JPEG nor a PNG ends in a zero byte."""
    return (stored if isinstance(stored, bytes) else np.asarray(stored).tobytes()).rstrip(b"\0")
