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
    if fits_16_bits(depth):
        return codecs.encode(ImageSpec(depth.shape, "uint16"), depth.astype(np.uint16))
    buffer = io.BytesIO()
    Image.fromarray(depth[..., 0].astype(np.float32)).save(buffer, "TIFF", compression="tiff_adobe_deflate")
    return buffer.getvalue()


def fits_16_bits(depth: NDArray[Any]) -> bool:
    """Whether a depth map is of integers that uint16 holds."""
    return bool(depth.dtype.kind in "iu" and depth.min() >= 0 and depth.max() <= np.iinfo(np.uint16).max)
