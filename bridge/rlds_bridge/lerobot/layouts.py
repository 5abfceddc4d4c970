"""Which file each episode goes in: many to a file in v3.0, and one to a file in v2.1."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rlds_bridge.errors import require
from rlds_bridge.lerobot.tables import tasks_table
from rlds_bridge.lerobot.video import VideoFile

_EPISODES_PER_FILE = 1000  # rows of episode metadata held in memory


@dataclass(frozen=True)
class Limits:
    """The defaults are LeRobot's. A file holds at least one whole episode."""

    data_file_mb: float = 100
    video_file_mb: float = 200
    files_per_chunk: int = 1000

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require(0 < value < 1e9, f"{name} must be above 0; found {value}.")


class _DataFile:
    def __init__(self, path: Path) -> None:
        self._file = path.open("wb")
        self._writer: Any = None

    @property
    def size(self) -> int:
        return self._file.tell()

    def append(self, table: Any) -> None:
        self._writer = self._writer or pq.ParquetWriter(self._file, table.schema, use_dictionary=False)
        self._writer.write_table(table, row_group_size=len(table))  # streaming reads an episode as one group

    def close(self) -> None:
        with self._file:
            if self._writer:
                self._writer.close()


class _Series:
    """Numbered files in numbered chunks. The next is begun when an episode would take one past its limit."""

    def __init__(self, root: Path, template: str, megabytes: float, per_chunk: int, open_file: Callable[[Path], Any]):
        self._root, self._template, self._per_chunk = root, template, per_chunk
        self._limit, self._open_file = megabytes * 2**20, open_file
        self._number = -1
        self._file: Any = None

    def file_for(self, size: float) -> Any:
        if self._file is None or self._file.size + size > self._limit:
            self.close()
            self._number += 1
            # LeRobot orders files by name, which goes wrong at four digits.
            require(
                max(self.place().values()) < 1000, "That makes over 1000 chunks or files in one. Raise the size limits."
            )
            self._file = self._open_file(_with_folder(self._root / self._template.format(**self.place())))
        return self._file

    def place(self, prefix: str = "") -> dict[str, int]:
        chunk, file = divmod(self._number, self._per_chunk)
        return {f"{prefix}chunk_index": chunk, f"{prefix}file_index": file}

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()


class V30:
    _PLACE = "chunk-{chunk_index:03d}/file-{file_index:03d}"

    def __init__(self, root: Path, cameras: Sequence[str], fps: Fraction, limits: Limits, types: Mapping[str, Any]):
        self._root, self._fps, self._limits, self._types = root, fps, limits, types
        per_chunk = limits.files_per_chunk
        self._data = _Series(root, f"data/{self._PLACE}.parquet", limits.data_file_mb, per_chunk, _DataFile)
        self._meta = _Series(root, f"meta/episodes/{self._PLACE}.parquet", 0, per_chunk, _DataFile)
        self._videos = {
            name: _Series(
                root / "videos" / name,
                f"{self._PLACE}.mp4",
                limits.video_file_mb,
                per_chunk,
                lambda p: VideoFile(p, fps),
            )
            for name in cameras
        }
        self._episodes: list[Any] = []
        self._row_type: Any = None
        self._rows = 0

    def add(
        self, entry: dict[str, Any], table: Any, videos: Mapping[str, bytes], statistics: Mapping[str, Any]
    ) -> None:
        self._data.file_for(table.nbytes).append(table)
        entry = {**entry, **self._data.place("data/"), "dataset_from_index": self._rows}
        entry["dataset_to_index"] = self._rows = self._rows + len(table)
        for name, video in videos.items():
            file = self._videos[name].file_for(len(video))
            entry |= self._videos[name].place(f"videos/{name}/")
            entry[f"videos/{name}/from_timestamp"] = float(file.frames / self._fps)
            file.append(video)
            entry[f"videos/{name}/to_timestamp"] = float(file.frames / self._fps)
        entry |= {f"stats/{name}/{key}": value for name, table in statistics.items() for key, value in table.items()}
        # As Arrow at once: a thousand rows of Python floats, with embeddings among them, would be large.
        if self._row_type is None:
            self._row_type = pa.struct({key: self._types.get(key, _type_of(v)) for key, v in entry.items()})
        self._episodes.append(pa.array([entry], self._row_type))
        if len(self._episodes) == _EPISODES_PER_FILE:
            self._write_episodes()

    def finish(self, tasks: Sequence[str]) -> dict[str, Any]:
        """Gives what this version adds to info.json."""
        self._write_episodes()
        self.close()
        pq.write_table(tasks_table(tasks), self._root / "meta/tasks.parquet")
        return {
            "codebase_version": "v3.0",
            "data_files_size_in_mb": self._limits.data_file_mb,
            "video_files_size_in_mb": self._limits.video_file_mb,
            "data_path": f"data/{self._PLACE}.parquet",
            "video_path": f"videos/{{video_key}}/{self._PLACE}.mp4" if self._videos else None,
        }

    def close(self) -> None:
        for series in (self._data, self._meta, *self._videos.values()):
            series.close()

    def _write_episodes(self) -> None:
        if entries := self._episodes:
            file, self._episodes = self._meta.file_for(1), []
            columns = dict(
                zip([field.name for field in self._row_type], pa.concat_arrays(entries).flatten(), strict=True)
            )
            columns |= {key: [value] * len(entries) for key, value in self._meta.place("meta/episodes/").items()}
            file.append(pa.table(columns))


class V21:
    _DATA = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
    _VIDEO = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"

    def __init__(self, root: Path, cameras: Sequence[str], fps: Fraction, limits: Limits, types: Mapping[str, Any]):
        self._root, self._cameras, self._per_chunk = root, cameras, limits.files_per_chunk
        self._count = 0

    def add(
        self, entry: dict[str, Any], table: Any, videos: Mapping[str, bytes], statistics: Mapping[str, Any]
    ) -> None:
        place = {"episode_chunk": self._count // self._per_chunk, "episode_index": self._count}
        pq.write_table(table, _with_folder(self._root / self._DATA.format(**place)))
        for name, video in videos.items():
            _with_folder(self._root / self._VIDEO.format(video_key=name, **place)).write_bytes(video)
        self._append("episodes", [entry])
        self._append("episodes_stats", [{"episode_index": self._count, "stats": statistics}])
        self._count += 1

    def finish(self, tasks: Sequence[str]) -> dict[str, Any]:
        self._append("tasks", [{"task_index": number, "task": task} for number, task in enumerate(tasks)])
        return {
            "codebase_version": "v2.1",
            "total_videos": self._count * len(self._cameras),
            "total_chunks": -(-self._count // self._per_chunk),
            "data_path": self._DATA,
            "video_path": self._VIDEO if self._cameras else None,
        }

    def close(self) -> None:
        """No file stays open."""

    def _append(self, name: str, lines: Sequence[Any]) -> None:
        with _with_folder(self._root / f"meta/{name}.jsonl").open("a") as file:
            file.writelines(json.dumps(line) + "\n" for line in lines)


LAYOUTS: Mapping[str, type[V30] | type[V21]] = {"lerobot-v3.0": V30, "lerobot-v2.1": V21}


def _type_of(value: Any) -> Any:
    # Arrow's own inference tries to import pandas on every call where that is not installed.
    if isinstance(value, list):
        return pa.list_(_type_of(value[0] if value else ""))
    return {bool: pa.bool_(), int: pa.int64(), float: pa.float64()}.get(type(value), pa.string())


def _with_folder(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
