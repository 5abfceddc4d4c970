"""Any camera's pixels as something to look at."""

from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

_SIDE = 360
_QUALITY = 75


def as_picture(pixels: NDArray[Any]) -> Image.Image:
    """An RGB picture of one frame. Depth is grey, from its nearest value to its farthest."""
    pixels = np.atleast_3d(pixels)
    if pixels.dtype != np.uint8:
        values = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
        pixels = ((values - values.min()) * 255 / (np.ptp(values) or 1)).astype(np.uint8)
    colours = pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., :1].repeat(3, axis=2)
    return Image.fromarray(np.ascontiguousarray(colours))


def as_jpeg(pixels: NDArray[Any]) -> bytes:
    """A thumbnail of one frame, for the viewer."""
    picture = as_picture(pixels)
    picture.thumbnail((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    return simplejpeg.encode_jpeg(np.asarray(picture), _QUALITY, "RGB", "420")
