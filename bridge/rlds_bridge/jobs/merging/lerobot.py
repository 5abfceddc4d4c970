"""Merging LeRobot: rows are renumbered, and videos copied packet for packet."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.quantiles import summarize
from rlds_bridge.core.text import as_text
from rlds_bridge.formats.lerobot.card import write_card
from rlds_bridge.formats.lerobot.features import INDEX_COLUMNS, EncodedEpisode, Feature, check_name
from rlds_bridge.formats.lerobot.layouts import Limits
from rlds_bridge.formats.lerobot.naming import metadata_types
from rlds_bridge.formats.lerobot.reader import LeRobotReader
from rlds_bridge.formats.lerobot.shard import ParquetShard
from rlds_bridge.formats.lerobot.statistics import QUANTILES
from rlds_bridge.formats.lerobot.writer import TOLERANCE, LeRobotWriter
from rlds_bridge.formats.mp4.joining import Clip
from rlds_bridge.formats.mp4.video import VideoFrames
from rlds_bridge.jobs.merging.cameras import CameraStatistics
from rlds_bridge.jobs.merging.inputs import Inputs, Place
from rlds_bridge.jobs.staging import PROVENANCE
from rlds_bridge.storage.files import status
from rlds_bridge.storage.writing import atomic_write

_ROBOT = "robot_type"
_MODALITY = "meta/modality.json"
_RENUMBERED = {feature.name for feature in INDEX_COLUMNS}


class RowMerge:
    def __init__(self, inputs: Inputs, format: str, limits: Limits, count_pixels: bool) -> None:
        self._inputs = inputs
        self._format = format
        self._limits = limits
        self._folders = [folder for folder in inputs.folders if isinstance(folder, LeRobotReader)]
        stated = [folder.description.features for folder in self._folders]
        dimensions = {name for own in stated for feature in own.values() for name in feature.names or ()}
        keys = [[name for name in own if name not in _RENUMBERED] for own in stated]
        self._names = inputs.new_names(keys, [_ROBOT, *(name for name in dimensions if inputs.rename.get(name))])
        renamed = [
            {new: self._renamed(own[old], new) for old, new in names.items()}
            for own, names in zip(stated, self._names, strict=True)
        ]
        common = inputs.agree([self._facts(*pair) for pair in zip(self._folders, renamed, strict=True)])
        self._robot = common.get(_ROBOT)
        self._features = [
            next((own[name] for own in renamed if own[name].names), renamed[0][name]) for name in renamed[0]
        ]
        for feature in self._features:
            if feature.name in inputs.rename.values():
                check_name(feature.name)
            if format == "lerobot-v2.1" and feature.depth_unit:
                raise ConfigError(f"LeRobot v2.1 has no depth images. Pass --drop {feature.name}, or merge to v3.0.")
        self._metadata = metadata_types(entry for folder in self._folders for entry in folder.entries)
        self._metadata |= {
            "source/dataset": ("string", 0),
            "source/split": ("string", 0),
            "source/episode": ("int64", 0),
        }
        if odd := {key for f in self._folders for entry in f.entries for key in entry.extras} - self._metadata.keys():
            inputs.report.notes.append(f"The episodes' {sorted(odd)} are left out: they hold no numbers or text.")
        self._tasks = {
            task: at
            for at, task in enumerate(dict.fromkeys(t for f in self._folders for t in f.description.tasks.values()))
        }
        self._cameras = CameraStatistics(inputs, self._folders, self._names, count_pixels)

    def write(self, root: Path) -> None:
        inputs = self._inputs
        report = self._inputs.report
        fps = self._folders[0].description.fps
        options: dict[str, Any] = {
            "tasks": list(self._tasks),
            "counted": self._cameras.counted,
            "workers": inputs.workers,
        }
        writer = LeRobotWriter(root, self._format, self._features, self._metadata, fps, self._limits, **options)
        retimed = set()
        with contextlib.closing(writer):
            for place, packed in inputs.results(self._pack):
                writer.add(packed, place.split)
                retimed |= {place.source} if "timestamp" not in packed.columns else set()
            self._cameras.add_totals(writer.pixels)
            report.notes += [
                f"The timestamps of {self._folders[at].path} are set to its frames' times." for at in sorted(retimed)
            ]
            report.notes += self._copy_modality(root)
            origin = f"merged by rlds-bridge from these, whose licences apply to it. `{PROVENANCE}` has the details."
            write_card(root, writer.episodes, writer.frames, origin, "\n".join(folder.name for folder in self._folders))
            writer.finish(self._robot)

    def _facts(self, folder: LeRobotReader, features: dict[str, Feature]) -> dict[str, Any]:
        facts: dict[str, Any] = {"fps": folder.rate, _ROBOT: None if _ROBOT in self._inputs.rename else folder.robot}
        for name, feature in features.items():
            depth = (
                f", depth in {feature.depth_unit} {feature.depth_scale or ''}".rstrip() if feature.depth_unit else ""
            )
            facts[name] = f"{feature.dtype} {list(feature.shape)}{depth}"
        # These are compared only among sources that have the feature, so that a missing one shows once.
        for name in {new for names in self._names for new in names.values()}:
            feature = features.get(name, Feature(name, ""))
            facts[f"{name}, dimension names"] = feature.names and list(feature.names)
            facts |= {f"{name}, {key}": feature.video_info.get(f"video.{key}") for key in ("codec", "pix_fmt")}
        return facts

    def _renamed(self, feature: Feature, name: str) -> Feature:
        entry = {"names": None, **(feature.entry or {})}
        if entry.pop("video_info", None):  # where version 2.0 keeps them
            entry["info"] = feature.video_info
        names = feature.names and tuple(self._inputs.rename.get(own) or own for own in feature.names)
        return replace(
            feature, name=name, names=names, entry=entry | ({"names": names} if names != feature.names else {})
        )

    def _pack(self, place: Place) -> EncodedEpisode | str:
        shard = place.shard
        folder = self._folders[place.source]
        assert isinstance(shard, ParquetShard)
        stored = shard.columns(place.number, structured=True)
        entry = shard.entries[place.number]
        if not (count := len(stored["task"])):
            return "it has no rows"
        origin = {"source/dataset": folder.name, "source/split": place.split, "source/episode": place.episode}
        metadata = {key: entry.fields.get(key) for key in self._metadata} | origin
        packed = EncodedEpisode([as_text(task) for task in stored["task"]], metadata=metadata)
        try:
            for old, name in self._names[place.source].items():
                feature = folder.description.features[old]
                packed.columns[name] = values = self._column(feature, stored[old], folder)
                if feature.is_numeric:
                    packed.known[name] = summarize(values.reshape(-1, feature.shape[-1]), QUANTILES)
                elif feature.is_camera:
                    self._cameras.fill(packed, place, name, feature, stored[old])
        except DataError as error:
            raise DataError(f"{shard.where(place.number)}: {error}") from None
        regular = np.arange(count) / float(folder.description.fps)
        seconds = stored.get("timestamp", regular)
        if not folder.description.videos or np.allclose(seconds, regular, 2e-7, TOLERANCE):
            packed.columns["timestamp"] = seconds.astype(np.float32)
        return packed

    def _column(self, feature: Feature, values: Any, folder: LeRobotReader) -> Any:
        if isinstance(values, VideoFrames):
            return _clip(values)
        if re.match(r"annotation\.", feature.name) and feature.dtype == "int64":  # GR00T's are task indices too
            tasks = folder.description.tasks
            if set(numbers := values.ravel().tolist()) <= tasks.keys():
                return np.reshape([self._tasks[tasks[number]] for number in numbers], values.shape)
        return values

    def _copy_modality(self, root: Path) -> Iterator[str]:
        """GR00T's own description, which holds for the result if it is the same everywhere."""
        contents = {(f.path / _MODALITY).read_bytes() if status(f.path / _MODALITY) else None for f in self._folders}
        if len(contents) > 1 or (None not in contents and any(self._inputs.rename.values())):
            yield f"{_MODALITY} is left out: it differs between the sources, or keys were renamed."
        elif content := contents.pop():
            atomic_write(root / _MODALITY, [content])


def _clip(frames: VideoFrames) -> Clip:
    video = frames.video
    numbers = frames.numbers
    if (np.diff(numbers) != 1).any():
        raise DataError(
            f"its rows skip or repeat frames of {video.path}, which cannot then be copied. Convert it to RLDS and back."
        )
    return Clip.of(video.path, video.track, int(numbers[0]), len(numbers))
