"""Antialiased resizing that agrees with `tf.image.resize`: Lanczos for colour, bilinear for depth."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.images.compiling import Floats, Indices, Pixels, helper, kernel
from rlds_bridge.images.simd import add_weighted, black, store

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
    rows = _taps(height, new_height, _LANCZOS)
    columns = _taps(width, new_width, _LANCZOS)
    _resize(image.reshape(height, -1), out.reshape(new_height, -1), *rows, *columns)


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


@kernel
def _resize(
    image: Pixels, out: Pixels, tops: Indices, row_weights: Floats, lefts: Indices, column_weights: Floats
) -> None:
    # Four output rows at a time, so that each horizontal weight is loaded once for all four.
    blends = np.zeros((4, image.shape[1] + 1), np.float32)
    lines = np.empty((4, out.shape[1] + 1), np.float32)
    for first in range(0, len(out), 4):
        count = min(4, len(out) - first)
        for k in range(count):
            _blend_rows(image, tops[first + k], row_weights[first + k], blends[k])
        _blend_columns(blends, lefts, column_weights, lines)
        for k in range(count):
            _round(lines[k], out[first + k])


@helper
def _blend_rows(image: Pixels, top: int, weights: Floats, blend: Floats) -> None:
    """The vertical pass: `blend` becomes the weighted sum of the rows from `top` on."""
    for i in range(len(blend)):
        blend[i] = 0
    # Four taps at a time: reading and writing `blend` costs more than the arithmetic.
    whole = len(weights) // 4 * 4
    for tap in range(0, whole, 4):
        a = image[top + tap]
        b = image[top + tap + 1]
        c = image[top + tap + 2]
        d = image[top + tap + 3]
        wa = weights[tap]
        wb = weights[tap + 1]
        wc = weights[tap + 2]
        wd = weights[tap + 3]
        for i in range(len(a)):
            blend[i] += wa * a[i] + wb * b[i] + wc * c[i] + wd * d[i]
    for tap in range(whole, len(weights)):
        a = image[top + tap]
        wa = weights[tap]
        for i in range(len(a)):
            blend[i] += wa * a[i]


@helper
def _blend_columns(blends: Floats, lefts: Indices, weights: Floats, lines: Floats) -> None:
    """The horizontal pass, from four rows of `blends` to four of `lines`."""
    for x in range(len(lefts)):
        a = black()
        b = black()
        c = black()
        d = black()
        for tap in range(weights.shape[1]):
            at = 3 * (lefts[x] + tap)
            weight = weights[x, tap]
            a = add_weighted(a, blends[0], at, weight)
            b = add_weighted(b, blends[1], at, weight)
            c = add_weighted(c, blends[2], at, weight)
            d = add_weighted(d, blends[3], at, weight)
        store(lines[0], 3 * x, a)
        store(lines[1], 3 * x, b)
        store(lines[2], 3 * x, c)
        store(lines[3], 3 * x, d)


@helper
def _round(line: Floats, pixels: Pixels) -> None:
    for i in range(len(pixels)):
        pixels[i] = np.int32(min(max(line[i] + np.float32(0.5), np.float32(0)), np.float32(255)))
