"""The crop pass: a box of the image, stretched bilinearly over the whole. For the numbers, see `fixed_point.py`."""

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.images.compiling import Floats, Indices, Pixels, helper
from rlds_bridge.images.fixed_point import LEVEL_BITS, ONE, clip, to_fraction, to_level
from rlds_bridge.images.simd import Value, add_saturating, multiply_high, saturate
from rlds_bridge.images.tracing import Array, Block, blocks, loop, traced

_LANES = 32
_RUN = 16
"""The lanes of a run: output pixels in a row that lie between consecutive input pixels. A mild zoom has long runs."""
_TRUNCATED = 2
"""What rounding the products down can take from a level. Adding it back keeps flat areas exact."""


@helper
def crop(image: Pixels, out: Pixels, box: Floats, scale: float, offset: float) -> None:
    """Stretch `box` of the image over `out`, which has the same shape and other memory.

    Each value is multiplied by `scale`, which is about 1, has `offset` added, and is truncated and clipped.
    """
    height, length = out.shape
    runs, weights = _plan_runs(length // 3, box[1], box[3])
    # A run always moves a whole vector, and the next run overwrites the surplus. The last one needs spare room.
    padded = (length // _LANES + 2) * _LANES
    widened = np.zeros((1, padded), np.uint16)
    lines = np.zeros((2, padded), np.uint16)  # an even and an odd input row, stretched
    rows_in_lines = np.empty(2, np.intp)
    rows_in_lines[0] = rows_in_lines[1] = -1

    added = min(to_level(clip(offset, -255.5, 255.5)) + _TRUNCATED, ONE // 2 - 1)
    half = to_fraction(scale / 2)  # as `lines` have one more bit after the point than levels
    for y in range(height):
        upper, fraction = _source_position(y, height, box[0], box[2])
        lower = min(upper + 1, height - 1)
        for row in range(upper, lower + 1):
            if row != rows_in_lines[row & 1]:
                _stretch_row(image, row, runs, weights, widened, lines)
                rows_in_lines[row & 1] = row
        lower_weight = int(half * fraction + 0.5)
        _blend_rows(lines, (upper, lower), (half - lower_weight, lower_weight), added, out, y)


@helper
def _plan_runs(width: int, start: np.float32, end: np.float32) -> tuple[Indices, NDArray[np.uint16]]:
    """For each run: where it starts in the output and in the input; the weights of its left inputs, then its right."""
    runs = np.empty((width, 2), np.intp)
    weights = np.zeros((width, 2 * _RUN), np.uint16)
    run = -1
    lane = _RUN
    for x in range(width):
        left, fraction = _source_position(x, width, start, end)
        if lane + 3 > _RUN or 3 * left != runs[run, 1] + lane:
            run += 1
            lane = 0
            runs[run, 0] = 3 * x
            runs[run, 1] = 3 * left
        for _ in range(3):
            weights[run, lane] = to_fraction(1 - fraction)
            weights[run, _RUN + lane] = to_fraction(fraction)
            lane += 1
    return runs[: run + 1], weights


@helper
def _source_position(position: int, count: int, start: np.float32, end: np.float32) -> tuple[int, float]:
    """The input position of an output one, whole and fraction, as `tf.image.crop_and_resize` has it."""
    exact = clip(float(start * np.float32(count - 1) + np.float32(position) * (end - start)), 0.0, count - 1.0)
    return int(exact), exact - int(exact)


@traced
def _stretch_row(image: Array, row: Value, runs: Array, weights: Array, widened: Array, lines: Array) -> None:
    """The horizontal pass, from a row of the image to its place in `lines`, with 8 bits after the point."""
    for block in blocks(image.shape[1], _LANES):
        widened.store(Block(block.start, _LANES), image[row].load(block).astype(np.uint16) << 8)
    for run in loop(runs.shape[0]):
        source = runs[run].item(1)
        own_weights = weights[run].load(Block(run.like(0), 2 * _RUN))
        left = multiply_high(widened.load(Block(source, _RUN)), own_weights[:_RUN])
        right = multiply_high(widened.load(Block(source + 3, _RUN)), own_weights[_RUN:])
        lines[row & 1].store(Block(runs[run].item(0), _RUN), left + right)


@traced
def _blend_rows(
    lines: Array, rows: tuple[Value, Value], weights: tuple[Value, Value], added: Value, out: Array, y: Value
) -> None:
    """The vertical pass, from two input rows in `lines` to row `y` of `out`."""
    for block in blocks(out.shape[1], _LANES):
        whole = Block(block.start, _LANES)
        upper, lower = (multiply_high(lines[rows[k] & 1].load(whole), weights[k]) for k in (0, 1))
        levels = add_saturating((upper + lower).astype(np.int16), added)
        out[y].store(block, saturate(levels >> LEVEL_BITS, np.uint8))
