"""A dataset's statistics, and their form as nested dicts and as files."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np

from rlds_bridge.core.errors import ConfigError, DataError, choices
from rlds_bridge.core.tree import map_leaves
from rlds_bridge.index.statistics_files import OPENVLA_NAMES, VERSION, for_openpi, one_dataset
from rlds_bridge.index.vector_statistics import METHODS, NOT_RELATIVE, VectorStatistics
from rlds_bridge.storage.files import PathLike, local_path, location, read_json
from rlds_bridge.storage.writing import write_json

_RECORDED_METHODS = ("none", *METHODS)  # checkpoints hold places in this, so it only grows at its end
_ARRAY_TYPES = {"mask": bool, "relative_to": np.int64}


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
    rate: float | None = None
    """The pipeline's common rate, if it had one. The robot must take the actions at that rate."""

    @classmethod
    def load(cls, path: PathLike, name: str | None = None) -> "Statistics":
        """Read a file of ours or Octo's, OpenVLA's dataset_statistics.json or config.json, or openpi's norm_stats.json.

        A checkpoint's file may hold several datasets, and `name` picks one.
        """
        content = one_dataset(read_json(location(path)), name, str(path))
        try:
            return cls.from_dict(content)
        except DataError as error:
            raise DataError(f"{path}: {error}") from None

    def save(self, path: PathLike, format: Literal["octo", "openpi"] = "octo") -> None:
        """Write JSON that Octo loads, or openpi's norm_stats.json. Both record the method."""
        if format not in ("octo", "openpi"):
            raise ConfigError(f"There is no statistics format {format!r}. {choices(format, ['octo', 'openpi'])}")
        _write(path, for_openpi(_named_fields(self)) if format == "openpi" else _file_entry(self))

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Statistics":
        """Statistics from nested lists or arrays, as in Octo's `dataset_statistics`."""
        proprio = _vector(content, "proprio") if "proprio" in content else None
        try:
            counts = [content.get(key) for key in ("num_transitions", "num_trajectories")]
            steps, episodes = (None if count is None else int(np.asarray(count).sum()) for count in counts)
        except (TypeError, ValueError):
            raise DataError(f"num_transitions and num_trajectories must be numbers; found {counts}.") from None
        rate = content.get("rate")
        if rate is not None and (np.ndim(rate) or np.asarray(rate).dtype.kind not in "iuf"):
            raise DataError(f"rate must be a number; found {rate!r:.80}.")
        return cls(_vector(content, "action"), proprio, steps, episodes, None if rate is None else float(rate))

    def to_dict(self) -> dict[str, Any]:
        """The statistics as nested arrays, under the keys of both Octo's and OpenVLA's `dataset_statistics`.

        Training code takes every leaf for numbers, so the method is there as `method_number`.
        """
        content = _named_fields(self)
        for vector in _vectors(content):
            if "method" in vector:
                vector["method_number"] = np.array(_RECORDED_METHODS.index(vector.pop("method")))
        return content


def to_octo_dict(statistics: Statistics) -> dict[str, Any]:
    """The statistics under only those keys that Octo's own have."""
    content = _known_fields(statistics)
    for vector in _vectors(content):
        vector.pop("method", None)
    return content


def to_json(statistics: Statistics) -> dict[str, Any]:
    """The statistics as nested lists."""
    return map_leaves(np.ndarray.tolist, _known_fields(statistics))


def save_by_name(path: PathLike, statistics: Mapping[str, Statistics]) -> None:
    """Write a checkpoint's dataset_statistics.json."""
    _write(path, {name: _file_entry(own) for name, own in statistics.items()})


def _write(path: PathLike, content: dict[str, Any]) -> None:
    file = local_path(path)
    file.parent.mkdir(parents=True, exist_ok=True)
    write_json(file, content)


def _file_entry(statistics: Statistics) -> dict[str, Any]:
    return {**map_leaves(np.ndarray.tolist, _named_fields(statistics)), "version": VERSION}


def _named_fields(statistics: Statistics) -> dict[str, Any]:
    """The known fields, with the percentiles under OpenVLA's names too."""
    content = _known_fields(statistics)
    for vector in _vectors(content):
        vector |= {openvla: vector[octo] for octo, openvla in OPENVLA_NAMES.items() if octo in vector}
    return content


def _vectors(content: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [content[name] for name in ("action", "proprio") if name in content]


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
    for name in ("mean", "std", "min", "max", "p01", "p99", "mask", "relative_to"):
        value = given.get(name, given.get(OPENVLA_NAMES.get(name)))
        if value is None and name not in ("mean", "std"):
            continue
        try:
            array = np.asarray(value, np.float64)
            valid = array.ndim and np.isfinite(array).all() and array.shape[-1] == np.shape(given["mean"])[-1]
        except (TypeError, ValueError):
            valid = False
        if not valid:
            raise DataError(f"{key}.{name} must list one finite number per dimension; found {value!r:.80}.")
        arrays[name] = array.astype(_ARRAY_TYPES.get(name, np.float64))
    if (arrays.get("relative_to", np.zeros(1)) < NOT_RELATIVE).any():
        raise DataError(f"{key}.relative_to must list dimensions of the state, or -1; found {given['relative_to']}.")
    return VectorStatistics(
        **arrays, method=_method(given, key), adapted_to_pi=bool(given.get("adapted_to_pi")) or None
    )


def _method(vector: Mapping[str, Any], key: str) -> Any:
    given = vector.get("method", vector.get("method_number"))
    if given is None:
        return None
    for number, method in enumerate(_RECORDED_METHODS):
        if np.asarray(given).tolist() in (number, method):
            return method
    raise DataError(f"{key} has the method {given!r}, which is not known. {choices(given, METHODS)}")
