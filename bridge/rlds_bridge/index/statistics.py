"""A dataset's statistics, in Octo's JSON form, and normalisation with its inverse."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlds_bridge.core.errors import ConfigError, DataError, choices
from rlds_bridge.core.tree import map_leaves
from rlds_bridge.storage.files import PathLike, local_path, location, read_json
from rlds_bridge.storage.writing import write_json

Normalization: TypeAlias = Literal["normal", "bounds", "bounds_q99", "min_max"]
METHODS = ("normal", "bounds", "bounds_q99", "min_max")
_OPENVLA_METHODS = ("bounds_q99", "min_max")
_OPENVLA_NAMES = {"p01": "q01", "p99": "q99"}
_EPSILON = 1e-8  # Octo's


@dataclass(frozen=True, eq=False)
class VectorStatistics:
    """Statistics of the action or of the state, with one value for each dimension."""

    mean: NDArray[np.float64]
    std: NDArray[np.float64]
    min: NDArray[np.float64] | None = None
    max: NDArray[np.float64] | None = None
    p01: NDArray[np.float64] | None = None
    """The 1st percentile."""
    p99: NDArray[np.float64] | None = None
    """The 99th percentile."""
    mask: NDArray[np.bool_] | None = None
    """False for the dimensions that normalisation leaves alone."""

    def normalize(self, values: ArrayLike, method: Normalization = "normal") -> NDArray[np.float32]:
        """Normalise values as the loader does. Dimensions past the dataset's own, which are padding, are cut off.

        Args:
            values: Of any shape, with the dimensions last.
            method: "normal" gives mean 0 and deviation 1, and only shifts a constant. "bounds" maps p01..p99 to -1..1
                and clips, so that a constant becomes -1 and anything above it 1, as in Octo. "bounds_q99" and
                "min_max" are OpenVLA's bounds, in which a constant becomes 0, even if it is masked.
        """
        raw = self._without_padding(values)
        origin, scale = self._origin_and_scale(method)
        scaled = (raw - origin) / scale
        result = self._masked(scaled if method == "normal" else (scaled - 1).clip(-1, 1), raw)
        return np.where(self.min == self.max, np.float32(0), result) if method in _OPENVLA_METHODS else result

    def unnormalize(self, values: ArrayLike, method: Normalization = "normal") -> NDArray[np.float32]:
        """The inverse of `normalize` with the same method, except for what that clipped."""
        scaled = self._without_padding(values)
        origin, scale = self._origin_and_scale(method)
        result = self._masked((scaled if method == "normal" else scaled + 1) * scale + origin, scaled)
        return np.where(self.min == self.max, origin, result) if method in _OPENVLA_METHODS else result

    def _without_padding(self, values: ArrayLike) -> NDArray[np.float32]:
        array = np.asarray(values, np.float32)
        width = self.mean.shape[-1]
        if not array.ndim or array.shape[-1] < width:
            raise ConfigError(f"Expected {width} dimensions; found shape {array.shape}.")
        return array[..., :width]

    def _masked(self, changed: NDArray[Any], original: NDArray[np.float32]) -> NDArray[np.float32]:
        return changed if self.mask is None else np.where(self.mask, changed, original)

    def _origin_and_scale(self, method: str) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        if method == "normal":
            origin = self.mean
            scale = np.where(flat_dimensions(self, method), 1, self.std + _EPSILON)
        else:
            origin, top = _bounds(self, method)
            scale = (top - origin + _EPSILON) / 2
        return origin.astype(np.float32), scale.astype(np.float32)


def _bounds(statistics: VectorStatistics, method: str) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The values that a method maps to -1 and 1."""
    if method not in METHODS:
        raise ConfigError(f"There is no normalization {method!r}. {choices(method, METHODS)}")
    needed = {"bounds": ("p01", "p99"), "min_max": ("min", "max")}.get(method, ("p01", "p99", "min", "max"))
    if any(getattr(statistics, name) is None for name in needed):
        raise ConfigError(
            f"{method!r} needs {' and '.join(needed)}, which these statistics lack. Let them be computed."
        )
    return getattr(statistics, needed[0]), getattr(statistics, needed[1])


def flat_dimensions(statistics: VectorStatistics, method: str) -> NDArray[np.bool_]:
    """The dimensions with no spread for `method` to scale by, beyond float32's rounding."""
    if method == "normal":
        return statistics.std <= np.maximum(1e-7 * np.abs(statistics.mean), _EPSILON)
    low, high = _bounds(statistics, method)
    return low == high


@dataclass(frozen=True, eq=False)
class Statistics:
    """Statistics over every split of a dataset, after its recipe."""

    action: VectorStatistics
    """Of the action."""
    proprio: VectorStatistics | None = None
    """Of the state, if samples have one."""
    num_transitions: int | None = None
    """The number of steps."""
    num_trajectories: int | None = None
    """The number of episodes."""

    @classmethod
    def load(cls, path: PathLike, name: str | None = None) -> "Statistics":
        """Read Octo's or OpenVLA's JSON. A checkpoint's file holds several datasets, and `name` picks one."""
        content = read_json(location(path))
        if "action" not in content and any(isinstance(v, dict) and "action" in v for v in content.values()):
            name = name or (next(iter(content)) if len(content) == 1 else None)
            if name not in content:
                raise ConfigError(f"{path} has no statistics for {name!r}. {choices(name, content)}")
            content = content[str(name)]
        try:
            return cls.from_dict(content)
        except DataError as error:
            raise DataError(f"{path}: {error}") from None

    def save(self, path: PathLike) -> None:
        """Write JSON that Octo loads."""
        write_json(local_path(path), to_json(self))

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Statistics":
        """Statistics from nested lists or arrays, as in Octo's `dataset_statistics`."""
        proprio = _vector(content, "proprio") if "proprio" in content else None
        try:
            counts = [content.get(key) for key in ("num_transitions", "num_trajectories")]
            steps, episodes = (None if count is None else int(np.sum(count)) for count in counts)
        except (TypeError, ValueError):
            raise DataError(f"num_transitions and num_trajectories must be numbers; found {counts}.") from None
        return cls(_vector(content, "action"), proprio, steps, episodes)

    def to_dict(self) -> dict[str, Any]:
        """The statistics as nested arrays, as in Octo's `dataset_statistics`."""
        return _known_fields(self)


def to_json(statistics: Statistics) -> dict[str, Any]:
    """The statistics as nested lists."""
    return map_leaves(np.ndarray.tolist, statistics.to_dict())


def save_by_name(path: PathLike, statistics: Mapping[str, Statistics]) -> None:
    """Write a checkpoint's dataset_statistics.json, with the percentiles under both Octo's and OpenVLA's names."""
    content = {name: to_json(own) for name, own in statistics.items()}
    for own in content.values():
        for vector in (own[name] for name in ("action", "proprio") if name in own):
            vector |= {openvla: vector[octo] for octo, openvla in _OPENVLA_NAMES.items() if octo in vector}
    write_json(local_path(path), content)


def _known_fields(record: Statistics | VectorStatistics) -> dict[str, Any]:
    values = {field.name: getattr(record, field.name) for field in fields(record)}
    return {
        name: _known_fields(value) if isinstance(value, VectorStatistics) else np.array(value)
        for name, value in values.items()
        if value is not None
    }


def _vector(content: Mapping[str, Any], key: str) -> VectorStatistics:
    """The statistics under one key of a file, checked."""
    given = content.get(key)
    if not isinstance(given, Mapping) or not {"mean", "std"} <= given.keys():
        raise DataError(f"expected {key!r} with at least 'mean' and 'std'; found the keys {list(content)}.")
    arrays: dict[str, Any] = {}
    for name in ("mean", "std", "min", "max", "p01", "p99", "mask"):
        value = given.get(name, given.get(_OPENVLA_NAMES.get(name)))
        if value is None and name not in ("mean", "std"):
            continue
        try:
            array = np.array(value, np.float64)
            valid = array.ndim and np.isfinite(array).all() and array.shape[-1] == np.shape(given["mean"])[-1]
        except (TypeError, ValueError):
            valid = False
        if not valid:
            raise DataError(f"{key}.{name} must list one finite number per dimension; found {value!r:.80}.")
        arrays[name] = array.astype(bool) if name == "mask" else array
    return VectorStatistics(**arrays)
