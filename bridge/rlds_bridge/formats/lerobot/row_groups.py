"""Reading one episode's rows from a Parquet file that holds many, a batch of row groups at a time."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rlds_bridge.core import limits
from rlds_bridge.core.errors import DataError
from rlds_bridge.core.working_set import WorkingSet
from rlds_bridge.formats.lerobot.features import Feature
from rlds_bridge.formats.lerobot.parquet import MISMATCH_FIX, open_parquet, to_values
from rlds_bridge.storage.pinned import PinnedFile

_STRETCH_BYTES = 16 << 20  # row groups are read this much at a time, since each read has a fixed cost
_STRETCH_GROUPS = 1024  # so does each group, and a viewer waits for its first episode


class _Stretch(NamedTuple):
    """Consecutive row groups that are decoded together."""

    groups: range
    rows: range


class _Contents(NamedTuple):
    """Where a file keeps what."""

    rows: dict[int, range]
    """By `episode_index`."""
    scattered: set[int]
    """The episodes whose rows are not consecutive."""
    stretches: list[_Stretch]


_contents = WorkingSet[_Contents](spare=32)
_decoded_stretches = WorkingSet[dict[str, Any]](spare=4)


@dataclass(frozen=True, eq=False)
class RowReader:
    """The rows of one data file, as the values of its features."""

    file: PinnedFile
    features: Mapping[str, Feature]

    def episode_indices(self) -> list[int]:
        """The episodes that the file has rows of."""
        return list(self._contents().rows)

    def read(self, episode_index: int) -> dict[str, Any]:
        """By feature, a copy of the episode's values, which are empty if the file has no row of it."""
        with self.file.unchanged():  # also when the rows are cached: their videos may have been replaced with them
            contents = self._contents()
            if episode_index in contents.scattered:
                raise DataError(f"its rows lie among those of other episodes. {MISMATCH_FIX}")
            rows = contents.rows.get(episode_index, range(0))
            stretches = [s for s in contents.stretches if s.rows.start < rows.stop and rows.start < s.rows.stop]
            parts = [self._part(stretch, rows) for stretch in stretches or contents.stretches[:1]]
        return {name: _concatenate([part[name] for part in parts]) for name in parts[0]}

    def _contents(self) -> _Contents:
        return _contents.get(self, self._read_contents)

    def _part(self, stretch: _Stretch, rows: range) -> dict[str, Any]:
        columns = _decoded_stretches.get((self, stretch), functools.partial(self._decode, stretch))
        wanted = slice(max(rows.start - stretch.rows.start, 0), rows.stop - stretch.rows.start)
        return {name: values[wanted] for name, values in columns.items()}

    def _read_contents(self) -> _Contents:
        with open_parquet(self.file) as parquet:
            if "episode_index" not in parquet.schema_arrow.names:
                raise DataError(f"the file has no column 'episode_index'. {MISMATCH_FIX}")
            column = parquet.read(["episode_index"], use_threads=False)[0]
            groups = [parquet.metadata.row_group(number) for number in range(parquet.num_row_groups)]
        indices = to_values(self.features["episode_index"], column)
        starts = np.flatnonzero(np.diff(indices, prepend=-1)).tolist()
        contents = _Contents({}, set(), _stretches(groups))
        for start, stop in zip(starts, [*starts[1:], len(indices)], strict=False):
            index = int(indices[start])
            if index in contents.rows:
                contents.scattered.add(index)
            contents.rows[index] = range(start, stop)
        return contents

    def _decode(self, stretch: _Stretch) -> dict[str, Any]:
        names = [name for name, feature in self.features.items() if feature.dtype != "video"]
        with open_parquet(self.file) as parquet:
            stored = set(parquet.schema_arrow.names)
            if missing := [name for name in names if name not in stored]:
                raise DataError(f"the file has no column {missing[0]!r}, which info.json lists. {MISMATCH_FIX}")
            table = parquet.read_row_groups(stretch.groups, names, use_threads=False)
        return {name: to_values(self.features[name], table[name]) for name in names}


def _stretches(groups: list[Any]) -> list[_Stretch]:
    """All row groups, in stretches of up to about `_STRETCH_BYTES`. A file without any has one empty stretch."""
    stretches = []
    first_group = first_row = end_row = size = 0
    for end_group, group in enumerate(groups, 1):
        if max(group.total_byte_size, group.num_rows) > limits.ROW_GROUP_BYTES:
            raise DataError(f"a row group of the file is past the limit of {limits.ROW_GROUP_BYTES} bytes.")
        end_row += group.num_rows
        size += group.total_byte_size
        if size >= _STRETCH_BYTES or end_group in (first_group + _STRETCH_GROUPS, len(groups)):
            stretches.append(_Stretch(range(first_group, end_group), range(first_row, end_row)))
            first_group = end_group
            first_row = end_row
            size = 0
    return stretches or [_Stretch(range(0), range(0))]


def _concatenate(parts: list[Any]) -> Any:
    return pa.concat_arrays(parts) if isinstance(parts[0], pa.Array) else np.concatenate(parts)
