"""Rearranging the channels of an image: into planes, as PyTorch's models take them, and from BGR to RGB."""

import functools

import numpy as np

from rlds_bridge.images.compiling import Floats, Pixels, kernel


def to_planes(pixels: Pixels, out: Pixels) -> None:
    """Write RGB of shape (height, width, 3) to `out` as (3, height, width)."""
    _split_rgb(pixels.ravel(), out.reshape(3, -1))


def to_unit_planes(pixels: Pixels, out: Floats) -> None:
    """Write (height, width, channels) to `out` as (channels, height, width) in [0, 1], exactly as torch divides."""
    if len(out) == 3:
        _split_unit_rgb(pixels.ravel(), out.reshape(3, -1))
    else:
        np.divide(pixels.transpose(2, 0, 1), np.float32(255), out=out)


def swap_red_and_blue(pixels: Pixels) -> Pixels:
    """A copy of (height, width, 3) with its channels in reverse order."""
    swapped = np.empty(pixels.shape, np.uint8)
    _reverse_channels(pixels.ravel(), swapped.reshape(-1))
    return swapped


@kernel
def _split_rgb(pixels: Pixels, planes: Pixels) -> None:
    red = planes[0]
    green = planes[1]
    blue = planes[2]
    for at in range(len(red)):
        red[at] = pixels[3 * at]
        green[at] = pixels[3 * at + 1]
        blue[at] = pixels[3 * at + 2]


@functools.partial(kernel, fastmath=False)  # which would multiply by the reciprocal
def _split_unit_rgb(pixels: Pixels, planes: Floats) -> None:
    red = planes[0]
    green = planes[1]
    blue = planes[2]
    for at in range(len(red)):
        red[at] = np.float32(pixels[3 * at]) / np.float32(255)
        green[at] = np.float32(pixels[3 * at + 1]) / np.float32(255)
        blue[at] = np.float32(pixels[3 * at + 2]) / np.float32(255)


@kernel
def _reverse_channels(pixels: Pixels, out: Pixels) -> None:
    for at in range(len(pixels) // 3):
        out[3 * at] = pixels[3 * at + 2]
        out[3 * at + 1] = pixels[3 * at + 1]
        out[3 * at + 2] = pixels[3 * at]
