"""Pixels as PyTorch's models take them."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.images.simd import kernel


def to_unit_planes(pixels: NDArray[np.uint8], out: NDArray[np.float32]) -> None:
    """From (height, width, channels) to (channels, height, width) in [0, 1], bit for bit as torch divides."""
    if len(out) == 3:
        _rgb(np.ascontiguousarray(pixels).reshape(-1), *out.reshape(3, -1))
    else:
        np.divide(pixels.transpose(2, 0, 1), np.float32(255), out=out)


@functools.partial(kernel, fastmath=False)  # which would multiply by the reciprocal
def _rgb(pixels: Any, red: Any, green: Any, blue: Any) -> None:
    for at in range(len(red)):
        red[at] = np.float32(pixels[3 * at]) / np.float32(255)
        green[at] = np.float32(pixels[3 * at + 1]) / np.float32(255)
        blue[at] = np.float32(pixels[3 * at + 2]) / np.float32(255)
