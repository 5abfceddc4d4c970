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
    # Sorting is vectorised, and several times as fast as the selection in `np.quantile`.
    columns = np.array(rows.T, _sortable(rows.dtype), order="C")
    columns.sort(axis=1)
    if len(rows) and np.isfinite(columns[:, [0, -1]]).all():
        exact = np.array(quantiles) * (len(rows) - 1)
        below, above = (
            columns[:, ranks.astype(np.intp)].T.astype(np.float64) for ranks in (np.floor(exact), np.ceil(exact))
        )
        centred = columns - (mean := columns.mean(axis=1, dtype=np.float64))[:, None]
        deviation = np.sqrt(np.einsum("ij,ij->i", centred, centred) / len(rows))
        return np.vstack([mean, deviation, below + (above - below) * (exact % 1)[:, None]])
    finite = np.isfinite(rows)
    table = np.zeros((2 + len(quantiles), rows.shape[1]))
    for column in np.flatnonzero(finite.any(axis=0)):
        table[:, column] = summarize(rows[finite[:, column], column, None], quantiles)[:, 0]
    return table


def _sortable(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


class Summary:
    """`summarize` for rows of one type that arrive in pieces. They wait in a nameless file in `folder`."""

    def __init__(self, width: int, folder: Path) -> None:
        self._width = width
        self._folder = folder
        self._pending: list[NDArray[Any]] = []
        self._pending_values = 0
        self._file: Any = None
        self._dtype = np.dtype(np.float64)
        self._blocks: list[tuple[int, int]] = []  # offset and rows; each is stored column by column

    def add(self, rows: NDArray[Any]) -> None:
        self._dtype = _sortable(rows.dtype)
        self._pending.append(np.array(rows.reshape(-1, self._width).T, self._dtype, order="C"))
        self._pending_values += rows.size
        if self._pending_values >= BLOCK:
            self._spill()

    def result(self, quantiles: Sequence[float]) -> NDArray[np.float64]:
        if self._file is None:
            return summarize(np.concatenate(self._pending, axis=1).T, quantiles)
        self._spill()
        with self._file:
            if together := BLOCK // sum(rows for _, rows in self._blocks):
                groups = (range(at, min(at + together, self._width)) for at in range(0, self._width, together))
                return np.hstack([summarize(np.hstack(list(self._read(group))).T, quantiles) for group in groups])
            return np.column_stack([self._column_result(column, quantiles) for column in range(self._width)])

    def _spill(self) -> None:
        if self._pending:
            self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            columns = np.concatenate(self._pending, axis=1)
            self._blocks.append((self._file.tell(), columns.shape[1]))
            self._file.write(columns.data)
            self._file.flush()
            self._pending = []
            self._pending_values = 0

    def _read(self, columns: range) -> Iterator[NDArray[Any]]:
        for offset, rows in self._blocks:
            size = self._dtype.itemsize * rows
            data = os.pread(self._file.fileno(), size * len(columns), offset + size * columns.start)
            yield np.frombuffer(data, self._dtype).reshape(len(columns), rows)

    def _column(self, column: int) -> Iterator[NDArray[np.float64]]:
        return (values[np.isfinite(values)].astype(np.float64) for values in self._read(range(column, column + 1)))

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
        ranks = wanted.astype(np.int64)
        prefixes = np.zeros(len(wanted), np.uint64)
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
