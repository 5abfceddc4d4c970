"""Checking a call's values against the schema, and copying them for the encoders."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core import limits
from rlds_bridge.core.errors import DataError, choices
from rlds_bridge.core.missing_frames import placeholder
from rlds_bridge.core.schema import ImageSpec, Schema, SequenceSpec, Spec, TensorSpec
from rlds_bridge.formats.rlds.columns import Column, columns
from rlds_bridge.formats.rlds.serialize import EncodedFeature, encode_features, storable
from rlds_logger.images import ImageEncoder, ImageOptions, whole_image
from rlds_logger.specs import tuple_as_dict

_MOST_BYTES = limits.TENSOR_BYTES // 2  # two steps must fit in one record
_MAX_FREE_BUFFERS = 8  # per key; more are in use only while the loop outruns the encoders


class CheckedValue(NamedTuple):
    """One leaf of a step or of the episode's metadata that fits the schema, for a background thread to encode."""

    column: Column
    content: Any
    encoded: list[EncodedFeature] | None = None
    """Takes the place of `content` for a sequence, which is checked by encoding it."""
    free_buffers: list[NDArray[Any]] | None = None
    """The list in a `BufferPool` that `content` was borrowed from, if it was."""
    encode_image: ImageEncoder | None = None
    """Set if `content` is pixels."""
    is_missing: bool = False
    """Whether it stands for a frame that the camera did not give."""

    def encode(self) -> list[EncodedFeature]:
        """The tf.Example features that hold the value."""
        if self.encoded:
            return self.encoded
        content = self.encode_image(self.content) if self.encode_image else self.content
        return list(encode_features(self.column, [content] if self.column.in_steps else content))

    def release(self) -> None:
        """Give a borrowed buffer back to its pool. The value must not be encoded or released after that."""
        if self.free_buffers is not None and len(self.free_buffers) < _MAX_FREE_BUFFERS:
            self.free_buffers.append(self.content)


class BufferPool:
    """Arrays that are used again for each step's copies. Faulting in fresh memory costs more than the copy."""

    def __init__(self) -> None:
        self._free_by_key: dict[str, list[NDArray[Any]]] = {}

    def copy(self, value: CheckedValue) -> CheckedValue:
        """A copy that the caller's later changes do not reach. Release it once it is encoded."""
        if value.encoded or isinstance(value.content, bytes):
            return value
        free_buffers = self._free_by_key.setdefault(value.column.key, [])
        buffer = free_buffers.pop() if free_buffers else None
        if buffer is None or buffer.shape != value.content.shape:
            buffer = np.empty(value.content.shape, value.content.dtype)
        buffer[...] = value.content
        return value._replace(content=buffer, free_buffers=free_buffers)


class ValueChecker:
    """Checks nested values against the parts of one schema, and flattens them to leaves."""

    def __init__(self, schema: Schema, images: ImageOptions) -> None:
        self._columns = {column.key: column for column in columns(schema)}
        specs = {key: own.spec for key, own in self._columns.items() if isinstance(own.spec, ImageSpec)}
        bgr = images.bgr_keys([key for key, spec in specs.items() if spec.shape[2] in (3, 4)])
        self._encoders = {key: ImageEncoder(spec, images.jpeg_quality, key in bgr) for key, spec in specs.items()}

    def check(self, spec: Spec, value: Any, key: str) -> Iterator[CheckedValue]:
        """The leaves of `value`, or `DataError`. `key` is the path of `spec`, such as "steps/observation"."""
        name = key.removeprefix("steps/")
        while isinstance(spec, SequenceSpec):
            spec = spec.item
        if not isinstance(spec, Mapping):
            try:
                yield _check_leaf(self._columns[key], value, self._encoders.get(key))
            except DataError as error:
                raise DataError(f"{name!r}: {error}.") from None
            return
        if isinstance(value, tuple | list) and tuple_as_dict(value).keys() == spec.keys():
            value = tuple_as_dict(value)
        if not isinstance(value, Mapping):
            raise DataError(f"{name!r}: expected a dict with the keys {list(spec)}, found a {type(value).__name__}.")
        given = {str(child): item for child, item in value.items()}
        if unknown := given.keys() - spec.keys():
            child = unknown.pop()
            raise DataError(f"'{name}/{child}' is not in the schema. {choices(child, spec)}")
        for child in spec:
            if child not in given:
                raise DataError(f"'{name}/{child}' is missing. Expected the keys {list(spec)}, found {list(given)}.")
            yield from self.check(spec[child], given[child], f"{key}/{child}")

    def blanks(self, key: str) -> Iterator[CheckedValue]:
        """A blank for every leaf at or under `key`."""
        for column in self._columns.values():
            if column.key == key or column.key.startswith(f"{key}/"):
                yield blank_value(column)


def blank_value(column: Column) -> CheckedValue:
    """Zeros, empty text or an empty list, as suits the column."""
    spec = column.spec
    smallest_size = 1 if isinstance(spec, ImageSpec) else 0  # an image cannot be empty
    shape = [size or smallest_size for size in spec.shape]
    item = np.full(shape, b"", object) if spec.dtype == "string" else np.zeros(shape, spec.dtype)
    if lengths := _sequence_lengths(column):
        return CheckedValue(column, [item] * (lengths[0] or 0))
    return CheckedValue(column, item)


def _check_leaf(column: Column, value: Any, encoder: ImageEncoder | None) -> CheckedValue:
    if isinstance(value, Mapping):
        raise DataError(f"expected an array of shape {column.spec.shape}, found a dict")
    if _sequence_lengths(column):
        return CheckedValue(column, content=None, encoded=CheckedValue(column, value).encode())
    if value is None and is_camera(column.spec):
        return _missing_frame(column)
    is_empty = isinstance(value, bytes | bytearray) and not value
    checked: Any = b"" if is_empty and encoder else storable(column.spec, value)
    if encoder and isinstance(checked, bytes):
        whole = checked and whole_image(encoder.spec, checked)
        return CheckedValue(column, whole) if whole else _missing_frame(column)
    if checked.nbytes > _MOST_BYTES:
        raise DataError(f"it takes {checked.nbytes} bytes, past the limit of {_MOST_BYTES} for one step's value")
    return CheckedValue(column, checked, encode_image=encoder)


def is_camera(spec: object) -> bool:
    """Whether a spec is of an image, or of a depth map without a channel axis."""
    return isinstance(spec, ImageSpec) or (
        isinstance(spec, TensorSpec) and spec.encoding == "zlib" and len(spec.shape) == 2
    )


def _missing_frame(column: Column) -> CheckedValue:
    content = placeholder(column.spec) if isinstance(column.spec, ImageSpec) else blank_value(column).content
    return CheckedValue(column, content, is_missing=True)


def _sequence_lengths(column: Column) -> tuple[int | None, ...]:
    """The lengths of the sequences around a column, apart from the episode's sequence of steps."""
    return column.lengths[1:] if column.in_steps else column.lengths
