"""LeRobot's statistics, exact over all rows and all pixels."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rlds_bridge.core.codecs import PILLOW_MODES
from rlds_bridge.formats.lerobot.features import Feature

Table: TypeAlias = NDArray[np.float64]
"""A row for each of `NAMES`, or for the first `POOLED` of them, and a column for each dimension or channel."""
NAMES = ("mean", "std", "min", "max", "q01", "q10", "q50", "q90", "q99")
QUANTILES = (0, 1, 0.01, 0.1, 0.5, 0.9, 0.99)
"""Those that `NAMES` has after the mean and the deviation."""
POOLED = 4
"""How many of `NAMES` can be had for several episodes from those of each."""
COUNTS_NAME = "meta/pixel_counts.json"
"""The file with each camera's histogram, which lets a merge be exact without decoding."""
COUNTS_VERSION = 1

_DEPTH_LEVELS = 1 << 16
_LEVEL_UNITS = {None: 1 / 255, "mm": 1, "m": 0.001}  # by `Feature.depth_unit`


def as_json(table: Table, count: int, feature: Feature) -> dict[str, Any]:
    """A feature's statistics over `count` rows, as LeRobot stores them. A camera's have the shape (channels, 1, 1)."""
    rows = table[..., None, None] if feature.is_camera else table
    return {**dict(zip(NAMES, rows.tolist(), strict=False)), "count": [count]}


class PooledStatistics:
    """The mean, deviation and extremes of episodes together, from those of each."""

    def __init__(self) -> None:
        self._count = 0
        self._sums: Any = 0  # of the values, and of their squares
        self._least: Any = np.inf
        self._greatest: Any = -np.inf

    def add(self, table: Table, count: int) -> None:
        mean, deviation, least, greatest = table[:POOLED]
        self._count += count
        self._sums += count * np.array([mean, mean**2 + deviation**2])
        self._least = np.minimum(self._least, least)
        self._greatest = np.maximum(self._greatest, greatest)

    def table(self) -> Table:
        mean, mean_square = self._sums / self._count
        return np.array([mean, np.sqrt(np.maximum(mean_square - mean**2, 0)), self._least, self._greatest])


class PixelCounts:
    """A camera's histogram of each channel. Float depth is binned by the millimetre, which only its quantiles show."""

    def __init__(self, camera: Feature) -> None:
        self._is_depth = bool(camera.depth_unit)
        self._unit = _LEVEL_UNITS[camera.depth_unit]
        self._counts = np.zeros((1, _DEPTH_LEVELS) if self._is_depth else (camera.shape[2], 256))
        self._image: Image.Image | None = None  # Pillow counts fastest, and a new image a frame would double the cost
        self._moments = np.array([0, 0, np.inf, -np.inf])  # of depth: sum, sum of squares, least, greatest

    def add(self, pixels: NDArray[Any]) -> None:
        """Count one C-contiguous image of shape (height, width, channels)."""
        if self._is_depth:
            self._add_depth(pixels[np.isfinite(pixels)].astype(np.float64))
            return
        if self._image is None:
            height, width, channels = pixels.shape
            self._image = Image.new(PILLOW_MODES[channels], (width, height))
        self._image.frombytes(pixels.data)
        self._counts += np.fromiter(self._image.histogram(), np.int64, self._counts.size).reshape(-1, 256)

    def pack(self) -> NDArray[np.float64]:
        """All of this as one short array: the moments, the levels that occur, and their counts."""
        levels = np.flatnonzero(self._counts)
        return np.concatenate([self._moments, levels, self._counts.flat[levels]])

    def add_packed(self, packed: NDArray[np.float64]) -> None:
        """Count what another's `pack` gave."""
        levels, counts = packed[len(self._moments) :].reshape(2, -1)
        self._counts.flat[levels.astype(np.intp)] += counts
        self._add_moments(packed[: len(self._moments)])

    def table(self) -> Table:
        """The statistics of the pixels so far. The quantiles are interpolated as NumPy's are."""
        table = np.zeros((len(NAMES), len(self._counts)))
        count = self._counts[0].sum()
        if not count:
            return table
        levels = np.arange(self._counts.shape[1]) * self._unit
        ranks = np.array(QUANTILES) * (count - 1)
        for channel, counts in enumerate(self._counts):
            mean = counts @ levels / count
            deviation = np.sqrt(counts @ (levels - mean) ** 2 / count)
            below, above = levels[np.searchsorted(np.cumsum(counts), [np.floor(ranks), np.ceil(ranks)], side="right")]
            quantiles = below + (above - below) * (ranks % 1)
            table[:, channel] = [mean, deviation, *quantiles]
        if self._is_depth:
            total, squares, least, greatest = self._moments
            mean = total / count
            table[:POOLED, 0] = [mean, np.sqrt(max(0, squares / count - mean**2)), least, greatest]
        return table

    def _add_depth(self, values: NDArray[np.float64]) -> None:
        if len(values):
            levels = np.rint(values / self._unit).clip(0, _DEPTH_LEVELS - 1).astype(np.intp)
            self._counts += np.bincount(levels, minlength=_DEPTH_LEVELS)
            self._add_moments([values.sum(), np.square(values).sum(), values.min(), values.max()])

    def _add_moments(self, moments: Iterable[float]) -> None:
        total, squares, least, greatest = moments
        self._moments[0] += total
        self._moments[1] += squares
        self._moments[2] = min(self._moments[2], least)
        self._moments[3] = max(self._moments[3], greatest)
