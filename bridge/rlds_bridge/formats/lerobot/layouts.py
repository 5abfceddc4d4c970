"""Which file each episode goes in: many to a file in v3.0, and one to a file in v2.1."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.formats.lerobot.rolling_files import DataFile, RollingFiles, VideoConcatenator, VideoFile, with_folder
from rlds_bridge.formats.lerobot.tables import tasks_table
from rlds_bridge.formats.mp4.clips import Clip
from rlds_bridge.formats.writer import WriteOptions

_EPISODES_PER_FILE = 1000  # rows of episode metadata held in memory


class V30:
    """The files of LeRobot v3.0. `types` are those of the extra columns of the table of episodes."""

    _PLACE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
    DATA = f"data/{_PLACE}.parquet"
    VIDEO = f"videos/{{video_key}}/{_PLACE}.mp4"
    HOLDS_DEPTH = True

    def __init__(
        self, root: Path, cameras: Sequence[str], fps: Fraction, options: WriteOptions, types: Mapping[str, pa.DataType]
    ) -> None:
        limits = options.limits
        per_chunk = limits.files_per_chunk
        self._root = root
        self._fps = fps
        self._limits = limits
        self._types = types
        self._concatenator = VideoConcatenator(fps, options.workers)
        self._data_files = RollingFiles(root, self.DATA, limits.data_file_mb, per_chunk, DataFile)
        self._episode_files = RollingFiles(root, f"meta/episodes/{self._PLACE}.parquet", 0, per_chunk, DataFile)
        self._video_files = {
            name: RollingFiles(
                root / "videos" / name,
                f"{self._PLACE}.mp4",
                limits.video_file_mb,
                per_chunk,
                lambda path: VideoFile(path, self._concatenator),
            )
            for name in cameras
        }
        self._entries: list[pa.StructArray] = []
        self._entry_type: pa.StructType | None = None
        self._row_count = 0

    def add(
        self, entry: Mapping[str, Any], rows: pa.Table, videos: Mapping[str, Clip], statistics: Mapping[str, Any]
    ) -> None:
        """Append an episode. `entry` is its line in the table of episodes, but for the pointers to its files."""
        self._data_files.file_for(rows.nbytes).append(rows)
        entry = {
            **entry,
            **self._data_files.place("data/"),
            "dataset_from_index": self._row_count,
            "dataset_to_index": self._row_count + len(rows),
        }
        self._row_count += len(rows)
        for name, clip in videos.items():
            files = self._video_files[name]
            if files.current and not files.current.can_join(clip):
                files.close()
            first_frame = files.file_for(clip.size).append(clip)
            entry |= files.place(f"videos/{name}/")
            entry[f"videos/{name}/from_timestamp"] = float(first_frame / self._fps)
            entry[f"videos/{name}/to_timestamp"] = float((first_frame + len(rows)) / self._fps)
        entry |= {f"stats/{name}/{key}": value for name, table in statistics.items() for key, value in table.items()}
        if self._entry_type is None:
            self._entry_type = pa.struct({key: self._types.get(key, _type_of(value)) for key, value in entry.items()})
        # As Arrow at once: a thousand rows of Python floats, with embeddings among them, would be large.
        self._entries.append(pa.array([entry], self._entry_type))
        if len(self._entries) == _EPISODES_PER_FILE:
            self._write_entries()

    def finish(self, tasks: Sequence[str]) -> dict[str, Any]:
        """Write what is left, and give what this version adds to info.json."""
        for files in self._video_files.values():
            files.close()
        if self._entries:
            self._write_entries()
        self._concatenator.wait()
        self.close()
        pq.write_table(tasks_table(tasks), self._root / "meta/tasks.parquet")
        return {
            "codebase_version": "v3.0",
            "data_files_size_in_mb": self._limits.data_file_mb,
            "video_files_size_in_mb": self._limits.video_file_mb,
            "data_path": self.DATA,
            "video_path": self.VIDEO if self._video_files else None,
        }

    def close(self) -> None:
        self._concatenator.close()
        self._data_files.close()
        self._episode_files.close()

    def _write_entries(self) -> None:
        entries = pa.concat_arrays(self._entries)
        self._entries = []
        file = self._episode_files.file_for(1)  # their limit is 0, so this begins a file
        columns = {field.name: column for field, column in zip(entries.type, entries.flatten(), strict=True)}
        columns |= {key: [value] * len(entries) for key, value in self._episode_files.place("meta/episodes/").items()}
        file.append(pa.table(columns))


class V21:
    """The files of LeRobot v2.1. It has the interface of `V30`."""

    DATA = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
    VIDEO = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
    HOLDS_DEPTH = False

    def __init__(
        self, root: Path, cameras: Sequence[str], fps: Fraction, options: WriteOptions, types: Mapping[str, pa.DataType]
    ) -> None:
        self._root = root
        self._cameras = cameras
        self._per_chunk = options.limits.files_per_chunk
        self._concatenator = VideoConcatenator(fps, options.workers)
        self._count = 0

    def add(
        self, entry: Mapping[str, Any], rows: pa.Table, videos: Mapping[str, Clip], statistics: Mapping[str, Any]
    ) -> None:
        place = {"episode_chunk": self._count // self._per_chunk, "episode_index": self._count}
        pq.write_table(rows, with_folder(self._root / self.DATA.format(**place)))
        for name, clip in videos.items():
            if clip.lead:
                raise ConfigError(f"Episode {self._count}'s {name} starts between keyframes, which only v3.0 can hold.")
            self._concatenator.write(with_folder(self._root / self.VIDEO.format(video_key=name, **place)), [clip])
        self._append_lines("episodes", [entry])
        self._append_lines("episodes_stats", [{"episode_index": self._count, "stats": statistics}])
        self._count += 1

    def finish(self, tasks: Sequence[str]) -> dict[str, Any]:
        self._concatenator.wait()
        self._append_lines("tasks", [{"task_index": number, "task": task} for number, task in enumerate(tasks)])
        return {
            "codebase_version": "v2.1",
            "total_videos": self._count * len(self._cameras),
            "total_chunks": math.ceil(self._count / self._per_chunk),
            "data_path": self.DATA,
            "video_path": self.VIDEO if self._cameras else None,
        }

    def close(self) -> None:
        self._concatenator.close()

    def _append_lines(self, name: str, lines: Iterable[object]) -> None:
        with (self._root / f"meta/{name}.jsonl").open("a") as file:
            file.writelines(json.dumps(line) + "\n" for line in lines)


def layout_of(options: WriteOptions) -> type[V30] | type[V21]:
    """The layout of the version that is to be written."""
    return V21 if options.format == "lerobot-v2.1" else V30


def _type_of(value: object) -> pa.DataType:
    # Arrow's own inference tries to import pandas on every call where that is not installed.
    if isinstance(value, list):
        return pa.list_(_type_of(value[0] if value else ""))
    return {bool: pa.bool_(), int: pa.int64(), float: pa.float64()}.get(type(value), pa.string())
