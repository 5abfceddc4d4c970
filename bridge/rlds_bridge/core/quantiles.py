"""Exact statistics of a table too long for memory."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.parallel import in_order

BLOCK = 1 << 20  # values that a thread holds in memory at a time
_THREADS = 3


def summarize(rows: NDArray[Any], quantiles: Sequence[float]) -> NDArray[np.float64]:
    """For each column, the mean, the deviation and NumPy's quantiles. NaN and infinity are left out."""
    # Sorting is vectorised, and several times as fast as the selection in `np.quantile`.
    columns = np.array(rows.T, _sortable(rows.dtype), order="C")
    columns.sort(axis=1)
    if len(rows) and np.isfinite(columns[:, [0, -1]]).all():
        mean = columns.mean(axis=1, dtype=np.float64)
        centred = columns - mean[:, None]
        deviation = np.sqrt(np.einsum("ij,ij->i", centred, centred) / len(rows))
        return np.vstack([mean, deviation, _interpolate(columns, np.array(quantiles) * (len(rows) - 1))])
    finite = np.isfinite(rows)
    table = np.zeros((2 + len(quantiles), rows.shape[1]))
    for column in np.flatnonzero(finite.any(axis=0)):
        table[:, column] = summarize(rows[finite[:, column], column, None], quantiles)[:, 0]
    return table


class Summary:
    """`summarize` for rows of one type that arrive a few at a time. They wait in a nameless file in `folder`."""

    def __init__(self, width: int, folder: Path) -> None:
        self._width = width
        self._folder = folder
        self._pending: list[NDArray[Any]] = []
        self._pending_values = 0
        self._file: IO[bytes] | None = None
        self._dtype = np.dtype(np.float64)
        self._blocks: list[tuple[int, int]] = []  # offset and rows; each is stored column by column

    def add(self, rows: NDArray[Any]) -> None:
        self._dtype = _sortable(rows.dtype)
        self._pending.append(np.array(rows.reshape(-1, self._width).T, self._dtype, order="C"))
        self._pending_values += rows.size
        if self._pending_values >= BLOCK:
            self._spill()

    def result(self, quantiles: Sequence[float]) -> NDArray[np.float64]:
        """What `summarize` gives for all the rows. It can be asked for once."""
        if self._file is None:
            return summarize(np.concatenate(self._pending, axis=1).T, quantiles)
        self._spill()
        with self._file as file:
            at_once = BLOCK // sum(rows for _, rows in self._blocks)
            if not at_once:
                return np.column_stack([self._long_column(file, column, quantiles) for column in range(self._width)])
            groups = (range(self._width)[first : first + at_once] for first in range(0, self._width, at_once))

            def summarize_group(columns: range) -> NDArray[np.float64]:
                return summarize(np.hstack(list(self._read(file, columns))).T, quantiles)

            return np.hstack(list(in_order(summarize_group, groups, _THREADS)))

    def _spill(self) -> None:
        if not self._pending:
            return
        self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        columns = np.concatenate(self._pending, axis=1)
        self._blocks.append((self._file.tell(), columns.shape[1]))
        self._file.write(columns.data)
        self._file.flush()
        self._pending = []
        self._pending_values = 0

    def _read(self, file: IO[bytes], columns: range) -> Iterator[NDArray[Any]]:
        for offset, rows in self._blocks:
            size = self._dtype.itemsize * rows
            data = os.pread(file.fileno(), size * len(columns), offset + size * columns.start)
            yield np.frombuffer(data, self._dtype).reshape(len(columns), rows)

    def _long_column(self, file: IO[bytes], column: int, quantiles: Sequence[float]) -> NDArray[np.float64]:
        """The statistics of one column, from a mapped file of its own, which the system pages as memory allows."""
        with tempfile.TemporaryFile(dir=self._folder) as scratch:
            for block in self._read(file, range(column, column + 1)):
                scratch.write(block[np.isfinite(block)].data)
            if not scratch.tell():
                return np.zeros(2 + len(quantiles))
            scratch.flush()
            values = np.memmap(scratch, self._dtype)
        mean = values.mean(dtype=np.float64)
        blocks = (values[first : first + BLOCK].astype(np.float64) for first in range(0, len(values), BLOCK))
        deviation = np.sqrt(sum(np.square(block - mean).sum() for block in blocks) / len(values))
        ranks = np.array(quantiles) * (len(values) - 1)
        values.partition(np.union1d(np.floor(ranks), np.ceil(ranks)).astype(np.intp))
        return np.array([mean, deviation, *_interpolate(values[None], ranks)[:, 0]])


def _interpolate(columns: NDArray[Any], ranks: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each column's values at fractional ranks. The whole ranks around those must be in their sorted places."""
    below = columns[:, np.floor(ranks).astype(np.intp)].T.astype(np.float64)
    above = columns[:, np.ceil(ranks).astype(np.intp)].T.astype(np.float64)
    return below + (above - below) * (ranks % 1)[:, None]


def _sortable(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)
