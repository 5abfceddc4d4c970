"""The packets that a stretch of a video is decoded from. The index stores one such table for each episode."""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import DataError
from rlds_bridge.core.frames import ByteRange
from rlds_bridge.formats.mp4.track import Track

_PACKET = np.dtype([("offset", "<i8"), ("size", "<u4"), ("frame", "<i4")])
_SEEK = np.dtype([("keyframe_packet", "<i4"), ("own_packet", "<i4")])
_HEADER = struct.Struct("<4I")  # the first frame, then the numbers of frames, packets and bytes of the entry


class PacketRun(NamedTuple):
    """Consecutive packets that start at a keyframe, and the frames wanted from them."""

    wanted: list[int]
    """Frame numbers that never fall, and may repeat."""
    frames: list[int]
    """The frame that each packet holds."""
    ranges: list[ByteRange]

    def extent(self) -> ByteRange:
        """The one range of the file that holds all its packets."""
        start, _ = min(self.ranges)
        return start, sum(max(self.ranges)) - start


class PacketTable(NamedTuple):
    """What is needed to read and decode frames `first_frame` and on, without the MP4's own tables."""

    entry: bytes
    """The sample entry, which configures the decoder."""
    first_frame: int
    seek: NDArray[np.void]
    """For each frame, the rows of `packets` at which decoding it starts and ends."""
    packets: NDArray[np.void]

    @classmethod
    def of(cls, track: Track, first: int, last: int) -> "PacketTable":
        """The table of frames `first` to `last`, inclusive."""
        if first < 0 or last >= len(track.frames):
            raise DataError(f"it has {len(track.frames)} frames, and frame {last} is asked for")
        shown = np.arange(first, last + 1)
        keyframes = track.keyframes[np.maximum(track.keyframes.searchsorted(shown, "right") - 1, 0)]
        needed = track.needed(first, last)
        seek = np.empty(len(shown), _SEEK)
        seek["keyframe_packet"] = track.packets[keyframes] - needed.start
        seek["own_packet"] = track.packets[shown] - needed.start
        packets = np.empty(len(needed), _PACKET)
        packets["offset"] = track.offsets[needed.start : needed.stop]
        packets["size"] = track.sizes[needed.start : needed.stop]
        packets["frame"] = track.frames[needed.start : needed.stop]
        return cls(track.entry, first, seek, packets)

    @classmethod
    def from_buffer(cls, buffer: NDArray[np.uint8]) -> "PacketTable":
        """The table that `to_bytes` wrote at the start of `buffer`, without copying its rows."""
        first_frame, frames, packet_count, entry_size = _HEADER.unpack_from(buffer.data)
        entry_end = _HEADER.size + entry_size
        seek = np.frombuffer(buffer, _SEEK, frames, entry_end)
        packets = np.frombuffer(buffer, _PACKET, packet_count, entry_end + seek.nbytes)
        return cls(buffer[_HEADER.size : entry_end].tobytes(), first_frame, seek, packets)

    def to_bytes(self) -> bytes:
        header = _HEADER.pack(self.first_frame, len(self.seek), len(self.packets), len(self.entry))
        return header + self.entry + self.seek.tobytes() + self.packets.tobytes()

    def extent(self) -> ByteRange:
        """The one range of the file that holds all these packets."""
        start = int(self.packets["offset"].min())
        end = int((self.packets["offset"] + self.packets["size"]).max())
        return start, end - start

    def runs(self, frames: Sequence[int]) -> Iterator[PacketRun]:
        """The runs that give these frames in this order. One goes on while that is cheaper than seeking."""
        wanted: list[int] = []
        start = last = 0
        for frame in frames:
            keyframe_packet, own_packet = self.seek[frame - self.first_frame].item()
            if wanted and (frame < wanted[-1] or keyframe_packet > last + 1):
                yield self._run(wanted, start, last)
                wanted = []
            if not wanted:
                start = last = keyframe_packet
            wanted.append(frame)
            last = max(last, own_packet)
        if wanted:
            yield self._run(wanted, start, last)

    def _run(self, wanted: list[int], start: int, last: int) -> PacketRun:
        rows = self.packets[start : last + 1].tolist()
        return PacketRun(wanted, [frame for _, _, frame in rows], [(offset, size) for offset, size, _ in rows])
