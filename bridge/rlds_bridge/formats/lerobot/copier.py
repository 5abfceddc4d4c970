"""Merging LeRobot: rows are renumbered, and videos are copied packet for packet."""

import contextlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.quantiles import summarize
from rlds_bridge.core.text import as_text
from rlds_bridge.formats.agreement import check_agreement
from rlds_bridge.formats.lerobot import card
from rlds_bridge.formats.lerobot.binary_values import as_base64, base64_note
from rlds_bridge.formats.lerobot.changed_columns import ChangedColumns
from rlds_bridge.formats.lerobot.features import ANNOTATIONS, INDEX_COLUMNS, Feature, check_name, renamed_feature
from rlds_bridge.formats.lerobot.layouts import layout_of
from rlds_bridge.formats.lerobot.naming import as_kind, flat_extras, metadata_types
from rlds_bridge.formats.lerobot.reader import LeRobotReader
from rlds_bridge.formats.lerobot.shard import ParquetShard
from rlds_bridge.formats.lerobot.statistics import QUANTILES
from rlds_bridge.formats.lerobot.stored_statistics import StoredStatistics, count_pixels, read_stored_statistics
from rlds_bridge.formats.lerobot.subtasks import SUBTASK_COLUMN, SUBTASKS_NAME, MergedSubtasks
from rlds_bridge.formats.lerobot.writer import TOLERANCE, EncodedEpisode, FolderWriter
from rlds_bridge.formats.mp4.clips import Clip
from rlds_bridge.formats.mp4.seeking import is_spliced
from rlds_bridge.formats.mp4.video import VideoFrames
from rlds_bridge.formats.policy import Cause, Skipped
from rlds_bridge.formats.reader import EpisodeRef
from rlds_bridge.formats.renaming import Renames, rename_keys
from rlds_bridge.formats.writer import Copier, CopyInputs, Encoded, WriteOptions
from rlds_bridge.storage.files import status
from rlds_bridge.storage.writing import atomic_write

_ROBOT = "robot_type"
_MODALITY = "meta/modality.json"
_SOURCE_COLUMNS = {"source/dataset": ("string", 0), "source/split": ("string", 0), "source/episode": ("int64", 0)}


class LeRobotCopier(Copier[EncodedEpisode]):
    """Copies an episode as its columns, and the places of its packets in the source's videos.

    Beside features, the user may rename the dimensions of a feature, and drop `robot_type`.
    """

    def __init__(self, inputs: CopyInputs, options: WriteOptions) -> None:
        super().__init__(inputs, options)
        self._readers = cast(Sequence[LeRobotReader], inputs.readers)
        self._rename = inputs.rename
        self._is_edit = inputs.is_edit
        self._changes = {
            source: ChangedColumns(self._readers[source], changes, self._readers, options, self.notes)
            for source, changes in inputs.changes.items()
        }
        self._stated = [
            self._changes[source].features if source in self._changes else reader.description.features
            for source, reader in enumerate(self._readers)
        ]
        self._names = self._new_names()
        self._features, self._robot = self._shared_features()
        self._metadata = self._metadata_columns()
        self._subtasks = MergedSubtasks([reader.path for reader in self._readers], self.notes)
        self.kept |= {SUBTASKS_NAME, _MODALITY}
        tasks = dict.fromkeys(task for reader in self._readers for task in reader.description.tasks.values())
        self._task_numbers = {task: number for number, task in enumerate(tasks)}
        self._statistics = [self._stored_statistics(source, inputs) for source in range(len(self._readers))]
        pooled = [self._readers[source].path for source, stored in enumerate(self._statistics) if stored.is_pooled]
        self._counts_pixels = not pooled
        if pooled:
            self.notes.append(
                "The cameras have no quantiles, and their other statistics are pooled from each episode's, since "
                f"the pixels taken from {pooled[0]} were never counted. --count-pixels decodes them to do so."
            )

    def copy(self, source: int, episode: EpisodeRef) -> EncodedEpisode | Skipped:
        shard = cast(ParquetShard, episode.shard)
        reader = self._readers[source]
        stored = shard.stored_columns(episode.record)
        fields = flat_extras(shard.entries[episode.record])
        changed_cameras: Collection[str] = ()
        if source in self._changes:
            stored, fields, changed_cameras = self._changes[source].apply(episode, stored, fields)
        tasks = [as_text(task) for task in stored["task"]]
        if not tasks:
            return Skipped(Cause.EMPTY, "it has no rows")
        if not self._is_edit:
            fields = fields | dict.fromkeys(_SOURCE_COLUMNS) | {"source/dataset": reader.name}
        metadata = {key: as_kind(fields.get(key), *kind) for key, kind in self._metadata.items()}
        copied = EncodedEpisode(tasks=tasks, columns={}, pixels={}, known={}, metadata=metadata)
        tables = self._statistics[source].tables
        try:
            for old, name in self._names[source].items():
                feature = self._stated[source][old]
                values: Any
                if old in changed_cameras:
                    values = self._changes[source].stored_camera(feature, stored[old])
                else:
                    values = self._copy_column(feature, stored[old], reader.description.tasks)
                if SUBTASK_COLUMN in (old, name) and feature.dtype.startswith(("int", "uint")):
                    values = self._subtasks.renumbered(source, values)
                copied["columns"][name] = values
                if feature.is_numeric:
                    copied["known"][name] = summarize(values.reshape(-1, feature.shape[-1]), QUANTILES)
                elif (episode.number, old) in tables and old not in changed_cameras:
                    copied["known"][name] = tables[episode.number, old]
                elif feature.is_camera:
                    copied["pixels"][name] = count_pixels(feature, stored[old])
        except DataError as error:
            raise error.at(episode.where) from None
        regular = np.arange(len(tasks)) / float(reader.description.fps)
        seconds = stored.get("timestamp", regular)
        if not reader.description.videos or np.allclose(seconds, regular, rtol=2e-7, atol=TOLERANCE):
            copied["columns"]["timestamp"] = seconds.astype(np.float32)
        return copied

    def write(self, folder: Path, episodes: Iterable[Encoded[EncodedEpisode]]) -> None:
        writer = FolderWriter(
            folder,
            self._features,
            self._metadata,
            self._readers[0].description.fps,
            self.options,
            tasks=list(self._task_numbers) if self._keeps_all_tasks() else (),
            counts_pixels=self._counts_pixels,
        )
        retimed = set()
        with contextlib.closing(writer):
            for encoded in episodes:
                writer.add(encoded)
                if "timestamp" not in encoded.value["columns"]:
                    retimed.add(encoded.source)
            self.add_pixel_counts(writer)
            writer.finish(self._robot)
        for source in sorted(retimed):
            self.notes.append(f"The timestamps of {self._readers[source].path} are set to its frames' times.")
        self._copy_modality(folder)
        self._subtasks.write(folder)

    def write_card(self, folder: Path, origin: str, details: str) -> None:
        card.write_card(folder, origin, details)

    def add_pixel_counts(self, writer: FolderWriter) -> None:
        """Tell a writer that has been given all episodes of the pixels that their sources had counted."""
        for stored, names in zip(self._statistics, self._names, strict=True):
            writer.add_pixel_counts({names[old]: counts for old, counts in stored.pixel_counts.items()})

    def _keeps_all_tasks(self) -> bool:
        """Whether tasks that no row has stay in the table. An edit drops them, unless annotations may point to them."""
        return not self._is_edit or any(name.startswith(ANNOTATIONS) for name in self._stated[0])

    def _stored_statistics(self, source: int, inputs: CopyInputs) -> StoredStatistics:
        reader = self._readers[source]
        policy = inputs.policies[source]
        changes = inputs.changes.get(source)
        before = reader.description.features
        names = [
            name
            for name in self._names[source]
            if name in before and before[name].shape == self._stated[source][name].shape
        ]
        takes_all = not (policy.excluded or policy.skip_bad) and (changes is None or changes.keeps_pixels)
        return read_stored_statistics(reader, names, takes_all=takes_all, must_count=self.options.count_pixels)

    def _new_names(self) -> list[dict[str, str]]:
        """For each source, the name that each feature has in the result."""
        renumbered = {feature.name for feature in INDEX_COLUMNS}
        stated = self._stated
        dimensions = {name for own in stated for feature in own.values() for name in feature.names or ()}
        defaults = [{name: name for name in own if name not in renumbered} for own in stated]
        features = {name: feature for own in stated for name, feature in own.items()}
        self._rename = {
            old: renamed_feature(features[old], new) if new and old in features else new
            for old, new in self._rename.items()
        }
        renamed = rename_keys(defaults, self._rename, [_ROBOT, *filter(self._rename.get, dimensions)])
        self.notes += renamed.notes
        return renamed.names

    def _shared_features(self) -> tuple[list[Feature], str | None]:
        """The result's features and robot type, which the sources must agree on."""
        all_names = dict.fromkeys(name for names in self._names for name in names.values())
        renamed = []
        facts = []
        for source, (reader, names) in enumerate(zip(self._readers, self._names, strict=True)):
            own = {new: _renamed(self._stated[source][old], new, self._rename) for old, new in names.items()}
            robot = self._changes[source].robot if source in self._changes else reader.robot
            robot = None if _ROBOT in self._rename else robot
            for name in [name for name, feature in own.items() if feature.dtype == "binary"]:
                own[name] = own[name].with_entry(dtype="string")
                if base64_note(name) not in self.notes:
                    self.notes.append(base64_note(name))
            renamed.append(own)
            facts.append({"fps": reader.rate, _ROBOT: robot, **_facts(own, all_names)})
        shared = check_agreement(self._readers, facts)
        features = []
        for name, first in renamed[0].items():
            if name in self._rename.values():
                check_name(name)
            if first.depth_unit and not layout_of(self.options).HOLDS_DEPTH:
                raise ConfigError(f"LeRobot v2.1 has no depth images. Pass --drop {name}, or merge to v3.0.")
            features.append(next((own[name] for own in renamed if own[name].names), first))
        return features, shared.get(_ROBOT)

    def _metadata_columns(self) -> dict[str, tuple[str, int]]:
        """The dtype and rank of each extra column of the table of episodes."""
        entries = [entry for reader in self._readers for entry in reader.entries]
        types = metadata_types(entries) | _SOURCE_COLUMNS
        for changes in self._changes.values():
            types = changes.metadata_types(types)
        untyped = (
            {key for entry in entries for key in flat_extras(entry)} - metadata_types(entries).keys() - types.keys()
        )
        if untyped:
            self.notes.append(f"The episodes' {sorted(untyped)} are left out: they hold no values.")
        objects = {key for entry in entries for key, value in entry.extras.items() if isinstance(value, Mapping)}
        if objects:
            self.notes.append(f"The episodes' {sorted(objects)} are stored as a column for each of their fields.")
        return types

    def _copy_column(self, feature: Feature, values: Any, tasks: Mapping[int, str]) -> Any:
        if isinstance(values, VideoFrames):
            return _clip(values)
        if feature.dtype == "binary":
            return as_base64(values)
        if feature.name.startswith(ANNOTATIONS) and feature.dtype == "int64":  # GR00T's are task indices too
            numbers = values.ravel().tolist()
            if set(numbers) <= tasks.keys():
                return np.reshape([self._task_numbers[tasks[number]] for number in numbers], values.shape)
        return values

    def _copy_modality(self, folder: Path) -> None:
        """Copy GR00T's own description, which holds for the result if it is the same in every source."""
        paths = [reader.path / _MODALITY for reader in self._readers]
        contents = {path.read_bytes() if status(path) else None for path in paths}
        if contents == {None}:
            return
        content = contents.pop()
        if contents or any(self._rename.values()):
            self.notes.append(f"{_MODALITY} is left out: it differs between the sources, or keys were renamed.")
        elif content:
            atomic_write(folder / _MODALITY, [content])


def _renamed(feature: Feature, name: str, rename: Renames) -> Feature:
    """The feature under a new name, and with its dimensions renamed."""
    entry = {"names": None, **(feature.entry or {})}
    if entry.pop("video_info", None):  # where version 2.0 keeps them
        entry["info"] = feature.video_info
    if feature.video_info.get("has_audio"):
        entry["info"] = {**feature.video_info, "has_audio": False}
    dimensions = feature.names and tuple(rename.get(dimension) or dimension for dimension in feature.names)
    stated = entry["names"]
    is_nested = isinstance(stated, list) and any(isinstance(part, list) for part in stated)
    if dimensions != feature.names or (dimensions and is_nested):
        entry["names"] = dimensions
    return replace(feature, name=name, names=dimensions, entry=entry)


def _facts(features: Mapping[str, Feature], all_names: Collection[str]) -> dict[str, object]:
    """What the other sources' features must have in common with these."""
    facts: dict[str, object] = {}
    for name, feature in features.items():
        depth = f", depth in {feature.depth_unit} {feature.depth_scale or ''}".rstrip() if feature.depth_unit else ""
        facts[name] = f"{feature.dtype} {list(feature.shape)}{depth}"
    # These are unknown in a source that lacks the feature, so that a missing one shows once.
    for name in all_names:
        feature = features.get(name, Feature(name, ""))
        facts[f"{name}, dimension names"] = feature.names and list(feature.names)
        facts[f"{name}, codec"] = feature.video_info.get("video.codec")
        facts[f"{name}, pix_fmt"] = feature.video_info.get("video.pix_fmt")
    return facts


def _clip(frames: VideoFrames) -> Clip:
    video = frames.video
    if (np.diff(frames.numbers) != 1).any():
        raise DataError(
            f"its rows skip or repeat frames of {video.path}, which cannot then be copied. Convert it to RLDS and back."
        )
    return Clip.of(video.path, video.track, int(frames.numbers[0]), len(frames), is_spliced=is_spliced(frames))
