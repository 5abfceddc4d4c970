"""The columns of a LeRobot dataset."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from fractions import Fraction
from typing import Any, Literal

from rlds_bridge.core import limits
from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.schema import NUMBER_TYPES, ImageSpec, LeafSpec, TensorSpec, TextSpec
from rlds_bridge.formats.lerobot.video import VideoEncoding
from rlds_bridge.formats.mp4.video import DepthScale

ANNOTATIONS = "annotation."
"""How the names of GR00T's columns start, which point into the table of tasks."""
RAGGED = "ragged"
"""The `dtype` of a feature whose shape leaves a size open. Its values count as structured."""


@dataclass(frozen=True)
class Feature:
    """One column of a LeRobot dataset, or one of its cameras."""

    name: str
    dtype: str  # a NumPy name, "string", "binary", "image" or "video"; any other stands for structured values
    shape: tuple[int, ...] = (1,)
    names: tuple[str, ...] | None = None
    encoding: VideoEncoding | None = None
    depth_unit: Literal["m", "mm"] | None = None
    entry: Mapping[str, Any] | None = field(default=None, compare=False, repr=False)
    """What the info.json that it was read from says of it."""

    @classmethod
    def from_entry(cls, name: str, entry: Mapping[str, Any]) -> "Feature":
        """The feature that an entry of info.json describes."""
        if not (isinstance(entry, Mapping) and entry.get("dtype") and isinstance(entry.get("shape"), list)):
            raise DataError(f"the feature {name!r} needs a dtype and a list as its shape; found {entry!r:.120}")
        dtype = str(entry["dtype"])
        sizes = [_size(name, size) for size in entry["shape"]]
        shape = tuple(size or 0 for size in sizes) or (1,)
        if math.prod(shape) > limits.TENSOR_BYTES // 8 * 3:
            raise DataError(f"the feature {name!r} has shape {list(shape)}, which is past the limit")
        if dtype not in ("image", "video"):
            kind = RAGGED if None in sizes else dtype
            return cls(name, kind, shape, _dimension_names(entry.get("names"), shape[-1]), entry=entry)
        if len(shape) == 3 and shape[2] > 4 >= shape[0]:
            shape = (*shape[1:], shape[0])  # some say channels first
        height, width, channels, *_ = (*shape, 1, 1)
        info = _video_info(entry)
        if info.get("is_depth_map") or info.get("video.is_depth_map"):
            in_metres = info.get("depth_unit") == "m"
            return cls(name, dtype, (height, width, 1), depth_unit="m" if in_metres else "mm", entry=entry)
        if dtype == "video" or not 1 <= channels <= 4:
            channels = 3
        return cls(name, dtype, (height, width, channels), entry=entry)

    def with_entry(self, **changes: object) -> "Feature":
        """The feature that its entry of info.json would describe after these changes."""
        return self.from_entry(self.name, {**(self.entry or {}), **changes})

    @property
    def is_numeric(self) -> bool:
        return self.dtype in NUMBER_TYPES

    @property
    def step_shape(self) -> tuple[int, ...]:
        """The shape of one step's value. LeRobot's shape (1,) is a scalar."""
        return () if self.shape == (1,) else self.shape

    @property
    def spec(self) -> LeafSpec:
        """What it is in an `Episode`. Structured values, such as LeRobot's language columns, are JSON text."""
        if self.is_camera and self.depth_unit:
            is_float = self.dtype == "image" and self.depth_unit == "m"  # a depth video is read in millimetres
            return ImageSpec(self.shape, "float32" if is_float else "uint16", "png")
        if self.is_camera:
            return ImageSpec(self.shape, "uint8", "jpeg" if self.dtype == "video" else "png")
        if self.dtype == "binary":
            return TensorSpec(self.step_shape, "string")
        if self.is_numeric or (self.dtype == "string" and self.step_shape):
            return TensorSpec(self.step_shape, self.dtype, "bytes" if self.dtype == "float64" else "none")
        return TextSpec()

    @property
    def video_info(self) -> dict[str, Any]:
        """What info.json says of its video, under either of the keys that versions use."""
        return _video_info(self.entry or {})

    @property
    def depth_scale(self) -> DepthScale | None:
        """How its video holds depth, or None if it is no depth video."""
        if not (self.depth_unit and self.dtype == "video"):
            return None
        given = {item.name: self.video_info.get(f"video.{item.name}") for item in fields(DepthScale)}
        return DepthScale(**{name: value for name, value in given.items() if value is not None})

    @property
    def is_camera(self) -> bool:
        return self.dtype in ("image", "video")

    def describe(self, fps: Fraction) -> dict[str, Any]:
        """Its entry in info.json."""
        if self.entry is not None:
            return dict(self.entry)
        names = ("height", "width", "channels") if self.is_camera else self.names
        entry: dict[str, Any] = {"dtype": self.dtype, "shape": list(self.shape), "names": names and list(names)}
        if self.encoding:
            entry["info"] = self.encoding.describe(self.shape, plain_rate(fps))
        elif self.depth_unit:
            entry["info"] = {"is_depth_map": True, "depth_unit": self.depth_unit}
        return entry


INDEX_COLUMNS = (
    Feature("timestamp", "float32"),
    *(Feature(name, "int64") for name in ("frame_index", "episode_index", "index", "task_index")),
)
"""The columns that the writer fills in."""
RESERVED_NAMES = {"task", "language_persistent", "language_events", *(feature.name for feature in INDEX_COLUMNS)}


def check_name(name: str) -> None:
    """Refuse a name that a new feature cannot have."""
    if not (re.fullmatch(r"[^/\\{}\x00-\x1f]+", name) and name.strip(".")):
        raise ConfigError(f"{name!r} cannot name a feature.")
    if name in RESERVED_NAMES:
        raise ConfigError(f"{name!r} is one of LeRobot's own columns. Choose another name.")


def renamed_feature(feature: Feature, name: str) -> str:
    """The full name for a feature that the user calls `name`. LeRobot gives a policy no camera without the prefix."""
    if feature.is_camera and feature.name.startswith("observation.") and not name.startswith("observation."):
        return "observation.images." + name.removeprefix("observation/").removeprefix("images.")
    return name


def plain_rate(fps: Fraction) -> float:
    """A rate as info.json has it: an integer where it is one."""
    return fps.numerator if fps.denominator == 1 else float(fps)


def exact_rate(rate: float) -> Fraction:
    """The fraction that a rounded rate stands for: 29.97002997 is 30000/1001."""
    return Fraction(str(rate)).limit_denominator(10_000)


def _size(name: str, stated: object) -> int | None:
    """One size of an entry's shape, or None if it varies."""
    if stated is None or stated == -1:
        return None
    if not re.fullmatch(r"\d{1,30}(\.0)?", str(stated)):
        raise DataError(f"the feature {name!r} needs whole numbers in its shape; found {stated!r:.120}")
    return int(str(stated).removesuffix(".0"))


def _dimension_names(stated: object, width: int) -> tuple[str, ...] | None:
    """An entry's `names`, if there is one for each dimension."""
    names = _flat_names(stated) if isinstance(stated, list | tuple | Mapping) else []
    return tuple(names) if names and len(names) == width else None


def _flat_names(stated: object) -> list[str]:
    """The names in any of the forms ["x", "y"], [["x", "y"]], {"motors": ["x", "y"]} and {"x": 0, "y": 1}."""
    if isinstance(stated, Mapping):
        if all(isinstance(place, int) for place in stated.values()):
            return sorted(stated, key=stated.__getitem__)
        stated = [group if isinstance(group, list | Mapping) else key for key, group in stated.items()]
    if isinstance(stated, list | tuple):
        return [name for part in stated for name in _flat_names(part)]
    return [str(stated)]


def _video_info(entry: Mapping[str, Any]) -> dict[str, Any]:
    groups = [entry.get("video_info"), entry.get("info")]
    return {key: value for group in groups if isinstance(group, Mapping) for key, value in group.items()}
