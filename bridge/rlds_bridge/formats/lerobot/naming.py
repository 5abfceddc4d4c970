"""LeRobot's dotted feature names as the nested dicts of an `Episode`."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from rlds_bridge.core.schema import Schema, TensorSpec, TextSpec
from rlds_bridge.core.tree import Tree, flatten, nested
from rlds_bridge.formats.lerobot.metadata import EpisodeRow

_KINDS = {bool: "bool", int: "int64", float: "float64", str: "string"}


def paths(names: Iterable[str]) -> dict[str, str]:
    """By feature, its `a/b/c` path in the steps."""
    return {name: path for path, name in flatten(nested({name: name for name in names})).items()}


def metadata_types(entries: Iterable[EpisodeRow]) -> dict[str, tuple[str, int]]:
    """The dtype and rank of each extra column that holds numbers or text, or lists of them."""
    types: dict[str, tuple[str, int]] = {}
    for entry in entries:
        for key, value in entry.extras.items():
            rank = 0
            while isinstance(value, list) and value:
                value = value[0]
                rank = rank + 1
            if type(value) in _KINDS and types.get(key, ("int64",))[0] == "int64":  # JSON's 1 may precede a 1.5
                types[key] = _KINDS[type(value)], rank
    return types


def metadata_specs(entries: Iterable[EpisodeRow]) -> Tree:
    specs: dict[str, Any] = {}
    for key, (dtype, rank) in metadata_types(entries).items():
        if not (key.startswith("source/") or (dtype == "string" and rank > 1)):
            encoding: Any = "bytes" if dtype == "float64" or rank > 1 else "none"
            spec = TextSpec() if (dtype, rank) == ("string", 0) else TensorSpec((None,) * rank, dtype, encoding)
            specs[key.removeprefix("metadata/")] = spec
    return nested({key: spec for key, spec in specs.items() if key.partition("/")[0] != "steps"}, "/")


def episode_metadata(entry: EpisodeRow, schema: Schema) -> Tree:
    """A value that this episode lacks is zero or empty."""
    values = {}
    for key, spec in flatten(schema.metadata).items():
        value = entry.fields.get(f"metadata/{key}", entry.fields.get(key))
        if value is None or value == []:
            value = np.full((0,) * len(spec.shape), "" if spec.dtype == "string" else 0)
        if spec.dtype == "string":
            array = np.array(value, object)
            values[key] = np.array([str(s).encode(errors="replace") for s in array.flat], object).reshape(array.shape)[
                ()
            ]
        else:
            values[key] = np.array(value, spec.dtype)[()]
    return nested(values, "/")
