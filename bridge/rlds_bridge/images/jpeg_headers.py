"""Telling plain JPEGs from all others, for a whole batch in one call.

A plain JPEG is baseline YCbCr in 4:4:4, 4:2:2 or 4:2:0, with sound tables and one scan that runs up to the end
marker. Decoders agree on those. What to make of any other is for the CPU's decoder to say.
"""

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core import limits
from rlds_bridge.images.compiling import Pixels, helper, kernel

_BASELINE_FRAME = 0xC0
_HUFFMAN_TABLES = 0xC4
_FIRST_RESTART = 0xD0
_START = 0xD8
_END = 0xD9
_SCAN = 0xDA
_QUANTIZATION_TABLES = 0xDB
_RESTART_INTERVAL = 0xDD
_FIRST_APPLICATION = 0xE0
_ADOBE = 0xEE
_LAST_APPLICATION = 0xEF
_COMMENT = 0xFE
_JF = int.from_bytes(b"JF", "big")
_IF = int.from_bytes(b"IF", "big")

_LUMA_SAMPLINGS = (0x11, 0x21, 0x22)
_SHORTEST_SIDE = 16  # in narrow images libjpeg stops interpolating chroma
_MOST_PIXELS = limits.PIXELS
_UNSOUND = -1


@kernel
def plain_jpeg_sizes(data: Pixels, starts: NDArray[np.int64], sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    """The height and width of the image in each range of `data`, or zeros if it is no plain JPEG."""
    found = np.zeros((len(starts), 2), np.int64)
    for image in range(len(starts)):
        found[image, 0], found[image, 1] = _plain_size(data[starts[image] : starts[image] + sizes[image]])
    return found


@helper
def _plain_size(jpeg: Pixels) -> tuple[int, int]:
    end = len(jpeg) - 2
    if end < 2 or _word(jpeg, 0) != 0xFF00 + _START or _word(jpeg, end) != 0xFF00 + _END:
        return 0, 0
    frame = jpeg[:0]
    quantization = 0  # a bit for each table that is defined
    huffman = 0
    has_restarts = False
    at = 2
    while at + 4 <= end and jpeg[at] == 0xFF:
        marker = jpeg[at + 1]
        length = _word(jpeg, at + 2)
        if length < 2 or at + 2 + length > end:
            break
        body = jpeg[at + 4 : at + 2 + length]
        at += 2 + length
        if marker == _SCAN:
            if not (len(frame) and _is_plain_scan(body, frame, quantization, huffman)):
                break
            if at == end or _has_marker(jpeg[at : end + 1], has_restarts):
                break
            return _word(frame, 1), _word(frame, 3)
        if marker == _BASELINE_FRAME and not len(frame) and _is_plain_frame(body):
            frame = body
        elif marker == _QUANTIZATION_TABLES:
            quantization |= _quantization_tables(body)
        elif marker == _HUFFMAN_TABLES:
            huffman |= _huffman_tables(body)
        elif marker == _RESTART_INTERVAL and len(body) == 2:
            has_restarts = _word(body, 0) > 0
        elif not _is_only_a_note(marker, body):
            break
    return 0, 0


@helper
def _word(data: Pixels, at: int) -> int:
    return 256 * int(np.int64(data[at])) + int(np.int64(data[at + 1]))


@helper
def _is_only_a_note(marker: int, body: Pixels) -> bool:
    if marker == _FIRST_APPLICATION and len(body) > 5 and _word(body, 0) == _JF and _word(body, 2) == _IF:
        return body[5] == 1  # the major version of JFIF
    if marker == _ADOBE:
        return len(body) >= 12 and body[11] == 1  # it names the colour space, and 1 is YCbCr
    return marker == _COMMENT or _FIRST_APPLICATION <= marker <= _LAST_APPLICATION


@helper
def _is_plain_frame(frame: Pixels) -> bool:
    """The precision, height, width and count of components; then each one's name, sampling and table."""
    if len(frame) != 15 or frame[0] != 8 or frame[5] != 3:
        return False
    height = _word(frame, 1)
    width = _word(frame, 3)
    has_usual_size = min(height, width) >= _SHORTEST_SIDE and height * width <= _MOST_PIXELS
    has_usual_names = frame[6] <= 1 and frame[9] == frame[6] + 1 and frame[12] == frame[6] + 2  # not R, G and B
    has_usual_sampling = frame[7] in _LUMA_SAMPLINGS and frame[10] == 0x11 and frame[13] == 0x11
    return has_usual_size and has_usual_names and has_usual_sampling


@helper
def _is_plain_scan(scan: Pixels, frame: Pixels, quantization: int, huffman: int) -> bool:
    """Whether the scan has all coefficients of all components, and their tables are defined."""
    if quantization == _UNSOUND or huffman == _UNSOUND:
        return False
    if len(scan) != 10 or scan[0] != 3 or scan[7] != 0 or scan[8] != 63 or scan[9] != 0:
        return False
    for component in range(3):
        table = np.int64(frame[8 + 3 * component])
        dc_table, ac_table = divmod(np.int64(scan[2 + 2 * component]), 16)
        if scan[1 + 2 * component] != frame[6 + 3 * component] or table > 3 or dc_table > 1 or ac_table > 1:
            return False
        if not (quantization >> table & 1 and huffman >> dc_table & 1 and huffman >> (16 + ac_table) & 1):
            return False
    return True


@helper
def _quantization_tables(body: Pixels) -> int:
    """A bit for each table of 8-bit values that the segment defines, or `_UNSOUND`, which has all bits."""
    if len(body) % 65:
        return _UNSOUND
    defined = 0
    for at in range(0, len(body), 65):
        if body[at] > 3:
            return _UNSOUND
        defined |= 1 << int(np.int64(body[at]))
    return defined


@helper
def _huffman_tables(body: Pixels) -> int:
    """Likewise. Each table is its name, how many codes it has of each length, and their symbols."""
    defined = 0
    at = 0
    while at + 17 <= len(body):
        name = int(np.int64(body[at]))
        symbols = 0
        free_codes = 1
        for length in range(1, 17):
            count = int(np.int64(body[at + length]))
            symbols += count
            free_codes = 2 * free_codes - count
        at += 17 + symbols
        if name not in (0x00, 0x01, 0x10, 0x11) or free_codes < 1 or not 0 < symbols <= 256 or at > len(body):
            return _UNSOUND
        if name < 0x10 and body[at - symbols : at].max() > 15:
            return _UNSOUND
        defined |= 1 << name
    return defined if at == len(body) else _UNSOUND


@helper
def _has_marker(scan: Pixels, has_restarts: bool) -> bool:
    """Whether a marker breaks the coded data off. No early exit and no branch, so that the loop is vectorised."""
    following = scan[1:]
    restart = np.uint8(_FIRST_RESTART if has_restarts else 0xFF)  # no byte matches the latter once it is masked
    found = np.uint8(0)
    for at in range(len(following)):
        code = following[at]
        is_marker = (scan[at] == np.uint8(0xFF)) & (code != np.uint8(0)) & (np.uint8(code & 0xF8) != restart)
        found = np.uint8(found | np.uint8(is_marker))
    return bool(found)
