"""Depth maps as the images that LeRobot reads."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rlds_bridge.core import codecs
from rlds_bridge.core.schema import ImageSpec


def encode_depth(depth: NDArray[Any]) -> bytes:
    """A 16-bit PNG, or else a TIFF of floats. Both are lossless, where LeRobot's depth video would keep 12 bits."""
    if depth.dtype in (np.uint8, np.uint16):
        return codecs.encode(ImageSpec(depth.shape, "uint16"), depth.astype(np.uint16))
    buffer = io.BytesIO()
    Image.fromarray(depth[..., 0].astype(np.float32)).save(buffer, "TIFF", compression="tiff_adobe_deflate")
    return buffer.getvalue()
