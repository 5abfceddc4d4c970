"""The decode stage: from stored bytes to resized and augmented pixels, written straight into the batch."""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core import codecs
from rlds_bridge.core.errors import DataError
from rlds_bridge.core.schema import ImageSpec, LeafSpec
from rlds_bridge.formats.mp4.video import decode_run
from rlds_bridge.images import kernel
from rlds_bridge.images.planar import to_planes, to_unit_planes
from rlds_bridge.images.resize import resize_depth, resize_into
from rlds_bridge.pipeline.fetch import Packets
from rlds_bridge.pipeline.image_requests import Encoding, ImageOutput, ImageStore, IndexedVideo, PixelFormat

StoredImage = bytes | NDArray[Any]
"""An encoded image, or the pixels of a video's frame."""


def stored_images(fetched: list[bytes] | Packets) -> Sequence[StoredImage]:
    """One item for each ref that was fetched. A video's frames depend on each other, so they are decoded here."""
    if not isinstance(fetched, Packets):
        return fetched
    video = fetched.video
    try:
        return [frame for run, data in fetched.runs for frame in decode_run(fetched.entry, run, data, video.depth)]
    except DataError as error:
        raise error.at(video.path) from None


def decode_pixels(image: StoredImage, encoding: Encoding, output: ImageOutput) -> NDArray[Any]:
    """One image's pixels at their stored size. Raises `DataError` if it is damaged."""
    if output.format is PixelFormat.RGB:
        return _rgb_pixels(image, encoding)
    if output.format in (PixelFormat.DEPTH, PixelFormat.UNIT_DEPTH):
        return _depth_pixels(image, encoding.spec, unit_range=output.format is PixelFormat.UNIT_DEPTH)
    return codecs.decode(encoding.spec, image) if isinstance(image, bytes) else image


def write_pixels(out: NDArray[Any], pixels: NDArray[Any], output: ImageOutput, parameters: NDArray[np.float32]) -> None:
    """Resize and augment what `decode_pixels` gave, into its place in the batch."""
    if output.format is PixelFormat.RGB:
        _write_rgb(out, pixels, output.augmentations, parameters)
    elif output.format in (PixelFormat.DEPTH, PixelFormat.UNIT_DEPTH):
        out[...] = pixels if pixels.shape == out.shape else resize_depth(pixels, out.shape)
    else:
        _write_planes(out, pixels, is_depth=output.format is PixelFormat.DEPTH_PLANE)


def _rgb_pixels(image: StoredImage, encoding: Encoding) -> NDArray[np.uint8]:
    if not isinstance(image, bytes):
        pixels = np.ascontiguousarray(image)
    elif isinstance(encoding.spec, ImageSpec):
        pixels = codecs.decode_image(image, 3)
    else:
        pixels = codecs.decode(encoding.spec, image)
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:  # the kernels check no bounds
        raise DataError(f"expected uint8 colour, found {pixels.dtype} {pixels.shape}")
    return pixels.take([2, 1, 0], axis=2) if encoding.bgr else pixels


def _write_rgb(
    out: NDArray[np.uint8], pixels: NDArray[np.uint8], codes: NDArray[np.int64], parameters: NDArray[np.float32]
) -> None:
    if pixels.shape != out.shape:
        resize_into(pixels, out)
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
    _write_rgb(np.empty((1, 1, 3), np.uint8), pixels, np.array([kernel.HUE]), np.zeros((1, 4), np.float32))
    if any(isinstance(file, IndexedVideo) for file in store.files):
        importlib.import_module("rlds_bridge.formats.mp4.decoding")
