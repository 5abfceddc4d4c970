"""Telling the keyframes that reset a decoder from those of open groups of pictures (GOPs).

Decoding can start at either kind. But a decoder that comes to an open one from the frames of another encoding takes it
for their sequel, and then drops frames or gives them out of order.
"""

from collections.abc import Iterator

from rlds_bridge.formats.mp4.track import Track, entry_boxes
from rlds_bridge.storage.files import Readable, read_ranges

_H264_IDR = 5
_HEVC_IDR = (19, 20)
# Where each codec's configuration says how many bytes the length of a NAL unit takes: ISO/IEC 14496-15.
_LENGTH_SIZE_AT = {b"avcC": 4, b"hvcC": 21}


def resets_decoder(source: Readable, track: Track, key: int) -> bool:
    """Whether `track.keyframes[key]` and all that is stored after it decode the same whatever came before."""
    frame = track.keyframes[key]
    packet = track.packets[frame]
    boxes = entry_boxes(track.entry)
    for kind, at in _LENGTH_SIZE_AT.items():
        if len(boxes.get(kind, b"")) > at:
            (data,) = read_ranges(source, [(int(track.offsets[packet]), int(track.sizes[packet]))])
            headers = _nal_headers(data, length_size=(boxes[kind][at] & 0b11) + 1)
            if kind == b"avcC":
                return any(header & 0x1F == _H264_IDR for header in headers)
            return any(header >> 1 in _HEVC_IDR for header in headers)
    return bool(frame == 0 or track.packets[frame - 1] < packet)


def _nal_headers(packet: bytes, length_size: int) -> Iterator[int]:
    """The first byte of each NAL unit."""
    position = 0
    while position + length_size < len(packet):
        yield packet[position + length_size]
        position += length_size + int.from_bytes(packet[position : position + length_size], "big")
