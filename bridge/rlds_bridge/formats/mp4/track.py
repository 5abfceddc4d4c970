"""Where each frame of an MP4 lies. Written by hand because PyAV tells that only by reading the whole file."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core import limits
from rlds_bridge.core.errors import DataError
from rlds_bridge.storage.files import Readable, read_ranges, size_of

_Numbers = NDArray[np.int64]
_CONTAINERS = (b"mdia", b"minf", b"stbl", b"edts")
_ENTRY_FIELDS = 78  # the fixed part of a visual sample entry


@dataclass(frozen=True, eq=False)
class Track:
    """Packets are numbered in the order they are stored and decoded; frames in the order they are shown."""

    entry: bytes
    """The sample entry, which configures the decoder. Tracks with equal ones can be joined."""
    offsets: _Numbers  # by packet, like the next two
    sizes: _Numbers
    frames: _Numbers
    packets: _Numbers  # by frame, like the next
    seconds: NDArray[np.float64]
    keyframes: _Numbers

    @property
    def size(self) -> tuple[int, int]:
        width, height = struct.unpack_from(">HH", self.entry, 32)
        return height, width

    def needed(self, first: int, last: int) -> range:
        """The packets that frames `first` to `last` are decoded from."""
        key = self.keyframes[max(0, int(self.keyframes.searchsorted(first, "right")) - 1)]
        return range(self.packets[key], self.packets[first : last + 1].max() + 1)

    def nearest(self, seconds: NDArray[np.float64]) -> _Numbers:
        after = self.seconds.searchsorted(seconds).clip(0, len(self.seconds) - 1)
        before = np.maximum(after - 1, 0)
        return np.where(seconds - self.seconds[before] <= self.seconds[after] - seconds, before, after)


def read_track(source: Readable) -> Track:
    """The first video track."""
    total = size_of(source)
    try:
        movie = _movie(source, total)
        top = dict(_boxes(movie))
        if b"mvex" in top:
            raise DataError("it is fragmented; `ffmpeg -i OLD -c copy NEW` mends that")
        for track in (_flattened(body) for kind, body in _boxes(movie) if kind == b"trak"):
            if bytes(track[b"hdlr"][8:12]) == b"vide":
                return _track(track, _timescale(top[b"mvhd"]), total)
        raise DataError("it has no video track")
    except (KeyError, IndexError, ValueError, StopIteration, ZeroDivisionError, struct.error) as error:
        reason = error if isinstance(error, DataError) else f"its tables are damaged: {error!r}"
        where = "The video" if isinstance(source, bytes) else source
        raise DataError(f"{where} is not a whole MP4 ({reason}). Download or restore it again.") from None


def box(kind: bytes, *parts: bytes) -> bytes:
    return struct.pack(">I4s", 8 + sum(map(len, parts)), kind) + b"".join(parts)


def _header(head: bytes | memoryview, left: int) -> tuple[bytes, int, int]:
    """A box's kind, the size of its header, and its whole size."""
    size, kind = struct.unpack_from(">I4s", head)
    skip, size = (16, struct.unpack_from(">Q", head, 8)[0]) if size == 1 else (8, size or left)
    if not skip <= size <= left:
        raise DataError(f"a box claims {size} bytes where {left} are left")
    return kind, skip, size


def _movie(source: Readable, total: int) -> memoryview:
    position = 0
    while total - position >= 16:
        kind, skip, size = _header(read_ranges(source, [(position, 16)])[0], total - position)
        if kind == b"moov":
            return memoryview(read_ranges(source, [(position + skip, size - skip)])[0])
        position += size
    raise DataError("it has no table of frames, as when its writer was killed")


def _boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    while len(data) >= 8:
        kind, skip, size = _header(data, len(data))
        yield kind, data[skip:size]
        data = data[size:]


def _flattened(data: memoryview) -> dict[bytes, memoryview]:
    found: dict[bytes, memoryview] = {}
    pending = [data]
    while pending:
        for kind, body in _boxes(pending.pop()):
            found.setdefault(kind, body)
            pending += [body] * (kind in _CONTAINERS)
    return found


def _timescale(header: memoryview) -> int:
    return struct.unpack_from(">I", header, 20 if header[0] else 12)[0]


def _table(body: memoryview, dtype: Any, width: int = 1) -> NDArray[Any]:
    (count,) = struct.unpack_from(">I", body, 4)
    return np.frombuffer(body, dtype, count * width, 8).reshape(count, width)


def _expanded(counts: NDArray[Any], values: NDArray[Any], total: int) -> _Numbers:
    if counts.sum(dtype=np.int64) != total or counts.min() < 0:
        raise DataError("its tables disagree on the number of frames")
    return values.astype(np.int64).repeat(counts)


def _track(boxes: dict[bytes, memoryview], movie_scale: int, total: int) -> Track:
    common, count = struct.unpack_from(">II", boxes[b"stsz"], 4)
    if not 0 < count <= min(total, limits.VIDEO_FRAMES):
        raise DataError(f"it claims {count} frames")
    sizes = np.full(count, common, np.int64) if common else _table(boxes[b"stsz"][4:], ">u4")[:, 0].astype(np.int64)
    chunks = (_table(boxes[b"co64"], ">i8") if b"co64" in boxes else _table(boxes[b"stco"], ">u4"))[:, 0]
    first_chunks, counts, _ = _table(boxes[b"stsc"], ">i4", 3).astype(np.int64).T
    per_chunk = _expanded(np.diff(first_chunks, append=len(chunks) + 1), counts, len(chunks))
    chunk = _expanded(per_chunk, np.arange(len(chunks)), count)
    before = np.cumsum(sizes) - sizes
    offsets = chunks[chunk] + before - before[(np.cumsum(per_chunk) - per_chunk)[chunk]]
    if offsets.min() < 0 or (offsets > total - sizes).any():
        raise DataError(f"it is truncated: frames lie past its {total} bytes")

    runs = _table(boxes[b"stts"], ">i4", 2)
    durations = _expanded(runs[:, 0], runs[:, 1], count)
    ticks = np.cumsum(durations) - durations
    if b"ctts" in boxes:
        runs = _table(boxes[b"ctts"], ">i4", 2)
        ticks += _expanded(runs[:, 0], runs[:, 1], count)
    packets = np.argsort(ticks, kind="stable")
    frames = np.empty_like(packets)
    frames[packets] = np.arange(count)
    scale = _timescale(boxes[b"mdhd"])
    seconds = ticks[packets] * (1 / scale) + _shift(boxes.get(b"elst"), scale, movie_scale)
    keys = frames[_table(boxes[b"stss"], ">i4")[:, 0] - 1] if b"stss" in boxes else frames
    keyframes = np.sort(keys) if len(keys) else frames[:1]
    return Track(_entry(boxes[b"stsd"]), offsets, sizes, frames, packets, seconds, keyframes)


def _shift(edits: memoryview | None, scale: int, movie_scale: int) -> float:
    """What the edit list adds to every time: any pause at the start, less the media time shown first."""
    shift = 0.0
    if edits is not None:
        for duration, start, _ in struct.iter_unpack(">QqI" if edits[0] else ">IiI", edits[8:]):
            if start >= 0:
                return shift - start / scale
            shift += duration / movie_scale
    return shift


def _entry(descriptions: memoryview) -> bytes:
    if struct.unpack_from(">I", descriptions, 4) != (1,):
        raise DataError("its codec changes on the way")
    kind, body = next(_boxes(descriptions[8:]))
    fields = struct.unpack_from(f"{_ENTRY_FIELDS}s", body)[0]
    # The bit rate is the one part that differs between files of the same encoder.
    return box(
        kind, fields, *(box(name, bytes(part)) for name, part in _boxes(body[_ENTRY_FIELDS:]) if name != b"btrt")
    )
