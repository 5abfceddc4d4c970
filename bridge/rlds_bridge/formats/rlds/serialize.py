"""An `Episode` turned into the bytes of a tf.Example."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rlds_bridge.core import codecs, limits, varint
from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import DataError, choices
from rlds_bridge.core.frames import is_images
from rlds_bridge.core.lazy_tensor import LazyTensor
from rlds_bridge.core.schema import ImageSpec, LeafSpec, TensorSpec
from rlds_bridge.core.spec_inference import as_encoded_image, conform
from rlds_bridge.core.tree import flatten
from rlds_bridge.formats.rlds import example
from rlds_bridge.formats.rlds.columns import Column
from rlds_bridge.formats.rlds.example import Kind

EncodedFeature = tuple[str, Kind, bytes]
"""A feature's key, its kind and some of its values. The bytes of those with one key can be joined."""


def serialize(episode: Episode, columns: Sequence[Column]) -> list[bytes]:
    """An episode's tf.Example, in chunks that are to be joined."""
    values = flatten({**episode.metadata, "steps": episode.steps})
    keys = [column.key for column in columns]
    if unknown := sorted(values.keys() - keys):
        raise DataError(f"{unknown[0]!r} is not in the schema. {choices(unknown[0], keys)}")
    chunks = []
    for column in columns:
        try:
            if column.key not in values:
                raise DataError("the schema has this key, but the episode does not")
            value = values[column.key]
            if column.in_steps and _length(value) != len(episode):
                raise DataError(f"expected {len(episode)} steps like the other keys, found {len(value)}")
            for key, kind, body in encode_features(column, value):
                chunks += [example.entry_head(key, kind, len(body)), body]
        except DataError as error:
            raise type(error)(f"{column.key!r}: {error}.") from None
    size = sum(map(len, chunks))
    if size > example.MAX_BYTES - 16:
        raise DataError(f"it takes {size} bytes, past protobuf's 2 GB limit. Split it, or store images as JPEG.")
    return [example.tag(1, size), *chunks]


def encode_features(column: Column, value: Any) -> Iterator[EncodedFeature]:
    """The features that hold `value`, which has one axis for each sequence around the column."""
    if isinstance(value, LazyTensor) and column.lengths == (None,) and not column.stores_shape:
        # One step at a time, so that memory holds only what is encoded.
        yield column.key, column.kind, b"".join(_body(column, [conform(column.spec, step)]) for step in value)
        return
    items = [value]
    counts = []
    for length in column.lengths:
        counts.append([_length(item) for item in items])
        if length and set(counts[-1]) - {length}:
            raise DataError(f"expected sequences of {length}, found lengths {sorted(set(counts[-1]))}")
        items = [child for item in items for child in _children(column, item)]
    if not column.lengths and is_images(value):
        items = _children(column, value)
    items = [storable(column.spec, item) for item in items]
    yield column.values_key(column.stems[0]), column.kind, _body(column, items)
    if column.stores_shape:
        shapes = np.array([item.shape for item in items], np.int64)
        yield column.values_key(column.stems[1]), Kind.INTEGERS, varint.encode(shapes)
    for stem in column.stems:
        for key, lengths in zip(column.row_keys(stem), counts[1:], strict=True):
            yield key, Kind.INTEGERS, varint.encode(np.array(lengths, np.int64))


def storable(spec: LeafSpec, value: Any) -> Any:
    """One value as an array of the spec's type or, for an image that is encoded already, as its bytes."""
    if not isinstance(spec, ImageSpec):
        return conform(spec, value)
    if (data := as_encoded_image(value)) is not None:
        return data
    if not isinstance(value, bytes):
        pixels = conform(spec, value)
        limits.check_pixels(*pixels.shape[:2])
        if not pixels.size or (spec.format == "jpeg" and max(pixels.shape) > limits.JPEG_SIDE):
            raise DataError(f"an image of shape {pixels.shape} cannot be a {spec.format.upper()}")
        return pixels
    if value:
        raise DataError(f"expected pixels or the bytes of a JPEG or PNG, found {value!r:.40}")
    return value


def unreadable(column: Column) -> str | None:
    """Why TFDS could not read this column back, if it could not."""
    spec = column.spec
    if len(column.lengths) > 1 and any(column.lengths):
        return f"{column.key!r} nests sequences, so none can have a fixed length. Use a TensorSpec, or length=None."
    is_flat_list = isinstance(spec, TensorSpec) and not column.encoded
    if is_flat_list and None in spec.shape and (column.lengths or column.stores_shape):
        return f"{column.key!r} has shape {spec.shape}, which needs the encoding 'bytes' or 'zlib'."
    return None


def _length(value: Any) -> int:
    if isinstance(value, str | bytes) or not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0:
        raise DataError(f"expected a sequence, found {value!r:.80}")
    return len(value)


def _children(column: Column, sequence: Any) -> list[Any]:
    if is_images(sequence) and sequence.spec == column.spec:
        # Encoding a JPEG again would lose quality. LeRobot's TIFFs are nothing that TFDS reads.
        return [codecs.decode(column.spec, data) if codecs.is_tiff(data) else data for data in sequence.all_encoded()]
    return list(sequence)


def _body(column: Column, items: list[Any]) -> bytes:
    if column.kind == Kind.BYTES:
        if column.encoded:
            strings = [item if isinstance(item, bytes) else codecs.encode(column.spec, item) for item in items]
        else:
            strings = [string for item in items for string in item.flat]
        return b"".join(part for string in strings for part in (example.tag(1, len(string)), string))
    if column.kind == Kind.FLOATS:
        return np.array(items, "<f4").tobytes()
    return varint.encode(np.array(items, column.spec.dtype).astype(np.int64))
