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
from rlds_bridge.core.tree import Tree, nested
from rlds_bridge.formats.lerobot.features import Feature
from rlds_bridge.formats.lerobot.frame_matching import FrameMatcher
from rlds_bridge.formats.lerobot.metadata import Description, EpisodeRow, TaskUsage
from rlds_bridge.formats.lerobot.naming import episode_metadata
from rlds_bridge.formats.lerobot.parquet import MISMATCH_FIX
from rlds_bridge.formats.lerobot.row_groups import RowReader
from rlds_bridge.formats.mp4.video import Video, VideoFrames
from rlds_bridge.formats.policy import CorrectionLog
from rlds_bridge.formats.provenance import naming_partial_download
from rlds_bridge.formats.reader import Shard, StoredEpisode
from rlds_bridge.storage.cache import digest
from rlds_bridge.storage.pinned import PinnedFile

_NOT_IDENTITY = ("index", "episode_index", "task_index", "task")  # other episodes change these, and so does a new label


@dataclass(frozen=True, eq=False, kw_only=True)
class ParquetShard(Shard):
    """The consecutive episodes of a split whose rows are in one Parquet file."""

    description: Description
    rows: RowReader
    entries: Sequence[EpisodeRow]
    cameras: Sequence[Mapping[str, Video]]
    """The videos by episode, then by camera."""
    task_usage: TaskUsage
    matcher: FrameMatcher
    corrections: CorrectionLog
    end_index: int
    """One more than the highest `episode_index` in the table of episodes."""
    trust_files: bool
    """Whether the rows in an episode's own file go with its videos even if they have another `episode_index`."""

    @functools.cached_property
    def file(self) -> PinnedFile:
        return self.rows.file

    def where(self, record: int) -> str:
        return f"{self.path}, episode {self.entries[record].index}"

    def videos(self, records: Sequence[int] | None = None) -> list[Video]:
        episodes = self.cameras if records is None else [self.cameras[record] for record in records]
        return list(dict.fromkeys(video for cameras in episodes for video in cameras.values()))

    def check(self, records: Sequence[int] | None = None) -> None:
        for file in self.files(records):
            if file.status is None:
                with naming_partial_download(self.description.root, is_repository=True):
                    file.check_present()
        super().check(records)

    def signature(self, records: Sequence[int] | None = None) -> list[object]:
        # With `trust_files`, an index of the first release may lack episodes that can now be read.
        return [*super().signature(records), "files win" if self.trust_files else False]

    def metadata_digest(self, records: Sequence[int] | None = None) -> str:
        entries = self.entries if records is None else [self.entries[record] for record in records]
        return digest([[entry.fields for entry in entries], self.task_usage.signature(entries)])

    def read(self, record: int, schema: Schema) -> StoredEpisode:
        columns = self.columns(record)
        steps = dict(columns)
        for name, feature in self.description.features.items():
            if feature.dtype == "image":
                steps[name] = self._frames(feature, columns[name])
        return StoredEpisode(Episode(nested(steps), self._metadata(record, schema)), checksum(columns))

    def identity(self, record: int, schema: Schema) -> str:
        columns = self.columns(record)
        content = {name: columns[name] for name in sorted(columns) if name not in _NOT_IDENTITY}
        return f"{checksum(content):08x}{len(columns['task']):x}"

    def labels_digest(self, record: int) -> str:
        tasks = checksum({"task": self.columns(record)["task"]})
        return digest([tasks, repr(sorted(self.entries[record].extras.items()))])[:8]

    def corrections_of(self, record: int) -> list[str]:
        """What the metadata had wrong of an episode that has been read."""
        return self.corrections.by_episode.get(self.entries[record].index, [])

    def unlisted_records(self) -> str | None:
        if self._has_one_episode():
            return None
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
        corrections: list[str] = []
        try:
            columns = self._read_rows(entry, corrections)
            if record == self.count - 1 and (unlisted := self.unlisted_records()):
                warn(f"{unlisted}. They are not read.", stacklevel=2)
            if not structured:
                columns |= {name: _as_json(values) for name, values in columns.items() if isinstance(values, pa.Array)}
            columns["task"] = self._task_texts(columns["task_index"])
            for name in self.description.videos:
                if name not in self.cameras[record]:
                    key = self.description.missing_pointer(entry, name)
                    raise DataError(f"meta/episodes has no {key} for it, so it lacks that camera. {MISMATCH_FIX}")
                video = self.cameras[record][name]
                match = self.matcher.match(entry, name, video, columns.get("timestamp"), len(columns["task"]))
                columns[name] = VideoFrames(self.description.features[name].spec, video, match.numbers)
                if match.correction:
                    corrections.append(match.correction)
        except DataError as error:
            raise error.at(self.where(record)) from None
        self.corrections.add(entry.index, self.where(record), corrections)
        return columns

    def _metadata(self, record: int, schema: Schema) -> Tree:
        entry = self.entries[record]
        try:
            return episode_metadata(entry, schema)
        except (ValueError, TypeError, OverflowError):
            raise DataError(
                f"{self.where(record)}: {self.description.episodes_name} has {entry.extras!r:.200} for it, which is "
                f"not of the types that the other episodes have. {MISMATCH_FIX}"
            ) from None

    def _frames(self, camera: Feature, column: NDArray[Any]) -> Frames:
        """The images of a camera that is a column of the rows."""
        return EncodedFrames.in_memory(camera.spec, column.tolist())

    def _has_one_episode(self) -> bool:
        """Whether the file is named for one episode, and its rows are of one."""
        return self.description.version != "v3.0" and len(self.rows.episode_indices()) == 1

    def _read_rows(self, entry: EpisodeRow, corrections: list[str]) -> dict[str, Any]:
        """An episode's rows. Where they differ from its line in the table of episodes goes in `corrections`."""
        table = self.description.episodes_name
        if entry.fault:
            raise DataError(f"{entry.fault}. {MISMATCH_FIX}")
        index = entry.index
        # Files that were renamed keep their old numbers inside. Whether the videos were renamed alike, nothing shows.
        if self._has_one_episode() and (self.trust_files or not self.description.videos):
            (index,) = self.rows.episode_indices()
        columns = self.rows.read(index)
        count = len(columns["episode_index"])
        if entry.length and not count:
            present = self.rows.episode_indices()
            content = f"episodes {min(present)} to {max(present)}" if present else "no rows"
            raise DataError(
                f"{table} points to this file, which holds {content} and no row of this one. {MISMATCH_FIX}"
            )
        if index != entry.index:
            corrections.append(f"its rows have the episode_index {index}")
        start = entry.integer("dataset_from_index")
        indices = columns.get("index")
        if count != entry.length:
            corrections.append(f"its length in {table} is {entry.length}, but it has {count} rows")
        elif start is not None and indices is not None and not np.array_equal(indices, start + np.arange(count)):
            found = f"{indices[0]} to {indices[-1]}"
            corrections.append(f"its dataset_from_index in {table} is {start}, but its rows have the index {found}")
        return columns

    def _task_texts(self, task_indices: NDArray[Any]) -> NDArray[np.object_]:
        distinct, of_row = np.unique(task_indices, return_inverse=True)
        texts = []
        for index in distinct.tolist():
            if index not in self.description.tasks:
                raise DataError(f"it has task_index {index}, which the table of tasks does not list. {MISMATCH_FIX}")
            texts.append(self.description.tasks[index].encode(errors="replace"))
        return object_array(texts)[of_row]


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
