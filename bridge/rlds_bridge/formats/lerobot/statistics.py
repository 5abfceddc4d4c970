"""LeRobot's statistics, exact over all rows and all pixels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rlds_bridge.core.codecs import PILLOW_MODES
from rlds_bridge.formats.lerobot.features import Feature

QUANTILES = (0, 1, 0.01, 0.1, 0.5, 0.9, 0.99)
NAMES = ("mean", "std", "min", "max", "q01", "q10", "q50", "q90", "q99")
POOLED = 4
COUNTS_NAME = "meta/pixel_counts.json"
COUNTS_VERSION = 1
"""Each camera's histogram, which lets a merge be exact without decoding."""
_LEVELS = 1 << 16
_MOMENTS = 4


def describe(table: NDArray[np.float64], count: int, feature: Feature) -> dict[str, Any]:
    """`table` has a row for each of `NAMES`, or the first four. A camera's get LeRobot's shape (channels, 1, 1)."""
    rows = table[..., None, None] if feature.is_camera else table
    return {**dict(zip(NAMES, rows.tolist(), strict=False)), "count": [count]}


class Pooled:
    """The mean, deviation and extremes of episodes together, from those of each. Quantiles cannot be had so."""

    def __init__(self) -> None:
        self._count = 0
        self._sums: Any = 0
        self._least: Any = np.inf
        self._greatest: Any = -np.inf

    def add(self, table: NDArray[np.float64], count: int) -> None:
        mean, deviation, least, greatest = table[:POOLED]
        self._count = self._count + count
        self._sums = self._sums + count * np.array([mean, mean**2 + deviation**2])
        self._least = np.minimum(self._least, least)
        self._greatest = np.maximum(self._greatest, greatest)

    def table(self) -> NDArray[np.float64]:
        mean, square = self._sums / self._count
        return np.array([mean, np.sqrt(np.maximum(square - mean**2, 0)), self._least, self._greatest])


class PixelCounts:
    """A histogram per channel. Float depth is binned by the millimetre, which only its quantiles show."""

    def __init__(self, feature: Feature) -> None:
        self._feature = feature
        self._counts = np.zeros((1, _LEVELS) if feature.depth_unit else (feature.shape[2], 256))
        self._image: Any = None  # Pillow counts fastest, and a new image for each frame would double the cost
        self._moments = np.array([0, 0, np.inf, -np.inf])  # of depth: sum, sum of squares, least, greatest

    def add(self, pixels: NDArray[Any]) -> None:
        if not self._feature.depth_unit:
            self._image = self._image or Image.new(PILLOW_MODES[len(self._counts)], pixels.shape[1::-1])
            self._image.frombytes(pixels.data)
            self._counts += np.fromiter(self._image.histogram(), np.int64, self._counts.size).reshape(-1, 256)
        elif len(values := pixels[np.isfinite(pixels)].astype(np.float64)):
            levels = np.rint(values / self._unit).clip(0, _LEVELS - 1).astype(np.intp)
            self._counts += np.bincount(levels, minlength=_LEVELS)
            self._merge_moments([values.sum(), np.square(values).sum(), values.min(), values.max()])

    def pack(self) -> NDArray[np.float64]:
        used = np.flatnonzero(self._counts)
        return np.concatenate([self._moments, used, self._counts.flat[used]])

    def add_packed(self, packed: NDArray[np.float64]) -> None:
        used, counts = packed[_MOMENTS:].reshape(2, -1)
        self._counts.flat[used.astype(np.intp)] += counts
        self._merge_moments(packed[:_MOMENTS])

    def table(self) -> NDArray[np.float64]:
        table = np.zeros((len(NAMES), len(self._counts)))
        count = self._counts[0].sum()
        if not count:
            return table
        levels = np.arange(self._counts.shape[1]) * self._unit
        exact = np.array(QUANTILES) * (count - 1)
        for channel, counts in enumerate(self._counts):
            mean = counts @ levels / count
            below, above = levels[np.searchsorted(np.cumsum(counts), [np.floor(exact), np.ceil(exact)], side="right")]
            table[:, channel] = [
                mean,
                np.sqrt(counts @ (levels - mean) ** 2 / count),
                *below + (above - below) * (exact % 1),
            ]
        if self._feature.depth_unit:
            total, squares, least, greatest = self._moments
            table[:4, 0] = total / count, np.sqrt(max(0, squares / count - (total / count) ** 2)), least, greatest
        return table

    @property
    def _unit(self) -> float:
        return {None: 1 / 255, "mm": 1, "m": 0.001}[self._feature.depth_unit]

    def _merge_moments(self, other: Any) -> None:
        own = self._moments
        own[:] = own[0] + other[0], own[1] + other[1], min(own[2], other[2]), max(own[3], other[3])
