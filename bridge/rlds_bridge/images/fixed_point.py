"""The 16-bit numbers that the augmentations compute with, which fill a vector twice as densely as floats.

A *level* is a grey level from 0 to 255 with 7 bits after the point, in a uint16. The sum of two still fits.
A *fraction* is a number from 0 to just under 1 with 16 bits after the point. `multiply_high` scales a level by one.
"""

from typing import TypeAlias

import numpy as np

from rlds_bridge.images.compiling import helper
from rlds_bridge.images.simd import Value, multiply_high, saturate

LEVEL_BITS = 7
ONE = 1 << 16
"""1 as a fraction, which is one more than a uint16 holds."""

Rounding: TypeAlias = tuple[int, int]
"""How `to_bytes` rounds: a fraction that about halves a level, and a signed offset to add to that half."""


@helper
def clip(value: float, low: float, high: float) -> float:
    """The nearest number from `low` to `high`, and `low` for NaN."""
    return (value if value < high else high) if value > low else low


@helper
def to_fraction(value: float) -> int:
    """The nearest fraction."""
    return int(clip(value * ONE + 0.5, 0.0, ONE - 1.0))


@helper
def rounding(last: bool, shift: float) -> Rounding:
    """Add `shift` grey levels, and round. The last pass stretches and truncates, as `convert_image_dtype` does."""
    stretch = 255.5 / 255 if last else 1.0
    offset = clip(shift, -255.0, 255.0) * stretch + (0.0 if last else 0.5)
    return to_fraction(stretch / 2), int(np.floor(offset * (1 << LEVEL_BITS - 1) + 0.5))


def to_levels(pixels: Value) -> Value:
    """Bytes as levels."""
    return pixels.astype(np.uint16) << LEVEL_BITS


def to_bytes(levels: Value, how: tuple[Value, Value]) -> Value:
    """Levels as bytes, by a `Rounding`. Halving them first makes room for a sign and for the offset."""
    factor, offset = how
    return saturate(multiply_high(levels, factor).astype(np.int16) + offset >> LEVEL_BITS - 1, np.uint8)
