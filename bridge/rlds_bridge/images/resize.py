"""Antialiased resizing that agrees with `tf.image.resize`: Lanczos for colour, bilinear for depth."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.images.compiling import Floats, Indices, Pixels
from rlds_bridge.images.lanczos import PairedTaps, paired_taps, resample

_TRIANGLE = 1  # the filters, by their radius
_LANCZOS = 3


def resize_image(images: ArrayLike, size: tuple[int, int]) -> NDArray[np.uint8]:
    """Resize images exactly as the loader does, so that a policy sees at deployment what it saw in training.

    Args:
        images: uint8 RGB, of shape (..., height, width, 3).
        size: The new height and width. The image is stretched to it, with an antialiased Lanczos filter.
    """
    pixels = np.asarray(images)
    if pixels.dtype != np.uint8 or pixels.ndim < 3 or pixels.shape[-1] != 3 or 0 in pixels.shape[-3:]:
        raise ConfigError(
            f"Expected uint8 images of shape (..., height, width, 3), found {pixels.dtype} {pixels.shape}."
        )
    check_size(size)
    out = np.empty((*pixels.shape[:-3], *size, 3), np.uint8)
    for at in np.ndindex(pixels.shape[:-3]):
        resize_into(np.array(pixels[at], order="C"), out[at])
    return out


def check_size(size: Any) -> None:
    """Raise unless `size` is a height and a width."""
    if np.shape(size) != (2,) or not all(isinstance(side, int | np.integer) and side > 0 for side in size):
        raise ConfigError(f"A size is (height, width) in whole pixels; found {size!r}.")


def resize_into(image: Pixels, out: Pixels) -> None:
    """Resize one contiguous RGB image to the size of `out`."""
    height, width, _ = image.shape
    new_height, new_width, _ = out.shape
    rows = _row_taps(height, new_height)
    columns = lanczos_taps(width, new_width)
    resample(image.reshape(height, -1), out.reshape(new_height, -1), *rows, *columns)


def resize_depth(depth: Floats, size: tuple[int, ...]) -> Floats:
    """One depth image of shape (height, width), resized bilinearly."""
    for new_length in size:  # the rows, and then those of the transpose
        starts, weights = _taps(len(depth), new_length, _TRIANGLE)
        total = np.zeros((new_length, depth.shape[1]), np.float32)
        for tap in range(weights.shape[1]):
            used = weights[:, tap] != 0  # so that a NaN hole spreads no further than the filter reaches
            total[used] += depth[starts[used] + tap] * weights[used, tap, None]
        depth = total.T
    return depth


def lanczos_taps(length: int, new_length: int) -> tuple[Indices, Floats]:
    """The colour filter along one axis: for each output position, its first input position and the weights."""
    return _taps(length, new_length, _LANCZOS)


@functools.lru_cache(maxsize=256)
def _taps(length: int, new_length: int, radius: int) -> tuple[Indices, Floats]:
    """For each output position, its first input position and the weights from there on.

    Shrinking widens the filter by the same factor.
    """
    scale = length / new_length
    stretch = max(scale, 1.0)
    centres = (np.arange(new_length) + 0.5) * scale - 0.5
    count = min(int(np.ceil(2 * radius * stretch)), length)
    starts = np.clip(np.floor(centres - radius * stretch).astype(np.intp) + 1, 0, length - count)
    distance = np.abs(starts[:, None] + np.arange(count) - centres[:, None]) / stretch
    weights = 1 - distance if radius == _TRIANGLE else np.sinc(distance) * np.sinc(distance / radius)
    weights[distance >= radius] = 0
    return starts, (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


@functools.lru_cache(maxsize=256)
def _row_taps(length: int, new_length: int) -> PairedTaps:
    return paired_taps(*lanczos_taps(length, new_length))
