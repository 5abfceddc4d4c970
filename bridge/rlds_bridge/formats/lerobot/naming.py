"""LeRobot's dotted feature names as the nested dicts of an `Episode`."""

from collections.abc import Iterable

import numpy as np

from rlds_bridge.core.schema import Schema, TensorSpec, TextSpec
from rlds_bridge.core.tree import Tree, flatten, nested
from rlds_bridge.formats.lerobot.metadata import EpisodeRow

_DTYPES = {bool: "bool", int: "int64", float: "float64", str: "string"}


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
                rank += 1
            is_open = key not in types or types[key][0] == "int64"  # JSON's 1 may precede a 1.5
            if is_open and type(value) in _DTYPES:
                types[key] = _DTYPES[type(value)], rank
    return types


def metadata_specs(entries: Iterable[EpisodeRow]) -> Tree:
    """The `metadata` of the schema: each extra column that RLDS could hold too."""
    specs: dict[str, TensorSpec] = {}
    for column, (dtype, rank) in metadata_types(entries).items():
        key = column.removeprefix("metadata/")
        if column.startswith("source/") or key.partition("/")[0] == "steps" or (dtype == "string" and rank > 1):
            continue
        if dtype == "string" and not rank:
            specs[key] = TextSpec()
        else:
            specs[key] = TensorSpec((None,) * rank, dtype, "bytes" if dtype == "float64" or rank > 1 else "none")
    return nested(specs, "/")


def episode_metadata(entry: EpisodeRow, schema: Schema) -> Tree:
    """An episode's `metadata`, from its line in the table of episodes. A value that it lacks is zero or empty."""
    values = {}
    for key, spec in flatten(schema.metadata).items():
        value = entry.fields.get(f"metadata/{key}", entry.fields.get(key))
        if value is None or value == []:
            value = np.full((0,) * len(spec.shape), "" if spec.dtype == "string" else 0)
        if spec.dtype == "string":
            texts = np.array(value, object)
            array = np.array([str(text).encode(errors="replace") for text in texts.flat], object).reshape(texts.shape)
        else:
            array = np.array(value, spec.dtype)
        values[key] = array[()]  # a scalar, where it has no axes
    return nested(values, "/")
