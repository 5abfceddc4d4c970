"""One stored record, turned into an `Episode`."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core import codecs, limits, varint
from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import DataError
from rlds_bridge.core.frames import ByteSource, EncodedFrames, Frames, object_array
from rlds_bridge.core.lazy_tensor import LazyTensor, is_large
from rlds_bridge.core.schema import ImageSpec, LeafSpec, Schema, TensorSpec, map_schema, value_count
from rlds_bridge.core.tree import leaves
from rlds_bridge.formats.rlds import example
from rlds_bridge.formats.rlds.columns import Column, columns
from rlds_bridge.formats.rlds.example import FeatureRange, Kind


class Record:
    """A tf.Example that lies at `offset` of `source`. Its episode points there and holds no image bytes."""

    def __init__(self, data: bytes, checksum: int, source: ByteSource, offset: int) -> None:
        self.data = data
        self.checksum = checksum
        self._source = source
        self._offset = offset
        self._features = example.scan(self.data)

    def episode(self, schema: Schema) -> Episode:
        """The values that `schema` lists. Raises a `DataError` if the record does not match it."""
        values = map_schema(lambda leaf: self._value(Column.of(leaf)), schema)
        episode = Episode(values.pop("steps"), values)
        count = len(episode)
        for key, leaf in leaves(episode.steps):
            if len(leaf) != count:
                raise DataError(f"'steps/{key}' has {len(leaf)} steps where other keys have {count}")
        return episode

    def _value(self, column: Column) -> Any:
        """One column's values, nested as its sequences are."""
        try:
            return self._nest(column, self._items(column))
        except ValueError as error:
            raise DataError(f"{column.key!r} does not match features.json: {error}") from None

    def locate(self, schema: Schema, key: str, values: NDArray[Any]) -> EncodedFrames | None:
        """The `Locator` of this record. Going by content sees through a transform's slicing and in-place edits."""
        column = next((column for column in columns(schema) if column.key == f"steps/{key}"), None)
        if column is None or len(column.lengths) != 1 or isinstance(column.spec, ImageSpec):
            return None
        spec: LeafSpec
        if values.dtype == object:
            spec = ImageSpec((None, None, None))
        elif values.dtype == column.spec.dtype and values[0].size == value_count(column.spec.shape):
            spec = replace(column.spec, shape=values.shape[1:])
        else:
            return None
        stored = self._value(column)
        steps = {_content(item): t for t, item in enumerate(stored)}
        rows = [steps.get(_content(item)) for item in values]
        located = self._step_ranges(column, spec)
        if located is None or len(located) != len(stored) or None in rows:
            return None
        return located[np.array(rows)]

    def _step_ranges(self, column: Column, spec: LeafSpec) -> EncodedFrames | None:
        """Each step's value as one range of the file. None if the values do not divide so."""
        offsets, sizes = example.ranges(self.data, self._feature(column.key, column.kind))
        if column.kind == Kind.BYTES:
            return EncodedFrames(spec, self._source, offsets + self._offset, sizes)
        per_step = value_count(spec.shape)
        if len(offsets) != 1 or not per_step:
            return None
        packed = memoryview(self.data)[offsets[0] : offsets[0] + sizes[0]]
        if column.kind == Kind.FLOATS:
            ends = np.arange(4 * per_step, len(packed) + 1, 4 * per_step)
        else:
            ends = varint.group_ends(packed, per_step)
        if not len(ends) or ends[-1] != len(packed):
            return None
        sizes = np.diff(ends, prepend=0)
        return EncodedFrames(spec, self._source, self._offset + offsets[0] + ends - sizes, sizes)

    def _lazy_tensor(self, column: Column, spec: TensorSpec) -> LazyTensor | None:
        """The column left in the file, if it has one large tensor a step."""
        if not (column.in_steps and len(column.lengths) == 1 and is_large(spec)):
            return None
        steps = self._step_ranges(column, spec)
        if steps is None:
            return None
        if len(steps):  # a schema that does not fit the data shows at once
            start = steps.offsets[0] - self._offset
            codecs.decode(spec, self.data[start : start + steps.sizes[0]])
        return LazyTensor.of(steps)

    def _feature(self, key: str, kind: Kind) -> FeatureRange:
        feature = self._features.get(key)
        if feature is None:
            raise DataError(f"the record has no {key!r}")
        if feature.kind not in (kind, Kind.EMPTY):
            raise DataError(f"expected {kind.name.lower()}, found {feature.kind.name.lower()}")
        return feature

    def _integers(self, key: str) -> NDArray[Any]:
        return example.numbers(self.data, self._feature(key, Kind.INTEGERS))

    def _items(self, column: Column) -> Any:
        """The column's values along one axis, whatever sequences they are in."""
        spec = column.spec
        key = column.values_key(column.stems[0])
        if isinstance(spec, TensorSpec) and spec.optional and key not in self._features and not column.lengths:
            return _default(spec)
        feature = self._feature(key, column.kind)
        if isinstance(spec, ImageSpec):
            offsets, sizes = example.ranges(self.data, feature)
            return EncodedFrames(spec, self._source, offsets + self._offset, sizes)
        if (lazy := self._lazy_tensor(column, spec)) is not None:
            return lazy
        if column.encoded:
            return self._encoded_tensors(column, spec, example.strings(self.data, feature))
        if spec.dtype == "string":
            flat = np.array(example.strings(self.data, feature), object)
        else:
            flat = example.numbers(self.data, feature).astype(spec.dtype)
        if None not in spec.shape:
            return flat.reshape(-1, *spec.shape)
        if column.lengths:
            raise DataError("a tensor of unknown size inside a sequence needs the encoding 'bytes' or 'zlib'")
        return flat.reshape(1, *(-1 if size is None else size for size in spec.shape))

    def _encoded_tensors(self, column: Column, spec: TensorSpec, blobs: list[bytes]) -> NDArray[Any]:
        if column.stores_shape:
            shapes = self._integers(column.values_key(column.stems[1])).reshape(-1, len(spec.shape)).tolist()
            pairs = zip(shapes, blobs, strict=True)
            return object_array([codecs.decode(replace(spec, shape=shape), blob) for shape, blob in pairs])
        tensors = [codecs.decode(spec, blob) for blob in blobs]
        if None in spec.shape:
            return object_array(tensors)
        return np.array(tensors, spec.dtype).reshape(len(blobs), *spec.shape)

    def _nest(self, column: Column, items: Any) -> Any:
        """Group a column's values into its sequences, from the innermost outwards."""
        if not column.lengths:
            if len(items) != 1:
                raise DataError(f"expected one value, found {len(items)}")
            return items if isinstance(items, Frames) else items[0]
        levels = zip(column.row_keys(column.stems[0]), column.lengths[1:], strict=True)
        for key, length in reversed(list(levels)):
            counts = self._integers(key)
            if counts.sum() != len(items) or counts.min(initial=0) < 0:
                raise DataError(f"its rows add up to {counts.sum()} values, found {len(items)}")
            if length and not isinstance(items, Frames):
                items = items.reshape(len(counts), length, *items.shape[1:])
            else:
                ends = np.cumsum(counts)
                items = object_array([items[end - count : end] for end, count in zip(ends, counts, strict=True)])
        return items


def _content(item: bytes | NDArray[Any]) -> bytes:
    return item if isinstance(item, bytes) else item.tobytes()


def _default(spec: TensorSpec) -> NDArray[Any]:
    """What TFDS puts in place of an optional value that was left out."""
    shape = (1, *(size or 0 for size in spec.shape))
    if 8 * math.prod(shape) > limits.TENSOR_BYTES:
        raise DataError(f"its default would be past the limit of {limits.TENSOR_BYTES} bytes")
    if spec.dtype == "string":
        return object_array([b""] * math.prod(shape)).reshape(shape)
    if spec.dtype == "bool":
        return np.zeros(shape, bool)
    extremes = np.finfo(spec.dtype) if spec.dtype.startswith("float") else np.iinfo(spec.dtype)
    return np.full(shape, extremes.min, spec.dtype)
