"""The statistics of merged cameras, with as little decoding as the sources allow.

Exact quantiles need a histogram of the pixels. Datasets that we wrote have one. LeRobot's have only each
episode's statistics, which give the mean, the deviation and the extremes. With neither, frames are decoded.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import DataError
from rlds_bridge.core.frames import EncodedFrames
from rlds_bridge.formats.lerobot.features import EncodedEpisode, Feature
from rlds_bridge.formats.lerobot.metadata import read_camera_statistics
from rlds_bridge.formats.lerobot.reader import LeRobotReader
from rlds_bridge.formats.lerobot.statistics import COUNTS_NAME, COUNTS_VERSION, NAMES, POOLED, PixelCounts
from rlds_bridge.jobs.merging.inputs import Inputs, Place
from rlds_bridge.storage.files import read_json

_Tables = dict[tuple[int, str], NDArray[np.float64]]  # by an episode's position, and camera


class CameraStatistics:
    def __init__(
        self, inputs: Inputs, folders: Sequence[LeRobotReader], names: Sequence[Mapping[str, str]], count_pixels: bool
    ) -> None:
        self._tables: list[_Tables] = []
        self._totals: list[tuple[str, NDArray[np.float64]]] = []
        pooled = []
        for folder, new, excluded in zip(folders, names, inputs.excluded, strict=True):
            cameras = [
                feature for name, feature in folder.description.features.items() if feature.is_camera and name in new
            ]
            tables = _tables(folder, cameras) if cameras else {}
            # A source's histogram is of all its episodes, so it serves only if none can be left out.
            totals = {} if excluded or inputs.skip_bad else _totals(folder, cameras, tables)
            self._tables.append({} if count_pixels and not totals else tables)
            self._totals += [(new[name], packed) for name, packed in totals.items()]
            pooled += [folder] if self._tables[-1] and not totals else []
        self.counted = not pooled
        if pooled:
            inputs.report.notes.append(
                "The cameras have no quantiles, and their other statistics are pooled from each episode's, since "
                f"the pixels taken from {pooled[0].path} were never counted. --count-pixels decodes them to do so."
            )

    def fill(self, packed: EncodedEpisode, place: Place, name: str, feature: Feature, images: Any) -> None:
        if (table := self._tables[place.source].get((place.shard.first + place.number, feature.name))) is not None:
            packed.known[name] = table
            return
        counts = PixelCounts(feature)
        in_metres = (feature.dtype, feature.depth_unit) == ("video", "m")
        for pixels in EncodedFrames.in_memory(feature.spec, images) if feature.dtype == "image" else images:
            if pixels.shape != feature.shape:
                raise DataError(f"{feature.name} has an image of {pixels.shape}, where info.json says {feature.shape}.")
            counts.add(pixels / 1000 if in_metres else np.ascontiguousarray(pixels))
        packed.pixels[name] = counts.pack()

    def add_totals(self, pixels: Mapping[str, PixelCounts]) -> None:
        for name, packed in self._totals if self.counted else ():
            pixels[name].add_packed(packed)


def _tables(folder: LeRobotReader, cameras: Sequence[Feature]) -> _Tables:
    """Every episode's, or none."""
    try:
        stated = read_camera_statistics(folder.description)
        tables = {}
        for position, entry in enumerate(folder.entries):
            for camera in cameras:
                own = stated[entry.index][camera.name]
                rows = [own[name] for name in (NAMES if own.keys() >= set(NAMES) else NAMES[:POOLED])]
                tables[position, camera.name] = np.array(rows, np.float64).reshape(len(rows), camera.shape[2])
    except (LookupError, ValueError, TypeError, AttributeError):
        return {}
    return tables if all(np.isfinite(table).all() for table in tables.values()) else {}


def _totals(folder: LeRobotReader, cameras: Sequence[Feature], tables: _Tables) -> dict[str, NDArray[np.float64]]:
    """The source's histograms, unless another tool has changed the dataset since they were made."""
    if not (tables and all(len(t) == len(NAMES) for t in tables.values()) and (folder.path / COUNTS_NAME).exists()):
        return {}
    lengths = [entry.length for entry in folder.entries]
    totals = {}
    try:
        content = read_json(folder.path / COUNTS_NAME)
        if (content["version"], content["frames"]) != (COUNTS_VERSION, sum(lengths)):
            return {}
        for camera in cameras:
            counts = PixelCounts(camera)
            totals[camera.name] = np.array(content["cameras"][camera.name], np.float64)
            counts.add_packed(totals[camera.name])
            means = [tables[position, camera.name][0] for position in range(len(lengths))]
            # Depth has holes, so its episodes weigh by more than their lengths.
            if not camera.depth_unit and not np.allclose(counts.table()[0], np.average(means, 0, lengths), 1e-9, 1e-9):
                return {}
    except (LookupError, ValueError, TypeError):
        return {}
    return totals
