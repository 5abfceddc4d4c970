"""One image or tensor to its stored bytes and back, with the results TensorFlow gives."""

import io
import zlib
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

from rlds_bridge.core import limits, varint
from rlds_bridge.core.errors import DataError
from rlds_bridge.core.schema import ImageSpec, LeafSpec, TensorSpec, value_count

_BEST_RATIO = 1032  # of deflate
_CHUNK = 1 << 24  # what is inflated without counting first
JPEG_QUALITY = 95  # TensorFlow's default, and what prepared OXE copies use
_JPEG = b"\xff\xd8\xff"
_JPEG_END = b"\xff\xd9"
_PNG = b"\x89PNG"
_PNG_WIDTH = slice(16, 20)  # the fields of the header chunk, which comes first
_PNG_HEIGHT = slice(20, 24)
_PNG_BIT_DEPTH = slice(24, 25)
_PNG_COLOUR_TYPE = slice(25, 26)
_PNG_CHANNELS = {b"\0": 1, b"\2": 3, b"\3": 3, b"\4": 2, b"\6": 4}  # by colour type
IMAGE_ERRORS = (OSError, ValueError, SyntaxError, LookupError, Image.DecompressionBombError)
"""What the image libraries raise for bytes that do not decode."""
PILLOW_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_DEEP_FORMATS = {1: "gray16be", 2: "ya16be", 3: "rgb48be", 4: "rgba64be"}


def decode(spec: LeafSpec, data: bytes) -> NDArray[Any]:
    """One image or tensor from its stored bytes. Raises a `DataError` if they do not hold one."""
    if isinstance(spec, TensorSpec):
        return _decode_tensor(spec, data)
    if is_tiff(data):
        return _decode_tiff(data, spec.dtype)
    if spec.dtype == "float32":
        # TFDS spreads the four bytes of each float over the channels of an RGBA PNG.
        return decode_image(data, 4).view(np.float32)
    return decode_image(data, spec.shape[2], deep=spec.dtype == "uint16")


def encode(spec: LeafSpec, value: NDArray[Any], jpeg_quality: int = JPEG_QUALITY) -> bytes:
    """The stored bytes of one image, or of one tensor of numbers. The inverse of `decode`."""
    value = np.ascontiguousarray(value)
    if isinstance(spec, ImageSpec):
        return _encode_image(spec, value, jpeg_quality)
    if spec.encoding == "zlib":
        return zlib.compress(value.tobytes(), 1)
    if spec.encoding == "bytes":
        return value.tobytes()
    if spec.dtype.startswith("float"):
        return value.astype("<f4").tobytes()
    return varint.encode(value.astype(np.int64))


def is_image(data: bytes) -> bool:
    """Whether these bytes start as a JPEG or a PNG does."""
    return data.startswith((_JPEG, _PNG))


def spec_of_image(data: bytes) -> ImageSpec:
    """The spec of a JPEG or a PNG, from its header. Raises a `DataError` if it has none."""
    try:
        if data.startswith(_JPEG):
            height, width, colours, _ = simplejpeg.decode_jpeg_header(data, strict=False)
            spec = ImageSpec((height, width, 1 if colours == "Gray" else 3), format="jpeg")
        else:
            height = int.from_bytes(data[_PNG_HEIGHT], "big")
            width = int.from_bytes(data[_PNG_WIDTH], "big")
            spec = ImageSpec(
                (height, width, _PNG_CHANNELS[data[_PNG_COLOUR_TYPE]]), "uint16" if is_deep(data) else "uint8"
            )
    except IMAGE_ERRORS as error:
        raise DataError(f"the {len(data)} bytes are not a whole JPEG or PNG ({error})") from None
    limits.check_pixels(height, width)
    return spec


def is_jpeg(data: bytes) -> bool:
    """Whether these bytes start as a JPEG does."""
    return data.startswith(_JPEG)


def is_tiff(data: bytes) -> bool:
    """Whether these bytes start as a TIFF does, the format of LeRobot's depth images."""
    return data.startswith((b"II*\0", b"MM\0*"))


def is_deep(data: bytes) -> bool:
    """Whether this is a PNG with 16 bits a channel."""
    return data.startswith(_PNG) and data[_PNG_BIT_DEPTH] == b"\x10"


def decode_image(data: bytes, channels: int | None, *, deep: bool = False) -> NDArray[Any]:
    """Pixels as (height, width, channels): uint16 if `deep`, else uint8. The bytes tell the format."""
    pixels: NDArray[Any]
    try:
        if data.startswith(_PNG):
            limits.check_pixels(int.from_bytes(data[_PNG_HEIGHT], "big"), int.from_bytes(data[_PNG_WIDTH], "big"))
        if data.startswith(_JPEG) and channels in (1, 3):
            pixels = decode_jpeg(data, "GRAY" if channels == 1 else "RGB")
        elif is_deep(data):
            pixels = _decode_deep_png(data, channels)
            return pixels if deep else (pixels >> 8).astype(np.uint8)
        else:
            with Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "BMP", "GIF")) as image:
                limits.check_pixels(image.height, image.width)
                mode = PILLOW_MODES[channels or (3 if image.mode == "P" else len(image.getbands()))]
                pixels = np.atleast_3d(np.array(image if image.mode == mode else image.convert(mode)))
    except IMAGE_ERRORS as error:
        raise DataError(f"the {len(data)} stored bytes are not a whole JPEG or PNG ({error})") from None
    return pixels.astype(np.uint16) * np.uint16(257) if deep else pixels


def decode_jpeg(data: bytes, colorspace: str) -> NDArray[np.uint8]:
    """A JPEG's pixels, in one of simplejpeg's colour spaces."""
    limits.check_pixels(*simplejpeg.decode_jpeg_header(data, strict=False)[:2])
    return simplejpeg.decode_jpeg(data, colorspace, fastdct=True, strict=lacks_jpeg_end(data))  # as TensorFlow does


def lacks_jpeg_end(data: bytes) -> bool:
    """Whether a JPEG must be decoded strictly. TensorFlow forgives stray bytes, but not a missing end."""
    return not data.endswith(_JPEG_END)


def _decode_tiff(data: bytes, dtype: str) -> NDArray[Any]:
    try:
        with Image.open(io.BytesIO(data), formats=("TIFF",)) as image:
            limits.check_pixels(*image.size)
            return np.atleast_3d(np.array(image)).astype(dtype, casting="safe")
    except (*IMAGE_ERRORS, TypeError) as error:
        raise DataError(f"the {len(data)} stored bytes are not a whole TIFF of {dtype} ({error})") from None


def _decode_deep_png(data: bytes, channels: int | None) -> NDArray[np.uint16]:
    if data[_PNG_COLOUR_TYPE] == b"\0":  # grey
        with Image.open(io.BytesIO(data), formats=("PNG",)) as image:
            pixels = np.array(image).astype(np.uint16)[..., None]
        return pixels.repeat(3, axis=2) if channels == 3 else pixels
    import av  # Pillow keeps only 8 bits of a colour PNG

    frame = av.CodecContext.create("png", "r").decode(av.Packet(data))[0]
    stored = len(frame.format.components)
    rows = _rows(frame)[:, : frame.width * stored]
    return rows.reshape(frame.height, frame.width, stored)[..., :channels].astype(np.uint16)


def _encode_image(spec: ImageSpec, pixels: NDArray[Any], jpeg_quality: int) -> bytes:
    if spec.format == "jpeg":
        if pixels.shape[2] == 1:
            return simplejpeg.encode_jpeg(pixels, jpeg_quality, "GRAY", "Gray")
        return simplejpeg.encode_jpeg(pixels, jpeg_quality, "RGB", "420")
    if spec.dtype == "float32":
        pixels = pixels.view(np.uint8)
    if spec.dtype == "uint16" and pixels.shape[2] > 1:
        return _encode_deep_png(pixels)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    buffer = io.BytesIO()
    # Level 1 takes a quarter of the default's time for about a tenth more bytes.
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _encode_deep_png(pixels: NDArray[np.uint16]) -> bytes:
    import av

    height, width, channels = pixels.shape
    frame = av.VideoFrame(width, height, _DEEP_FORMATS[channels])
    rows = _rows(frame)
    rows[:, : width * channels] = pixels.reshape(height, -1)
    encoder = av.CodecContext.create("png", "w")
    encoder.width = width
    encoder.height = height
    encoder.pix_fmt = frame.format.name
    return b"".join(bytes(packet) for packet in [*encoder.encode(frame), *encoder.encode(None)])


def _rows(frame: Any) -> NDArray[np.uint16]:
    """A writable view of a PyAV frame of 16-bit values, with each row's padding."""
    return np.frombuffer(frame.planes[0], ">u2").reshape(frame.height, -1)


def _decode_tensor(spec: TensorSpec, data: bytes) -> NDArray[Any]:
    try:
        if spec.encoding != "none":
            flat = np.frombuffer(_inflated(spec, data) if spec.encoding == "zlib" else data, spec.dtype)
        elif spec.dtype.startswith("float"):
            flat = np.frombuffer(data, "<f4")
        else:
            flat = varint.decode(data)
        return flat.astype(spec.dtype).reshape([-1 if size is None else size for size in spec.shape])
    except (zlib.error, ValueError) as error:
        raise DataError(f"the {len(data)} stored bytes do not hold a {spec} ({error})") from None


def _inflated(spec: TensorSpec, data: bytes) -> bytes:
    most = limits.TENSOR_BYTES
    if None not in spec.shape:
        most = min(most, value_count(spec.shape) * np.dtype(spec.dtype).itemsize)
    if len(data) * _BEST_RATIO > most > _CHUNK:  # count first, so that refusing takes no memory
        counter = zlib.decompressobj()
        total = 0
        rest = data
        while rest and total <= most:
            total += len(counter.decompress(rest, _CHUNK))
            rest = counter.unconsumed_tail
        if total > most:
            raise ValueError(f"they inflate past the limit of {most} bytes")
    inflater = zlib.decompressobj()
    inflated = inflater.decompress(data, most + 1)
    if not inflater.eof:
        raise ValueError(f"they end early, or inflate past {most} bytes")
    return inflated
