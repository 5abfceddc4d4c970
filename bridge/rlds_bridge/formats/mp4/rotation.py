"""The rotation that a video is tagged with, as by a phone.

An MP4 states it in the track's header. We keep it in a box of our own at the end of the sample entry, so that it goes
wherever the entry does, and so that videos that are turned differently are never joined. No file gets that box.
"""

import math
import struct
from typing import NamedTuple

_ONE = 1 << 16  # in 16.16 fixed point
_MATRIX = struct.Struct(">2i4x2i")  # the start of a display matrix
_BOX = struct.Struct(">I4s4i")
_BOX_START = struct.pack(">I4s", _BOX.size, b"turn")


class Rotation(NamedTuple):
    """The part of a display matrix that turns and flips, under the names of ISO/IEC 14496-12, §6.2.2."""

    a: int = _ONE
    b: int = 0
    c: int = 0
    d: int = _ONE

    @classmethod
    def from_matrix(cls, header: memoryview, offset: int) -> "Rotation":
        return cls(*_MATRIX.unpack_from(header, offset))

    @property
    def quarter_turns(self) -> int:
        """Anticlockwise. As in TorchCodec, the angle is rounded, and a mirror image is not flipped."""
        x_scale = math.hypot(self.a, self.c)
        y_scale = math.hypot(self.b, self.d)
        if not (x_scale and y_scale):
            return 0
        return round(-math.atan2(self.b / y_scale, self.a / x_scale) / (math.pi / 2)) % 4

    def then(self, other: "Rotation") -> "Rotation":
        """This rotation, followed by another."""
        return Rotation(
            (self.a * other.a + self.b * other.c) // _ONE,
            (self.a * other.b + self.b * other.d) // _ONE,
            (self.c * other.a + self.d * other.c) // _ONE,
            (self.c * other.b + self.d * other.d) // _ONE,
        )

    def matrix(self) -> bytes:
        """The whole display matrix. Its last column is in 2.30 fixed point."""
        return struct.pack(">9i", self.a, self.b, 0, self.c, self.d, 0, 0, 0, 1 << 30)


def with_rotation(entry: bytes, rotation: Rotation) -> bytes:
    """A sample entry as stored, and its track's rotation, as one entry."""
    return entry if rotation == Rotation() else entry + _BOX.pack(_BOX.size, b"turn", *rotation)


def split_rotation(entry: bytes) -> tuple[bytes, Rotation]:
    """The inverse of `with_rotation`."""
    last = entry[-_BOX.size :]
    if not last.startswith(_BOX_START):
        return entry, Rotation()
    return entry[: -_BOX.size], Rotation(*_BOX.unpack(last)[2:])
