"""The crop pass: a box of the image, stretched bilinearly over the whole. For the numbers, see `fixed_point.py`."""

import numpy as np

from rlds_bridge.images.compiling import Floats, Pixels, helper
from rlds_bridge.images.fixed_point import Rounding, clip, to_bytes, to_fraction, to_levels
from rlds_bridge.images.simd import Value, multiply_high
from rlds_bridge.images.tracing import Array, Block, blocks, loop, traced

_LANES = 32
_RUN = 16
"""The lanes of a run: output pixels in a row that lie between consecutive input pixels. A mild zoom has long runs."""


@helper
def crop(image: Pixels, out: Pixels, box: Floats, rounding: Rounding) -> None:
    """Stretch `box` of the image over `out`, which has the same shape and other memory."""
    height, length = out.shape
    width = length // 3
    # A run always moves a whole vector, and the next run overwrites the surplus. The last one needs spare room.
    scratch = np.zeros((3, length + _RUN + 3), np.uint16)
    fractions = scratch[0]
    runs = np.empty((width, 2), np.intp)  # where each starts in the output, and in the input
    count = 0
    for x in range(width):
        left, fraction = _source_position(x, width, box[1], box[3])
        fractions[3 * x] = fractions[3 * x + 1] = fractions[3 * x + 2] = fraction
        so_far = 3 * x - runs[count - 1, 0] if count else _RUN
        if so_far + 3 > _RUN or 3 * left != runs[count - 1, 1] + so_far:
            runs[count, 0] = 3 * x
            runs[count, 1] = 3 * left
            count += 1
    blend = scratch[1]
    line = scratch[2]
    for y in range(height):
        top, fraction = _source_position(y, height, box[0], box[2])
        _blend_rows(image, top, min(top + 1, height - 1), fraction, blend)
        _blend_columns(blend, runs, count, fractions, line)
        _write_row(line, rounding, out, y)


@helper
def _source_position(position: int, count: int, start: np.float32, end: np.float32) -> tuple[int, int]:
    """The input position of an output one, whole and fraction, as `tf.image.crop_and_resize` has it."""
    exact = clip(float(start * np.float32(count - 1) + np.float32(position) * (end - start)), 0.0, count - 1.0)
    return int(exact), to_fraction(exact - int(exact))


def _between(near: Value, far: Value, fraction: Value) -> Value:
    """The level so far from `near` towards `far`. It is exact where they are equal."""
    return near - multiply_high(near, fraction) + multiply_high(far, fraction)


@traced
def _blend_rows(image: Array, upper: Value, lower: Value, fraction: Value, blend: Array) -> None:
    for block in blocks(image.shape[1], _LANES):
        blend.store(block, _between(to_levels(image[upper].load(block)), to_levels(image[lower].load(block)), fraction))


@traced
def _blend_columns(blend: Array, runs: Array, count: Value, fractions: Array, line: Array) -> None:
    for run in loop(count):
        target = Block(runs[run].item(0), _RUN)
        source = runs[run].item(1)
        near = blend.load(Block(source, _RUN))
        far = blend.load(Block(source + 3, _RUN))
        line.store(target, _between(near, far, fractions.load(target)))


@traced
def _write_row(line: Array, rounding: tuple[Value, Value], out: Array, y: Value) -> None:
    for block in blocks(out.shape[1], _LANES):
        out[y].store(block, to_bytes(line.load(block), rounding))
