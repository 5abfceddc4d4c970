"""The tf.Example wire format. Written by hand because protobuf gives values but not their offsets."""

import enum
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core import limits, varint
from rlds_bridge.core.errors import DataError

MAX_BYTES = limits.RECORD_BYTES
_VARINT = 0
_FIXED64 = 1
_DELIMITED = 2
_FIXED32 = 5
_MAP_KEY = 1  # the field numbers in an entry of the map of features
_MAP_VALUE = 2
_MALFORMED = "the record is not a well-formed tf.Example"


class Kind(enum.IntEnum):
    """The lists a feature can be, by field number."""

    EMPTY = 0
    BYTES = 1
    FLOATS = 2
    INTEGERS = 3


class FeatureRange(NamedTuple):
    """A list of values, as the range of the record that holds it."""

    kind: Kind = Kind.EMPTY
    start: int = 0
    end: int = 0


def scan(record: bytes) -> dict[str, FeatureRange]:
    """Locate every feature without reading its values."""
    features = {}
    for start, end in _first_fields(record, 0, len(record)):
        for entry in _first_fields(record, start, end):
            key = ""
            feature = FeatureRange()
            for number, low, high in _fields(record, *entry):
                if number == _MAP_KEY:
                    key = record[low:high].decode(errors="replace")
                elif number == _MAP_VALUE:
                    for kind, first, last in _fields(record, low, high):
                        if Kind.BYTES <= kind <= Kind.INTEGERS:
                            feature = FeatureRange(Kind(kind), first, last)
            features[key] = feature
    return features


def ranges(record: bytes, feature: FeatureRange) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The offsets and sizes of a list's byte strings, or of its runs of packed numbers."""
    bounds = np.array(_first_fields(record, feature.start, feature.end), np.int64).reshape(-1, 2)
    return bounds[:, 0], bounds[:, 1] - bounds[:, 0]


def strings(record: bytes, feature: FeatureRange) -> list[bytes]:
    """The values of a list of byte strings."""
    return [record[start:end] for start, end in _first_fields(record, feature.start, feature.end)]


def numbers(record: bytes, feature: FeatureRange) -> NDArray[np.float32] | NDArray[np.int64]:
    """The values of a list of floats or of integers."""
    packed = b"".join(strings(record, feature))  # unpacked numbers are runs of one
    if feature.kind != Kind.FLOATS:
        return varint.decode(packed)
    if len(packed) % 4:
        raise DataError(_MALFORMED)
    return np.frombuffer(packed, "<f4")


def tag(number: int, size: int) -> bytes:
    """What precedes `size` bytes of the length-delimited field `number`."""
    return bytes([number << 3 | _DELIMITED]) + varint.encode_one(size)


def entry_head(key: str, kind: Kind, size: int) -> bytes:
    """What precedes a feature's values: `size` bytes of packed numbers, or of tagged byte strings."""
    head = tag(1, size) if kind != Kind.BYTES and size else b""
    return _entry_head(key, tag(kind, len(head) + size) + head, size)


def rekeyed(record: bytes, keys: Mapping[str, str | None]) -> list[bytes]:
    """The record's chunks with these features renamed, or dropped for None."""
    chunks = []
    for key, (kind, start, end) in scan(record).items():
        if (new := keys.get(key, key)) is not None:
            chunks += [_entry_head(new, tag(kind, end - start) if kind else b"", end - start), record[start:end]]
    return [tag(1, sum(map(len, chunks))), *chunks]


def with_features(record: bytes, features: Iterable[tuple[str, Kind, bytes]]) -> list[bytes]:
    """The record's chunks with these features, each a key, a kind and its values, in place of those it had."""
    new = list(features)
    chunks = rekeyed(record, {key: None for key, _, _ in new})[1:]
    for key, kind, body in new:
        chunks += [entry_head(key, kind, len(body)), body]
    return [tag(1, sum(map(len, chunks))), *chunks]


def _entry_head(key: str, list_head: bytes, size: int) -> bytes:
    name = key.encode()
    head = tag(_MAP_KEY, len(name)) + name + tag(_MAP_VALUE, len(list_head) + size) + list_head
    return tag(1, len(head) + size) + head


def _first_fields(record: bytes, start: int, end: int) -> list[tuple[int, int]]:
    """The range of each value of field 1, which is the only field of an Example, of its Features and of a list."""
    return [(low, high) for number, low, high in _fields(record, start, end) if number == 1]


def _fields(record: bytes, position: int, end: int) -> Iterator[tuple[int, int, int]]:
    """The number and the range of the value of each field of a message."""
    while position < end:
        key, position = _varint(record, position, end)
        wire = key & 7
        if wire == _DELIMITED:
            size, position = _varint(record, position, end)
        elif wire == _VARINT:
            size = _varint(record, position, end)[1] - position
        elif wire in (_FIXED32, _FIXED64):
            size = 4 if wire == _FIXED32 else 8
        else:
            raise DataError(_MALFORMED)
        if position + size > end:
            raise DataError(_MALFORMED)
        yield key >> 3, position, position + size
        position += size


def _varint(record: bytes, position: int, end: int) -> tuple[int, int]:
    value = shift = 0
    while position < end and shift < 64:
        byte = record[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
        shift += 7
    raise DataError(_MALFORMED)
