"""New tasks, episode metadata and names for a LeRobot dataset, for which only the files that hold them are written."""

import contextlib
import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from rlds_bridge.core.quantiles import summarize
from rlds_bridge.core.text import as_text
from rlds_bridge.core.tree import flatten
from rlds_bridge.formats.editor import EditedDataset
from rlds_bridge.formats.lerobot.dataset_statistics import STATISTICS_NAME
from rlds_bridge.formats.lerobot.features import ANNOTATIONS, Feature
from rlds_bridge.formats.lerobot.metadata import INFO_NAME, json_lines
from rlds_bridge.formats.lerobot.naming import as_json_value, metadata_column, paths
from rlds_bridge.formats.lerobot.reader import LeRobotReader
from rlds_bridge.formats.lerobot.rolling_files import DataFile, with_folder
from rlds_bridge.formats.lerobot.shard import ParquetShard
from rlds_bridge.formats.lerobot.statistics import QUANTILES, as_json
from rlds_bridge.formats.lerobot.tables import nested_type, tasks_table
from rlds_bridge.storage.files import read_json
from rlds_bridge.storage.trees import make_folders
from rlds_bridge.storage.writing import atomic_write, sync_path, write_json

_TASK_INDEX = Feature("task_index", "int64")


def can_relabel(edited: EditedDataset, reader: LeRobotReader) -> bool:
    """Whether the edit changes labels alone, of a dataset whose metadata can be patched as it stands."""
    description = reader.description
    return (
        edited.labels is not None
        and not edited.rename
        and [(kept.episode.number, kept.split) for kept in edited.episodes]
        == [(number, split) for split, span in reader.spans.items() for number in span]
        and isinstance(reader.path, Path)
        and not reader.problems
        and list(description.tasks.items()) == list(enumerate(dict.fromkeys(description.task_rows)))
        and all(entry.index == number for number, entry in enumerate(reader.entries))
        and all(entry.tasks and set(entry.tasks) <= set(description.task_rows) for entry in reader.entries)
        and not any(isinstance(value, Mapping) for entry in reader.entries for value in entry.extras.values())
        and not any(name.startswith(ANNOTATIONS) for name in description.features)
    )


class Relabelling:
    """Writes the relabelled dataset into an empty folder."""

    def __init__(self, edited: EditedDataset, reader: LeRobotReader, folder: Path) -> None:
        self._edited = edited
        self._reader = reader
        self._root = cast(Path, reader.path)
        self._folder = folder
        self._labels = edited.labels or {}
        self._new_tasks = {number: own.task for number, own in self._labels.items() if own.task is not None}
        self._tasks = self._task_table()
        self._numbers = {task: number for number, task in enumerate(self._tasks)}
        before = reader.description.tasks
        moved = {task for number, task in before.items() if self._numbers.get(task) != number}
        self._task_indices = {
            number: self._new_task_indices(number)
            for number, entry in enumerate(reader.entries)
            if number in self._new_tasks or moved.intersection(entry.tasks)
        }
        """By episode, its rows' new values, where they may differ."""

    def write(self, share: Callable[[Path, Path], None]) -> None:
        names = self._reader.file_names()
        make_folders(self._folder, names)
        self._write_rows()
        fields = self._new_fields()
        if self._reader.description.version == "v3.0":
            self._write_tables(fields)
        else:
            self._write_lines(fields)
        self._write_statistics()
        self._write_info()
        for name in names:
            if not (self._folder / name).exists():
                share(self._root / name, self._folder / name)

    def _task_table(self) -> list[str]:
        """The tasks afterwards. A new one takes the number of one that is no longer used, so that few rows change."""
        entries = self._reader.entries
        kept = {task for number, entry in enumerate(entries) if number not in self._new_tasks for task in entry.tasks}
        freed = {task for number in self._new_tasks for task in entries[number].tasks}
        freed -= kept | set(self._new_tasks.values())
        tasks = list(dict.fromkeys([*self._reader.description.task_rows, *self._new_tasks.values()]))
        for place in reversed([place for place, task in enumerate(tasks) if task in freed]):
            tasks[place] = tasks[-1]
            tasks.pop()
        return tasks

    def _new_task_indices(self, number: int) -> NDArray[np.int64]:
        entry = self._reader.entries[number]
        if number in self._new_tasks or len(entry.tasks) == 1:
            return np.full(entry.length, self._numbers[self._new_tasks.get(number, entry.tasks[0])])
        episode = self._reader.episode(number)
        texts = cast(ParquetShard, episode.shard).columns(episode.record)["task"]
        return np.array([self._numbers[as_text(text)] for text in texts])

    def _write_rows(self) -> None:
        description = self._reader.description
        for name in {description.file(self._reader.entries[number]) for number in self._task_indices}:
            with pq.ParquetFile(self._root / name) as parquet:
                rows = parquet.read(["episode_index", "task_index"])
                episodes, before = (column.to_numpy() for column in rows.columns)
                after = before.copy()
                for number in self._task_indices.keys() & set(np.unique(episodes).tolist()):
                    after[episodes == number] = self._task_indices[number]
                if not np.array_equal(before, after):
                    _write_with_column(parquet, self._folder / name, "task_index", after)

    def _new_fields(self) -> dict[int, dict[str, Any]]:
        """By episode, what changes in its line of the table of episodes. Statistics are under "stats/"."""
        extras = {key for entry in self._reader.entries for key in entry.extras}
        fields: dict[int, dict[str, Any]] = {}
        for number, labels in self._labels.items():
            fields[number] = {metadata_column(key, extras): as_json_value(own) for key, own in labels.metadata.items()}
        for number, task in self._new_tasks.items():
            fields[number]["tasks"] = [task]
        for number, indices in self._task_indices.items():
            statistics = _statistics(indices)
            fields.setdefault(number, {}).update({f"stats/task_index/{key}": statistics[key] for key in statistics})
        return fields

    def _write_tables(self, fields: Mapping[int, Mapping[str, Any]]) -> None:
        extras = {key for entry in self._reader.entries for key in entry.extras}
        old_keys = flatten(self._reader.schema.metadata)
        added = {
            metadata_column(key, extras): nested_type(spec.dtype, len(spec.shape))
            for key, spec in flatten(self._edited.changes.schema.metadata).items()
            if key not in old_keys
        }
        first = 0
        for path in sorted(self._root.glob("meta/episodes/*/[!.]*.parquet")):
            count = pq.read_metadata(path).num_rows
            own = {number - first: line for number, line in fields.items() if first <= number < first + count}
            first += count
            if own or added:
                _write_table(
                    _patched(pq.ParquetFile(path).read(), own, added), self._folder / path.relative_to(self._root)
                )
        _write_table(tasks_table(self._tasks), self._folder / "meta/tasks.parquet")

    def _write_lines(self, fields: Mapping[int, Mapping[str, Any]]) -> None:
        lines = list(json_lines(self._root / "meta/episodes.jsonl"))
        for line in lines:
            own = fields.get(line["episode_index"], {})
            line.update({key: value for key, value in own.items() if not key.startswith("stats/")})
        self._write_jsonl("episodes", lines)
        self._write_jsonl("tasks", ({"task_index": number, "task": task} for number, task in enumerate(self._tasks)))
        if self._task_indices and (path := self._root / "meta/episodes_stats.jsonl").exists():
            lines = list(json_lines(path))
            for line in lines:
                if line["episode_index"] in self._task_indices:
                    _update_statistics(line["stats"], self._task_indices[line["episode_index"]])
            self._write_jsonl("episodes_stats", lines)

    def _write_jsonl(self, name: str, lines: Iterable[object]) -> None:
        atomic_write(self._folder / f"meta/{name}.jsonl", (json.dumps(line).encode() + b"\n" for line in lines))

    def _write_statistics(self) -> None:
        if self._task_indices and (self._root / STATISTICS_NAME).exists():
            statistics = read_json(self._root / STATISTICS_NAME)
            _update_statistics(
                statistics, np.concatenate(list(map(self._new_task_indices, range(len(self._reader.entries)))))
            )
            write_json(self._folder / STATISTICS_NAME, statistics)

    def _write_info(self) -> None:
        changes = self._edited.changes
        info = read_json(self._root / INFO_NAME)
        info["total_tasks"] = len(self._tasks)
        if changes.robot:
            info["robot_type"] = changes.robot
        for name, path in paths([*info["features"], "task"]).items():
            if path in changes.dimension_names:
                info["features"][name]["names"] = list(changes.dimension_names[path])
        write_json(self._folder / INFO_NAME, info)


def _statistics(task_indices: NDArray[Any]) -> dict[str, Any]:
    return as_json(summarize(task_indices.reshape(-1, 1), QUANTILES), len(task_indices), _TASK_INDEX)


def _update_statistics(by_feature: dict[str, Any], task_indices: NDArray[Any]) -> None:
    stated = by_feature.get("task_index", {})
    stated.update({key: value for key, value in _statistics(task_indices).items() if key in stated})


def _patched(table: pa.Table, lines: Mapping[int, Mapping[str, Any]], added: Mapping[str, pa.DataType]) -> pa.Table:
    """A table with these new columns, and with these values by row. A statistic that it lacks is passed over."""
    for name, kind in added.items():
        if name in table.column_names:  # it held nothing but nulls
            table = table.drop_columns([name])
        table = table.append_column(name, pa.nulls(len(table), kind))
    for name in {name for line in lines.values() for name in line}.intersection(table.column_names):
        values = table[name].to_pylist()
        for row, line in lines.items():
            values[row] = line.get(name, values[row])
        place = table.column_names.index(name)
        table = table.set_column(
            place, name, pa.array(values).cast(table[name].type, safe=not name.startswith("stats/"))
        )
    return table


def _write_table(table: pa.Table, path: Path) -> None:
    pq.write_table(table, with_folder(path))
    sync_path(path)


def _write_with_column(parquet: pq.ParquetFile, path: Path, name: str, values: NDArray[Any]) -> None:
    """Copy a file, a row group at a time, with other values in one column."""
    schema = parquet.schema_arrow
    place = schema.get_field_index(name)
    column = pa.array(values, schema.field(name).type)
    first = 0
    with contextlib.closing(DataFile(path)) as file:
        for group in (own for own in range(parquet.num_row_groups) if parquet.metadata.row_group(own).num_rows):
            rows = parquet.read_row_group(group, use_threads=False)
            file.append(rows.set_column(place, schema.field(name), column[first : first + len(rows)]))
            first += len(rows)
    sync_path(path)
