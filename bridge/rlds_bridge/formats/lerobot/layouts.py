"""Which file each episode goes in: many to a file in v3.0, and one to a file in v2.1."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.formats.lerobot.rolling_files import DataFile, Series, VideoConcatenator, VideoFile, with_folder
from rlds_bridge.formats.lerobot.tables import tasks_table
from rlds_bridge.formats.mp4.joining import Clip

_EPISODES_PER_FILE = 1000  # rows of episode metadata held in memory


@dataclass(frozen=True)
class Limits:
    """The defaults are LeRobot's. A file holds at least one whole episode."""

    data_file_mb: float = 100
    video_file_mb: float = 200
    files_per_chunk: int = 1000

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 < value < 1000000000.0:
                raise ConfigError(f"{name} must be above 0; found {value}.")

    @property
    def data_file_bytes(self) -> int:
        return int(self.data_file_mb * 2**20)


class V30:
    _PLACE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
    DATA = f"data/{_PLACE}.parquet"
    VIDEO = f"videos/{{video_key}}/{_PLACE}.mp4"

    def __init__(
        self, root: Path, cameras: Sequence[str], fps: Fraction, limits: Limits, types: Mapping[str, Any], workers: int
    ):
        self._root = root
        self._fps = fps
        self._limits = limits
        self._types = types
        per_chunk = limits.files_per_chunk
        self._joiner = VideoConcatenator(fps, workers)
        self._data = Series(root, self.DATA, limits.data_file_mb, per_chunk, DataFile)
        self._meta = Series(root, f"meta/episodes/{self._PLACE}.parquet", 0, per_chunk, DataFile)
        self._videos = {
            name: Series(
                root / "videos" / name,
                f"{self._PLACE}.mp4",
                limits.video_file_mb,
                per_chunk,
                lambda path: VideoFile(path, self._joiner.write),
            )
            for name in cameras
        }
        self._episodes: list[Any] = []
        self._row_type: Any = None
        self._rows = 0

    def add(self, entry: dict[str, Any], table: Any, videos: Mapping[str, Clip], statistics: Mapping[str, Any]) -> None:
        self._data.file_for(table.nbytes).append(table)
        entry = {**entry, **self._data.place("data/"), "dataset_from_index": self._rows}
        entry["dataset_to_index"] = self._rows = self._rows + len(table)
        for name, clip in videos.items():
            file = self._videos[name].file_for(clip.size, clip)
            entry |= self._videos[name].place(f"videos/{name}/")
            entry[f"videos/{name}/from_timestamp"] = float((file.frames + clip.lead) / self._fps)
            entry[f"videos/{name}/to_timestamp"] = float((file.frames + clip.lead + len(table)) / self._fps)
            file.append(clip)
        entry |= {f"stats/{name}/{key}": value for name, table in statistics.items() for key, value in table.items()}
        # As Arrow at once: a thousand rows of Python floats, with embeddings among them, would be large.
        if self._row_type is None:
            self._row_type = pa.struct({key: self._types.get(key, _type_of(v)) for key, v in entry.items()})
        self._episodes.append(pa.array([entry], self._row_type))
        if len(self._episodes) == _EPISODES_PER_FILE:
            self._write_episodes()

    def finish(self, tasks: Sequence[str]) -> dict[str, Any]:
        """Gives what this version adds to info.json."""
        for series in self._videos.values():
            series.close()
        self._write_episodes()
        self._joiner.wait()
        self.close()
        pq.write_table(tasks_table(tasks), self._root / "meta/tasks.parquet")
        return {
            "codebase_version": "v3.0",
            "data_files_size_in_mb": self._limits.data_file_mb,
            "video_files_size_in_mb": self._limits.video_file_mb,
            "data_path": self.DATA,
            "video_path": self.VIDEO if self._videos else None,
        }

    def close(self) -> None:
        self._joiner.close()
        for series in (self._data, self._meta):
            series.close()

    def _write_episodes(self) -> None:
        if entries := self._episodes:
            file = self._meta.file_for(1)
            self._episodes = []
            columns = dict(
                zip([field.name for field in self._row_type], pa.concat_arrays(entries).flatten(), strict=True)
            )
            columns |= {key: [value] * len(entries) for key, value in self._meta.place("meta/episodes/").items()}
            file.append(pa.table(columns))


class V21:
    DATA = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
    VIDEO = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"

    def __init__(
        self, root: Path, cameras: Sequence[str], fps: Fraction, limits: Limits, types: Mapping[str, Any], workers: int
    ):
        self._root = root
        self._cameras = cameras
        self._per_chunk = limits.files_per_chunk
        self._joiner = VideoConcatenator(fps, workers)
        self._count = 0

    def add(self, entry: dict[str, Any], table: Any, videos: Mapping[str, Clip], statistics: Mapping[str, Any]) -> None:
        place = {"episode_chunk": self._count // self._per_chunk, "episode_index": self._count}
        pq.write_table(table, with_folder(self._root / self.DATA.format(**place)))
        for name, clip in videos.items():
            if clip.lead:
                raise ConfigError(f"Episode {self._count}'s {name} starts between keyframes, which only v3.0 can hold.")
            self._joiner.write(with_folder(self._root / self.VIDEO.format(video_key=name, **place)), [clip])
        self._append("episodes", [entry])
        self._append("episodes_stats", [{"episode_index": self._count, "stats": statistics}])
        self._count += 1

    def finish(self, tasks: Sequence[str]) -> dict[str, Any]:
        self._joiner.wait()
        self._append("tasks", [{"task_index": number, "task": task} for number, task in enumerate(tasks)])
        return {
            "codebase_version": "v2.1",
            "total_videos": self._count * len(self._cameras),
            "total_chunks": -(-self._count // self._per_chunk),
            "data_path": self.DATA,
            "video_path": self.VIDEO if self._cameras else None,
        }

    def close(self) -> None:
        self._joiner.close()

    def _append(self, name: str, lines: Sequence[Any]) -> None:
        with with_folder(self._root / f"meta/{name}.jsonl").open("a") as file:
            file.writelines(json.dumps(line) + "\n" for line in lines)


LAYOUTS: Mapping[str, type[V30] | type[V21]] = {"lerobot-v3.0": V30, "lerobot-v2.1": V21}


def _type_of(value: Any) -> Any:
    # Arrow's own inference tries to import pandas on every call where that is not installed.
    if isinstance(value, list):
        return pa.list_(_type_of(value[0] if value else ""))
    return {bool: pa.bool_(), int: pa.int64(), float: pa.float64()}.get(type(value), pa.string())
