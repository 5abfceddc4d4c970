"""Quick looks into data files, which tell whether the metadata can be believed."""

import collections
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rlds_bridge.core import limits
from rlds_bridge.core.errors import DataError
from rlds_bridge.formats.lerobot.features import Feature
from rlds_bridge.formats.lerobot.parquet import MISMATCH_FIX, convert, open_parquet
from rlds_bridge.storage.files import Location, children, subfolders
from rlds_bridge.storage.pinned import PinnedFile

_SAMPLE_ROWS = 64


class Sample(NamedTuple):
    """A file's columns, and an episode's first rows in some of them."""

    names: list[str]
    columns: dict[str, Any]


def list_data_files(root: Location) -> list[str]:
    """The files that LeRobot reads rows from, whatever the metadata says. Empty where folders cannot be listed."""
    try:
        paths = [(chunk, path) for chunk in subfolders(root / "data") for path in children(chunk)]
    except (OSError, NotImplementedError):
        return []
    return [f"data/{chunk.name}/{path.name}" for chunk, path in paths if path.name.endswith(".parquet")]


def count_rows(path: Location) -> dict[int, int]:
    """By `episode_index`, how many rows a file has. Where each row group is of one episode, the footer tells."""
    counts: collections.Counter[int] = collections.Counter()
    with open_parquet(PinnedFile(path)) as parquet:
        mixed = []
        for number, episodes in enumerate(_episodes_of_groups(parquet)):
            if episodes and episodes.stop - episodes.start == 1:
                counts[episodes.start] += parquet.metadata.row_group(number).num_rows
            else:
                mixed.append(number)
        if mixed:
            table = parquet.read_row_groups(mixed, ["episode_index"], use_threads=False)
            indices, sizes = np.unique(_integers(table, "episode_index"), return_counts=True)
            counts.update(dict(zip(indices.tolist(), sizes.tolist(), strict=True)))
    return dict(counts)


def agrees_with(path: Location, lengths: dict[int, int]) -> bool:
    """Whether a file's footer allows that it holds just these episodes, with these numbers of rows."""
    with open_parquet(PinnedFile(path)) as parquet:
        if parquet.metadata.num_rows != sum(lengths.values()):
            return False
        for number, episodes in enumerate(_episodes_of_groups(parquet)):
            if episodes is None:
                continue
            if episodes[0] not in lengths or episodes[-1] not in lengths:
                return False
            if episodes[0] == episodes[-1] and parquet.metadata.row_group(number).num_rows > lengths[episodes[0]]:
                return False
    return True


def read_sample(path: Location, episode_index: int | None, is_wanted: Callable[[Any], bool]) -> Sample:
    """The first rows of an episode, or of the file, in the columns whose Arrow field `is_wanted`."""
    with open_parquet(PinnedFile(path)) as parquet:
        schema = parquet.schema_arrow
        groups = [
            number
            for number, episodes in enumerate(_episodes_of_groups(parquet))
            if episode_index is None or episodes is None or episode_index in episodes
        ]
        for group in groups:
            always = {"episode_index", *_with_nulls(parquet.metadata.row_group(group))}
            names = [field.name for field in schema if is_wanted(field) or field.name in always]
            for batch in parquet.iter_batches(_SAMPLE_ROWS, [group], names, use_threads=False):
                table = pa.Table.from_batches([batch])
                if episode_index is not None:
                    table = table.take(np.flatnonzero(_integers(table, "episode_index") == episode_index))
                if len(table):
                    return Sample(schema.names, {name: table[name].combine_chunks() for name in table.column_names})
    raise DataError(f"{path} has no rows of episode {episode_index}. {MISMATCH_FIX}")


def read_task_indices(path: Location) -> dict[int, list[int]]:
    """By `episode_index`, the distinct values of `task_index` in a file."""
    with open_parquet(PinnedFile(path)) as parquet:
        table = parquet.read(["episode_index", "task_index"], use_threads=False)
    pairs = np.column_stack([_integers(table, "episode_index"), _integers(table, "task_index")])
    found = collections.defaultdict(list)
    for episode, task in np.unique(pairs, axis=0).tolist():
        found[episode].append(task)
    return dict(found)


def _integers(table: Any, name: str) -> Any:
    if table.column_names.count(name) != 1:
        raise DataError(f"the file has no column {name!r}. {MISMATCH_FIX}")
    return convert(Feature(name, "int64"), table[name].combine_chunks())


def _with_nulls(group: Any) -> list[str]:
    """The columns of a row group that the footer shows to have nulls."""
    columns = map(group.column, range(group.num_columns))
    found = [column for column in columns if column.statistics and column.statistics.null_count]
    return [column.path_in_schema.partition(".list.")[0] for column in found]


def _episodes_of_groups(parquet: Any) -> list[range | None]:
    """For each row group, from its least `episode_index` to its greatest. None if the footer does not say."""
    metadata = parquet.metadata
    paths = [metadata.schema.column(number).path for number in range(metadata.num_columns)]
    column = paths.index("episode_index") if "episode_index" in paths else None
    spans: list[range | None] = []
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        if max(group.total_byte_size, group.num_rows) > limits.ROW_GROUP_BYTES:
            raise DataError(f"a row group of the file is past the limit of {limits.ROW_GROUP_BYTES} bytes.")
        stated = None if column is None else group.column(column).statistics
        is_stated = stated and stated.has_min_max and isinstance(stated.min, int) and stated.min <= stated.max
        spans.append(range(stated.min, stated.max + 1) if stated and is_stated else None)
    return spans
