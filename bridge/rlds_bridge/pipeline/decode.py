"""The decode stage: from stored bytes to resized and augmented pixels, written straight into the batch."""

import importlib
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core import codecs
from rlds_bridge.core.errors import DataError
from rlds_bridge.core.schema import ImageSpec, LeafSpec
from rlds_bridge.formats.mp4.video import decode_run
from rlds_bridge.images import jpeg, kernel, png
from rlds_bridge.images.compiling import Pixels
from rlds_bridge.images.fit import Fit
from rlds_bridge.images.normalize import Normalize
from rlds_bridge.images.planar import swap_red_and_blue, to_planes, to_unit_planes
from rlds_bridge.images.resize import resize_depth, resize_into
from rlds_bridge.pipeline.fetch import Packets
from rlds_bridge.pipeline.image_requests import Encoding, ImageOutput, ImageStore, IndexedVideo, PixelFormat

StoredImage = bytes | NDArray[Any]
"""An encoded image, or the pixels of a video's frame."""
_SCRATCH_BYTES = 3840 * 2160 * 3  # only the pages that an image has touched take up memory


class _Scratch(threading.local):
    """The memory that a thread decodes into. Reusing it keeps it in the processor's cache."""

    def __init__(self) -> None:
        self.memory = np.empty(_SCRATCH_BYTES, np.uint8)


_scratch = _Scratch()


def stored_images(fetched: list[bytes] | Packets) -> Sequence[StoredImage]:
    """One item for each ref that was fetched. A video's frames depend on each other, so they are decoded here."""
    if not isinstance(fetched, Packets):
        return fetched
    video = fetched.video
    try:
        return [frame for run, data in fetched.runs for frame in decode_run(fetched.entry, run, data, video.depth)]
    except DataError as error:
        raise error.at(video.path) from None


def decode_pixels(image: StoredImage, encoding: Encoding, output: ImageOutput, out: NDArray[Any]) -> NDArray[Any]:
    """One image's pixels before resizing. Raises `DataError` if it is damaged.

    They are in `out`, their place in the batch, if nothing is left to do. Otherwise they may be in memory that this
    thread's next call overwrites.
    """
    if output.format is PixelFormat.RGB:
        return _rgb_pixels(image, encoding, output, out)
    spec = encoding.spec
    if output.format in (PixelFormat.DEPTH, PixelFormat.UNIT_DEPTH):
        return _depth_pixels(image, spec, unit_range=output.format is PixelFormat.UNIT_DEPTH)
    if not isinstance(image, bytes):
        return image
    if isinstance(spec, ImageSpec) and spec.dtype == "uint8" and spec.shape[2] == 3:
        return _decode_rgb(image, _scratch.memory)
    return codecs.decode(spec, image)


def write_pixels(out: NDArray[Any], pixels: NDArray[Any], output: ImageOutput, parameters: NDArray[np.float32]) -> None:
    """Resize and augment what `decode_pixels` gave, into its place in the batch."""
    if output.format is PixelFormat.RGB:
        _write_rgb(out, pixels, output.fit, output.augmentations, parameters)
    elif output.format in (PixelFormat.DEPTH, PixelFormat.UNIT_DEPTH):
        out[...] = pixels if pixels.shape == out.shape else resize_depth(pixels, out.shape, output.fit)
    else:
        _write_planes(out, pixels, is_depth=output.format is PixelFormat.DEPTH_PLANE)


def _rgb_pixels(image: StoredImage, encoding: Encoding, output: ImageOutput, out: Pixels) -> Pixels:
    if not isinstance(image, bytes):
        pixels = _checked_rgb(np.ascontiguousarray(image))
    elif not isinstance(encoding.spec, ImageSpec):
        pixels = _checked_rgb(codecs.decode(encoding.spec, image))
    elif encoding.spec.shape == out.shape and not len(output.augmentations) and not encoding.bgr:
        return _decode_in_place(image, out)
    else:
        pixels = _decode_rgb(image, _scratch.memory, out.shape[:2] if output.reduced_decode else None, output.fit)
    return swap_red_and_blue(pixels) if encoding.bgr else pixels


def _decode_in_place(data: bytes, out: Pixels) -> Pixels:
    """`out` with the image in it. An image of another size than its schema says gets memory of its own."""
    pixels = _decode_rgb(data, out.reshape(-1))
    if pixels.shape == out.shape and np.may_share_memory(pixels, out):
        return out
    return pixels.copy()


def _decode_rgb(data: bytes, memory: Pixels, frame: tuple[int, ...] | None = None, fit: Fit = "stretch") -> Pixels:
    """An encoded image as RGB, which is in `memory` if it fits there and is of a common kind."""
    pixels = jpeg.decode_into(data, memory, frame, fit) if codecs.is_jpeg(data) else png.decode_into(data, memory)
    return _checked_rgb(codecs.decode_image(data, 3)) if pixels is None else pixels


def _checked_rgb(pixels: NDArray[Any]) -> Pixels:
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:  # the kernels check no bounds
        raise DataError(f"expected uint8 colour, found {pixels.dtype} {pixels.shape}")
    return pixels


def _write_rgb(
    out: Pixels, pixels: Pixels, fit: Fit, codes: NDArray[np.int64], parameters: NDArray[np.float32]
) -> None:
    if pixels.shape != out.shape:
        resize_into(pixels, out, fit)
        pixels = out
    if len(codes):
        kernel.augment(pixels.reshape(len(out), -1), out.reshape(len(out), -1), codes, parameters)
    elif pixels is not out:
        out[...] = pixels


def _depth_pixels(image: StoredImage, spec: LeafSpec, *, unit_range: bool) -> NDArray[np.float32]:
    is_integer_image = isinstance(spec, ImageSpec) and spec.dtype != "float32"
    if not isinstance(image, bytes):
        depth = image
    elif is_integer_image and not codecs.is_tiff(image):
        depth = codecs.decode_image(image, None, deep=codecs.is_deep(image))
    else:
        depth = codecs.decode(spec, image)
    if is_integer_image and unit_range:
        depth = depth / np.float32(np.iinfo(depth.dtype).max)
    return np.atleast_3d(depth)[..., 0].astype(np.float32)


def _write_planes(out: NDArray[Any], pixels: NDArray[Any], *, is_depth: bool) -> None:
    channels, height, width = out.shape
    if pixels.shape != (height, width, channels):
        raise DataError(f"an image has shape {pixels.shape}, where the metadata says {(height, width, channels)}")
    if is_depth:
        out[0] = pixels[..., 0] * np.float32(1000 if pixels.dtype.kind == "f" else 1)  # floats are in metres
    elif out.dtype == np.uint8:
        to_planes(pixels, out)
    else:
        to_unit_planes(pixels, out)


def warm_up(store: ImageStore) -> None:
    """Load the kernels and decoders now, so that processes forked afterwards share them."""
    pixels = np.zeros((2, 2, 3), np.uint8)
    _write_rgb(np.empty((1, 1, 3), np.uint8), pixels, "stretch", np.array([kernel.HUE]), np.zeros((1, 4), np.float32))
    Normalize((0, 0, 0), (1, 1, 1))(pixels)
    if any(encoding.bgr for encoding in store.encodings):
        swap_red_and_blue(pixels)
    if any(isinstance(spec, ImageSpec) and spec.format != "jpeg" for spec, _ in store.encodings):
        png.decode_into(codecs.encode(ImageSpec(pixels.shape, format="png"), pixels), _scratch.memory)
    if any(isinstance(file, IndexedVideo) for file in store.files):
        to_planes(pixels, np.empty((3, 2, 2), np.uint8))
        to_unit_planes(pixels, np.empty((3, 2, 2), np.float32))
        importlib.import_module("rlds_bridge.formats.mp4.decoding")
