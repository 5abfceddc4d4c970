"""The files of the disk cache: a range's bytes in blocks, each followed by its checksum.

A power cut or a failing disk may leave a file of the right size and other content. Checking only the blocks that are
read costs little, where a piece holds a whole episode and a sample wants one image.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import google_crc32c

from rlds_bridge.core.errors import DataError
from rlds_bridge.core.frames import ByteRange
from rlds_bridge.storage.files import read_ranges
from rlds_bridge.storage.writing import write_all

_BLOCK = 16 << 10
_CHECKSUM = 4
_BLOCKS_PER_WRITE = 64


def piece_size(length: int) -> int:
    """The size of the file that holds `length` bytes."""
    return length + _CHECKSUM * math.ceil(length / _BLOCK)


def write_piece(descriptor: int, data: bytes) -> None:
    """Write `data` to an open file."""
    pending = bytearray()
    for start in range(0, len(data), _BLOCK):
        block = data[start : start + _BLOCK]
        pending += block + _checksum(block)
        if len(pending) >= _BLOCK * _BLOCKS_PER_WRITE:
            write_all(descriptor, pending)
            pending.clear()
    write_all(descriptor, pending)


def read_piece(path: Path, length: int, ranges: Sequence[ByteRange]) -> list[bytes]:
    """Ranges of the `length` bytes that a piece holds. Raises `DataError` if it is missing or damaged."""
    stored_ranges = []
    for offset, size in ranges:
        start = piece_size(offset - offset % _BLOCK)
        stop = piece_size(min(length, math.ceil((offset + size) / _BLOCK) * _BLOCK))
        stored_ranges.append((start, stop - start))
    chunks = read_ranges(path, stored_ranges)
    return [_checked(chunk)[offset % _BLOCK :][:size] for (offset, size), chunk in zip(ranges, chunks, strict=True)]


def _checked(stored: bytes) -> bytes:
    """The content of consecutive blocks."""
    blocks = []
    for start in range(0, len(stored), _BLOCK + _CHECKSUM):
        end = min(len(stored), start + _BLOCK + _CHECKSUM) - _CHECKSUM
        blocks.append(stored[start:end])
        if _checksum(blocks[-1]) != stored[end : end + _CHECKSUM]:
            raise DataError("a block of the piece does not match its checksum")
    return b"".join(blocks)


def _checksum(block: bytes) -> bytes:
    return google_crc32c.value(block).to_bytes(_CHECKSUM, "little")
