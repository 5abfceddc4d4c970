"""Protobuf's variable-length integers, an array at a time."""

import math

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import DataError

_LONGEST = 10
_BLOCK_BYTES = 1 << 20


def encode_one(value: int) -> bytes:
    """The bytes of one integer that is not negative."""
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def encode(values: NDArray[np.int64]) -> bytes:
    """The bytes of these integers, end to end."""
    unsigned = values.ravel().view(np.uint64)
    width = max(1, math.ceil(int(unsigned.max(initial=0)).bit_length() / 7))
    rest = unsigned[:, None] >> np.arange(0, 7 * width, 7, dtype=np.uint64)
    groups = (rest & np.uint64(0x7F)).astype(np.uint8)
    groups[rest > 0x7F] |= 0x80
    used = rest > 0
    used[:, 0] = True
    return groups[used].tobytes()


def ends(data: bytes | memoryview) -> NDArray[np.intp]:
    """The offset just past each integer."""
    return np.flatnonzero(np.frombuffer(data, np.uint8) < 0x80) + 1


def group_ends(data: bytes | memoryview, group_size: int) -> NDArray[np.intp]:
    """The offset just past every `group_size` integers, found with little memory."""
    found = [np.empty(0, np.intp)]
    count = 0
    for start in range(0, len(data), _BLOCK_BYTES):
        stops = ends(data[start : start + _BLOCK_BYTES])
        found.append(start + stops[(-count - 1) % group_size :: group_size])
        count += len(stops)
    return np.concatenate(found)


def decode(data: bytes | memoryview) -> NDArray[np.int64]:
    """The integers in these bytes."""
    raw = np.frombuffer(data, np.uint8)
    if raw.max(initial=0) < 0x80:
        return raw.astype(np.int64)
    stops = ends(data)
    widths = np.diff(stops, prepend=0)
    if raw[-1] >= 0x80 or widths.max() > _LONGEST:
        raise DataError("a list of integers is malformed")
    starts = stops - widths
    values = (raw[starts] & 0x7F).astype(np.uint64)
    for byte in range(1, widths.max()):
        longer = np.flatnonzero(widths > byte)
        values[longer] |= (raw[starts[longer] + byte] & 0x7F).astype(np.uint64) << np.uint64(7 * byte)
    return values.view(np.int64)
