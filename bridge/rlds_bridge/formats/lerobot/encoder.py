"""Writing LeRobot from the episodes of another format."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core import codecs
from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import DataError
from rlds_bridge.core.frames import is_images
from rlds_bridge.core.schema import ImageSpec
from rlds_bridge.core.text import as_text
from rlds_bridge.core.tree import flatten
from rlds_bridge.formats.lerobot import card, translation, video
from rlds_bridge.formats.lerobot.binary_values import as_base64, base64_note, is_binary
from rlds_bridge.formats.lerobot.copier import LeRobotCopier
from rlds_bridge.formats.lerobot.depth_images import encode_depth, in_unit
from rlds_bridge.formats.lerobot.feature_map import map_features, map_metadata
from rlds_bridge.formats.lerobot.features import Feature, exact_rate, plain_rate
from rlds_bridge.formats.lerobot.leftovers import leftovers
from rlds_bridge.formats.lerobot.naming import as_json_value
from rlds_bridge.formats.lerobot.reader import LeRobotReader
from rlds_bridge.formats.lerobot.statistics import PixelCounts
from rlds_bridge.formats.lerobot.writer import EncodedEpisode, FolderWriter
from rlds_bridge.formats.policy import BadDataPolicy, Skipped
from rlds_bridge.formats.reader import DatasetReader, EpisodeRef
from rlds_bridge.formats.vocabulary import TASK, Translation
from rlds_bridge.formats.writer import Contents, CopyInputs, Encoded, Encoder, WriteOptions, after_earlier


class LeRobotEncoder(Encoder[EncodedEpisode]):
    """Encodes an episode as columns and videos, and counts its pixels on the way."""

    title = "a LeRobot dataset"
    camera_storage = (*video.CODECS, "images")
    standardized = True
    copier = LeRobotCopier

    def __init__(self, contents: Contents, options: WriteOptions) -> None:
        steps = contents.standardization
        assert steps and contents.rate
        super().__init__(replace(contents, standardization=None), options)  # workers need no first episode
        self._fps = exact_rate(contents.rate)
        self._task_source = steps.task_source
        self._features = map_features(steps, contents.origin, options, self.notes)
        texts = [key for key, feature in self._features.items() if feature.dtype == "string"]
        self._binary = [key for key in texts if is_binary(steps.first.steps[key])]
        self.notes += map(base64_note, self._binary)
        self._metadata = map_metadata(contents.schema, self.notes)
        self.provenance = {
            "fps": plain_rate(self._fps),
            "features": {feature.name: key for key, feature in self._features.items()},
        }

    @staticmethod
    def translate(reader: DatasetReader) -> Translation:
        assert isinstance(reader, LeRobotReader)
        return translation.translate(reader)

    @staticmethod
    def leftovers(reader: DatasetReader) -> list[str]:
        assert isinstance(reader, LeRobotReader)
        return leftovers(reader)

    def mapping(self) -> list[str]:
        lines = [f"{key} -> {feature.name}: {_describe(feature)}" for key, feature in self._features.items()]
        lines.append(f"{self._task_source} -> task")
        return lines + [f"{key} -> metadata/{key}, in meta/episodes" for key in self._metadata]

    def encode(self, episode: Episode) -> EncodedEpisode:
        columns: dict[str, Any] = {}
        pixels = {}
        for key, feature in self._features.items():
            values = episode.steps.get(key, ())
            try:
                if len(values) != len(episode):
                    raise DataError(f"expected {len(episode)} steps, found {len(values)}")
                if feature.is_camera:
                    counts = PixelCounts(feature)
                    columns[feature.name] = self._encode_camera(feature, values, counts)
                    pixels[feature.name] = counts.pack()
                else:
                    columns[feature.name] = _column(feature, as_base64(values) if key in self._binary else values)
            except DataError as error:
                raise error.at(repr(key)) from None
        stored = flatten(episode.metadata)
        metadata = {f"metadata/{key}": as_json_value(stored[key]) for key in self._metadata}
        return EncodedEpisode(tasks=episode.steps[TASK], columns=columns, pixels=pixels, known={}, metadata=metadata)

    def write(self, folder: Path, episodes: Iterable[Encoded[EncodedEpisode]]) -> None:
        writer = self._folder_writer(folder)
        with contextlib.closing(writer):
            for encoded in episodes:
                writer.add(encoded)
            writer.finish(self.contents.robot)

    def append(self, folder: Path, earlier: DatasetReader, episodes: Iterable[Encoded[EncodedEpisode]]) -> None:
        inputs = CopyInputs([earlier], [BadDataPolicy()], {}, is_edit=True)
        copier = LeRobotCopier(inputs, replace(self.options, count_pixels=True))
        columns = [*(f"metadata/{key}" for key in self._metadata), "source/split", "source/episode"]

        def copy(episode: EpisodeRef) -> EncodedEpisode:
            copied = copier.copy(0, episode)
            assert not isinstance(copied, Skipped)  # a conversion writes no empty episode
            copied["metadata"] = {column: copied["metadata"].get(column) for column in columns}
            return copied

        writer = self._folder_writer(folder)
        with contextlib.closing(writer):
            for encoded in after_earlier(earlier, copy, episodes, self.options.workers):
                writer.add(encoded)
            copier.add_pixel_counts(writer)
            writer.finish(self.contents.robot)

    def write_card(self, folder: Path, origin: str, details: str) -> None:
        card.write_card(folder, origin, details)

    def _folder_writer(self, folder: Path, stand_ins: Sequence[Feature] = ()) -> FolderWriter:
        features = list(self._features.values())
        metadata = {f"metadata/{key}": kind for key, kind in self._metadata.items()}
        tasks = self.contents.origin.tasks if self.contents.origin else ()
        return FolderWriter(folder, features, metadata, self._fps, self.options, tasks=tasks, stand_ins=stand_ins)

    def _encode_camera(self, feature: Feature, images: Any, counts: PixelCounts) -> bytes | list[bytes]:
        """One video, or an image for each step."""
        stored = (in_unit(image, feature.depth_unit) for image in images) if feature.depth_unit else images
        frames = counted_frames(feature, stored, counts)
        if feature.encoding:
            return video.encode(frames, feature.shape, feature.encoding, self._fps)
        if feature.depth_unit:
            return [encode_depth(frame) for frame in frames]
        if is_images(images) and images.shape[3] == 3:
            return [images.encoded(t) for t, _ in enumerate(frames)]  # decoded only to be checked and counted
        return [codecs.encode(ImageSpec(feature.shape), frame) for frame in frames]


def _describe(feature: Feature) -> str:
    kind = "depth" if feature.depth_unit else feature.dtype
    if feature.encoding:
        kind = feature.encoding.codec
    names = f" ({', '.join(feature.names)})" if feature.names else ""
    return f"{kind} {list(feature.shape)}{names}"


def _column(feature: Feature, values: Any) -> list[str] | NDArray[Any]:
    if feature.dtype == "string":
        return [as_text(text) for text in values]
    array = np.asarray(values)
    if (array.shape[1:] or (1,)) != feature.shape:
        raise DataError(f"expected shape {feature.shape} as in the first episode, found {array.shape[1:]}")
    if array.dtype.kind == "f" and feature.dtype == "int64":  # capture times, from seconds to nanoseconds
        fraction, seconds = np.modf(np.nan_to_num(array))
        if np.abs(seconds).max() >= np.iinfo(np.int64).max // 10**9:
            raise DataError(
                f"expected Unix seconds, found {array.max():g}, which may be milliseconds. Scale the key with a "
                "function in `edit`, or pass --drop timestamp"
            )
        return seconds.astype(np.int64) * 10**9 + np.rint(fraction * 1e9).astype(np.int64)
    return array.astype(feature.dtype)


def counted_frames(feature: Feature, images: Any, counts: PixelCounts) -> Iterator[NDArray[Any]]:
    """Each image in the feature's shape. Its pixels are added to `counts`."""
    for t, image in enumerate(images):
        pixels = np.atleast_3d(image)
        if pixels.shape[:2] != feature.shape[:2]:
            raise DataError(
                f"expected {feature.shape[:2]} pixels as in the first episode, found {pixels.shape[:2]} at step {t}"
            )
        if not feature.depth_unit and pixels.shape[2] != 3:
            pixels = pixels[..., [0, 0, 0] if pixels.shape[2] < 3 else [0, 1, 2]]
        pixels = pixels.ravel().reshape(pixels.shape)  # C strides, also along an axis of 1
        counts.add(pixels)
        yield pixels
