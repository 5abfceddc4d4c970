"""The 16-bit numbers that the augmentations compute with, which fill a vector twice as densely as floats.

A *level* is a grey level from 0 to 255 with 7 bits after the point. It fits an int16, and the sum of two a uint16.
A *fraction* is a number from 0 to just under 1 with 16 bits after the point. `multiply_high` scales a level by one.
"""

import numpy as np

from rlds_bridge.images.compiling import helper

LEVEL_BITS = 7
ONE = 1 << 16
"""1 as a fraction, which is one more than a uint16 holds."""


@helper
def clip(value: float, low: float, high: float) -> float:
    """The nearest number from `low` to `high`, and `low` for NaN."""
    return (value if value < high else high) if value > low else low


@helper
def to_level(value: float) -> int:
    """The nearest level, or its negative."""
    return int(np.floor(value * (1 << LEVEL_BITS) + 0.5))


@helper
def to_fraction(value: float) -> int:
    """The nearest fraction."""
    return int(clip(value * ONE + 0.5, 0.0, ONE - 1.0))
