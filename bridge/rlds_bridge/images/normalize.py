"""From uint8 RGB to the float32 channels-first images that PyTorch's models take."""

import contextlib
import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.images.compiling import Floats, Pixels, kernel


@dataclass(frozen=True)
class Normalize:
    """`(pixel / 255 - mean) / std` for each channel, rounded at each step as float32 tensors are."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __call__(self, images: Pixels) -> Floats:
        """Images of shape (..., height, width, 3) as (..., 3, height, width)."""
        *leading, height, width, _ = images.shape
        out = np.empty((*leading, 3, height, width), np.float32)
        for at in np.ndindex(*leading):
            self.write(images[at], out[at])
        return out

    def write(self, image: Pixels, out: Floats) -> None:
        """Write one image to `out`, which is contiguous and does not overlap it."""
        _split_normalized(image.ravel(), out.reshape(3, -1), self.constants)

    @functools.cached_property
    def constants(self) -> Floats:
        """A row of the means and a row of the deviations."""
        return np.array([self.mean, self.std], np.float32)


def parse_normalize(mean: ArrayLike | None, std: ArrayLike | None) -> Normalize | None:
    """The user's `mean=` and `std=`, checked. None if neither is given."""
    if mean is None and std is None:
        return None
    if mean is None or std is None:
        raise ConfigError(
            f"Give both mean and std, or neither; found mean={mean!r} and std={std!r}. "
            "For floats from 0 to 1, pass mean=0, std=1."
        )
    normalize = Normalize(_per_channel("mean", mean), _per_channel("std", std))
    if min(normalize.mean) < 0 or min(normalize.std) <= 0:
        raise ConfigError(f"An image's mean is 0 or more, and its std above 0; found mean={mean!r} and std={std!r}.")
    if max(*normalize.mean, *normalize.std) > 1:
        raise ConfigError(
            f"mean and std are of pixels from 0 to 1, so neither is above 1; found mean={mean!r} and std={std!r}. "
            "If they are of pixels from 0 to 255, divide them by 255."
        )
    return normalize


def _per_channel(name: str, given: ArrayLike) -> tuple[float, ...]:
    with contextlib.suppress(TypeError, ValueError):
        values = np.asarray(given)
        if values.dtype.kind in "iuf" and values.size in (1, 3) and np.isfinite(values).all():
            return tuple(map(float, np.broadcast_to(values.ravel(), 3)))
    raise ConfigError(f"{name} is one number, or three for red, green and blue; found {given!r}.")


@functools.partial(kernel, fastmath=False)  # which would multiply by the reciprocals
def _split_normalized(pixels: Pixels, planes: Floats, constants: Floats) -> None:
    for channel in range(3):
        plane = planes[channel]
        mean = constants[0, channel]
        std = constants[1, channel]
        source = pixels[channel:]
        for at in range(len(plane)):
            plane[at] = (np.float32(source[3 * at]) / np.float32(255) - mean) / std
