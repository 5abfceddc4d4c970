"""A fast decoder for the PNGs that cameras are stored as: 8-bit RGB, not interlaced.

libdeflate inflates, and a kernel undoes the row filters. benchmarks/decoders.py compares it with whole libraries.
"""

import struct
from typing import Any

import deflate
import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from rlds_bridge.images.compiling import Pixels, helper, kernel

_START = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR"  # the signature, and the length and type of the header chunk
_FIRST_CHUNK = 8
_SIZE = struct.Struct(">II")
_KIND = slice(24, 29)  # bit depth, colour type, compression, filter method, interlacing
_PLAIN_RGB = bytes([8, 2, 0, 0, 0])
_CHUNK_START = struct.Struct(">I4s")
_CRC_BYTES = 4
_LANES = 4  # red, green, blue and a spare
_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)


def decode_into(data: bytes, memory: Pixels) -> Pixels | None:
    """The pixels as (height, width, 3), at the start of the flat array `memory`.

    None if they do not fit, or if this is anything but a flawless PNG of that kind. A general decoder then decides.
    """
    if not data.startswith(_START) or data[_KIND] != _PLAIN_RGB:
        return None
    width, height = _SIZE.unpack_from(data, len(_START))
    size = height * width * 3
    if not 0 < size <= len(memory) or not (compressed := _image_data(data)):
        return None
    try:
        filtered = deflate.zlib_decompress(compressed, size + height)  # each row starts with its filter's number
    except deflate.DeflateError:
        return None
    if len(filtered) != size + height:
        return None
    rows = memory[:size].reshape(height, -1)
    is_valid = _unfilter(np.frombuffer(filtered, np.uint8).reshape(height, -1), rows)
    return rows.reshape(height, width, 3) if is_valid else None


def _image_data(data: bytes) -> bytes | None:
    """The joined content of the IDAT chunks. None if a chunk is damaged or the last one is missing."""
    view = memoryview(data)
    parts = []
    start = _FIRST_CHUNK
    while start + _CHUNK_START.size <= len(data):
        length, kind = _CHUNK_START.unpack_from(data, start)
        content = start + _CHUNK_START.size
        end = content + length
        if deflate.crc32(view[content - len(kind) : end]).to_bytes(_CRC_BYTES, "big") != data[end : end + _CRC_BYTES]:
            return None
        if kind == b"IDAT":
            parts.append(view[content:end])
        elif kind == b"IEND":
            return b"".join(parts)
        start = end + _CRC_BYTES
    return None


@kernel
def _unfilter(filtered: Pixels, rows: Pixels) -> bool:
    """Add to each byte what its row's filter predicts from its neighbours. False if a filter is unknown."""
    above = np.zeros(rows.shape[1], np.uint8)
    for y in range(len(rows)):
        method = filtered[y, 0]
        residuals = filtered[y, 1:]
        row = rows[y]
        if method == _PAETH:
            _undo_paeth(residuals, above, row)
        elif method == _SUB:
            _undo_sub(residuals, row)
        elif method == _AVERAGE:
            _undo_average(residuals, above, row)
        elif method == _UP:
            for i in range(len(row)):
                row[i] = residuals[i] + above[i]
        elif method == _NONE:
            for i in range(len(row)):
                row[i] = residuals[i]
        else:
            return False
        above = row
    return True


@helper
def _undo_sub(residuals: Pixels, row: Pixels) -> None:
    red = green = blue = 0
    for x in range(len(row) // 3):
        red += residuals[3 * x]
        green += residuals[3 * x + 1]
        blue += residuals[3 * x + 2]
        row[3 * x] = red
        row[3 * x + 1] = green
        row[3 * x + 2] = blue


@helper
def _undo_average(residuals: Pixels, above: Pixels, row: Pixels) -> None:
    red = green = blue = 0
    for x in range(len(row) // 3):
        red = (residuals[3 * x] + ((red + above[3 * x]) >> 1)) & 255
        green = (residuals[3 * x + 1] + ((green + above[3 * x + 1]) >> 1)) & 255
        blue = (residuals[3 * x + 2] + ((blue + above[3 * x + 2]) >> 1)) & 255
        row[3 * x] = red
        row[3 * x + 1] = green
        row[3 * x + 2] = blue


def _paeth_intrinsic(_: Any, residuals: Any, above: Any, row: Any) -> Any:
    """Undo the Paeth filter of one contiguous row, with the three channels of a pixel in one register.

    Each pixel depends on the one before, so LLVM would not vectorise a plain loop.
    """
    register = ir.VectorType(ir.IntType(16), _LANES)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        residuals, above, row = (
            context.make_array(kind)(context, builder, array) for kind, array in zip(signature.args, args, strict=True)
        )
        last_pixel = cgutils.alloca_once_value(builder, register([0] * _LANES))
        last_above = cgutils.alloca_once_value(builder, register([0] * _LANES))

        def resized(vector: Any, lanes: int) -> Any:
            return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), lanes)(list(range(lanes))))

        def if_at_most(a: Any, b: Any, then: Any, otherwise: Any) -> Any:
            return builder.select(builder.icmp_signed("<=", a, b), then, otherwise)

        def undo_pixel(index: Any, bytes_moved: int) -> None:
            def address(array: Any) -> Any:
                stored = ir.VectorType(ir.IntType(8), bytes_moved)
                return builder.bitcast(builder.gep(array.data, [index]), stored.as_pointer())

            def load(array: Any) -> Any:
                return builder.zext(resized(builder.load(address(array), align=1), _LANES), register)

            left = builder.load(last_pixel)
            corner = builder.load(last_above)
            up = load(above)
            # The neighbour nearest to left + up - corner, found by comparisons alone.
            low = if_at_most(left, up, left, up)
            high = if_at_most(left, up, up, left)
            threshold = builder.sub(builder.sub(builder.mul(corner, register([3] * _LANES)), up), left)
            nearest = if_at_most(threshold, low, high, if_at_most(high, threshold, low, corner))
            pixel = builder.trunc(builder.add(nearest, load(residuals)), ir.VectorType(ir.IntType(8), _LANES))
            builder.store(resized(pixel, bytes_moved), address(row), align=1)
            builder.store(builder.zext(pixel, register), last_pixel)
            builder.store(up, last_above)

        # Moving four bytes is much faster than three. Only the last pixel has no byte after it.
        step = row.nitems.type(3)
        last = builder.sub(row.nitems, step)
        with cgutils.for_range_slice(builder, step.type(0), last, step) as (index, _):
            undo_pixel(index, _LANES)
        undo_pixel(last, 3)
        return context.get_dummy_value()

    return numba.void(residuals, above, row), emit


_undo_paeth: Any = intrinsic(_paeth_intrinsic)
