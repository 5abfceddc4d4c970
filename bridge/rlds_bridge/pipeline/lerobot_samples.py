"""The samples stage of `LeRobotStream`: the items of `LeRobotDataset`, with all but their pixels."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError, DataError, choices
from rlds_bridge.core.frames import object_array
from rlds_bridge.core.text import Binary, warn
from rlds_bridge.core.tree import Tree, map_leaves
from rlds_bridge.formats.lerobot.features import Feature
from rlds_bridge.formats.lerobot.linked_shard import ConvertedFrames
from rlds_bridge.formats.lerobot.naming import paths
from rlds_bridge.formats.lerobot.reader import LeRobotReader
from rlds_bridge.formats.policy import BadDataPolicy, Cause
from rlds_bridge.index.build import load_index
from rlds_bridge.index.columns import StoredColumns
from rlds_bridge.index.rows import StepValues
from rlds_bridge.pipeline.image_locator import ImageLocator
from rlds_bridge.pipeline.image_requests import (
    BadImage,
    BatchField,
    ImageOutput,
    ImageRequest,
    ImageStore,
    PixelFormat,
    Samples,
)
from rlds_bridge.pipeline.order import IntArray, StepRefs
from rlds_bridge.pipeline.ordering import Ordering
from rlds_bridge.pipeline.transforms import CameraAugmentations

_TOLERANCE_SECONDS = 1e-4  # LeRobot's default for how far a delta may be from a frame
_ITEM_TYPES = {"f": np.float32, "b": np.bool_}  # LeRobot's values pass through Python's numbers; all else is int64


class LeRobotSamples:
    """The `SampleSource` of one LeRobot dataset, whose index it loads.

    Depth has the shape (1, height, width), in millimetres. With `raw_depth` it is (height, width), as it was stored.
    """

    def __init__(
        self,
        reader: LeRobotReader,
        policy: BadDataPolicy,
        delta_timestamps: Mapping[str, Sequence[float]],
        *,
        return_uint8: bool,
        raw_depth: bool = False,
        tolerance_seconds: float = _TOLERANCE_SECONDS,
    ) -> None:
        self.features = {**reader.description.features, "task": Feature("task", "string")}
        self._offsets = {
            key: _frame_offsets(key, seconds, list(self.features), reader, tolerance_seconds)
            for key, seconds in delta_timestamps.items()
        }
        self._return_uint8 = return_uint8
        self._raw_depth = raw_depth
        self._path = str(reader.path)
        linked = reader.link.cameras if reader.link else {}
        columns = (_LinkedColumns if linked else StoredColumns)(paths(self.features))
        self._index = load_index(reader, columns, policy)
        if faults := self._index.faults:
            warn(f"{reader.name}: skipped {len(faults)} episodes, such as {faults[0]}", stacklevel=3)
        self._episodes = np.flatnonzero(self._index.episodes["length"])
        self.lengths = self._index.episodes["length"][self._episodes].astype(np.int64)
        """The rows of each episode in use."""
        self.store = ImageStore()
        self.augmentations: dict[str, CameraAugmentations] = {}
        bgr = [name for name, camera in linked.items() if camera.bgr]
        self._locator = ImageLocator(self._index, reader, policy, self.store, bgr)
        self._outputs = {name: self._output(feature) for name, feature in self.features.items() if feature.is_camera}

    def bytes_per_sample(self) -> float:
        """About how many bytes are fetched for each sample, when episodes are fetched whole."""
        return sum(map(self._locator.bytes_per_step, self._outputs))

    def samples(self, numbers: IntArray, step_refs: StepRefs) -> Samples:
        episodes = self._episodes[step_refs.episode]
        last_step = self.lengths[step_refs.episode, None] - 1
        values: Tree = {}
        images = []
        for name, feature in self.features.items():
            steps = step_refs.step
            if name in self._offsets:
                wanted = steps[:, None] + self._offsets[name]
                steps = wanted.clip(0, last_step)
                values[f"{name}_is_pad"] = steps != wanted
            if feature.is_camera:
                refs = self._locator.refs(name, episodes, steps.reshape(len(steps), -1))
                no_parameters = np.empty((len(steps), 0, 4), np.float32)
                images.append(
                    ImageRequest(self._outputs[name], refs, self._locator.extents(name, episodes), no_parameters)
                )
            elif feature.is_numeric:
                stored = self._index.steps["arrays"][name][self._index.rows(episodes, steps)]
                values[name] = stored.astype(_ITEM_TYPES.get(stored.dtype.kind, np.int64))
            else:
                values[name] = self._texts(feature, episodes, steps)
        return Samples(numbers, values, images)

    def identity(self, ordering: Ordering) -> dict[str, Any]:
        episodes = self._index.episodes
        checksums = episodes["checksum"][np.isin(episodes["cause"], [0, Cause.EMPTY])]
        digest = hashlib.sha256(b"".join(b"%d " % checksum for checksum in checksums.tolist())).hexdigest()[:12]
        settings = ordering.identity()
        kept = ("seed", "shuffle", "blocks") if settings["blocks"] else ("seed", "shuffle")
        return {"datasets": [f"{ordering.size} rows, content {digest}"], **{key: settings[key] for key in kept}}

    def on_bad_image(self, batch: Tree, key: str, bad: BadImage) -> None:
        episode = np.ravel(batch["episode_index"][bad.row])[0]
        raise DataError(
            f"{self._path}, episode {episode}, {key}: {bad.error}. Restore the file, or leave the episode out with "
            "episodes=."
        )

    def _output(self, camera: Feature) -> ImageOutput:
        height, width, channels = camera.shape
        count = len(self._offsets[camera.name]) if camera.name in self._offsets else None
        if count == 1 and camera.dtype == "video":
            count = None  # LeRobot drops the axis there
        fields = (BatchField((camera.name,), count),)
        if camera.depth_unit and self._raw_depth:
            return ImageOutput(camera.name, PixelFormat.DEPTH, (height, width), fields)
        if camera.depth_unit:
            pixel_format = PixelFormat.DEPTH_PLANE
        elif self._return_uint8 and camera.dtype == "video":
            pixel_format = PixelFormat.UINT8_PLANES
        else:
            pixel_format = PixelFormat.PLANES
        return ImageOutput(camera.name, pixel_format, (channels, height, width), fields)

    def _texts(self, feature: Feature, episodes: IntArray, steps: IntArray) -> NDArray[np.object_]:
        """Strings, binary values, or the structured values that the index holds as JSON."""
        stored = self._index.texts(feature.name, episodes, steps)
        if feature.dtype == "binary":
            return object_array(list(map(Binary, stored.ravel().tolist()))).reshape(stored.shape)
        texts = [data.decode(errors="replace") for data in stored.ravel().tolist()]
        return object_array(texts if feature.dtype == "string" else list(map(json.loads, texts))).reshape(stored.shape)


class _LinkedColumns(StoredColumns):
    """A link's columns, in which every linked camera stays in the source, whatever it needs after decoding."""

    def select(self, episode: Episode) -> tuple[StepValues | None, Cause | None]:
        steps = map_leaves(lambda leaf: leaf.stored if isinstance(leaf, ConvertedFrames) else leaf, episode.steps)
        return super().select(Episode(steps))


def _frame_offsets(
    key: str, seconds: Sequence[float], known: list[str], reader: LeRobotReader, tolerance_seconds: float
) -> IntArray:
    """One entry of `delta_timestamps`, in frames."""
    if key not in known:
        raise ConfigError(f"delta_timestamps names {key!r}, which {reader.path} does not have. {choices(key, known)}")
    given = np.asarray(seconds)
    if given.ndim != 1 or not given.size or given.dtype.kind not in "iuf":
        raise ConfigError(f"delta_timestamps[{key!r}] is a list of seconds; found {seconds!r}.")
    fps = float(reader.description.fps)
    frames = np.rint(given * fps)
    is_on_a_frame = np.abs(given - frames / fps) <= tolerance_seconds
    if not is_on_a_frame.all():
        between = given[~is_on_a_frame].tolist()
        raise ConfigError(f"delta_timestamps[{key!r}] has {between}, not multiples of 1/{fps:g} s.")
    return frames.astype(np.int64)
