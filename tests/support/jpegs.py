"""Small pictures, and JPEGs of every kind."""

import io

import numpy as np
from PIL import Image


def picture(seed, height=24, width=24):
    """Colourful and smooth, with some grain, and unlike any other seed's."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 256, (3, 4, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))
    return np.clip(smooth + rng.normal(0, 4, (height, width, 1)), 0, 255).astype(np.uint8)


def encoded(pixels, format="JPEG", mode="RGB", **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(buffer, format, **{"quality": 92} | options)
    return buffer.getvalue()


def odd_images(pixels):
    """Images that the CPU decodes, but that are no plain JPEGs."""
    return {
        "progressive": encoded(pixels, progressive=True),
        "grey": encoded(pixels, mode="L"),
        "CMYK": encoded(pixels, mode="CMYK"),
        "RGB": encoded(pixels, keep_rgb=True),
        "bytes after the end": encoded(pixels) + b"\0\0",
        "PNG": encoded(pixels, "PNG"),
    }


def damaged_images(pixels):
    whole = encoded(pixels)
    counts = whole.index(b"\xff\xc4") + 5
    return {
        "cut short": whole[:-40],
        "no end marker": whole[:-2],
        "no image": b"\xff\xd8\xff" + bytes(50) + b"\xff\xd9",
        "impossible codes": whole[:counts] + b"\x03\x00\x03" + whole[counts + 3 :],
        "a second frame": whole[:-30] + b"\xff\xc0" + whole[-28:],
    }
