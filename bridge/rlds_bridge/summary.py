"""Exact statistics of a table too long for memory."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

BLOCK = 1 << 20  # values held in memory at a time
_BINS = 1 << 16
_SIGN = np.uint64(1 << 63)


def summarize(rows: NDArray[Any], quantiles: Sequence[float]) -> NDArray[np.float64]:
    """For each column, the mean, the deviation and NumPy's quantiles. NaN and infinity are left out."""
    rows = rows.astype(np.float64)
    finite = np.isfinite(rows)
    if finite.all() and len(rows):
        return np.vstack([rows.mean(axis=0), rows.std(axis=0), np.quantile(rows, quantiles, axis=0)])
    table = np.zeros((2 + len(quantiles), rows.shape[1]))
    for column in np.flatnonzero(finite.any(axis=0)):
        table[:, column] = summarize(rows[finite[:, column], column, None], quantiles)[:, 0]
    return table


class Summary:
    """`summarize` for rows that arrive in pieces. They wait in a nameless file in `folder`."""

    def __init__(self, width: int, folder: Path) -> None:
        self._width, self._folder = width, folder
        self._pending: list[NDArray[Any]] = []
        self._pending_values = 0
        self._file: Any = None
        self._blocks: list[tuple[int, int]] = []  # offset and rows; each is stored column by column

    def add(self, rows: NDArray[Any]) -> None:
        self._pending.append(rows.reshape(-1, self._width).copy())
        self._pending_values += rows.size
        if self._pending_values >= BLOCK:
            self._spill()

    def result(self, quantiles: Sequence[float]) -> NDArray[np.float64]:
        if self._file is None:
            return summarize(np.concatenate(self._pending), quantiles)
        self._spill()
        with self._file:
            return np.column_stack([self._column_result(column, quantiles) for column in range(self._width)])

    def _spill(self) -> None:
        if self._pending:
            self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            rows = np.concatenate(self._pending).astype(np.float64)
            self._blocks.append((self._file.tell(), len(rows)))
            self._file.write(rows.T.tobytes())
            self._file.flush()
            self._pending, self._pending_values = [], 0

    def _column(self, column: int) -> Iterator[NDArray[np.float64]]:
        for offset, rows in self._blocks:
            values = np.frombuffer(os.pread(self._file.fileno(), 8 * rows, offset + 8 * rows * column))
            yield values[np.isfinite(values)]

    def _column_result(self, column: int, quantiles: Sequence[float]) -> NDArray[np.float64]:
        count, total = np.sum([(len(values), values.sum()) for values in self._column(column)], axis=0)
        if count <= BLOCK:
            return summarize(np.concatenate(list(self._column(column)))[:, None], quantiles)[:, 0]
        squares = sum(np.square(values - total / count).sum() for values in self._column(column))
        exact = np.array(quantiles) * (count - 1)
        below, above = self._select(column, np.concatenate([np.floor(exact), np.ceil(exact)])).reshape(2, -1)
        return np.array([total / count, np.sqrt(squares / count), *(below + (above - below) * (exact % 1))])

    def _select(self, column: int, wanted: NDArray[np.float64]) -> NDArray[np.float64]:
        """The values of these ranks, found by radix: 16 more of their bits in each of four passes."""
        ranks, prefixes = wanted.astype(np.int64), np.zeros(len(wanted), np.uint64)
        for shift in map(np.uint64, (48, 32, 16, 0)):
            histograms = {prefix: np.zeros(_BINS, np.int64) for prefix in prefixes}
            for values in self._column(column):
                bits = values.view(np.uint64)
                high, digits = np.divmod(np.where(bits & _SIGN, ~bits, bits | _SIGN) >> shift, np.uint64(_BINS))
                for prefix, histogram in histograms.items():
                    histogram += np.bincount(digits[high == prefix].astype(np.intp), minlength=_BINS)
            for at, prefix in enumerate(prefixes):
                digit = int(np.searchsorted(np.cumsum(histograms[prefix]), ranks[at], side="right"))
                ranks[at] -= histograms[prefix][:digit].sum()
                prefixes[at] = int(prefix) << 16 | digit
        return np.where(prefixes & _SIGN, prefixes ^ _SIGN, ~prefixes).view(np.float64)
