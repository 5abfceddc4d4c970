"""TFRecord framing: length, CRC of the length, payload, CRC of the payload."""

import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import google_crc32c

from rlds_bridge.errors import DataError
from rlds_bridge.storage.files import read_ranges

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
        return self.offset + self.size + _FOOTER.size


def _masked(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def spans(path: Path) -> Iterator[Span]:
    """Walk the headers. Raises at the first record that is cut short or whose header is damaged."""
    with path.open("rb", buffering=0) as file:
        total, position = os.fstat(file.fileno()).st_size, 0
        while position < total:
            header = os.pread(file.fileno(), _HEADER.size, position)
            if len(header) < _HEADER.size:
                raise Truncated(f"the file is truncated: it ends at byte {total}, inside the record's header")
            size, crc = _HEADER.unpack(header)
            if crc != _masked(google_crc32c.value(header[:8])):
                raise DataError(f"the header at byte {position} is corrupt (its checksum does not match)")
            span = Span(position + _HEADER.size, size)
            if span.end > total:
                raise Truncated(f"the file is truncated: expected at least {span.end} bytes, found {total}")
            yield span
            position = span.end


def read(path: Path, span: Span) -> tuple[bytes, int]:
    """A record's payload, checked, and its checksum."""
    payload, footer = read_ranges(path, [span, (span.offset + span.size, _FOOTER.size)])
    (crc,) = _FOOTER.unpack(footer)
    if crc != _masked(google_crc32c.value(payload)):
        raise DataError(f"the {span.size} bytes at offset {span.offset} are corrupt (checksum mismatch)")
    return payload, crc


def frame(size: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The bytes of one record, whose payload of `size` bytes arrives in pieces."""
    yield _HEADER.pack(size, _masked(google_crc32c.value(struct.pack("<Q", size))))
    crc = 0
    for chunk in chunks:
        crc = google_crc32c.extend(crc, chunk)
        yield chunk
    yield _FOOTER.pack(_masked(crc))
