"""Cameras at another size."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core import codecs
from rlds_bridge.core.frames import EncodedFrames, Frames
from rlds_bridge.core.missing_frames import is_placeholder, placeholder
from rlds_bridge.core.schema import ImageSpec, LeafSpec

_LABELS = ("mask", "segment", "depth")


def resized_spec(spec: LeafSpec, size: tuple[int, int]) -> LeafSpec:
    return replace(spec, shape=(*size, *spec.shape[2:]))


def resized(key: str, images: Any, spec: LeafSpec) -> Any:
    """An episode's images at the size of `spec`. Stored images are resized as they are used."""
    is_colour = spec.dtype == "uint8" and spec.shape[2:] == (3,) and not any(word in key.lower() for word in _LABELS)
    if isinstance(images, np.ndarray):
        return np.stack([_resize(pixels, spec, is_colour) for pixels in images])
    return _ResizedFrames(spec, images, is_colour)


@dataclass(frozen=True, eq=False, repr=False)
class _ResizedFrames(Frames):
    images: Frames
    is_colour: bool

    def all_encoded(self) -> list[bytes]:
        if not isinstance(self.images, EncodedFrames):
            return [codecs.encode(self.spec, pixels) for pixels in self]
        return [self._resized_image(self.images, t, data) for t, data in enumerate(self.images.all_encoded())]

    def _resized_image(self, images: EncodedFrames, t: int, data: bytes) -> bytes:
        if not data:
            return data
        if is_placeholder(data) and isinstance(self.spec, ImageSpec):
            return placeholder(self.spec)
        return codecs.encode(self.spec, _resize(images.decode(t, data), self.spec, self.is_colour))

    def __len__(self) -> int:
        return len(self.images)

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return (_resize(pixels, self.spec, self.is_colour) for pixels in self.images)

    def _select(self, steps: Any) -> Frames:
        return replace(self, images=self.images[steps])


def _resize(pixels: NDArray[Any], spec: LeafSpec, is_colour: bool) -> NDArray[Any]:
    """Colour is filtered as in the loader. Depth and labels take the nearest pixel, so that no value is made up."""
    height, width = (side or 0 for side in spec.shape[:2])
    if not is_colour:
        rows = (np.arange(height) + 0.5) * pixels.shape[0] // height
        columns = (np.arange(width) + 0.5) * pixels.shape[1] // width
        return pixels[np.ix_(rows.astype(int), columns.astype(int))]
    from rlds_bridge.images.resize import resize_into  # numba is slow to import

    out = np.empty((height, width, 3), np.uint8)
    resize_into(np.require(pixels, requirements=["C", "W"]), out)
    return out
