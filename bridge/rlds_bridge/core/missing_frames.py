"""What stands for a frame that a camera did not deliver: a black image that says so in a comment.

TFDS cannot decode an empty value, and any decoder takes this one. It stays marked wherever its bytes are copied.
Its size leaves a fixed remainder, so that few other images need be read to find it.
"""

import functools
import struct
import zlib

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core import codecs
from rlds_bridge.core.schema import ImageSpec

HEAD_BYTES = 80
"""How much of an image `is_placeholder` needs."""
_COMMENT = b"rlds-bridge\0missing frame"
_MODULUS = 4093
_PNG_HEADER_END = 33


@functools.lru_cache(maxsize=64)
def placeholder(spec: ImageSpec) -> bytes:
    """The stored bytes of a missing frame."""
    black = codecs.encode(spec, np.zeros([size or 1 for size in spec.shape], spec.dtype))
    framing = 4 if spec.format == "jpeg" else 12
    comment = _COMMENT + b" " * (-(len(black) + framing + len(_COMMENT)) % _MODULUS)
    if spec.format == "jpeg":
        return black[:2] + b"\xff\xfe" + struct.pack(">H", len(comment) + 2) + comment + black[2:]
    chunk = b"tEXt" + comment
    framed = struct.pack(">I", len(comment)) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return black[:_PNG_HEADER_END] + framed + black[_PNG_HEADER_END:]


def may_be_placeholders(sizes: NDArray[np.int64]) -> NDArray[np.bool_]:
    return (sizes > 0) & (sizes % _MODULUS == 0)


def is_placeholder(head: bytes) -> bool:
    return _COMMENT in head[:HEAD_BYTES]
