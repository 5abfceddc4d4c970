"""Encoding one episode's video."""

import io
import os
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from rlds_bridge.core.errors import BridgeError
from rlds_bridge.formats.mp4.decoding import ONE_THREAD

CODECS = ("av1", "h264")
_SMALLEST_AV1 = 64  # the least that every release of SVT-AV1 takes

# LeRobot's defaults.
_KEYFRAME_EVERY = 2
_CRF = 30
_AV1_PRESET = 12


@dataclass(frozen=True)
class VideoEncoding:
    """How one camera's video is compressed."""

    codec: str
    pixel_format: str = "yuv420p"
    crf: int = _CRF

    @classmethod
    def for_size(cls, codec: str, height: int, width: int) -> "VideoEncoding":
        """`codec` if it can hold this size exactly, and otherwise H.264 with full-size colour planes."""
        if height % 2 or width % 2 or min(height, width) < _SMALLEST_AV1:
            return cls("h264", "yuv444p", 23)  # x264 codes such planes more coarsely, and at 30 colours drift
        return cls(codec)

    @property
    def encoder(self) -> tuple[str, dict[str, str]]:
        """FFmpeg's name and options. One thread each, since episodes are encoded side by side."""
        shared = {"g": str(_KEYFRAME_EVERY), "crf": str(self.crf)}
        if self.codec == "av1":
            return "libsvtav1", {**shared, "preset": str(_AV1_PRESET), "svtav1-params": "fast-decode=0:lp=1"}
        return "libx264", {**shared, "bf": "0", "threads": "1"}

    def describe(self, shape: tuple[int, ...], fps: float) -> dict[str, Any]:
        """The `info` of a video feature in info.json."""
        return {
            "video.height": shape[0],
            "video.width": shape[1],
            "video.codec": self.codec,
            "video.pix_fmt": self.pixel_format,
            "video.fps": fps,
            "video.channels": 3,
            "video.g": _KEYFRAME_EVERY,
            "video.crf": self.crf,
            "video.preset": _AV1_PRESET if self.codec == "av1" else None,
            "video.fast_decode": 0,
            "video.video_backend": "pyav",
            "video.extra_options": {},
            "has_audio": False,
            "is_depth_map": False,
        }


def encode(
    frames: Iterable[NDArray[np.uint8]], shape: tuple[int, ...], encoding: VideoEncoding, fps: Fraction
) -> bytes:
    """An MP4 of these RGB frames. Raises if the encoder drops one."""
    os.environ.setdefault("SVT_LOG", "1")  # errors only; otherwise it prints a page for every episode
    name, options = encoding.encoder
    buffer = io.BytesIO()
    converter = VideoReformatter()
    given = 0
    written = 0
    with av.open(buffer, "w", format="mp4") as container:
        stream: Any = container.add_stream(name, fps, options=options)
        stream.height = shape[0]
        stream.width = shape[1]
        stream.pix_fmt = encoding.pixel_format
        try:
            for pixels in frames:
                rgb = av.VideoFrame.from_numpy_buffer(pixels, "rgb24")
                frame = converter.reformat(rgb, format=encoding.pixel_format, **ONE_THREAD)
                frame.pts = given
                frame.time_base = 1 / fps
                given += 1
                packets = stream.encode(frame)
                container.mux(packets)
                written += len(packets)
        finally:
            packets = stream.encode(None) if given else []  # SVT-AV1 must be drained before it is freed
        container.mux(packets)
        written += len(packets)
    if written != given:
        raise BridgeError(f"{name} gave {written} frames for {given}. Try another codec, or images.")
    return buffer.getvalue()
