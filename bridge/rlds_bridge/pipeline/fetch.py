"""Where the bytes of a sample's images come from: a local file, or a piece of a remote one."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import DataError
from rlds_bridge.formats.mp4.video import Video
from rlds_bridge.pipeline.config import Pipeline
from rlds_bridge.pipeline.sources import Member
from rlds_bridge.pipeline.views import View
from rlds_bridge.storage.files import Location, local_path, read_ahead, read_ranges
from rlds_bridge.storage.range_cache import Range, RangeCache
from rlds_bridge.storage.remote import Remote

REMOTE_READ_AHEAD = 1024  # samples: a second or more of decoding, which outlasts a retry
_VIDEO_FRAME_BYTES = 30_000
_WINDOWS_KEPT = 3  # the open blocks, those being fetched, and episodes that reach into the next
_LEAST_SPOOL = 512 << 20


class Wanted(NamedTuple):
    """The images of one view of one sample. In a video, offsets are frame numbers."""

    source: Location | Video
    ranges: list[Range]
    episode: Range | None
    """All of the episode's images of that view, if the order will soon want the others too."""

    def read(self, pieces: RangeCache | None) -> list[Any]:
        """Bytes, or a video's pixels. A blank has no bytes."""
        if not isinstance(self.source, Video):
            return _read(pieces, self.episode, self.source, self.ranges)
        decoded = iter(list(self.source.decode([frame for frame, size in self.ranges if size])))
        return [next(decoded) if size else b"" for _, size in self.ranges]

    def announce(self, pieces: RangeCache | None) -> None:
        """Only a hint: the real read reports any fault."""
        path = self.source
        wanted = [self.episode] if self.episode else [item for item in self.ranges if item[1]]
        if isinstance(path, Video):
            try:
                path = path.path
                wanted = [piece] if (piece := self._video_piece()) else []
            except DataError:
                return
        if isinstance(path, Path):
            read_ahead(path, wanted)
        elif pieces:
            for piece in wanted:
                pieces.announce(path, piece)

    def _video_piece(self) -> Range | None:
        assert isinstance(self.source, Video)
        return self.episode and None


def open_pieces(
    members: Sequence[Member], views: Sequence[View], weights: NDArray[np.float64], pipeline: Pipeline
) -> RangeCache | None:
    if not any(member.is_remote for member in members):
        return None
    if cache := pipeline.disk_cache:
        return RangeCache(local_path(cache.path), int(cache.gigabytes * 1e9))
    steps = float(REMOTE_READ_AHEAD)
    if blocks := pipeline.blocks:
        steps += blocks.window / math.gcd(blocks.lanes, int(os.environ.get("WORLD_SIZE", "1")))
    sizes = [
        _bytes_per_sample(member, [view.columns[at] for view in views], pipeline) for at, member in enumerate(members)
    ]
    return RangeCache(None, max(_LEAST_SPOOL, int(_WINDOWS_KEPT * steps * (weights @ sizes))))


def _bytes_per_sample(member: Member, columns: Sequence[Any], pipeline: Pipeline) -> float:
    sizes = member.index.steps["sizes"][:: len(member.index.steps) // 64 + 1].mean(axis=0)
    per_step = sum(_VIDEO_FRAME_BYTES if image.in_video else sizes[at] for at, image in filter(None, columns))
    return per_step * member.lengths.sum() / max(1, member.kept.clip(0, pipeline.subsample_length).sum())


def _read(pieces: RangeCache | None, piece: Range | None, path: Location, ranges: Sequence[Range]) -> list[bytes]:
    if not (pieces and isinstance(path, Remote)):
        return read_ranges(path, ranges)
    if piece:
        return pieces.read(path, piece, ranges)
    return [pieces.read(path, item, [item])[0] if item[1] else b"" for item in ranges]
