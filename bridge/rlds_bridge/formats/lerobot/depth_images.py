"""Depth maps as the images that LeRobot reads."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rlds_bridge.core import codecs
from rlds_bridge.core.errors import DataError
from rlds_bridge.core.schema import ImageSpec


def encode_depth(depth: NDArray[Any]) -> bytes:
    """A 16-bit PNG, or else a TIFF of floats. Both are lossless, where LeRobot's depth video would keep 12 bits."""
    if fits_16_bits(depth):
        return codecs.encode(ImageSpec(depth.shape, "uint16"), depth.astype(np.uint16))
    buffer = io.BytesIO()
    Image.fromarray(depth[..., 0].astype(np.float32)).save(buffer, "TIFF", compression="tiff_adobe_deflate")
    return buffer.getvalue()


def in_unit(depth: Any, unit: str) -> NDArray[Any]:
    """A depth map in its feature's unit. By LeRobot's rule, integers are millimetres and floats are metres."""
    pixels = np.asarray(depth)
    if unit == "m":
        return pixels if pixels.dtype.kind == "f" else (pixels / 1000).astype(np.float32)
    if not fits_16_bits(pixels):
        raise DataError(
            f"expected depth from 0 to 65535 as in the first episode, found {pixels.min()} to {pixels.max()}. "
            "Drop the key, or give a recipe whose transform makes it metres in floats"
        )
    return pixels


def fits_16_bits(depth: NDArray[Any]) -> bool:
    """Whether a depth map is of integers that uint16 holds."""
    return bool(depth.dtype.kind in "iu" and depth.min() >= 0 and depth.max() <= np.iinfo(np.uint16).max)
