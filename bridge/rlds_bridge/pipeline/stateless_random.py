"""Randomness without state: every value is a hash of the seed and of what it is for."""

import zlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

_ROUNDS = 8  # four would do for large ranges; ranges of a few elements need more to come out even


def key(seed: int, purpose: str, *numbers: ArrayLike) -> NDArray[np.uint64]:
    """One 64-bit hash for each element of `numbers`, broadcast together."""
    state = _scramble(np.array([seed % 2**64], np.uint64))
    for number in (zlib.crc32(purpose.encode()), *numbers):
        state = _scramble(state ^ np.asarray(number).astype(np.uint64))
    return state


def uniform(seed: int, purpose: str, *numbers: ArrayLike) -> NDArray[np.float64]:
    """One float in [0, 1) for each element of `numbers`, broadcast together."""
    return (key(seed, purpose, *numbers) >> np.uint64(11)) * 2.0**-53


def permute(positions: NDArray[np.int64], sizes: ArrayLike, keys: NDArray[np.uint64]) -> NDArray[np.int64]:
    """Where each position goes in the permutation of `range(size)` that its key selects.

    The range is laid out as a nearly square grid. Rounds shift rows and columns in turn, each by a hash
    of the other, which can be undone and so is a bijection. A result in the grid's few spare cells goes
    round again. The cost does not depend on the size.
    """
    result = positions.astype(np.uint64)
    sizes = np.broadcast_to(sizes, result.shape).astype(np.uint64)
    keys = np.broadcast_to(keys, result.shape)
    pending = np.arange(len(result))
    while len(pending):
        size = sizes[pending]
        state = keys[pending]
        columns = np.ceil(np.sqrt(size)).astype(np.uint64)
        rows = (size + columns - np.uint64(1)) // columns
        row, column = np.divmod(result[pending], columns)
        for _ in range(_ROUNDS):
            state = state + np.uint64(0xD1B54A32D192ED03)
            row, column = column, (row + (_scramble(state ^ column) >> np.uint64(8))) % rows
            rows, columns = columns, rows
        result[pending] = row * columns + column
        pending = pending[result[pending] >= size]
    return result.astype(np.int64)


def _scramble(state: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The SplitMix64 output function."""
    state = state + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return state ^ state >> np.uint64(31)
