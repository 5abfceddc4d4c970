"""The columns of a LeRobot dataset, and one episode's values in the form in which they are stored."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.lerobot.video import Encoding


@dataclass(frozen=True)
class Feature:
    name: str
    dtype: str  # a NumPy name, "string", "image" or "video"
    shape: tuple[int, ...] = (1,)
    names: tuple[str, ...] | None = None
    encoding: Encoding | None = None
    depth_unit: Literal["m", "mm"] | None = None

    @property
    def is_camera(self) -> bool:
        return self.dtype in ("image", "video")

    def describe(self, fps: Fraction) -> dict[str, Any]:
        """Its entry in info.json."""
        names = ("height", "width", "channels") if self.is_camera else self.names
        entry: dict[str, Any] = {"dtype": self.dtype, "shape": list(self.shape), "names": names and list(names)}
        if self.encoding:
            entry["info"] = self.encoding.describe(self.shape, plain_rate(fps))
        elif self.depth_unit:
            entry["info"] = {"is_depth_map": True, "depth_unit": self.depth_unit}
        return entry


BOOKKEEPING = (
    Feature("timestamp", "float32"),
    *(Feature(name, "int64") for name in ("frame_index", "episode_index", "index", "task_index")),
)
"""The columns that the writer fills in."""


@dataclass
class Packed:
    """An episode that is ready to be written: all encoding is done."""

    tasks: list[str]  # one per row
    columns: dict[str, Any] = field(default_factory=dict)
    """By feature: an array, a list of strings, a list of encoded images, or the bytes of an MP4."""
    pixels: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    """By camera, what `statistics.PixelCounts` packs."""
    metadata: dict[str, Any] = field(default_factory=dict)


def plain_rate(fps: Fraction) -> float:
    return fps.numerator if fps.denominator == 1 else float(fps)
