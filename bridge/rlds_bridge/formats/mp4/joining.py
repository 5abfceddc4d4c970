"""Joining stretches of MP4s into a new one, by copying their bytes under a new table of frames.

Every time here is a whole number of frames, so no rounding builds up however long a file grows.
"""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.formats.mp4.track import Track, box
from rlds_bridge.storage.files import Readable
from rlds_bridge.storage.writing import copy_ranges

_UPRIGHT = struct.pack(">9i", 1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)
_FILE_TYPE = box(b"ftyp", b"isom", struct.pack(">I", 512), b"isomiso2mp41")
_LEAST_TIMESCALE = 10_000  # LeRobot seeks to one tick before a frame


@dataclass(frozen=True, eq=False)
class Clip:
    """Some frames of a video, with those around them that they are decoded from."""

    source: Readable
    entry: bytes
    offsets: NDArray[np.int64]  # by packet, like the next three
    sizes: NDArray[np.int64]
    frames: NDArray[np.int64]
    is_key: NDArray[np.bool_]
    lead: int
    """How many frames are shown before the first that was asked for."""

    @classmethod
    def of(cls, source: Readable, track: Track, first: int, count: int) -> "Clip":
        needed = track.needed(first, first + count - 1)
        offsets, sizes, shown = (
            a[needed.start : needed.stop].copy() for a in (track.offsets, track.sizes, track.frames)
        )
        is_key = track.keyframes[track.keyframes.searchsorted(shown).clip(0, len(track.keyframes) - 1)] == shown
        return cls(source, track.entry, offsets, sizes, shown.argsort().argsort(), is_key, int((shown < first).sum()))

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def size(self) -> int:
        return int(self.sizes.sum())

    def ranges(self) -> Iterator[tuple[int, int]]:
        """Its bytes, in as few runs as they lie in."""
        ends = self.offsets + self.sizes
        breaks = np.flatnonzero(self.offsets[1:] != ends[:-1])
        starts = self.offsets[np.append(0, breaks + 1)]
        stops = ends[np.append(breaks, -1)]
        return zip(starts.tolist(), (stops - starts).tolist(), strict=True)


def write_joined(path: Path, clips: Sequence[Clip], fps: Fraction) -> None:
    """The clips must have the same `entry`. The table comes first, so that the file plays while it downloads."""
    head = _FILE_TYPE + _movie(clips, fps, 0)
    head = _FILE_TYPE + _movie(clips, fps, len(head) + 16)
    with path.open("wb", buffering=0) as file:
        data_header = struct.pack(">I4sQ", 1, b"mdat", 16 + sum(clip.size for clip in clips))
        copy_ranges(head + data_header, [(0, len(head) + 16)], file.fileno())
        for clip in clips:
            copy_ranges(clip.source, clip.ranges(), file.fileno())


def describing(entry: bytes) -> bytes:
    """An MP4 with no picture in it, from which FFmpeg can tell how to decode tracks with this entry."""
    zero = np.zeros(1, np.int64)
    return _FILE_TYPE + _movie([Clip(b"", entry, zero, zero, zero, zero == 0, 0)], Fraction(1), 0)


def _table(kind: bytes, *columns: Any, dtype: str = ">u4") -> bytes:
    rows = np.column_stack(columns).astype(dtype)
    return box(kind, struct.pack(">II", 0, len(rows)), rows.tobytes())


def _movie(clips: Sequence[Clip], fps: Fraction, data_start: int) -> bytes:
    factor = -(-_LEAST_TIMESCALE // fps.numerator)
    scale = fps.numerator * factor
    tick = fps.denominator * factor
    sizes = np.concatenate([clip.sizes for clip in clips])
    # A frame stored after one that it is shown before needs every frame shown that much later.
    ahead = np.concatenate([clip.frames - np.arange(len(clip)) for clip in clips])
    delay = -int(ahead.min())
    duration = len(sizes) * tick
    samples = box(
        b"stbl",
        box(b"stsd", struct.pack(">II", 0, 1), clips[0].entry),
        _table(b"stts", [len(sizes)], [tick]),
        _table(b"ctts", np.ones_like(ahead), (ahead + delay) * tick) if delay else b"",
        _table(b"stss", np.flatnonzero(np.concatenate([clip.is_key for clip in clips])) + 1),
        _table(b"stsc", np.arange(len(clips)) + 1, [len(clip) for clip in clips], [1] * len(clips)),
        box(b"stsz", struct.pack(">III", 0, 0, len(sizes)), sizes.astype(">u4").tobytes()),
        _table(b"co64", data_start + np.cumsum([0, *(clip.size for clip in clips[:-1])]), dtype=">u8"),
    )
    here = box(b"dinf", box(b"dref", struct.pack(">II", 0, 1), box(b"url ", struct.pack(">I", 1))))
    clock = struct.pack(">B19xIQ", 1, scale, duration)
    media = box(
        b"mdia",
        box(b"mdhd", clock, struct.pack(">H2x", 0x55C4)),  # language: undetermined
        box(b"hdlr", struct.pack(">8x4s12x", b"vide"), b"VideoHandler\0"),
        box(b"minf", box(b"vmhd", struct.pack(">I8x", 1)), here, samples),
    )
    width, height = struct.unpack_from(">HH", clips[0].entry, 32)
    header = (
        struct.pack(">B2xB16xI4xQ16x", 1, 3, 1, duration) + _UPRIGHT + struct.pack(">II", width << 16, height << 16)
    )
    edits = box(b"edts", box(b"elst", struct.pack(">B3xIQqI", 1, 1, duration, delay * tick, 1 << 16)))
    playback = struct.pack(">IH10x", 1 << 16, 1 << 8) + _UPRIGHT + struct.pack(">24xI", 2)
    return box(b"moov", box(b"mvhd", clock, playback), box(b"trak", box(b"tkhd", header), edits, media))
