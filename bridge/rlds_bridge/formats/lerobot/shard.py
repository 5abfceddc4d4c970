"""The episodes of one data file, checked against what the table of episodes says of them."""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import google_crc32c
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import DataError
from rlds_bridge.core.frames import EncodedFrames, Frames, object_array
from rlds_bridge.core.schema import Schema
from rlds_bridge.core.text import warn
from rlds_bridge.core.tree import nested
from rlds_bridge.formats.lerobot.features import Feature
from rlds_bridge.formats.lerobot.metadata import Description, EpisodeRow, TaskUsage
from rlds_bridge.formats.lerobot.naming import episode_metadata
from rlds_bridge.formats.lerobot.parquet import MISMATCH_FIX
from rlds_bridge.formats.lerobot.row_groups import RowReader
from rlds_bridge.formats.mp4.video import Video, VideoFrames
from rlds_bridge.formats.reader import Shard, StoredEpisode
from rlds_bridge.storage.cache import digest
from rlds_bridge.storage.pinned import PinnedFile


@dataclass(frozen=True, eq=False, kw_only=True)
class ParquetShard(Shard):
    """The consecutive episodes of a split whose rows are in one Parquet file."""

    description: Description
    rows: RowReader
    entries: Sequence[EpisodeRow]
    cameras: Sequence[Mapping[str, Video]]
    """The videos by episode, then by camera."""
    task_usage: TaskUsage
    end_index: int
    """One more than the highest `episode_index` in the table of episodes."""
    trust_files: bool
    """Whether rows that disagree with the table of episodes are read as they are, with a warning."""

    @functools.cached_property
    def file(self) -> PinnedFile:
        return self.rows.file

    def where(self, record: int) -> str:
        return f"{self.path}, episode {self.entries[record].index}"

    def videos(self, records: Sequence[int] | None = None) -> list[Video]:
        episodes = self.cameras if records is None else [self.cameras[record] for record in records]
        return list(dict.fromkeys(video for cameras in episodes for video in cameras.values()))

    def signature(self, records: Sequence[int] | None = None) -> list[object]:
        return [*super().signature(records), self.trust_files]

    def metadata_digest(self, records: Sequence[int] | None = None) -> str:
        entries = self.entries if records is None else [self.entries[record] for record in records]
        return digest([[entry.fields for entry in entries], self.task_usage.signature(entries)])

    def read(self, record: int, schema: Schema) -> StoredEpisode:
        columns = self.columns(record)
        steps = dict(columns)
        for name, feature in self.description.features.items():
            if feature.dtype == "image":
                steps[name] = self._frames(feature, columns[name])
        episode = Episode(nested(steps), episode_metadata(self.entries[record], schema))
        return StoredEpisode(episode, checksum(columns))

    def unlisted_records(self) -> str | None:
        unlisted = [index for index in self.rows.episode_indices() if index >= self.end_index]
        if not unlisted:
            return None
        return f"{self.path} also holds episodes {unlisted[:10]}, which the table of episodes lacks"

    def stored_columns(self, record: int) -> dict[str, Any]:
        """An episode's `columns` in the form in which another LeRobot dataset would store them."""
        return self.columns(record, structured=True)

    def columns(self, record: int, *, structured: bool = False) -> dict[str, Any]:
        """An episode's values by feature, and its `task`. Videos are `Frames`; images and text are arrays of bytes.

        Values that are neither numbers, text nor images are JSON, or with `structured` stay Arrow's.
        """
        self.check([record])
        entry = self.entries[record]
        try:
            columns = self.rows.read(entry.index)
            if record == self.count - 1 and (unlisted := self.unlisted_records()):
                warn(f"{unlisted}. They are not read.", stacklevel=2)
            self._check_rows(record, columns)
            if not structured:
                columns |= {name: _as_json(values) for name, values in columns.items() if isinstance(values, pa.Array)}
            columns["task"] = self._task_texts(columns["task_index"])
            for name, video in self.cameras[record].items():
                numbers = self._frame_numbers(entry, name, video, columns.get("timestamp"), len(columns["task"]))
                columns[name] = VideoFrames(self.description.features[name].spec, video, numbers)
        except DataError as error:
            raise error.at(self.where(record)) from None
        return columns

    def _frames(self, camera: Feature, column: NDArray[Any]) -> Frames:
        """The images of a camera that is a column of the rows."""
        return EncodedFrames.in_memory(camera.spec, column.tolist())

    def _check_rows(self, record: int, columns: Mapping[str, Any]) -> None:
        """Compare an episode's rows with its line in the table of episodes."""
        entry = self.entries[record]
        count = len(columns["episode_index"])
        if entry.length and not count:
            present = self.rows.episode_indices()
            content = f"episodes {min(present)} to {max(present)}" if present else "no rows"
            raise DataError(
                f"the table of episodes points to this file, which holds {content} and no row of this one. "
                f"{MISMATCH_FIX}"
            )
        start = entry.fields.get("dataset_from_index")
        indices = columns.get("index")
        if count != entry.length:
            fault = f"says {entry.length} rows, found {count}"
        elif start is None or indices is None or np.array_equal(indices - np.arange(count), [start] * count):
            return
        else:
            fault = f"says its rows have the indices from {start} on, found {indices[0]} to {indices[-1]}"
        if not self.trust_files:
            raise DataError(f"the table of episodes {fault}. {MISMATCH_FIX}")
        warn(f"{self.where(record)}: the table of episodes {fault}. The rows are read as they are.", stacklevel=2)

    def _task_texts(self, task_indices: NDArray[Any]) -> NDArray[np.object_]:
        distinct, of_row = np.unique(task_indices, return_inverse=True)
        texts = []
        for index in distinct.tolist():
            if index not in self.description.tasks:
                raise DataError(f"it has task_index {index}, which the table of tasks does not list. {MISMATCH_FIX}")
            texts.append(self.description.tasks[index].encode(errors="replace"))
        return object_array(texts)[of_row]

    def _frame_numbers(
        self, entry: EpisodeRow, camera: str, video: Video, timestamps: NDArray[Any] | None, count: int
    ) -> NDArray[np.int64]:
        """The frame of each row: the one at its timestamp, as in LeRobot, or else one frame a row."""
        track = video.track
        size = self.description.features[camera].shape[:2]
        if track.size != size:
            raise DataError(f"{video.path} is {track.size} pixels, where info.json says {size}. {MISMATCH_FIX}")
        period = 1 / float(self.description.fps)
        start = entry.fields.get(f"videos/{camera}/from_timestamp") or 0.0
        stop = entry.fields.get(f"videos/{camera}/to_timestamp") or np.inf
        first, end = track.seconds.searchsorted([start - period / 2, stop - period / 2])
        seconds = start + (np.arange(count) * period if timestamps is None else timestamps.astype(np.float64))
        frames = track.nearest(seconds)
        on_time = np.abs(track.seconds[frames] - seconds) < period / 2
        if (on_time & (first <= frames) & (frames < end)).all():
            return frames
        if end - first == count:
            return np.arange(first, end)
        raise DataError(
            f"it has {count} rows, but {video.path} has {max(end - first, 0)} frames from {start:g} s to {stop:g} s. "
            f"{MISMATCH_FIX}"
        )


def checksum(columns: Mapping[str, Any]) -> int:
    """CRC-32C of what `ParquetShard.columns` gave. Saved loader states depend on its value."""
    return functools.reduce(google_crc32c.extend, map(_content, columns.values()), 0)


def _content(values: Any) -> bytes:
    if isinstance(values, VideoFrames):
        track = values.video.track
        return track.sizes[track.packets[values.numbers]].tobytes()  # the sizes tell videos apart, unread
    return b"".join(values.flat) if values.dtype == object else values.tobytes()


def _as_json(values: Any) -> NDArray[np.object_]:
    return object_array([json.dumps(item, default=str).encode() for item in values.to_pylist()])
