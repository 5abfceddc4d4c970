"""Decoding video packets. No file stays open and no decoder has threads, so all of it survives a fork."""

import contextlib
import io
import math
import os
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import av
import cachetools
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from rlds_bridge.core.errors import DataError
from rlds_bridge.formats.mp4.joining import describing
from rlds_bridge.formats.mp4.rotation import split_rotation
from rlds_bridge.formats.mp4.track import frame_size

_PYAV_VERSION = int(av.__version__.partition(".")[0])
# From version 17 on, PyAV converts colours in a thread per core, which every worker would do at once.
ONE_THREAD: dict[str, Any] = {"threads": 1} if _PYAV_VERSION >= 17 else {}
_BT709 = 1  # FFmpeg's numbers of colour matrices
_BT601 = 5
_TAKEN_FOR_BT601 = (0, 2, 5, 6)  # RGB, unspecified, and its two names
_FULL_RANGE = 2
_POOLED_PIXELS = 2**25  # in one frame of each kind of video: a hundred kinds at 640 by 480
_LEAST_PIXELS = 2**16  # what a decoder costs however small its frames are
_pools_lock = threading.Lock()
os.register_at_fork(before=_pools_lock.acquire, after_in_parent=_pools_lock.release, after_in_child=_pools_lock.release)


class _Decoder:
    """FFmpeg's decoder and colour converter for the videos that have one sample entry."""

    def __init__(self, entry: bytes) -> None:
        with av.open(io.BytesIO(describing(entry)), format="mp4") as container:
            described = container.streams.video[0].codec_context
            if described is None:
                raise DataError(f"PyAV has no decoder for {entry[4:8]!r}")
            self.context: Any = av.CodecContext.create(described.name, "r")
            for name in ("extradata", "width", "height", "color_range", "colorspace"):
                setattr(self.context, name, getattr(described, name))
        self.context.thread_count = 1
        self._quarter_turns = split_rotation(entry)[1].quarter_turns
        self._grey_converter = VideoReformatter()
        self._converters: dict[tuple[int, int], tuple[VideoReformatter, dict[str, Any]]] = {}

    def pixels(self, frame: Any, pixel_format: str) -> NDArray[Any]:
        """A decoded frame as its tags say that it looks."""
        if pixel_format != "rgb24":
            return self._grey_converter.reformat(frame, format=pixel_format, **ONE_THREAD).to_ndarray()
        tags = (frame.colorspace, frame.color_range)
        if tags not in self._converters:  # a converter keeps the last matrix that it was given
            self._converters[tags] = (VideoReformatter(), _colour_options(*tags) | ONE_THREAD)
        converter, options = self._converters[tags]
        rgb: Any = converter.reformat(frame, format=pixel_format, **options)
        (plane,) = rgb.planes
        # This view takes a third of the time of `to_ndarray`.
        pixels: NDArray[Any] = np.ndarray((rgb.height, rgb.width, 3), np.uint8, plane, strides=(plane.line_size, 3, 1))
        return np.ascontiguousarray(np.rot90(pixels, self._quarter_turns)) if self._quarter_turns else pixels


def _colour_options(matrix: int, value_range: int) -> dict[str, Any]:
    """What makes PyAV heed a frame's colour tags. Before version 17 it does so only if the result's are to differ."""
    if _PYAV_VERSION >= 17 or (matrix in _TAKEN_FOR_BT601 and value_range != _FULL_RANGE):
        return {}
    other_matrix = _BT601 if matrix == _BT709 else _BT709  # which RGB makes no use of
    return {"dst_colorspace": other_matrix, "src_color_range": value_range}


def decode(
    entry: bytes, packets: Iterable[tuple[int, bytes]], wanted: set[int], pixel_format: str
) -> Iterator[tuple[int, NDArray[Any]]]:
    """The `wanted` frames, in order, from packets that start at a keyframe. Both come with their frame's number."""
    left = set(wanted)
    try:
        with _pool(entry).borrow() as decoder:
            for frame in _frames(decoder.context, packets):
                if frame.pts in left:
                    left.remove(frame.pts)
                    yield frame.pts, decoder.pixels(frame, pixel_format)
                if not left:
                    return
    except av.FFmpegError as error:
        raise DataError(f"frame {min(left)} does not decode ({error.strerror})") from None
    raise DataError(f"frame {min(left)} does not decode")


def _frames(context: Any, packets: Iterable[tuple[int, bytes]]) -> Iterator[Any]:
    for number, data in packets:
        packet = av.Packet(len(data))  # FFmpeg's own buffer, with the padding that its decoders read into
        packet.update(data)
        packet.pts = number
        yield from context.decode(packet)
    yield from context.decode(None)


class _DecoderPool:
    """The idle decoders of one sample entry: as many as were ever at work at once.

    Opening a decoder takes longer than decoding a frame.
    """

    def __init__(self, entry: bytes) -> None:
        self.cost = max(math.prod(frame_size(entry)), _LEAST_PIXELS)
        self._entry = entry
        self._idle: list[_Decoder] = []

    @contextlib.contextmanager
    def borrow(self) -> Iterator[_Decoder]:
        try:
            decoder = self._idle.pop()
        except IndexError:
            decoder = _Decoder(self._entry)
        try:
            yield decoder
        finally:
            decoder.context.flush_buffers()
            self._idle.append(decoder)


@cachetools.cached(cachetools.LRUCache(_POOLED_PIXELS, lambda pool: pool.cost), lock=_pools_lock)
def _pool(entry: bytes) -> _DecoderPool:
    return _DecoderPool(entry)
