"""Decoding a JPEG into given memory, at its full size or at a fraction of it."""

from typing import Any

import simplejpeg

from rlds_bridge.core import codecs, limits
from rlds_bridge.images.compiling import Pixels

_REDUCTIONS = (8, 4, 2)  # libjpeg has others, but they are no faster than the full size


def decode_into(data: bytes, memory: Pixels, least_size: tuple[int, ...] | None = None) -> Pixels | None:
    """The pixels as (height, width, 3), at the start of the flat array `memory`.

    With `least_size` the image is reduced while decoding, as far as it keeps that height and width.
    None if it does not fit or does not decode. A general decoder then decides.
    """
    try:
        height, width, *_ = simplejpeg.decode_jpeg_header(data, strict=False)
        limits.check_pixels(height, width)
        factor = _reduction(height, width, *least_size) if least_size else 1
        height //= factor
        width //= factor
        if height * width * 3 > len(memory):  # simplejpeg's own check overflows on a huge size
            return None
        # Asked for its own size, a tiny image would be reduced to the least that rounds up to it.
        size: dict[str, Any] = {"min_height": height, "min_width": width} if factor > 1 else {}
        return simplejpeg.decode_jpeg(data, fastdct=True, buffer=memory, strict=codecs.lacks_jpeg_end(data), **size)
    except codecs.IMAGE_ERRORS:
        return None


def _reduction(height: int, width: int, least_height: int, least_width: int) -> int:
    for factor in _REDUCTIONS:
        # libjpeg would round a side up, which shifts the picture by part of a pixel.
        divides = height % factor == 0 and width % factor == 0
        if divides and height >= least_height * factor and width >= least_width * factor:
            return factor
    return 1
