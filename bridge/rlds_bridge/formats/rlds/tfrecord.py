"""TFRecord framing: length, CRC of the length, payload, CRC of the payload."""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core import limits
from rlds_bridge.core.errors import DataError
from rlds_bridge.storage.files import Location, read_ranges, size_of
from rlds_bridge.storage.streaming import FileStream

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
FRAMING = _HEADER.size + _FOOTER.size


class Truncated(DataError):
    """The file ends inside a record, as it does when its writer was killed."""


class Span(NamedTuple):
    """Where a record's payload lies in its file."""

    offset: int
    size: int

    @property
    def end(self) -> int:
        """Where the next record starts."""
        return self.offset + self.size + _FOOTER.size


def _masked(crc: int) -> int:
    """A checksum as TFRecord stores it."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def spans(path: Location) -> Iterator[Span]:
    """Each record's payload, from the headers. Raises at the first that is cut short or damaged."""
    total = size_of(path)
    position = 0
    while position < total:
        span = span_at(path, position, total)
        yield span
        position = span.end


def span_at(path: Location, position: int, total: int) -> Span:
    """The payload of the record whose header is at `position`, in a file of `total` bytes."""
    if total - position < _HEADER.size:
        raise Truncated(f"the file is truncated: it ends at byte {total}, inside the record's header")
    (header,) = read_ranges(path, [(position, _HEADER.size)])
    span = Span(position + _HEADER.size, _payload_size(header, position))
    if span.end > total:
        raise Truncated(f"the file is truncated: expected at least {span.end} bytes, found {total}")
    return span


def stream_record(stream: FileStream) -> Iterator[bytes | NDArray[np.uint8]]:
    """The next record, checked as it passes: its header, the pieces of its payload, and its footer."""
    position = stream.position
    header = stream.read(_HEADER.size)
    size = _payload_size(header, position)
    yield header
    crc = 0
    for piece in stream.pieces(size):
        crc = google_crc32c.extend(crc, piece)
        yield piece
    footer = stream.read(_FOOTER.size)
    if footer != _FOOTER.pack(_masked(crc)):
        raise DataError(f"the record at byte {position} is corrupt (checksum mismatch)")
    yield footer


def _payload_size(header: bytes, position: int) -> int:
    size, crc = _HEADER.unpack(header)
    if crc != _masked(google_crc32c.value(header[:8])):
        raise DataError(f"the header at byte {position} is corrupt (its checksum does not match)")
    if size > limits.RECORD_BYTES:
        raise DataError(f"the record at byte {position} claims {size} bytes, past the limit of {limits.RECORD_BYTES}")
    return size


def read(path: Location, span: Span) -> tuple[bytes, int]:
    """A record's payload, checked, and its checksum."""
    payload, footer = read_ranges(path, [span, (span.offset + span.size, _FOOTER.size)])
    (crc,) = _FOOTER.unpack(footer)
    if crc != _masked(google_crc32c.value(payload)):
        raise DataError(f"the {span.size} bytes at offset {span.offset} are corrupt (checksum mismatch)")
    return payload, crc


def stored_checksum(path: Location, span: Span) -> int:
    """The checksum that follows a record's payload, which is not read."""
    (footer,) = read_ranges(path, [(span.offset + span.size, _FOOTER.size)])
    return _FOOTER.unpack(footer)[0]


def frame(size: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The bytes of one record, whose payload of `size` bytes arrives in chunks."""
    yield _HEADER.pack(size, _masked(google_crc32c.value(struct.pack("<Q", size))))
    crc = 0
    for chunk in chunks:
        crc = google_crc32c.extend(crc, chunk)
        yield chunk
    yield _FOOTER.pack(_masked(crc))
