"""The kernel that resizes colour images with a separable filter.

The output is made in bands of 16 rows, by two passes that each take weighted sums of whole vectors.

The vertical pass has most of the work, and does it in integers. Neighbouring rows are interleaved as a *pair* of
int16, because processors multiply a pair by two weights and add the products in one instruction. The weights have
as many bits after the point as fit, at least 14, and the sums are exact.

Those sums are transposed, so that a vector holds one column of the band. The horizontal pass is in floats, since
16-bit sums would make one value in 400 differ from TensorFlow's. Its bytes are transposed back.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.images.compiling import Floats, Indices, Pixels, kernel
from rlds_bridge.images.simd import (
    Value,
    concatenate,
    interleave,
    maximum,
    minimum,
    multiply_pairs,
    saturate,
    transpose,
)
from rlds_bridge.images.tracing import Array, Block, Variable, blocks, loop, traced

_BAND = 16
_STRIP = 64
"""How many bytes of each row the vertical pass takes at once, so that their sums stay in registers."""
_MOST_WEIGHT_BITS = 22  # with a byte's 8, a sign and the filter's overshoot, that fills an int32


class PairedTaps(NamedTuple):
    """A filter as the vertical pass takes it."""

    tops: Indices
    """Each output's first input row. All are even or all odd, and rows outside the image have no weight."""
    weights: NDArray[np.int32]
    """For each output, the weights from there on. An item is the two int16 of a pair."""
    unit: float
    """What a weight of 1 stands for."""


def paired_taps(starts: Indices, weights: Floats) -> PairedTaps:
    """The same filter in fixed point, over as few pairs of rows as it can be."""
    bits = min(int(np.log2(32_766 / np.abs(weights).max())), _MOST_WEIGHT_BITS)
    # Rounding the running total keeps the sum at exactly 1, and lets errors cancel where the image is smooth.
    totals = np.cumsum(weights, axis=1, dtype=np.float64)
    rounded = np.diff(np.rint(totals / totals[:, -1:] * 2**bits), axis=1, prepend=0)

    outputs, taps = np.nonzero(rounded)
    rows = starts[outputs] + taps
    firsts = starts + (rounded != 0).argmax(axis=1)
    firsts = np.minimum.accumulate(firsts[::-1])[::-1]  # the kernel needs them in order
    even_and_odd = [firsts - (firsts - parity) % 2 for parity in (0, 1)]
    tops = min(even_and_odd, key=lambda tops: (rows - tops[outputs]).max())
    places = rows - tops[outputs]
    table = np.zeros((len(starts), places.max() // 2 * 2 + 2), np.int16)
    table[outputs, places] = rounded[outputs, taps]
    return PairedTaps(tops, table.view(np.int32), 2.0**-bits)


@kernel
def resample(
    image: Pixels,
    out: Pixels,
    tops: Indices,
    row_weights: NDArray[np.int32],
    unit: float,
    lefts: Indices,
    column_weights: Floats,
) -> None:
    """Filter an image of shape (height, 3 * width) into `out`, by `PairedTaps` for rows and plain ones for columns."""
    most_pairs = 0
    for y in range(0, len(out), _BAND):
        most_pairs = max(most_pairs, (tops[min(y + _BAND, len(out)) - 1] - tops[y]) // 2 + row_weights.shape[1])
    # Rows are padded to whole strips, so that only the image itself and `out` need care at their ends.
    pairs = np.empty((most_pairs, 2 * _STRIP), np.int16)
    sums = np.zeros((_BAND, _STRIP), np.int32)
    columns = np.empty((image.shape[1] + _STRIP, _BAND), np.float32)
    new_columns = np.zeros((out.shape[1] + _STRIP, _BAND), np.uint8)
    band = np.empty((_BAND, out.shape[1] + _STRIP), np.uint8)
    end = 3 * (lefts[-1] + column_weights.shape[1])  # a crop reads only some of the columns
    for y in range(0, len(out), _BAND):
        rows = min(_BAND, len(out) - y)
        for start in range(3 * lefts[0], end, _STRIP):
            count = (tops[y + rows - 1] - tops[y]) // 2 + row_weights.shape[1]
            _pair_rows(image, tops[y], count, start, pairs)
            _blend_rows(pairs, y, rows, tops, row_weights, sums)
            _to_columns(sums, columns, start)
        _blend_columns(columns, lefts, column_weights, np.float32(unit), new_columns)
        _to_rows(new_columns, band, out, y, rows)


@traced
def _pair_rows(image: Array, top: Value, count: Value, start: Value, pairs: Array) -> None:
    """Interleave `count` pairs of rows from `top` on, for the strip that begins at `start`."""
    height, length = image.shape
    for strip in blocks(minimum(length - start, _STRIP), _STRIP):
        for pair in loop(count):
            upper, lower = (minimum(maximum(top + pair * 2 + k, 0), height - 1) for k in (0, 1))
            both = interleave(image[upper].after(start).load(strip), image[lower].after(start).load(strip))
            pairs.store(Block(pair * 2 * _STRIP, 2 * _STRIP), both.astype(np.int16))


@traced
def _blend_rows(pairs: Array, y: Value, rows: Value, tops: Array, weights: Array, sums: Array) -> None:
    """The vertical pass over one strip, for so many output rows from `y` on."""
    for row in loop(rows):
        own_pairs = pairs.after((tops.item(y + row) - tops.item(y)) * _STRIP)
        totals = {at: Variable(row.like(0).astype(np.int32).repeat(8)) for at in range(0, _STRIP, 8)}
        for tap in loop(weights.shape[1]):
            weight = weights[y + row].item(tap).repeat(8).view(np.int16)
            for at, total in totals.items():
                total.set(total.get() + multiply_pairs(own_pairs.load(Block((tap * _STRIP + at) * 2, 16)), weight))
        for at, total in totals.items():
            sums.store(Block(row * _STRIP + at, 8), total.get())


@traced
def _to_columns(sums: Array, columns: Array, start: Value) -> None:
    """Transpose a strip's sums, 8 rows by 4 columns at a time."""
    for at in loop(start.like(_STRIP), 4):
        for top in range(0, _BAND, 8):
            rows = [sums.load(Block(at + row * _STRIP, 4)) for row in range(top, top + 8)]
            for k, column in enumerate(transpose([concatenate(rows[k], rows[k + 4]) for k in range(4)])):
                columns.store(Block((start + at + k) * _BAND + top, 8), column.astype(np.float32))


@traced
def _blend_columns(columns: Array, lefts: Array, weights: Array, unit: Value, new_columns: Array) -> None:
    """The horizontal pass."""
    for x in loop(lefts.shape[0]):
        totals = [Variable(x.like(0).astype(np.float32).repeat(_BAND)) for _ in range(3)]
        own_columns = columns.after(lefts.item(x) * 3 * _BAND)
        for tap in loop(weights.shape[1]):
            for channel, total in enumerate(totals):
                column = own_columns.load(Block((tap * 3 + channel) * _BAND, _BAND))
                total.set(total.get() + column * weights[x].item(tap))
        for channel, total in enumerate(totals):
            rounded = (total.get() * unit + 0.5).astype(np.int32)
            new_columns.store(Block((x * 3 + channel) * _BAND, _BAND), saturate(rounded, np.uint8))


@traced
def _to_rows(columns: Array, band: Array, out: Array, y: Value, rows: Value) -> None:
    """Transpose a band back, 32 columns at a time, and write so many of its rows from `y` on."""
    for at in loop(out.shape[1], 32):
        tile = [columns.load(Block((at + k) * _BAND, _BAND)) for k in range(32)]
        for k, line in enumerate(transpose([concatenate(tile[k], tile[k + 16]) for k in range(16)])):
            band[k].store(Block(at, 32), line)
    for row in loop(rows):
        for block in blocks(out.shape[1], 32):
            out[y + row].store(block, band[row].load(block))
