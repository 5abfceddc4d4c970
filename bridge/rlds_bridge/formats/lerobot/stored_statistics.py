"""The statistics that a dataset holds of its cameras, which spare a merge from decoding them.

Exact quantiles need a histogram of the pixels. Datasets that we wrote have one. LeRobot's have only each
episode's statistics, which give the mean, the deviation and the extremes. With neither, frames are decoded.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import DataError
from rlds_bridge.core.frames import EncodedFrames
from rlds_bridge.formats.lerobot.features import Feature
from rlds_bridge.formats.lerobot.metadata import read_camera_statistics
from rlds_bridge.formats.lerobot.reader import LeRobotReader
from rlds_bridge.formats.lerobot.statistics import COUNTS_NAME, COUNTS_VERSION, NAMES, POOLED, PixelCounts, Table
from rlds_bridge.storage.files import read_json


class StoredStatistics(NamedTuple):
    """What a merge may take from one source."""

    tables: dict[tuple[int, str], Table]
    """By an episode's number and a camera. There is one for each, or none."""
    pixel_counts: dict[str, NDArray[np.float64]]
    """By camera, the packed `PixelCounts` of all episodes together. There is one for each, or none."""

    @property
    def is_pooled(self) -> bool:
        """Whether these pixels will go uncounted, so that the result can have no quantiles."""
        return bool(self.tables) and not self.pixel_counts


def read_stored_statistics(
    reader: LeRobotReader, names: Collection[str], *, takes_all: bool, must_count: bool
) -> StoredStatistics:
    """The statistics of the cameras among `names`. With `must_count`, none unless the pixel counts are there too.

    Those are of all frames, so they serve only a job that `takes_all`.
    """
    cameras = [feature for name, feature in reader.description.features.items() if feature.is_camera and name in names]
    tables = _read_tables(reader, cameras) if cameras else {}
    counts = _read_pixel_counts(reader, cameras, tables) if takes_all else {}
    return StoredStatistics({} if must_count and not counts else tables, counts)


def count_pixels(camera: Feature, images: Any) -> NDArray[np.float64]:
    """The packed `PixelCounts` of one episode's column, which is decoded for it."""
    counts = PixelCounts(camera)
    in_metres = camera.dtype == "video" and camera.depth_unit == "m"  # depth video is decoded to millimetres
    is_encoded = isinstance(images, np.ndarray) and images.dtype == object
    frames = EncodedFrames.in_memory(camera.spec, images) if is_encoded else images
    for pixels in frames:
        if pixels.shape != camera.shape:
            raise DataError(f"{camera.name} has an image of {pixels.shape}, where info.json says {camera.shape}.")
        counts.add(pixels / 1000 if in_metres else np.ascontiguousarray(pixels))
    return counts.pack()


def _read_tables(reader: LeRobotReader, cameras: Sequence[Feature]) -> dict[tuple[int, str], Table]:
    tables = {}
    try:
        stated = read_camera_statistics(reader.description)
        for number, entry in enumerate(reader.entries):
            for camera in cameras:
                own = stated[entry.index][camera.name]
                names = NAMES if own.keys() >= set(NAMES) else NAMES[:POOLED]
                rows = np.array([own[name] for name in names], np.float64)
                tables[number, camera.name] = rows.reshape(len(names), camera.shape[2])
    except (LookupError, ValueError, TypeError, AttributeError):
        return {}
    return tables if all(np.isfinite(table).all() for table in tables.values()) else {}


def _read_pixel_counts(
    reader: LeRobotReader, cameras: Sequence[Feature], tables: dict[tuple[int, str], Table]
) -> dict[str, NDArray[np.float64]]:
    """The dataset's pixel counts, unless another tool has changed it since they were made."""
    have_quantiles = tables and all(len(table) == len(NAMES) for table in tables.values())
    if not (have_quantiles and (reader.path / COUNTS_NAME).exists()):
        return {}
    lengths = [entry.length for entry in reader.entries]
    packed = {}
    try:
        content = read_json(reader.path / COUNTS_NAME)
        if content["version"] != COUNTS_VERSION or content["frames"] != sum(lengths):
            return {}
        for camera in cameras:
            packed[camera.name] = np.array(content["cameras"][camera.name], np.float64)
            counts = PixelCounts(camera)
            counts.add_packed(packed[camera.name])
            if camera.depth_unit:
                continue  # depth has holes, so its episodes do not weigh by their lengths
            means = [tables[number, camera.name][0] for number in range(len(lengths))]
            if not np.allclose(counts.table()[0], np.average(means, axis=0, weights=lengths), rtol=1e-9, atol=1e-9):
                return {}
    except (LookupError, ValueError, TypeError):
        return {}
    return packed
