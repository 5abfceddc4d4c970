"""Which frame of its video each row of an episode has."""

import bisect
import collections
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import DataError
from rlds_bridge.formats.lerobot.metadata import Description, EpisodeRow
from rlds_bridge.formats.lerobot.parquet import MISMATCH_FIX
from rlds_bridge.formats.mp4.video import Video

_TOLERANCE_SECONDS = 1e-4  # LeRobot's default
_FLOAT32_ERROR = 2e-7


class Match(NamedTuple):
    """Each row's frame."""

    numbers: NDArray[np.int64]
    correction: str | None = None
    """What the metadata or the timestamps had wrong."""


@dataclass(frozen=True, eq=False)
class FrameMatcher:
    """Matches rows with frames, for all the episodes of one dataset."""

    description: Description
    entries: Sequence[EpisodeRow]

    def match(self, entry: EpisodeRow, camera: str, video: Video, timestamps: NDArray[Any] | None, count: int) -> Match:
        """The frames at the rows' timestamps, as in LeRobot. Failing that, one frame a row, or else the nearest."""
        track = video.track
        size = self.description.features[camera].shape[:2]
        if track.size != size:
            raise DataError(f"{video.path} is {track.size} pixels, where the dataset has {size}. {MISMATCH_FIX}")
        period = 1 / float(self.description.fps)
        start = self._start(entry, camera, is_whole_video=len(track.seconds) == count)
        stop = _seconds(entry, camera, "to_timestamp") or math.inf
        # LeRobot never looks at to_timestamp, so only the next episode's start is a sure bound.
        bounds = np.array([start, stop, max(stop, self._next_start(entry, camera, start))])
        first, stated_end, end = track.seconds.searchsorted(bounds - period / 2).tolist()
        seconds = start + (np.arange(count) * period if timestamps is None else timestamps.astype(np.float64))
        frames = track.nearest(seconds)
        is_inside = bool(((first <= frames) & (frames < end)).all())
        in_order = np.arange(first, first + count)
        has_one_a_row = count in (stated_end - first, end - first)

        if is_inside and is_on_time(track.seconds[frames], seconds):
            if (frames >= stated_end).any():
                return Match(frames, f"videos/{camera}/to_timestamp is {stop:g}, but its rows have frames from then on")
            if has_one_a_row and len(np.unique(frames)) < count:
                return Match(frames, f"its timestamps repeat, so rows share frames of {camera}, as in LeRobot")
            return Match(frames)
        missed = f"its timestamps miss the frames of {camera}"
        if has_one_a_row:
            is_nearest = np.array_equal(frames, in_order)
            return Match(in_order, None if is_nearest else f"{missed}, which are one a row and are taken in order")
        if is_inside and (np.abs(track.seconds[frames] - seconds) < period / 2).all():
            return Match(frames, f"{missed}, so the nearest are taken")
        raise DataError(
            f"it has {count} rows, but {video.path} has {max(stated_end - first, 0)} frames from {start:g} s to "
            f"{stop:g} s. {MISMATCH_FIX}"
        )

    def _start(self, entry: EpisodeRow, camera: str, is_whole_video: bool) -> float:
        start = _seconds(entry, camera, "from_timestamp")
        if start is None and self.description.version == "v3.0" and not is_whole_video:
            raise DataError(f"meta/episodes has no videos/{camera}/from_timestamp for it. {MISMATCH_FIX}")
        return start or 0.0

    def _next_start(self, entry: EpisodeRow, camera: str, start: float) -> float:
        """When the next episode in the same video begins."""
        if self.description.version != "v3.0":
            return math.inf
        starts = self._starts[_video_key(entry, camera)]
        place = bisect.bisect_right(starts, start)
        return starts[place] if place < len(starts) else math.inf

    @functools.cached_property
    def _starts(self) -> dict[object, list[float]]:
        starts = collections.defaultdict(list)
        for camera in self.description.videos:
            for entry in self.entries:
                starts[_video_key(entry, camera)].append(_seconds(entry, camera, "from_timestamp") or 0.0)
        return {key: sorted(own) for key, own in starts.items()}


def is_on_time(frame_seconds: NDArray[Any], row_seconds: NDArray[Any]) -> bool:
    """Whether LeRobot would take frames at these times for these rows."""
    return bool(np.allclose(frame_seconds, row_seconds, rtol=_FLOAT32_ERROR, atol=_TOLERANCE_SECONDS))


def _video_key(entry: EpisodeRow, camera: str) -> object:
    return camera, entry.integer(f"videos/{camera}/chunk_index"), entry.integer(f"videos/{camera}/file_index")


def _seconds(entry: EpisodeRow, camera: str, key: str) -> float | None:
    value = entry.fields.get(f"videos/{camera}/{key}")
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None
