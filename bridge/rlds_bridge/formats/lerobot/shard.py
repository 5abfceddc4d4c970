"""The episodes of one data file, checked against what the table of episodes says of them."""

import functools
import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import google_crc32c
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rlds_bridge.core import limits
from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import DataError
from rlds_bridge.core.frames import EncodedFrames, object_array
from rlds_bridge.core.schema import Schema
from rlds_bridge.core.tree import nested
from rlds_bridge.formats.lerobot.metadata import Description, EpisodeRow
from rlds_bridge.formats.lerobot.naming import episode_metadata
from rlds_bridge.formats.lerobot.parquet import opened, to_values
from rlds_bridge.formats.mp4.video import Video, VideoFrames
from rlds_bridge.formats.reader import Shard, StoredEpisode
from rlds_bridge.storage.files import check_present

_STRETCH_BYTES = 16 << 20  # row groups are read this much at a time, since each read has a fixed cost


@dataclass(frozen=True, eq=False)
class ParquetShard(Shard):
    description: Description
    entries: Sequence[EpisodeRow]
    cameras: Sequence[Mapping[str, Video]]  # by episode, then by camera
    listed: int
    """Above every episode index in the table of episodes."""
    lenient: bool

    def where(self, number: int) -> str:
        return f"{self.path}, episode {self.entries[number].index}"

    def videos(self, records: Sequence[int] | None = None) -> list[Video]:
        episodes = self.cameras if records is None else [self.cameras[record] for record in records]
        return list(dict.fromkeys(video for cameras in episodes for video in cameras.values()))

    def signature(self, records: Sequence[int] | None = None) -> list[object]:
        return [*super().signature(records), self.lenient]

    def check(self, numbers: Sequence[int] | None = None) -> None:
        for file in self.files(numbers):
            check_present(file.path, str(file), "the table of episodes")

    def read(self, number: int, schema: Schema) -> StoredEpisode:
        columns = self.columns(number)
        features = self.description.features.values()
        images = {f.name: EncodedFrames.in_memory(f.spec, columns[f.name]) for f in features if f.dtype == "image"}
        return StoredEpisode(
            Episode(nested(columns | images), episode_metadata(self.entries[number], schema)), checksum(columns)
        )

    def unlisted_records(self) -> str | None:
        unlisted = [index for index in _contents(self)[0] if index >= self.listed]
        return (
            f"{self.path} also holds episodes {unlisted[:10]}, which the table of episodes lacks" if unlisted else None
        )

    def columns(self, number: int, *, structured: bool = False) -> dict[str, Any]:
        """By feature, and `task`. Videos are `Frames`; other images and text are object arrays of bytes.

        Values that are neither numbers, text nor images are JSON, or with `structured` stay Arrow's.
        """
        self.check([number])
        entry = self.entries[number]
        description = self.description
        try:
            columns = self._rows(entry)
            for name, values in columns.items():
                if isinstance(values, pa.Array) and not structured:
                    columns[name] = object_array(
                        [json.dumps(item, default=str).encode() for item in values.to_pylist()]
                    )
            tasks, rows = np.unique(columns["task_index"], return_inverse=True)
            if unknown := [task for task in tasks.tolist() if task not in description.tasks]:
                raise DataError(f"it has task_index {unknown[0]}, which the table of tasks does not list")
            columns["task"] = object_array([description.tasks[t].encode(errors="replace") for t in tasks.tolist()])[
                rows
            ]
            for name, video in self.cameras[number].items():
                frames = self._frames(entry, name, video, columns.get("timestamp"), len(rows))
                columns[name] = VideoFrames(description.features[name].spec, video, frames)
        except DataError as error:
            cure = "" if str(error).endswith(".") else ". Mend the metadata, or download the dataset again."
            raise DataError(f"{self.where(number)}: {error}{cure}") from None
        return columns

    def _rows(self, entry: EpisodeRow) -> dict[str, Any]:
        spans, stretches = _contents(self)
        if entry is self.entries[-1] and (unlisted_records := self.unlisted_records()):
            warnings.warn(f"{unlisted_records}. They are not read.", stacklevel=2)
        if not (span := spans.get(entry.index, range(0))) and entry.length:
            held = f"episodes {min(spans)} to {max(spans)}" if spans else "no rows"
            raise DataError(f"the table of episodes points to this file, which holds {held} and no row of this one")
        if span.step != 1:
            raise DataError("its rows lie among those of other episodes")
        parts = [
            {
                name: values[max(span.start - rows.start, 0) : span.stop - rows.start]
                for name, values in _stretch(self, groups).items()
            }
            for groups, rows in [s for s in stretches if s[1].start < span.stop and span.start < s[1].stop]
            or stretches[:1]
        ]
        columns = {
            name: (pa.concat_arrays if isinstance(values, pa.Array) else np.concatenate)([part[name] for part in parts])
            for name, values in parts[0].items()
        }
        start = entry.fields.get("dataset_from_index")
        index = columns.get("index")
        fault = None
        if len(span) != entry.length:
            fault = f"the table of episodes says {entry.length} rows, found {len(span)}"
        elif (
            start is not None
            and index is not None
            and not np.array_equal(index - np.arange(len(span)), [start] * len(span))
        ):
            fault = (
                f"the table of episodes says its rows have the indices from {start} on, found {index[0]} to {index[-1]}"
            )
        if fault and not self.lenient:
            raise DataError(fault)
        if fault:
            warnings.warn(f"{self.path}, episode {entry.index}: {fault}. The rows are read as they are.", stacklevel=2)
        return columns

    def _frames(self, entry: EpisodeRow, name: str, video: Video, timestamps: Any, count: int) -> NDArray[np.int64]:
        """The frame of each row: the one at its timestamp, as in LeRobot, or else one frame a row."""
        track = video.track
        description = self.description
        if track.size != (shape := description.features[name].shape[:2]):
            raise DataError(f"{video.path} is {track.size} pixels, where info.json says {shape}")
        half = 0.5 / float(description.fps)
        start = entry.fields.get(f"videos/{name}/from_timestamp") or 0.0
        stop = entry.fields.get(f"videos/{name}/to_timestamp") or np.inf
        first, end = track.seconds.searchsorted([start - half, stop - half])
        seconds = start + (np.arange(count) * 2 * half if timestamps is None else timestamps.astype(np.float64))
        frames = track.nearest(seconds)
        if ((np.abs(track.seconds[frames] - seconds) < half) & (first <= frames) & (frames < end)).all():
            return frames
        if end - first == count:
            return np.arange(first, end)
        raise DataError(
            f"it has {count} rows, but {video.path} has {max(end - first, 0)} frames from {start:g} s to {stop:g} s"
        )


def checksum(columns: Mapping[str, Any]) -> int:
    return functools.reduce(google_crc32c.extend, map(_content, columns.values()), 0)


@functools.lru_cache(maxsize=32)
def _contents(shard: ParquetShard) -> tuple[dict[int, range], list[tuple[range, range]]]:
    """The rows of each episode in the file, with step 2 if others lie between; and its stretches' groups and rows."""
    with opened(shard.path) as file:
        if "episode_index" not in file.schema_arrow.names:
            raise DataError("the file has no column 'episode_index'")
        column = file.read(["episode_index"], use_threads=False)[0]
        groups = [file.metadata.row_group(at) for at in range(file.num_row_groups)]
    if any(max(group.total_byte_size, group.num_rows) > limits.ROW_GROUP_BYTES for group in groups):
        raise DataError(f"a row group of the file is past the limit of {limits.ROW_GROUP_BYTES} bytes")
    ids = to_values(shard.description.features["episode_index"], column)
    starts = np.flatnonzero(np.diff(ids, prepend=-1)).tolist()
    spans: dict[int, range] = {}
    for start, stop in zip(starts, [*starts[1:], len(ids)], strict=False):
        spans[int(ids[start])] = range(start, stop, 2 if int(ids[start]) in spans else 1)
    stretches = []
    first_group = 0
    first_row = 0
    row = 0
    size = 0
    for at, group in enumerate(groups, 1):
        row = row + group.num_rows
        size = size + group.total_byte_size
        if size >= _STRETCH_BYTES or at == len(groups):
            stretches.append((range(first_group, at), range(first_row, row)))
            first_group = at
            first_row = row
            size = 0
    return spans, stretches or [(range(0), range(0))]


@functools.lru_cache(maxsize=4)
def _stretch(shard: ParquetShard, groups: range) -> dict[str, Any]:
    features = [feature for feature in shard.description.features.values() if feature.dtype != "video"]
    with opened(shard.path) as file:
        stored = set(file.schema_arrow.names)
        if missing := [feature.name for feature in features if feature.name not in stored]:
            raise DataError(f"the file has no column {missing[0]!r}, which info.json lists")
        table = file.read_row_groups(groups, [feature.name for feature in features], use_threads=False)
    return {feature.name: to_values(feature, table[feature.name]) for feature in features}


def _content(values: Any) -> bytes:
    if isinstance(values, VideoFrames):
        track = values.video.track
        return track.sizes[track.packets[values.numbers]].tobytes()  # the sizes tell videos apart, unread
    return b"".join(values.flat) if values.dtype == object else values.tobytes()
