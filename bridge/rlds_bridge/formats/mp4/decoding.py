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
from rlds_bridge.formats.mp4.track import frame_size

# From version 17 on, PyAV converts colours in a thread per core, which every worker would do at once.
ONE_THREAD: dict[str, Any] = {"threads": 1} if int(av.__version__.partition(".")[0]) >= 17 else {}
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
        self.converter = VideoReformatter()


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
                    yield (
                        frame.pts,
                        _pixels(decoder.converter.reformat(frame, format=pixel_format, **ONE_THREAD), pixel_format),
                    )
                if not left:
                    return
    except av.FFmpegError as error:
        raise DataError(f"frame {min(left)} does not decode ({error.strerror})") from None
    raise DataError(f"frame {min(left)} does not decode")


def _pixels(frame: Any, pixel_format: str) -> NDArray[Any]:
    """A view of a converted frame. For RGB this takes a third of the time of `to_ndarray`."""
    if pixel_format != "rgb24":
        return frame.to_ndarray()
    (plane,) = frame.planes
    return np.ndarray((frame.height, frame.width, 3), np.uint8, plane, strides=(plane.line_size, 3, 1))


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
