"""Frames from packets. No file stays open and no decoder has threads, so all of it survives a fork."""

import contextlib
import io
from collections.abc import Iterable, Iterator
from typing import Any

import av
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from rlds_bridge.core.errors import DataError
from rlds_bridge.formats.mp4.joining import describing

# Later releases of PyAV convert colours in a thread per core, which every worker would do at once.
ONE_THREAD: dict[str, Any] = {"threads": 1} if "int threads" in (VideoReformatter.reformat.__doc__ or "") else {}
_KINDS_KEPT = 16
_idle: dict[bytes, list["_Decoder"]] = {}


class _Decoder:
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
        with _borrowed(entry) as decoder:
            for frame in _frames(decoder.context, packets):
                if frame.pts in left:
                    left.remove(frame.pts)
                    yield frame.pts, decoder.converter.reformat(frame, format=pixel_format, **ONE_THREAD).to_ndarray()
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


@contextlib.contextmanager
def _borrowed(entry: bytes) -> Iterator[_Decoder]:
    """Opening a decoder takes longer than decoding a frame."""
    try:
        decoder = _idle[entry].pop()
    except (KeyError, IndexError):
        decoder = _Decoder(entry)
    try:
        yield decoder
    finally:
        decoder.context.flush_buffers()
        if len(_idle) > _KINDS_KEPT:
            _idle.clear()
        _idle.setdefault(entry, []).append(decoder)
