"""A changed `Episode` as LeRobot's columns again. Images and video that it still has are not encoded anew."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rlds_bridge.core import codecs
from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.frames import EncodedFrames
from rlds_bridge.core.schema import ImageSpec, Spec, TensorSpec
from rlds_bridge.core.spec_inference import conform
from rlds_bridge.core.tree import flatten
from rlds_bridge.formats.lerobot import video
from rlds_bridge.formats.lerobot.depth_images import encode_depth
from rlds_bridge.formats.lerobot.features import INDEX_COLUMNS, Feature, check_name
from rlds_bridge.formats.lerobot.layouts import V30, layout_of
from rlds_bridge.formats.lerobot.naming import as_json_value, metadata_column, paths
from rlds_bridge.formats.lerobot.reader import LeRobotReader
from rlds_bridge.formats.mp4.clips import Clip
from rlds_bridge.formats.mp4.seeking import is_spliced
from rlds_bridge.formats.mp4.video import VideoFrames
from rlds_bridge.formats.reader import EpisodeRef
from rlds_bridge.formats.writer import EpisodeChanges, WriteOptions

_NUMBERED = {feature.name for feature in INDEX_COLUMNS}


class Columns(NamedTuple):
    """An episode as `ParquetShard.stored_columns` and the table of episodes would give it after the change."""

    steps: dict[str, Any]
    fields: dict[str, Any]
    changed_cameras: set[str]
    """Those whose value is now `Frames` or an array of pixels, which `stored_camera` takes."""


class ChangedColumns:
    """Applies one dataset's `EpisodeChanges`. What the user should know of that is added to `notes`.

    A new key is stored as `others`, the datasets that it is merged with, store it.
    """

    def __init__(
        self,
        reader: LeRobotReader,
        changes: EpisodeChanges,
        others: Sequence[LeRobotReader],
        options: WriteOptions,
        notes: list[str],
    ) -> None:
        self._reader = reader
        self._changes = changes
        self._notes = notes
        self._elsewhere = {name: own for other in others for name, own in other.description.features.items()}
        self._shares_videos = layout_of(options) is V30
        before = reader.description.features
        names = {path: name for name, path in paths([*before, "task"]).items()}
        specs = flatten(changes.schema.steps)
        if "task" not in specs:
            raise ConfigError("Every step of a LeRobot dataset has a 'task'. Keep that key.")
        self._paths = {names.get(path, path.replace("/", ".")): path for path in specs if path != "task"}
        order = [name for name in dict.fromkeys([*before, *self._paths]) if name in self._paths]
        self.features = {name: self._feature(name, specs[self._paths[name]]) for name in order}
        """Those that the episodes have afterwards."""
        self.robot = changes.robot or reader.robot
        extras = {key for entry in reader.entries for key in flatten(entry.extras)}
        self._metadata = {key: metadata_column(key, extras) for key in flatten(changes.schema.metadata)}
        self._old_metadata = {key: metadata_column(key, extras) for key in flatten(reader.schema.metadata)}

    def metadata_types(self, before: Mapping[str, tuple[str, int]]) -> dict[str, tuple[str, int]]:
        """The dtype and rank of each extra column of the table of episodes, from what they were."""
        gone = {column for key, column in self._old_metadata.items() if key not in self._metadata}
        types = {column: kind for column, kind in before.items() if column not in gone}
        old_specs = flatten(self._reader.schema.metadata)
        for key, spec in flatten(self._changes.schema.metadata).items():
            if not isinstance(spec, TensorSpec):
                raise ConfigError(f"LeRobot's episode metadata holds numbers and text; {key!r} is neither.")
            if spec != old_specs.get(key):
                types[self._metadata[key]] = (spec.dtype, len(spec.shape))
        return types

    def apply(self, episode: EpisodeRef, stored: dict[str, Any], fields: dict[str, Any]) -> Columns:
        """What becomes of an episode with these columns and these extra fields."""
        changed = self._changes.apply(episode)
        if changed is None:
            return Columns(stored, fields, set())
        values = flatten(changed.steps)
        steps = {"task": values["task"]}
        cameras = set()
        for name, feature in self.features.items():
            if name in _NUMBERED:
                continue
            new = values[self._paths[name]]
            try:
                if not feature.is_camera:
                    steps[name] = _column(feature, new, stored.get(name))
                elif _is_same_camera(new, stored.get(name)):
                    steps[name] = stored[name]
                else:
                    steps[name] = new
                    cameras.add(name)
            except DataError as error:
                raise error.at(f"{episode.label}, once changed: {name!r}") from None
        if "timestamp" in values:
            seconds = np.asarray(values["timestamp"])
            steps["timestamp"] = seconds if len(changed) == len(stored["task"]) else _from_zero(seconds, self._reader)
        metadata = {self._metadata[key]: as_json_value(value) for key, value in flatten(changed.metadata).items()}
        return Columns(steps, fields | metadata, cameras)

    def stored_camera(self, feature: Feature, images: Any) -> Clip | bytes | list[bytes]:
        """A changed camera as a clip of its old video, as a new video, or as an image for each step."""
        if feature.dtype == "image":
            if isinstance(images, EncodedFrames) and images.spec == feature.spec:
                return images.all_encoded()
            frames = (conform(feature.spec, image) for image in images)
            if feature.depth_unit:
                return [encode_depth(frame) for frame in frames]
            return [codecs.encode(getattr(images, "spec", feature.spec), frame) for frame in frames]
        if isinstance(images, VideoFrames) and (np.diff(images.numbers) == 1).all():
            source = images.video
            clip = Clip.of(
                source.path, source.track, int(images.numbers[0]), len(images), is_spliced=is_spliced(images)
            )
            if self._shares_videos or not clip.lead:
                return clip
            self._note(f"{feature.name} is encoded again where it is cut between keyframes, which v2.1 cannot hold.")
        elif isinstance(images, VideoFrames):
            self._note(f"{feature.name} is encoded again where frames are left out or repeated within an episode.")
        encoding = _encoding(feature)
        if feature.video_info.get("video.codec") not in (None, encoding.codec):
            self._note(f"Changed episodes of {feature.name} are {encoding.codec}, and the others keep their codec.")
        pixels = (np.ascontiguousarray(conform(feature.spec, image)) for image in images)
        return video.encode(pixels, feature.shape, encoding, self._reader.description.fps)

    def _note(self, note: str) -> None:
        if note not in self._notes:
            self._notes.append(note)

    def _feature(self, name: str, spec: Spec) -> Feature:
        old = self._reader.description.features.get(name, self._elsewhere.get(name))
        if old is None:
            check_name(name)
        feature = old if old and (old.spec == spec or name in _NUMBERED) else self._new_feature(name, spec, old)
        names = self._changes.dimension_names.get(self._paths[name])
        return feature.with_entry(names=list(names)) if names else feature

    def _new_feature(self, name: str, spec: Spec, old: Feature | None) -> Feature:
        if not isinstance(spec, TensorSpec | ImageSpec) or None in spec.shape:
            raise ConfigError(f"LeRobot has no columns of varying size, as {name!r} would be.")
        shape = tuple(size or 0 for size in spec.shape) or (1,)
        fps = self._reader.description.fps
        if isinstance(spec, TensorSpec):
            names = old.names if old and old.shape == shape else None
            feature = Feature(name, "float32" if spec.dtype == "float16" else spec.dtype, shape, names)
        elif spec.dtype != "uint8":
            feature = Feature(name, "image", shape, depth_unit="m" if spec.dtype == "float32" else "mm")
        elif shape[2] == 3 and (old.dtype == "video" if old else self._reader.description.videos):
            codec = old.video_info.get("video.codec") if old else None
            encoding = video.VideoEncoding.for_size(codec if codec in video.CODECS else "av1", *shape[:2])
            feature = Feature(name, "video", shape, encoding=encoding)
        else:
            feature = Feature(name, "image", shape)
        return Feature.from_entry(name, feature.describe(fps))


def _encoding(camera: Feature) -> video.VideoEncoding:
    if camera.depth_unit:
        raise ConfigError(f"{camera.name} is a depth video, which is only ever copied. Leave it as it is, or drop it.")
    codec = camera.video_info.get("video.codec")
    return video.VideoEncoding.for_size(codec if codec in video.CODECS else "h264", *camera.shape[:2])


def _is_same_camera(new: object, old: Any) -> bool:
    if isinstance(new, VideoFrames):
        return isinstance(old, VideoFrames) and new.video is old.video and np.array_equal(new.numbers, old.numbers)
    return isinstance(new, EncodedFrames) and isinstance(old, np.ndarray) and new.all_encoded() == old.tolist()


def _column(feature: Feature, values: Any, old: Any) -> Any:
    if isinstance(old, pa.Array):  # structured values, which an `Episode` has as JSON
        return pa.array([json.loads(text) for text in values], old.type)
    spec = feature.spec
    return conform(TensorSpec((len(values), *spec.shape), spec.dtype), np.reshape(values, (len(values), *spec.shape)))


def _from_zero(seconds: Any, reader: LeRobotReader) -> Any:
    """The times of an episode that lost steps. With video, they are those of its frames."""
    if reader.description.videos:
        return np.arange(len(seconds)) / float(reader.description.fps)
    return seconds - seconds[0]
