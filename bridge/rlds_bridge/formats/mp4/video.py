"""A video file, and the frames of an episode in it."""

import functools
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cachetools
import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core import codecs, limits
from rlds_bridge.core.errors import DataError
from rlds_bridge.core.frames import Frames
from rlds_bridge.formats.mp4.packets import PacketRun, PacketTable
from rlds_bridge.formats.mp4.rotation import split_rotation
from rlds_bridge.formats.mp4.track import Track, read_track
from rlds_bridge.storage.files import Location
from rlds_bridge.storage.pinned import PinnedFile

_PACKETS_PER_READ = 64
_TOP_DEPTH_LEVEL = 4095
_CACHED_FRAMES = 5_000_000  # 240 MB of tables, however many files they are of


@dataclass(frozen=True)
class DepthScale:
    """How LeRobot spreads metres over 12 bits, evenly or by their logarithm. The defaults are its own."""

    depth_min: float = 0.01
    depth_max: float = 10.0
    shift: float = 3.5
    use_log: bool = True

    @functools.cached_property
    def millimetres(self) -> NDArray[np.uint16]:
        """The depth that each 12-bit level stands for."""
        spread = np.geomspace if self.use_log else np.linspace
        shifted = spread(self.depth_min + self.shift, self.depth_max + self.shift, _TOP_DEPTH_LEVEL + 1)
        return np.rint((shifted - self.shift) * 1000).clip(0, 65535).astype(np.uint16)


@dataclass(frozen=True, eq=False)
class Video:
    """An MP4 of one camera. With `depth` its frames are depth maps, and otherwise colour."""

    path: Location
    depth: DepthScale | None = None

    @functools.cached_property
    def file(self) -> PinnedFile:
        return PinnedFile(self.path)

    @property
    def track(self) -> Track:
        """The table of all its frames."""
        return _cached_track(self)

    def decode(self, frames: Sequence[int]) -> Iterator[NDArray[Any]]:
        """These frames, in this order, as (height, width, channels): RGB, or depth in millimetres."""
        if not len(frames):
            return
        try:
            table = PacketTable.of(self.track, min(frames), max(frames))
            for run in table.runs(frames):
                yield from decode_run(table.entry, run, self._read_packets(run), self.depth)
        except DataError as error:
            raise error.at(self.path) from None

    def _read_packets(self, run: PacketRun) -> Iterator[bytes]:
        for first in range(0, len(run.ranges), _PACKETS_PER_READ):
            yield from self.file.read_ranges(run.ranges[first : first + _PACKETS_PER_READ])


@dataclass(frozen=True, eq=False, repr=False)
class VideoFrames(Frames):
    """Frames of a video, by their numbers in it."""

    video: Video
    numbers: NDArray[np.int64]

    def all_encoded(self) -> list[bytes]:
        return [codecs.encode(self.spec, pixels) for pixels in self]

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return self.video.decode(self.numbers.tolist())

    def _select(self, steps: Any) -> "VideoFrames":
        return replace(self, numbers=self.numbers[steps])


def decode_run(
    entry: bytes, run: PacketRun, packets: Iterable[bytes], depth: DepthScale | None
) -> Iterator[NDArray[Any]]:
    """The pixels of each frame that `run` wants, from the bytes of its packets."""
    from rlds_bridge.formats.mp4.decoding import decode  # PyAV is slow to import

    numbered = zip(run.frames, packets, strict=True)
    decoded = decode(entry, numbered, set(run.wanted), "gray12le" if depth else "rgb24")
    current = None
    for frame in run.wanted:
        if frame != current:
            current, pixels = next(decoded)
            if depth:
                pixels = depth.millimetres.take(pixels, mode="clip")[..., None]
        yield pixels


@cachetools.cached(cachetools.LRUCache(_CACHED_FRAMES, lambda track: len(track.frames)), lock=threading.Lock())
def _cached_track(video: Video) -> Track:
    with video.file.unchanged():
        track = read_track(video.path)
    limits.check_pixels(*track.size)
    if video.depth:  # LeRobot reads depth with PyAV, which turns nothing
        return replace(track, entry=split_rotation(track.entry)[0])
    return track
