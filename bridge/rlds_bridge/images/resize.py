"""Antialiased resizing that agrees with `tf.image.resize`: Lanczos for colour, bilinear for depth."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlds_bridge.errors import require
from rlds_bridge.images.simd import add_weighted, black, kernel, store

_Taps = tuple[NDArray[np.intp], NDArray[np.float32]]


def resize_image(images: ArrayLike, size: tuple[int, int]) -> NDArray[np.uint8]:
    """Resize uint8 RGB images of shape (..., height, width, 3) exactly as the loader does."""
    pixels = np.asarray(images)
    require(
        pixels.dtype == np.uint8 and pixels.ndim >= 3 and pixels.shape[-1] == 3 and all(pixels.shape[-3:]),
        f"Expected uint8 images of shape (..., height, width, 3), found {pixels.dtype} {pixels.shape}.",
    )
    check_size(size)
    out = np.empty((*pixels.shape[:-3], *size, 3), np.uint8)
    for at in np.ndindex(pixels.shape[:-3]):
        resize_into(np.array(pixels[at], order="C"), out[at])
    return out


def check_size(size: Any) -> None:
    require(
        np.shape(size) == (2,) and all(isinstance(side, int | np.integer) and side > 0 for side in size),
        f"A size is (height, width) in whole pixels; found {size!r}.",
    )


def resize_into(image: NDArray[np.uint8], out: NDArray[np.uint8]) -> None:
    (height, width, _), (new_height, new_width, _) = image.shape, out.shape
    rows, columns = _taps(height, new_height, 3), _taps(width, new_width, 3)
    _resize(image.reshape(height, -1), out.reshape(new_height, -1), *rows, *columns)


def resize_depth(depth: NDArray[np.float32], size: tuple[int, ...]) -> NDArray[np.float32]:
    for new_length in size:
        starts, weights = _taps(len(depth), new_length, 1)
        total = np.zeros((new_length, depth.shape[1]), np.float32)
        for tap in range(weights.shape[1]):
            used = weights[:, tap] != 0  # so that a NaN hole spreads no further than the filter reaches
            total[used] += depth[starts[used] + tap] * weights[used, tap, None]
        depth = total.T
    return depth


@functools.lru_cache(maxsize=256)
def _taps(length: int, new_length: int, radius: int) -> _Taps:
    """For each output position, its first input position and the weights from there on.

    Radius 1 is the triangle filter and 3 is Lanczos. Shrinking widens either by the same factor.
    """
    scale = length / new_length
    stretch = max(scale, 1.0)
    centres = (np.arange(new_length) + 0.5) * scale - 0.5
    count = min(int(np.ceil(2 * radius * stretch)), length)
    starts = np.clip(np.floor(centres - radius * stretch).astype(np.intp) + 1, 0, length - count)
    distance = np.abs(starts[:, None] + np.arange(count) - centres[:, None]) / stretch
    weights = 1 - distance if radius == 1 else np.sinc(distance) * np.sinc(distance / radius)
    weights[distance >= radius] = 0
    return starts, (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


@kernel
def _resize(image: Any, out: Any, tops: Any, row_weights: Any, lefts: Any, column_weights: Any) -> None:
    wide, narrow = image.shape[1], out.shape[1]
    blend = np.zeros(wide + 1, np.float32)
    line = np.empty(narrow + 1, np.float32)
    last_row = row_weights.shape[1] - 1
    for y in range(out.shape[0]):
        for i in range(wide):
            blend[i] = 0
        # Three rows at a time: reading and writing `blend` costs more than the arithmetic.
        for tap in range(0, last_row + 1, 3):
            a, weight_a = image[tops[y] + tap], row_weights[y, tap]
            b, c = image[tops[y] + min(tap + 1, last_row)], image[tops[y] + min(tap + 2, last_row)]
            weight_b = row_weights[y, tap + 1] if tap + 1 <= last_row else np.float32(0)
            weight_c = row_weights[y, tap + 2] if tap + 2 <= last_row else np.float32(0)
            for i in range(wide):
                blend[i] += weight_a * a[i] + weight_b * b[i] + weight_c * c[i]
        for x in range(len(lefts)):
            total = black()
            for tap in range(column_weights.shape[1]):
                total = add_weighted(total, blend, 3 * (lefts[x] + tap), column_weights[x, tap])
            store(line, 3 * x, total)
        target = out[y]
        for i in range(narrow):
            target[i] = np.int32(min(max(line[i] + np.float32(0.5), np.float32(0)), np.float32(255)))
