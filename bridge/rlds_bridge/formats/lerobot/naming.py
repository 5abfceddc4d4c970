"""LeRobot's dotted feature names as the nested dicts of an `Episode`."""

import json
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from rlds_bridge.core.schema import Schema, TensorSpec, TextSpec
from rlds_bridge.core.text import as_text
from rlds_bridge.core.tree import Tree, flatten, nested
from rlds_bridge.formats.lerobot.metadata import EpisodeRow

_DTYPES = {bool: "bool", int: "int64", float: "float64", str: "string"}
_NUMBERS = ("bool", "int64", "float64")  # each holds those before it
_TEXT = ("string", 0)
_JSON = ("json", 0)


def paths(names: Iterable[str]) -> dict[str, str]:
    """By feature, its `a/b/c` path in the steps."""
    return {name: path for path, name in flatten(nested({name: name for name in names})).items()}


def flat_extras(entry: EpisodeRow) -> dict[str, Any]:
    """An episode's extra columns, with one named `a/b` for each field of a nested object."""
    extras = entry.extras
    return flatten(extras) if dict in map(type, extras.values()) else extras


def metadata_column(key: str, extras: Collection[str]) -> str:
    """The column of the table of episodes for a key of the metadata, given the `flat_extras` that it has."""
    return key if key in extras and f"metadata/{key}" not in extras else f"metadata/{key}"


def as_json_value(value: object) -> object:
    """A value of an episode's metadata as the table of episodes has it."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list):
        return [as_json_value(item) for item in value]
    return as_text(value) if isinstance(value, bytes) else value


def metadata_types(entries: Iterable[EpisodeRow]) -> dict[str, tuple[str, int]]:
    """The dtype and rank of each of the `flat_extras` that has a value. What no array could hold is text."""
    kinds: dict[str, set[tuple[str, int]]] = {}
    for entry in entries:
        for key, value in flat_extras(entry).items():
            if value is not None and value != []:
                kinds.setdefault(key, set()).add(_kind(value))
    return {key: _common_kind(own) for key, own in kinds.items()}


def as_kind(value: Any, dtype: str, rank: int) -> Any:
    """A value of a column in the type that `metadata_types` gave it. What is not text becomes so as JSON."""
    if value is None or (value == [] and (dtype, rank) != _TEXT):
        return value if rank else None
    if dtype != "string":
        return np.array(value, dtype).tolist()
    return value if rank or isinstance(value, str) else json.dumps(value, default=str)


def _kind(value: object) -> tuple[str, int]:
    if not isinstance(value, list):
        is_too_large = isinstance(value, int) and not -(2**63) <= value < 2**63
        return _JSON if is_too_large else (_DTYPES.get(type(value), _JSON[0]), 0)
    kinds = set(map(_kind, value))
    dtypes = {dtype for dtype, _ in kinds}
    if len({rank for _, rank in kinds}) != 1 or not (dtypes == {"string"} or dtypes <= set(_NUMBERS)):
        return _JSON
    dtype, rank = _common_kind(kinds)
    is_ragged = rank and len({np.shape(item) for item in value}) > 1
    return _JSON if is_ragged or (dtype == "string" and rank) else (dtype, rank + 1)


def _common_kind(kinds: set[tuple[str, int]]) -> tuple[str, int]:
    dtypes = {dtype for dtype, _ in kinds}
    rank, *other_ranks = {rank for _, rank in kinds}
    if not other_ranks and dtypes <= set(_NUMBERS):
        return max(dtypes, key=_NUMBERS.index), rank
    return ("string", rank) if not other_ranks and dtypes == {"string"} else _TEXT


def metadata_specs(entries: Iterable[EpisodeRow]) -> Tree:
    """The `metadata` of the schema: each extra column that RLDS could hold too."""
    specs: dict[str, TensorSpec] = {}
    for column, (dtype, rank) in metadata_types(entries).items():
        key = column.removeprefix("metadata/")
        if column.startswith("source/") or key.partition("/")[0] == "steps":
            continue
        if dtype == "string" and not rank:
            specs[key] = TextSpec()
        else:
            specs[key] = TensorSpec((None,) * rank, dtype, "bytes" if dtype == "float64" or rank > 1 else "none")
    return nested(specs, "/")


def episode_metadata(entry: EpisodeRow, schema: Schema) -> Tree:
    """An episode's `metadata`, from its line in the table of episodes. A value that it lacks is zero or empty."""
    values = {}
    extras = flat_extras(entry)
    for key, spec in flatten(schema.metadata).items():
        value = extras.get(f"metadata/{key}", extras.get(key, entry.fields.get(key)))
        value = as_kind(value, spec.dtype, len(spec.shape))
        if value is None or value == []:
            value = np.full((0,) * len(spec.shape), "" if spec.dtype == "string" else 0)
        if spec.dtype == "string":
            texts = np.array(value, object)
            array = np.array([str(text).encode(errors="replace") for text in texts.flat], object).reshape(texts.shape)
        else:
            array = np.array(value, spec.dtype)
        values[key] = array[()]  # a scalar, where it has no axes
    return nested(values, "/")
