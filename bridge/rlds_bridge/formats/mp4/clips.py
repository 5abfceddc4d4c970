"""Stretches of a video's packets that can be copied into another file."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.formats.mp4.keyframes import resets_decoder
from rlds_bridge.formats.mp4.track import Track
from rlds_bridge.storage.files import Readable

_FRAMES_AFTER_OPEN_KEYFRAME = 4  # if fewer follow, FFmpeg 5 that starts there keeps the last ones of H.264 to itself


@dataclass(frozen=True, eq=False)
class Clip:
    """Some frames of a video, with those around them that they are decoded from. The arrays are by packet."""

    source: Readable
    entry: bytes
    """The sample entry, which configures the decoder. Only clips with equal ones can be joined."""
    offsets: NDArray[np.int64]
    sizes: NDArray[np.int64]
    source_frames: NDArray[np.int64]
    is_key: NDArray[np.bool_]
    first_frame: int = 0
    """The first that was asked for, by its number in the source."""
    first_packet: int = 0
    """Its number in the source."""
    resets_decoder: bool = True
    """Whether it can follow any other clip. If not, it must begin a file, or go on from where a clip ends."""
    is_spliced: bool = False
    """Whether it does not go on from the packets before it even in its source."""

    @classmethod
    def of(cls, source: Readable, track: Track, first: int, count: int, *, is_spliced: bool = False) -> "Clip":
        """The clip with `count` frames of a track, from frame `first` on."""
        key = track.key_before(first)
        resets = resets_decoder(source, track, key)
        while (
            key and not (resets or is_spliced) and first + count - track.keyframes[key] <= _FRAMES_AFTER_OPEN_KEYFRAME
        ):
            key -= 1
            resets = resets_decoder(source, track, key)
        start = int(track.packets[track.keyframes[key]])
        # It takes every frame that is shown earlier and stored later, so that extending it moves none of its own.
        earliest = track.keyframes[key - 1] if key else 0
        packets = slice(start, track.packets[earliest : first + count].max() + 1)
        shown = track.frames[packets]
        next_keyframes = track.keyframes.take(track.keyframes.searchsorted(shown), mode="clip")
        return cls(
            source,
            track.entry,
            offsets=track.offsets[packets].copy(),  # a view would keep the whole track alive
            sizes=track.sizes[packets].copy(),
            source_frames=shown.copy(),
            is_key=next_keyframes == shown,
            first_frame=first,
            first_packet=start,
            resets_decoder=resets,
            is_spliced=is_spliced,
        )

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def size(self) -> int:
        return int(self.sizes.sum())

    @property
    def frames(self) -> NDArray[np.int64]:
        """Each packet's place in the order in which the clip is shown."""
        return self.source_frames.argsort().argsort()

    @property
    def lead(self) -> int:
        """How many frames are shown before the first that was asked for."""
        return int((self.source_frames < self.first_frame).sum())

    def sync_samples(self) -> NDArray[np.bool_]:
        """The keyframes at which a player may start."""
        frames = self.frames
        has_leading_frames = self.is_key & (frames > np.arange(len(self)))
        if self.resets_decoder and not has_leading_frames.any():
            return self.is_key
        is_sync = self.is_key & (frames < len(self) - _FRAMES_AFTER_OPEN_KEYFRAME)
        is_sync[0] = True
        return is_sync

    def goes_on_from(self, other: "Clip") -> bool:
        """Whether it starts inside another clip of the same video, or just where that ends."""
        is_adjacent = 0 <= self.first_packet - other.first_packet <= len(other)
        return is_adjacent and self.source == other.source and not self.is_spliced

    def extended(self, later: "Clip") -> "Clip":
        """This clip and one that `goes_on_from` it, with the packets that they share once. `lead` is the later's."""
        shared = self.first_packet + len(self) - later.first_packet
        return replace(
            self,
            offsets=np.append(self.offsets, later.offsets[shared:]),
            sizes=np.append(self.sizes, later.sizes[shared:]),
            source_frames=np.append(self.source_frames, later.source_frames[shared:]),
            is_key=np.append(self.is_key, later.is_key[shared:]),
            first_frame=later.first_frame,
        )

    def ranges(self) -> Iterator[tuple[int, int]]:
        """The offset and size of its bytes, in as few runs as they lie in."""
        ends = self.offsets + self.sizes
        breaks = np.flatnonzero(self.offsets[1:] != ends[:-1])
        starts = self.offsets[np.append(0, breaks + 1)]
        stops = ends[np.append(breaks, -1)]
        return zip(starts.tolist(), (stops - starts).tolist(), strict=True)
