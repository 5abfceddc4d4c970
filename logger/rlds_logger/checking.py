"""Checking what a call brings against the schema, and copying it."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import DataError, choices
from rlds_bridge.core.schema import ImageSpec, Schema, SequenceSpec
from rlds_bridge.core.spec_inference import conform
from rlds_bridge.formats.rlds.columns import Column, columns
from rlds_bridge.formats.rlds.serialize import Piece, pieces
from rlds_logger.specs import as_dict

_SPARES = 8  # per key; more are in use only while the loop outruns the encoders


class Value(NamedTuple):
    """One leaf, checked, that a background thread will encode."""

    column: Column
    content: Any
    ready: list[Piece] | None = None
    spares: list[NDArray[Any]] | None = None
    """Where `content` goes once it is encoded, to be filled again."""

    def pieces(self) -> list[Piece]:
        encoded = self.ready or list(pieces(self.column, [self.content] if self.column.in_steps else self.content))
        if self.spares is not None and len(self.spares) < _SPARES:
            self.spares.append(self.content)
        return encoded


class Copier:
    """Copies into arrays that are used again. Faulting in fresh memory takes ten times as long as the copy."""

    def __init__(self) -> None:
        self._spares: dict[str, list[NDArray[Any]]] = {}

    def copy(self, value: Value) -> Value:
        """The copy may be encoded once only."""
        if value.ready:
            return value
        spares = self._spares.setdefault(value.column.key, [])
        target = spares.pop() if spares else None
        if target is None or target.shape != value.content.shape:
            target = np.empty(value.content.shape, value.content.dtype)
        target[...] = value.content
        return Value(value.column, target, spares=spares)


class Checker:
    def __init__(self, schema: Schema) -> None:
        self._columns = {column.key: column for column in columns(schema)}

    def check(self, spec: Any, value: Any, key: str) -> Iterator[Value]:
        """`key` is the path of `spec` in an episode, such as "steps/observation"."""
        name = key.removeprefix("steps/")
        while isinstance(spec, SequenceSpec):
            spec = spec.item
        if not isinstance(spec, Mapping):
            try:
                yield self._leaf(self._columns[key], value)
            except DataError as error:
                raise DataError(f"{name!r}: {error}.") from None
            return
        if isinstance(value, tuple | list) and as_dict(value).keys() == spec.keys():
            value = as_dict(value)
        if not isinstance(value, Mapping):
            raise DataError(f"{name!r}: expected a dict with the keys {list(spec)}, found a {type(value).__name__}.")
        given = {str(child): item for child, item in value.items()}
        for child in given.keys() - spec.keys():
            raise DataError(f"'{name}/{child}' is not in the schema. {choices(child, spec)}")
        for child in spec:
            if child not in given:
                raise DataError(f"'{name}/{child}' is missing. Expected the keys {list(spec)}, found {list(given)}.")
            yield from self.check(spec[child], given[child], f"{key}/{child}")

    def blanks(self, key: str) -> Iterator[Value]:
        """Zeros, empty text and empty lists for every leaf at or under `key`."""
        for column in self._columns.values():
            if column.key == key or column.key.startswith(f"{key}/"):
                yield blank(column)

    @staticmethod
    def _leaf(column: Column, value: Any) -> Value:
        if isinstance(value, Mapping):
            raise DataError(f"expected an array of shape {column.spec.shape}, found a dict")
        if len(column.lengths) == column.in_steps:
            return Value(column, conform(column.spec, value))
        return Value(column, None, Value(column, value).pieces())  # a list is checked by encoding it


def blank(column: Column) -> Value:
    spec = column.spec
    inner = column.lengths[column.in_steps :]
    shape = [size or int(isinstance(spec, ImageSpec)) for size in spec.shape]  # an image cannot be empty
    item = np.full(shape, b"", object) if spec.dtype == "string" else np.zeros(shape, spec.dtype)
    return Value(column, [item] * (inner[0] or 0) if inner else item)
