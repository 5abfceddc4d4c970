"""A video that frames are read from."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core import limits
from rlds_bridge.core.errors import DataError
from rlds_bridge.formats.mp4.track import Track, read_track
from rlds_bridge.storage.files import Location, read_ranges

Read = Callable[[Location, Sequence[tuple[int, int]]], list[bytes]]
_READ_TOGETHER = 64  # packets
_TOP_LEVEL = 4095


@dataclass(frozen=True)
class DepthScale:
    """How LeRobot spreads metres over 12 bits, evenly or by their logarithm. The defaults are its own."""

    depth_min: float = 0.01
    depth_max: float = 10.0
    shift: float = 3.5
    use_log: bool = True

    @functools.cached_property
    def millimetres(self) -> NDArray[np.uint16]:
        """By level."""
        spread: Any = np.geomspace if self.use_log else np.linspace
        metres = spread(self.depth_min + self.shift, self.depth_max + self.shift, _TOP_LEVEL + 1) - self.shift
        return np.rint(metres * 1000).clip(0, 65535).astype(np.uint16)


@dataclass(frozen=True, eq=False)
class Video:
    path: Location
    depth: DepthScale | None = None

    @property
    def track(self) -> Track:
        return _track(self)

    def ranges(self, first: int, last: int) -> list[tuple[int, int]]:
        """Where the packets lie that these frames are decoded from."""
        track = self.track
        needed = track.needed(first, last)
        rows = slice(needed.start, needed.stop)
        return list(zip(track.offsets[rows].tolist(), track.sizes[rows].tolist(), strict=True))

    def extent(self, first: int, last: int) -> tuple[int, int]:
        """The one range that holds all of those."""
        top = len(self.track.frames) - 1
        ranges = self.ranges(min(first, last, top), min(last, top))
        return min(ranges)[0], sum(max(ranges)) - min(ranges)[0]

    def decode(self, numbers: Sequence[int], read: Read = read_ranges) -> Iterator[NDArray[Any]]:
        """These frames, in this order, as (height, width, channels): RGB, or depth in millimetres."""
        try:
            for run in self._runs(numbers):
                decoded = self._decode_run(run, read)
                previous = None
                for number in run:
                    if number != previous:
                        previous, pixels = next(decoded)
                    yield pixels
                decoded.close()
        except DataError as error:
            raise DataError(f"{self.path}: {error}") from None

    def _runs(self, numbers: Sequence[int]) -> Iterator[list[int]]:
        """Rising stretches that are cheaper to decode through than to start anew in."""
        track = self.track
        if min(numbers, default=0) < 0 or max(numbers, default=0) >= len(track.frames):
            raise DataError(f"it has {len(track.frames)} frames, and frame {max(numbers)} is asked for")
        starts = track.keyframes[np.maximum(track.keyframes.searchsorted(numbers, "right") - 1, 0)].tolist()
        run: list[int] = []
        for number, start in zip(numbers, starts, strict=True):
            if run and not start - 1 <= run[-1] <= number:
                yield run
                run = []
            run.append(number)
        if run:
            yield run

    def _decode_run(self, run: list[int], read: Read) -> Any:
        from rlds_bridge.formats.mp4.decoding import decode  # PyAV is slow to import

        track = self.track
        ranges = self.ranges(run[0], run[-1])
        first = track.needed(run[0], run[-1]).start
        packets = (
            data
            for at in range(0, len(ranges), _READ_TOGETHER)
            for data in read(self.path, ranges[at : at + _READ_TOGETHER])
        )
        numbered = zip(track.frames[first : first + len(ranges)].tolist(), packets, strict=True)
        for number, pixels in decode(track.entry, numbered, set(run), "gray12le" if self.depth else "rgb24"):
            yield number, self.depth.millimetres.take(pixels, mode="clip")[..., None] if self.depth else pixels


@functools.lru_cache(maxsize=128)  # a full file's table takes 2 MB
def _track(video: Video) -> Track:
    track = read_track(video.path)
    limits.check_pixels(*track.size)
    return track
