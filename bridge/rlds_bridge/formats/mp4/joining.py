"""Joining stretches of MP4s into a new one, by copying their bytes under a new table of frames.

The boxes and their fields have the names of ISO/IEC 14496-12, the ISO base media file format, and § cites its clauses.
Every time here is a whole number of frames, so no rounding builds up however long a file grows.
"""

import math
import struct
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlds_bridge.formats.mp4.clips import Clip
from rlds_bridge.formats.mp4.rotation import Rotation, split_rotation
from rlds_bridge.formats.mp4.track import box
from rlds_bridge.storage.writing import copy_ranges, sync_descriptor, write_all

_LEAST_TIMESCALE = 10_000  # LeRobot seeks to one tick before a frame
_ONE = 1 << 16  # in 16.16 fixed point
_TRACK_ID = 1
_TRACK_ENABLED_AND_IN_MOVIE = 0b11
_DATA_IN_THIS_FILE = 1
_UNDETERMINED_LANGUAGE = 0x55C4  # "und", five bits a letter
_ENTRY_WIDTH_OFFSET = 32  # in a VisualSampleEntry, §12.1.3; the height follows


def write_joined(path: Path, clips: Sequence[Clip], fps: Fraction) -> None:
    """Write clips that have the same `entry` as one MP4, and sync it to disk."""
    with path.open("wb", buffering=0) as file:
        # The table comes first, so that the file plays while it downloads. Its size does not depend on its offsets.
        data_start = len(_head(clips, fps, data_start=0))
        write_all(file.fileno(), _head(clips, fps, data_start))
        for clip in clips:
            copy_ranges(clip.source, clip.ranges(), file.fileno())
        sync_descriptor(file.fileno())


def describing(entry: bytes) -> bytes:
    """An MP4 with no picture in it, from which FFmpeg can tell how to decode tracks with this entry."""
    zero = np.zeros(1, np.int64)
    empty = Clip(b"", entry, offsets=zero, sizes=zero, source_frames=zero, is_key=np.ones(1, bool))
    return _file_type() + _movie([empty], Fraction(1), data_start=0)


def _head(clips: Sequence[Clip], fps: Fraction, data_start: int) -> bytes:
    """All that comes before the packets: it ends with the header of the MediaDataBox, §8.1.1."""
    data_size = sum(clip.size for clip in clips)
    data_header = _fields(size=_u32(1), type=b"mdat", largesize=_u64(16 + data_size))  # size 1 means "see largesize"
    return _file_type() + _movie(clips, fps, data_start) + data_header


def _file_type() -> bytes:
    """FileTypeBox, §4.3."""
    return box(b"ftyp", _fields(major_brand=b"isom", minor_version=_u32(512), compatible_brands=b"isomiso2mp41"))


def _movie(clips: Sequence[Clip], fps: Fraction, data_start: int) -> bytes:
    """MovieBox, §8.2.1, with one video track."""
    factor = math.ceil(_LEAST_TIMESCALE / fps.numerator)
    frame_ticks = fps.denominator * factor
    timing = _timing(clips, frame_ticks)
    duration = len(timing.durations) * frame_ticks
    times = _fields(
        creation_time=_u64(0),
        modification_time=_u64(0),
        timescale=_u32(fps.numerator * factor),
        duration=_u64(duration),
    )
    media = _media(times, _sample_table(clips, timing, data_start))
    track = box(b"trak", _track_header(clips[0].entry, duration), _edits(duration, timing.delay), media)
    return box(b"moov", _movie_header(times), track)


class _Timing(NamedTuple):
    """When packets are decoded and shown, in ticks, and where a player may start. The arrays are by packet."""

    durations: NDArray[np.int64]
    composition_offsets: NDArray[np.int64]
    delay: int
    is_sync: NDArray[np.bool_]


def _timing(clips: Sequence[Clip], frame_ticks: int) -> _Timing:
    """Times by which FFmpeg finds every frame, also in open GOPs."""
    places = np.arange(sum(map(len, clips)))
    ahead = np.concatenate([clip.frames - np.arange(len(clip)) for clip in clips])
    is_sync = np.concatenate([clip.sync_samples() for clip in clips])
    end = len(places) * frame_ticks
    # FFmpeg seeks to the last keyframe that is decoded by the time asked for. The frames that are stored after an open
    # keyframe and shown before it need the one before, so no keyframe may be decoded earlier than it is shown. One
    # pause after the first packet sees to that, and the last packets make up for it.
    pause = int(ahead[is_sync][1:].max(initial=0))
    decoded = np.minimum((places + pause) * frame_ticks, end - len(places) + places)
    decoded[0] = 0
    # A frame that is stored after one that it is shown before needs every frame shown that much later.
    reordering = (places + ahead) * frame_ticks - decoded
    delay = -int(reordering.min())
    return _Timing(np.diff(decoded, append=end), reordering + delay, delay, is_sync)


def _movie_header(times: bytes) -> bytes:
    """MovieHeaderBox, §8.2.2."""
    playback = _fields(
        rate=_u32(_ONE),
        volume=_u16(1 << 8),
        reserved=bytes(10),
        matrix=Rotation().matrix(),
        pre_defined=bytes(24),
        next_track_id=_u32(_TRACK_ID + 1),
    )
    return _full_box(b"mvhd", times, playback, version=1)


def _track_header(entry: bytes, duration: int) -> bytes:
    """TrackHeaderBox, §8.3.2."""
    width, height = struct.unpack_from(">HH", entry, _ENTRY_WIDTH_OFFSET)
    header = _fields(
        creation_time=_u64(0),
        modification_time=_u64(0),
        track_id=_u32(_TRACK_ID),
        reserved_1=bytes(4),
        duration=_u64(duration),
        reserved_2=bytes(8),
        layer=_u16(0),
        alternate_group=_u16(0),
        volume=_u16(0),
        reserved_3=bytes(2),
        matrix=split_rotation(entry)[1].matrix(),
        width=_u32(width * _ONE),
        height=_u32(height * _ONE),
    )
    return _full_box(b"tkhd", header, version=1, flags=_TRACK_ENABLED_AND_IN_MOVIE)


def _edits(duration: int, delay: int) -> bytes:
    """EditBox and EditListBox, §8.6.5 and §8.6.6. The one edit takes the delay off again."""
    edit = _fields(entry_count=_u32(1), segment_duration=_u64(duration), media_time=_u64(delay), media_rate=_u32(_ONE))
    return box(b"edts", _full_box(b"elst", edit, version=1))


def _media(times: bytes, sample_table: bytes) -> bytes:
    """MediaBox, §8.4, with its VideoMediaHeaderBox, §12.1.2, and its DataReferenceBox, §8.7.2."""
    header = _full_box(b"mdhd", times, _fields(language=_u16(_UNDETERMINED_LANGUAGE), pre_defined=_u16(0)), version=1)
    handler = _fields(pre_defined=_u32(0), handler_type=b"vide", reserved=bytes(12), name=b"VideoHandler\0")
    video_header = _full_box(b"vmhd", _fields(graphicsmode=_u16(0), opcolor=bytes(6)), flags=1)
    references = _fields(entry_count=_u32(1), data_entry=_full_box(b"url ", flags=_DATA_IN_THIS_FILE))
    information = box(b"minf", video_header, box(b"dinf", _full_box(b"dref", references)), sample_table)
    return box(b"mdia", header, _full_box(b"hdlr", handler), information)


def _sample_table(clips: Sequence[Clip], timing: _Timing, data_start: int) -> bytes:
    """SampleTableBox, §8.5 to §8.7. A sample is a packet, and a chunk is a clip. Both count from 1."""
    sizes = np.concatenate([clip.sizes for clip in clips])
    runs = np.flatnonzero(np.diff(timing.durations, prepend=0))
    chunk_offsets = data_start + np.cumsum([0, *(clip.size for clip in clips[:-1])])
    reordering = b""
    if timing.delay:
        reordering = _table(b"ctts", sample_count=np.ones_like(sizes), sample_offset=timing.composition_offsets)
    size_table = _fields(sample_size=_u32(0), sample_count=_u32(len(sizes)), entry_size=sizes.astype(">u4").tobytes())
    return box(
        b"stbl",
        _full_box(b"stsd", _fields(entry_count=_u32(1), sample_entry=split_rotation(clips[0].entry)[0])),
        _table(b"stts", sample_count=np.diff(runs, append=len(sizes)), sample_delta=timing.durations[runs]),
        reordering,
        _table(b"stss", sample_number=np.flatnonzero(timing.is_sync) + 1),
        _table(
            b"stsc",
            first_chunk=np.arange(len(clips)) + 1,
            samples_per_chunk=[len(clip) for clip in clips],
            sample_description_index=[1] * len(clips),
        ),
        _full_box(b"stsz", size_table),
        _table(b"co64", ">u8", chunk_offset=chunk_offsets),
    )


def _table(kind: bytes, dtype: str = ">u4", /, **columns: ArrayLike) -> bytes:
    """A box that is a count of entries, and then the entries, which have one field from each column."""
    entries = np.column_stack(list(columns.values())).astype(dtype)
    return _full_box(kind, _u32(len(entries)), entries.tobytes())


def _full_box(kind: bytes, *parts: bytes, version: int = 0, flags: int = 0) -> bytes:
    """FullBox, §4.2: a box that starts with a version and 24 bits of flags."""
    return box(kind, _u32(version << 24 | flags), *parts)


def _fields(**fields: bytes) -> bytes:
    """These values in order. Their names are for the reader."""
    return b"".join(fields.values())


_u16 = struct.Struct(">H").pack
_u32 = struct.Struct(">I").pack
_u64 = struct.Struct(">Q").pack
