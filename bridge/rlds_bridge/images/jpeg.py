"""Decoding a JPEG into given memory, at its full size or at a fraction of it."""

from typing import Any

import simplejpeg

from rlds_bridge.core import codecs, limits
from rlds_bridge.images.compiling import Pixels
from rlds_bridge.images.fit import Fit, spans

_REDUCTIONS = (8, 4, 2)  # libjpeg has others, but they are no faster than the full size


def decode_into(
    data: bytes, memory: Pixels, frame: tuple[int, ...] | None = None, fit: Fit = "stretch"
) -> Pixels | None:
    """The pixels as (height, width, 3), at the start of the flat array `memory`.

    With the size of a `frame`, the image is reduced while decoding, as far as fitting it there will not enlarge it.
    None if it does not fit or does not decode. A general decoder then decides.
    """
    try:
        height, width, *_ = simplejpeg.decode_jpeg_header(data, strict=False)
        limits.check_pixels(height, width)
        factor = _reduction(height, width, frame, fit) if frame else 1
        height //= factor
        width //= factor
        if height * width * 3 > len(memory):  # simplejpeg's own check overflows on a huge size
            return None
        # Asked for its own size, a tiny image would be reduced to the least that rounds up to it.
        size: dict[str, Any] = {"min_height": height, "min_width": width} if factor > 1 else {}
        return simplejpeg.decode_jpeg(data, fastdct=True, buffer=memory, strict=codecs.lacks_jpeg_end(data), **size)
    except codecs.IMAGE_ERRORS:
        return None


def _reduction(height: int, width: int, frame: tuple[int, ...], fit: Fit) -> int:
    rows, columns = spans((height, width), frame, fit)
    for factor in _REDUCTIONS:
        # libjpeg would round a side up, which shifts the picture by part of a pixel.
        divides = height % factor == 0 and width % factor == 0
        if divides and height >= rows.resized * factor and width >= columns.resized * factor:
            return factor
    return 1
