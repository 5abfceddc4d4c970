"""What goes wrong for players that seek with FFmpeg, as LeRobot's do, in videos that we read without fault."""

import numpy as np

from rlds_bridge.core.errors import DataChangedError, DataError
from rlds_bridge.formats.mp4.keyframes import resets_decoder
from rlds_bridge.formats.mp4.video import VideoFrames


def is_spliced(frames: VideoFrames) -> bool:
    """Whether an episode's frames start in an open GOP that was joined to the end of another encoding.

    A decoder that runs over such a joint loses frames or changes them. This decodes three GOPs or so, twice, and
    nothing unless the keyframe is an open one.
    """
    from rlds_bridge.formats.mp4.decoding import decode  # PyAV is slow to import

    video = frames.video
    track = video.track
    key = track.key_before(int(frames.numbers.min()))
    if not key or resets_decoder(video.path, track, key):
        return False
    first = int(track.keyframes[key])
    end = track.keyframes[key + 2] if key + 2 < len(track.keyframes) else len(track.frames)
    wanted = range(first, min(end, int(frames.numbers.max()) + 1))
    stop = track.needed(first, wanted[-1]).stop

    def decoded_from(keyframe: int) -> list[tuple[int, int]]:
        packets = slice(track.packets[keyframe], stop)
        ranges = list(zip(track.offsets[packets].tolist(), track.sizes[packets].tolist(), strict=True))
        numbered = zip(track.frames[packets].tolist(), video.file.read_ranges(ranges), strict=True)
        try:
            decoded = decode(track.entry, numbered, set(wanted), "gray")
            return [(number, hash(pixels.tobytes())) for number, pixels in decoded]
        except DataChangedError:
            raise
        except DataError:
            return []

    return decoded_from(track.keyframes[key - 1]) != decoded_from(first)


def unreachable_steps(frames: VideoFrames) -> list[int]:
    """The steps for whose frames FFmpeg seeks to a keyframe that is shown after them. This decodes nothing."""
    return np.flatnonzero(np.isin(frames.numbers, frames.video.track.unreachable)).tolist()
