"""Antialiased resizing that agrees with `tf.image.resize`: Lanczos for colour, bilinear for depth."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.images.compiling import Floats, Indices, Pixels
from rlds_bridge.images.fit import Fit, Span, check_fit, spans
from rlds_bridge.images.lanczos import PairedTaps, paired_taps, resample
from rlds_bridge.images.normalize import parse_normalize

_TRIANGLE = 1  # the filters, by their radius
_LANCZOS = 3


def resize_image(
    images: ArrayLike,
    size: tuple[int, int],
    *,
    fit: Fit = "stretch",
    mean: ArrayLike | None = None,
    std: ArrayLike | None = None,
) -> NDArray[Any]:
    """Resize images exactly as the loader does, so that a policy sees at deployment what it saw in training.

    Args:
        images: uint8 RGB, of shape (..., height, width, 3).
        size: The new height and width. The filter is antialiased Lanczos.
        fit: As in `Camera`: "stretch", "pad" or "crop".
        mean: As in `Camera`. With it and `std`, the result is float32 of shape (..., 3, height, width).
        std: As in `Camera`.
    """
    pixels = np.asarray(images)
    if pixels.dtype != np.uint8 or pixels.ndim < 3 or pixels.shape[-1] != 3 or 0 in pixels.shape[-3:]:
        raise ConfigError(
            f"Expected uint8 images of shape (..., height, width, 3), found {pixels.dtype} {pixels.shape}."
        )
    check_size(size)
    check_fit(fit)
    normalize = parse_normalize(mean, std)
    out = np.empty((*pixels.shape[:-3], *size, 3), np.uint8)
    for at in np.ndindex(pixels.shape[:-3]):
        resize_into(np.array(pixels[at], order="C"), out[at], fit)
    return normalize(out) if normalize else out


def check_size(size: Any) -> None:
    """Raise unless `size` is a height and a width."""
    if np.shape(size) != (2,) or not all(isinstance(side, int | np.integer) and side > 0 for side in size):
        raise ConfigError(f"A size is (height, width) in whole pixels; found {size!r}.")


def resize_into(image: Pixels, out: Pixels, fit: Fit = "stretch") -> None:
    """Resize one contiguous RGB image to the size of `out`."""
    rows, columns = spans(image.shape[:2], out.shape[:2], fit)
    inner = out
    if fit == "pad":
        out.fill(0)
        inner = out[rows.covered, columns.covered]
    if (rows.stored, columns.stored) == (rows.resized, columns.resized):
        inner[...] = image[rows.shown, columns.shown]
        return
    result = inner if inner.flags.c_contiguous else np.empty(inner.shape, np.uint8)
    resample(image.reshape(len(image), -1), result.reshape(len(result), -1), *_row_taps(rows), *lanczos_taps(columns))
    if result is not inner:
        inner[...] = result


def resize_depth(depth: Floats, size: tuple[int, ...], fit: Fit = "stretch") -> Floats:
    """One depth image of shape (height, width), resized bilinearly. Padding is 0."""
    for span in spans(depth.shape, size, fit):  # the rows, and then those of the transpose
        starts, weights = _taps(span, _TRIANGLE)
        total = np.zeros((span.frame, depth.shape[1]), np.float32)
        inner = total[span.covered]
        for tap in range(weights.shape[1]):
            used = weights[:, tap] != 0  # so that a NaN hole spreads no further than the filter reaches
            inner[used] += depth[starts[used] + tap] * weights[used, tap, None]
        depth = total.T
    return depth


def lanczos_taps(span: Span) -> tuple[Indices, Floats]:
    """The colour filter along one axis: for each position that is shown, its first input position and the weights."""
    return _taps(span, _LANCZOS)


@functools.lru_cache(maxsize=256)
def _taps(span: Span, radius: int) -> tuple[Indices, Floats]:
    """For each position that is shown, its first input position and the weights from there on.

    Shrinking widens the filter by the same factor.
    """
    length = span.stored
    scale = length / span.resized
    stretch = max(scale, 1.0)
    centres = (np.arange(span.shown.start, span.shown.stop) + 0.5) * scale - 0.5
    count = min(int(np.ceil(2 * radius * stretch)), length)
    starts = np.clip(np.floor(centres - radius * stretch).astype(np.intp) + 1, 0, length - count)
    distance = np.abs(starts[:, None] + np.arange(count) - centres[:, None]) / stretch
    weights = 1 - distance if radius == _TRIANGLE else np.sinc(distance) * np.sinc(distance / radius)
    weights[distance >= radius] = 0
    return starts, (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


@functools.lru_cache(maxsize=256)
def _row_taps(span: Span) -> PairedTaps:
    return paired_taps(*lanczos_taps(span))
