"""Where the features of info.json disagree with the files, and what holds instead."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core import codecs
from rlds_bridge.core.errors import DataChangedError, DataError
from rlds_bridge.formats.lerobot.data_files import Sample, read_sample, read_task_indices
from rlds_bridge.formats.lerobot.features import INDEX_COLUMNS, Feature
from rlds_bridge.formats.lerobot.frame_matching import is_on_time
from rlds_bridge.formats.lerobot.metadata import (
    INFO_NAME,
    REQUIRED_FEATURES,
    Description,
    EpisodeRow,
    read_camera_statistics,
)
from rlds_bridge.formats.lerobot.parquet import convert
from rlds_bridge.formats.lerobot.stored_types import as_stored, is_settled, with_size, without_depth
from rlds_bridge.formats.mp4.track import read_track
from rlds_bridge.formats.provenance import naming_partial_download
from rlds_bridge.formats.reader import Problem
from rlds_bridge.storage.files import read_json

_T = TypeVar("_T")
_ARROW_NAMES = {"float": "float32", "double": "float64", "large_string": "string", "large_binary": "binary"}


class FeatureCheck:
    """The comparison of the features with the first of `entries`. `description` has them as the files do.

    One odd episode must not decide for all, so where the first disagrees with info.json, the last and the middle one
    are looked at too. `linked` are the cameras whose columns only point to their images.
    """

    def __init__(self, description: Description, entries: Sequence[EpisodeRow], linked: Iterable[str]) -> None:
        self.description = description
        self.problems: list[Problem] = []
        self._entries = [entry for entry in entries if entry.length and not entry.fault] or entries
        self._linked = set(linked)
        places = dict.fromkeys([0, len(self._entries) - 1, len(self._entries) // 2])
        self._voters = [self._entries[place] for place in places]
        self._samples: dict[int, Sample | None] = {}
        first = next(self._read_samples(), None)
        if first:
            self._add_index_columns(first)
            self._check_columns(first)
            self._check_tasks()
        self._check_videos()
        for name in REQUIRED_FEATURES:
            if name not in self.description.features:
                self._set(name, _index_feature(name))  # reading an episode tells what its file lacks
        if first and self.description.videos:
            self._check_clock(first)

    def _read_samples(self) -> Iterator[Sample]:
        for entry in self._voters:
            if entry.index not in self._samples:
                self._samples[entry.index] = None
                with _unless_damaged():
                    path = self.description.root / self.description.file(entry)
                    index = entry.index if self.description.version == "v3.0" else None
                    self._samples[entry.index] = read_sample(path, index, self._needs_rows)
            if sample := self._samples[entry.index]:
                yield sample

    def _needs_rows(self, field: Any) -> bool:
        feature = self.description.features.get(field.name)
        if field.name == "timestamp":
            return True
        return feature is not None and field.name not in self._linked and not is_settled(feature, field.type)

    def _add_index_columns(self, sample: Sample) -> None:
        features = self.description.features
        added = [column.name for column in INDEX_COLUMNS if column.name in sample.names and column.name not in features]
        for name in added:
            self._set(name, _index_feature(name))
        if added:
            self._report(f"features lacks {added}, which the data files have")

    def _check_columns(self, first: Sample) -> None:
        for name, stated in self.description.features.items():
            if stated.dtype == "video" or name in self._linked:
                continue
            stored = _vote(stated, (_stored_feature(stated, sample) for sample in self._read_samples()))
            if stored is None and name not in REQUIRED_FEATURES:
                self._on_missing_column(stated)
            elif stored and (stored.is_numeric or name not in REQUIRED_FEATURES):
                self._correct(stated, stored)
            if stored and stored.dtype == "image" and not stored.depth_unit and _is_deep(stored, first):
                self._report(f"the feature {name!r} is colour of 16 bits, of which the top 8 are read, as in LeRobot")
        unlisted = set(first.names) - self.description.features.keys()
        if unlisted := {name for name in unlisted if not name.startswith("__index_level")}:
            self._report(f"the columns {sorted(unlisted)} are not among the features, and are not read")

    def _on_missing_column(self, stated: Feature) -> None:
        if stated.dtype == "image" and self._has_videos(stated.name):
            self._correct(stated, stated.with_entry(dtype="video"))
        else:
            self._set(stated.name, None)
            self._report(f"the feature {stated.name!r} has no column in the data files, and is left out")

    def _check_tasks(self) -> None:
        """LeRobot takes `task_index` for a row of tasks.parquet. What the episodes use and list tells if it is."""
        by_number = self.description.tasks
        by_row = dict(enumerate(self.description.task_rows))
        if self.description.version != "v3.0" or by_row == by_number:
            return
        used: dict[int, list[int]] = {}
        for name in dict.fromkeys(map(self.description.file, self._voters)):
            with _unless_damaged():
                used |= read_task_indices(self.description.root / name)
        pairs = [(index, entry.tasks) for entry in self._entries for index in used.get(entry.index, ())]

        def fit(tasks: Mapping[int, str]) -> tuple[int, int]:
            return sum(tasks.get(index) in listed for index, listed in pairs), sum(index in tasks for index, _ in pairs)

        fault = "meta/tasks.parquet: task_index does not count the rows from 0"
        if fit(by_row) > fit(by_number):
            self.description = replace(self.description, tasks=by_row)
            text = f"{fault}; tasks are found by their row, as in LeRobot"
        else:
            text = f"{fault}; tasks are found by it, where LeRobot would go by the row"
        self.problems.append(Problem(text, harmless=True))

    def _check_videos(self) -> None:
        cameras = self.description.videos
        absent = [camera for camera in cameras if not self._has_videos(camera)]
        for camera in cameras:
            stated = self.description.features[camera]
            if camera in absent:
                self._on_missing_videos(stated, others_are_there=len(absent) < len(cameras))
                continue
            stored = with_size(stated, _vote((stated.shape[0], stated.shape[1]), self._video_sizes(camera)))
            is_twelve_bits = str(stated.video_info.get("video.pix_fmt", "gray12le")).startswith("gray1")
            if stored.depth_unit and self.description.version != "v3.0" and not is_twelve_bits:
                stored = without_depth(stored)  # before v3.0 the flag was only a remark
            self._correct(stated, stored)

    def _video_names(self, camera: str, entries: Sequence[EpisodeRow]) -> Iterator[str]:
        named = (entry for entry in entries if not self.description.missing_pointer(entry, camera))
        return (self.description.file(entry, camera) for entry in named)

    def _has_videos(self, camera: str) -> bool:
        if not self.description.info.get("video_path"):
            return False
        names = dict.fromkeys(self._video_names(camera, self._entries))
        return any((self.description.root / name).exists() for name in names)

    def _video_sizes(self, camera: str) -> Iterator[tuple[int, int]]:
        for name in dict.fromkeys(self._video_names(camera, self._voters)):
            track = None
            with _unless_damaged():
                track = read_track(self.description.root / name)
            if track and all(track.size):
                self._note_clock(track.seconds - track.seconds[0])
                yield track.size

    def _on_missing_videos(self, stated: Feature, others_are_there: bool) -> None:
        camera = stated.name
        sample = next(self._read_samples(), None)
        if sample and camera in sample.columns:
            self._correct(stated, as_stored(stated.with_entry(dtype="image"), sample.columns[camera]))
            return
        example = next(self._video_names(camera, self._entries), None)
        self._set(camera, None)
        reason = f"such as {example}" if example else "and the table of episodes points to none"
        text = f"the camera {camera!r} has no video files, {reason}"
        # A camera that nothing but info.json knows was never recorded. Any other's videos are lost, or not downloaded.
        if example is None or (others_are_there and not self._has_statistics(camera)):
            self._report(f"{text}; it is left out")
            return
        try:
            with naming_partial_download(self.description.root, is_repository=True):
                raise DataError(f"{text}.")
        except DataError as error:
            self._report(str(error), harmless=False)

    def _has_statistics(self, camera: str) -> bool:
        if self.description.version == "v3.0":
            return True  # its pointers say as much
        path = self.description.root / "meta/stats.json"
        with contextlib.suppress(DataError, LookupError, AttributeError, TypeError):
            if any(own[camera] for own in read_camera_statistics(self.description).values()):
                return True
            return path.exists() and camera in read_json(path)
        return True

    def _check_clock(self, sample: Sample) -> None:
        with _unless_damaged():
            if "timestamp" in sample.columns:
                self._note_clock(convert(Feature("timestamp", "float64"), sample.columns["timestamp"]))

    def _note_clock(self, seconds: NDArray[np.float64]) -> None:
        if not is_on_time(np.arange(len(seconds)) / float(self.description.fps), seconds):
            self.description = replace(self.description, has_own_clock=True)

    def _correct(self, stated: Feature, stored: Feature) -> None:
        if stored == stated:
            return
        self._set(stated.name, stored)
        if stored != replace(stated, dtype=_ARROW_NAMES.get(stated.dtype, stated.dtype)):
            self._report(f"the feature {stated.name!r} is {_kind(stated)}, but the files hold {_kind(stored)}")

    def _set(self, name: str, feature: Feature | None) -> None:
        features = {**self.description.features, name: feature}
        self.description = replace(self.description, features={key: own for key, own in features.items() if own})

    def _report(self, text: str, harmless: bool = True) -> None:
        self.problems.append(Problem(f"{INFO_NAME}: {text}", harmless))


def _vote(stated: _T, found: Iterator[_T]) -> _T:
    """What most files have, or `stated` in a tie. If the first agrees with that, no other is looked at."""
    first = next(found, stated)
    votes = [stated] if first == stated else [first, *found]
    return max([stated, *votes], key=votes.count)


def _stored_feature(stated: Feature, sample: Sample) -> Feature | None:
    if stated.name in sample.columns:
        return as_stored(stated, sample.columns[stated.name])
    return stated if stated.name in sample.names else None


def _is_deep(camera: Feature, sample: Sample) -> bool:
    with _unless_damaged():
        return camera.name in sample.columns and codecs.is_deep(convert(camera, sample.columns[camera.name][:1])[0])
    return False


def _index_feature(name: str) -> Feature:
    dtype = next(column.dtype for column in INDEX_COLUMNS if column.name == name)
    return Feature.from_entry(name, {"dtype": dtype, "shape": [1], "names": None})


def _kind(feature: Feature) -> str:
    depth = f" of depth in {feature.depth_unit}" if feature.depth_unit else ""
    return f"{feature.dtype} {list(feature.shape)}{depth}"


@contextlib.contextmanager
def _unless_damaged() -> Iterator[None]:
    """Pass over a damaged file. Reading its episodes tells of it."""
    try:
        yield
    except DataChangedError:
        raise
    except DataError:
        return
