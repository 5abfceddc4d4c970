"""Writing a link to another format's dataset: a conversion in which each image is only its place in the source."""

import contextlib
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.frames import EncodedFrames
from rlds_bridge.core.schema import TensorSpec
from rlds_bridge.formats.lerobot.encoder import LeRobotEncoder, counted_frames
from rlds_bridge.formats.lerobot.features import Feature
from rlds_bridge.formats.lerobot.link import FILE_COLUMN, Link, LinkedCamera, LinkedFile, range_feature
from rlds_bridge.formats.lerobot.statistics import PixelCounts
from rlds_bridge.formats.lerobot.writer import EncodedEpisode
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.formats.swapped_channels import SwappedChannels
from rlds_bridge.formats.writer import Contents, Encoded, WriteOptions
from rlds_bridge.storage.pinned import PinnedFile


class LinkEncoder(LeRobotEncoder):
    """Writes the rows and statistics of a conversion with `cameras="images"`, and leaves the images in `source`.

    A camera whose images are not in the source as they are wanted is stored as in that conversion.
    """

    def __init__(self, contents: Contents, options: WriteOptions, source: DatasetReader) -> None:
        super().__init__(contents, options)
        assert contents.standardization
        first = contents.standardization.first
        self._source = source.path
        self._source_episodes = source.episode_count
        self._cameras: dict[str, LinkedCamera] = {}
        for key, feature in self._features.items():
            if not feature.is_camera:
                continue
            if camera := _linked_camera(feature, first.steps[key]):
                self._cameras[feature.name] = camera
            else:
                self.notes.append(f"{key} is copied into the link: the source has no such images to point to.")

    def write(self, folder: Path, episodes: Iterable[Encoded[EncodedEpisode]]) -> None:
        files: dict[str, Future[LinkedFile]] = {}
        writer = self._folder_writer(folder, [range_feature(name) for name in self._cameras])
        with contextlib.closing(writer), ThreadPoolExecutor(self.options.workers) as pool:
            for encoded in episodes:
                file = encoded.episode.shard.file
                name = str(file.path).removeprefix(f"{self._source}/")
                if name not in files:
                    files[name] = pool.submit(LinkedFile.of, file)
                encoded.value["metadata"][FILE_COLUMN] = name
                writer.add(encoded)
            writer.finish(self.contents.robot)
        linked = {name: file.result() for name, file in files.items()}
        Link(self.options.destination, self._source, self._source_episodes, True, self._cameras, linked).write(folder)

    def write_card(self, folder: Path, origin: str, details: str) -> None:
        """A link is of no use on the Hub, so it has no card."""

    def _encode_camera(self, feature: Feature, images: Any, counts: PixelCounts) -> Any:
        if feature.name not in self._cameras:
            return super()._encode_camera(feature, images, counts)
        if _linked_camera(feature, images) != self._cameras[feature.name]:
            raise ConfigError(
                f"The recipe leaves {feature.name} as it is stored in the first episode, and changes it in a later "
                "one. Make it treat all alike, or use `rlds-bridge convert`."
            )
        for _ in counted_frames(feature, images, counts):
            pass  # decoded only to be checked and counted
        stored: Any = images.images if isinstance(images, SwappedChannels) else images
        return np.column_stack([stored.offsets, stored.sizes]).astype(np.int64)


def _linked_camera(feature: Feature, images: Any) -> LinkedCamera | None:
    """How these images are stored, if each is a range of a file that decodes to what a conversion would give."""
    bgr = isinstance(images, SwappedChannels)
    stored = images.images if bgr else images
    if not (isinstance(stored, EncodedFrames) and isinstance(stored.source, PinnedFile)):
        return None
    spec = stored.spec
    if feature.depth_unit:
        is_usable = spec.dtype != "float64" and not bgr  # a conversion rounds that to float32
    else:
        is_usable = spec.dtype == "uint8" and spec.shape[2:] == (3,)
    if not is_usable:
        return None
    # A depth map may be stored without its axis of one channel.
    return LinkedCamera(replace(spec, shape=feature.shape) if isinstance(spec, TensorSpec) else spec, bgr)
