"""Exact statistics of a float32 column too long for memory, in two passes over its chunks."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.sampling.statistics import VectorStatistics

_Chunks = Callable[[], Iterable[NDArray[np.float32]]]
_QUANTILES = np.array([0, 0.01, 0.99, 1])
_BINS = 1 << 16
_GROUP = 16  # dimensions summarised together; each needs 4.5 MB of histograms at most
_SIGN = np.uint32(1 << 31)


def summarize(chunks: _Chunks, shape: tuple[int, ...]) -> VectorStatistics:
    """`chunks()` gives arrays of shape (rows, *shape). NaN and infinity are left out."""
    width = int(np.prod(shape))
    table = np.zeros((6, width))
    for start in range(0, width, _GROUP):
        group = {dimension: _Summary() for dimension in range(start, min(start + _GROUP, width))}
        for visit in (_Summary.first_pass, _Summary.second_pass):
            for chunk in chunks():
                for dimension, summary in group.items():
                    values = chunk.reshape(len(chunk), width)[:, dimension].copy()
                    visit(summary, values[np.isfinite(values)])
        for dimension, summary in group.items():
            table[:, dimension] = summary.result()
    mean, std, low, p01, p99, high = table.reshape(6, *shape)
    return VectorStatistics(mean, std, low, high, p01, p99)


class _Summary:
    """Finds order statistics by radix: the top 16 bits of a float in one pass, the rest in the next."""

    def __init__(self) -> None:
        self._count, self._sum, self._squares = 0, 0.0, 0.0
        self._coarse = np.zeros(_BINS, np.int64)
        self._fine: dict[int, NDArray[np.int64]] = {}

    def first_pass(self, values: NDArray[np.float32]) -> None:
        self._count += len(values)
        self._sum += float(values.sum(dtype=np.float64))
        self._coarse += np.bincount(_sortable(values) >> 16, minlength=_BINS)

    def second_pass(self, values: NDArray[np.float32]) -> None:
        if not len(values):
            return
        self._squares += float(np.square(values.astype(np.float64) - self._sum / self._count).sum())
        if not self._fine:
            wanted = np.searchsorted(np.cumsum(self._coarse), self._ranks(), side="right")
            self._fine = {int(top): np.zeros(_BINS, np.int64) for top in wanted.flat}
        bits = _sortable(values)
        for top, histogram in self._fine.items():
            histogram += np.bincount(bits[bits >> 16 == top] & (_BINS - 1), minlength=_BINS)

    def result(self) -> list[float]:
        """Mean, deviation, then `_QUANTILES` with NumPy's linear interpolation."""
        if not self._count:
            return [0.0] * 6
        below, above = (np.array([self._value(rank) for rank in ranks]) for ranks in self._ranks())
        quantiles = below + (above - below) * (_QUANTILES * (self._count - 1) % 1)
        return [self._sum / self._count, (self._squares / self._count) ** 0.5, *quantiles]

    def _ranks(self) -> NDArray[np.int64]:
        exact = _QUANTILES * (self._count - 1)
        return np.array([np.floor(exact), np.ceil(exact)], np.int64)

    def _value(self, rank: int) -> float:
        top = int(np.searchsorted(np.cumsum(self._coarse), rank, side="right"))
        rest = rank - self._coarse[:top].sum()
        bits = np.uint32(top << 16 | int(np.searchsorted(np.cumsum(self._fine[top]), rest, side="right")))
        return float((bits ^ _SIGN if bits & _SIGN else ~bits).view(np.float32))


def _sortable(values: NDArray[np.float32]) -> NDArray[np.uint32]:
    """Integers in the same order as the floats."""
    bits = values.view(np.uint32)
    return np.where(bits & _SIGN, ~bits, bits | _SIGN)
