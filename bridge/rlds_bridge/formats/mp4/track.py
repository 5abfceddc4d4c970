"""Where each frame of an MP4 lies. Written by hand because PyAV tells that only by reading the whole file.

Boxes and their fields have the names that ISO/IEC 14496-12, the ISO base media file format, gives them.
A "sample" there is a packet here.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rlds_bridge.core import limits
from rlds_bridge.core.errors import DataError
from rlds_bridge.formats.mp4.rotation import Rotation, split_rotation, with_rotation
from rlds_bridge.storage.files import Readable, read_ranges, size_of

_IntArray = NDArray[np.int64]
_Boxes = dict[bytes, memoryview]
_CONTAINERS = (b"mdia", b"minf", b"stbl", b"edts")

_BOX = struct.Struct(">I4s")  # size, type
_LARGE_BOX = struct.Struct(">I4sQ")  # 1, type, largesize
# The bodies of full boxes, which start with a version of one byte and flags of three.
_ENTRY_COUNT = struct.Struct(">4xI")  # every table's
_HANDLER_TYPE = struct.Struct(">8x4s")  # hdlr
_SAMPLE_SIZE_AND_COUNT = struct.Struct(">4xII")  # stsz
_TIMESCALE_V0 = struct.Struct(">12xI")  # mvhd and mdhd, after the times of creation and modification
_TIMESCALE_V1 = struct.Struct(">20xI")
_MOVIE_MATRIX_AT = (36, 48)  # mvhd, by version
_TRACK_MATRIX_AT = (40, 52)  # tkhd
_EDIT_V0 = struct.Struct(">Ii4x")  # elst: segment_duration, media_time
_EDIT_V1 = struct.Struct(">Qq4x")
_SAMPLE_TO_CHUNK = np.dtype([("first_chunk", ">i4"), ("samples_per_chunk", ">i4"), ("description_index", ">i4")])
_TIME_RUN = np.dtype([("sample_count", ">i4"), ("ticks", ">i4")])  # stts: sample_delta; ctts: sample_offset
_WIDTH_AND_HEIGHT = struct.Struct(">32xHH")  # in a whole VisualSampleEntry
_VISUAL_FIELDS = struct.Struct("78s")  # the body of a VisualSampleEntry, up to the boxes inside it


@dataclass(frozen=True, eq=False)
class Track:
    """The table of a video's frames.

    Packets are numbered in the order in which they are stored and decoded, and frames as they are shown.
    """

    entry: bytes
    """The sample entry, which configures the decoder, with any rotation. Tracks with equal ones can be joined."""
    offsets: _IntArray
    """Each packet's place in the file."""
    sizes: _IntArray
    """Each packet's bytes."""
    frames: _IntArray
    """Each packet's frame."""
    packets: _IntArray
    """Each frame's packet."""
    seconds: NDArray[np.float64]
    """When each frame is shown."""
    keyframes: _IntArray
    """The frames at which decoding can start, sorted."""
    unreachable: _IntArray
    """The frames for which FFmpeg, which seeks by the times of decoding, lands on a keyframe that is shown later."""

    @property
    def size(self) -> tuple[int, int]:
        """The height and width of a frame, once it is rotated."""
        return frame_size(self.entry)

    def key_before(self, frame: int) -> int:
        """The place in `keyframes` of the one that a frame is decoded from."""
        return max(0, int(self.keyframes.searchsorted(frame, "right")) - 1)

    def needed(self, first: int, last: int) -> range:
        """The packets that frames `first` to `last` are decoded from."""
        keyframe = self.keyframes[self.key_before(first)]
        return range(self.packets[keyframe], self.packets[first : last + 1].max() + 1)

    def nearest(self, seconds: NDArray[np.float64]) -> _IntArray:
        """The frame that is shown nearest to each of these times."""
        after = self.seconds.searchsorted(seconds).clip(0, len(self.seconds) - 1)
        before = np.maximum(after - 1, 0)
        return np.where(seconds - self.seconds[before] <= self.seconds[after] - seconds, before, after)


def read_track(source: Readable) -> Track:
    """The first video track of an MP4."""
    file_size = size_of(source)
    try:
        movie = _read_movie_box(source, file_size)
        top = dict(_children(movie))
        if b"mvex" in top:
            raise DataError("it is fragmented; `ffmpeg -i OLD -c copy NEW` fixes that")
        for boxes in (_descendants(body) for kind, body in _children(movie) if kind == b"trak"):
            if _HANDLER_TYPE.unpack_from(boxes[b"hdlr"]) == (b"vide",):
                return _track(boxes, top[b"mvhd"], file_size)
        raise DataError("it has no video track")
    except (KeyError, IndexError, ValueError, StopIteration, ZeroDivisionError, struct.error) as error:
        reason = error if isinstance(error, DataError) else f"its tables are damaged: {error!r}"
        where = "The video" if isinstance(source, bytes) else source
        raise DataError(f"{where} is not a whole MP4 ({reason}). Download or restore it again.") from None


def frame_size(entry: bytes) -> tuple[int, int]:
    """The height and width of the frames that a sample entry is for, once they are rotated."""
    width, height = _WIDTH_AND_HEIGHT.unpack_from(entry)
    _, rotation = split_rotation(entry)
    return (width, height) if rotation.quarter_turns % 2 else (height, width)


def entry_boxes(entry: bytes) -> dict[bytes, memoryview]:
    """The body of each box inside a sample entry, by its type."""
    return dict(_children(memoryview(entry)[_BOX.size + _VISUAL_FIELDS.size :]))


def box(kind: bytes, *parts: bytes) -> bytes:
    """The bytes of a box of this type, whose body is `parts`."""
    return _BOX.pack(_BOX.size + sum(map(len, parts)), kind) + b"".join(parts)


class _BoxHeader(NamedTuple):
    kind: bytes
    header_size: int
    size: int
    """Of the whole box."""


def _box_header(start: bytes | memoryview, bytes_left: int) -> _BoxHeader:
    size, kind = _BOX.unpack_from(start)
    if size == 1:
        header = _BoxHeader(kind, _LARGE_BOX.size, _LARGE_BOX.unpack_from(start)[2])
    else:
        header = _BoxHeader(kind, _BOX.size, size or bytes_left)  # 0 means up to the end
    if not header.header_size <= header.size <= bytes_left:
        raise DataError(f"a box claims {header.size} bytes where {bytes_left} are left")
    return header


def _read_movie_box(source: Readable, file_size: int) -> memoryview:
    """The body of `moov`, found without reading the frames that may come before it."""
    position = 0
    while file_size - position >= _LARGE_BOX.size:
        (start,) = read_ranges(source, [(position, _LARGE_BOX.size)])
        kind, header_size, size = _box_header(start, file_size - position)
        if kind == b"moov":
            (body,) = read_ranges(source, [(position + header_size, size - header_size)])
            return memoryview(body)
        position += size
    raise DataError("it has no table of frames, as when its writer was killed")


def _children(body: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """The type and body of each box in a container."""
    while len(body) >= _BOX.size:
        kind, header_size, size = _box_header(body, len(body))
        yield kind, body[header_size:size]
        body = body[size:]


def _descendants(track: memoryview) -> _Boxes:
    """The body of the first box of each type, at any depth of a `trak`."""
    found: _Boxes = {}
    pending = [track]
    while pending:
        for kind, body in _children(pending.pop()):
            found.setdefault(kind, body)
            if kind in _CONTAINERS:
                pending.append(body)
    return found


def _track(boxes: _Boxes, movie_header: memoryview, file_size: int) -> Track:
    sizes = _packet_sizes(boxes[b"stsz"], file_size)
    offsets = _packet_offsets(boxes, sizes)
    if offsets.min() < 0 or (offsets > file_size - sizes).any():
        raise DataError(f"it is truncated: frames lie past its {file_size} bytes")
    decoding_ticks, ticks = _times(boxes, len(sizes))
    packets = np.argsort(ticks, kind="stable")
    frames = np.empty_like(packets)
    frames[packets] = np.arange(len(packets))
    timescale = _timescale(boxes[b"mdhd"])
    shift = _edit_shift(boxes.get(b"elst"), timescale, _timescale(movie_header))
    seconds = ticks[packets] * (1 / timescale) + shift
    # Without a table of sync samples, every frame is one.
    sync_frames = frames[_table(boxes[b"stss"], ">i4") - 1] if b"stss" in boxes else frames
    keyframes = np.sort(sync_frames) if len(sync_frames) else frames[:1]
    unreachable = np.empty(0, np.int64)
    if b"ctts" in boxes:
        landings = decoding_ticks[packets[keyframes]].searchsorted(ticks[packets] - ticks.min(), "right") - 1
        unreachable = np.flatnonzero(keyframes[np.maximum(landings, 0)] > np.arange(len(frames)))
    rotation = _rotation(boxes[b"tkhd"], _TRACK_MATRIX_AT).then(_rotation(movie_header, _MOVIE_MATRIX_AT))
    entry = with_rotation(_sample_entry(boxes[b"stsd"]), rotation)
    return Track(entry, offsets, sizes, frames, packets, seconds, keyframes, unreachable)


def _rotation(header: memoryview, offset_by_version: tuple[int, int]) -> Rotation:
    return Rotation.from_matrix(header, offset_by_version[header[0]])


def _packet_sizes(stsz: memoryview, file_size: int) -> _IntArray:
    common_size, count = _SAMPLE_SIZE_AND_COUNT.unpack_from(stsz)
    if not 0 < count <= min(file_size, limits.VIDEO_FRAMES):
        raise DataError(f"it claims {count} frames")
    if common_size:
        return np.full(count, common_size, np.int64)
    return np.frombuffer(stsz, ">u4", count, _SAMPLE_SIZE_AND_COUNT.size).astype(np.int64)


def _packet_offsets(boxes: _Boxes, sizes: _IntArray) -> _IntArray:
    """Packets lie end to end in chunks, and only a chunk's offset is stored."""
    chunk_offsets = _table(boxes[b"co64"], ">i8") if b"co64" in boxes else _table(boxes[b"stco"], ">u4")
    chunk_count = len(chunk_offsets)
    runs = _table(boxes[b"stsc"], _SAMPLE_TO_CHUNK)
    chunks_per_run = np.diff(runs["first_chunk"].astype(np.int64), append=chunk_count + 1)
    packets_per_chunk = _expand_runs(chunks_per_run, runs["samples_per_chunk"], chunk_count)
    chunk_of_packet = _expand_runs(packets_per_chunk, np.arange(chunk_count), len(sizes))
    first_packet_of_chunk = np.cumsum(packets_per_chunk) - packets_per_chunk
    bytes_before = np.cumsum(sizes) - sizes
    return chunk_offsets[chunk_of_packet] + bytes_before - bytes_before[first_packet_of_chunk[chunk_of_packet]]


def _times(boxes: _Boxes, count: int) -> tuple[_IntArray, _IntArray]:
    """When each packet is decoded, and when it is shown, in the track's ticks."""
    runs = _table(boxes[b"stts"], _TIME_RUN)
    durations = _expand_runs(runs["sample_count"], runs["ticks"], count)
    ticks = np.cumsum(durations) - durations
    if b"ctts" not in boxes:
        return ticks, ticks
    runs = _table(boxes[b"ctts"], _TIME_RUN)
    return ticks, ticks + _expand_runs(runs["sample_count"], runs["ticks"], count)


def _edit_shift(elst: memoryview | None, timescale: int, movie_timescale: int) -> float:
    """The seconds that the edit list adds to every time: any pause at the start, less the media time shown first."""
    pause = 0.0
    if elst is None:
        return pause
    edit = _EDIT_V1 if elst[0] else _EDIT_V0
    for segment_duration, media_time in edit.iter_unpack(elst[_ENTRY_COUNT.size :]):
        if media_time >= 0:
            return pause - media_time / timescale
        pause += segment_duration / movie_timescale
    return pause


def _sample_entry(stsd: memoryview) -> bytes:
    if _ENTRY_COUNT.unpack_from(stsd) != (1,):
        raise DataError("its codec changes on the way")
    codec, body = next(_children(stsd[_ENTRY_COUNT.size :]))
    (fields,) = _VISUAL_FIELDS.unpack_from(body)
    # The bit rate is the one part that differs between files of the same encoder.
    inner = [box(kind, bytes(part)) for kind, part in _children(body[_VISUAL_FIELDS.size :]) if kind != b"btrt"]
    return box(codec, fields, *inner)


def _timescale(header: memoryview) -> int:
    """Ticks per second."""
    (timescale,) = (_TIMESCALE_V1 if header[0] else _TIMESCALE_V0).unpack_from(header)
    return timescale


def _table(body: memoryview, row: DTypeLike) -> NDArray[Any]:
    (count,) = _ENTRY_COUNT.unpack_from(body)
    return np.frombuffer(body, row, count, _ENTRY_COUNT.size)


def _expand_runs(counts: NDArray[Any], values: NDArray[Any], total: int) -> _IntArray:
    if counts.sum(dtype=np.int64) != total or counts.min() < 0:
        raise DataError("its tables disagree on the number of frames")
    return values.astype(np.int64).repeat(counts)
