"""A few explicit vector operations for the image kernels, as numba intrinsics.

LLVM vectorises loops along a row by itself, but not loops that fetch each pixel from a computed
column. Those move a pixel as four floats, or a run of pixels as sixteen. The spare lanes are overwritten
by the next store, so rows need as many spare floats at their end.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic, models, register_model

_VECTOR = ir.VectorType(ir.FloatType(), 4)
RUN = 16
"""How many floats `interpolate_run` moves at once."""


class _PixelType(numba.types.Type):
    """Four floats in one register: red, green, blue and a spare."""

    def __init__(self) -> None:
        super().__init__("Pixel")


@register_model(_PixelType)
class _PixelModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pixel_type: Any) -> None:
        super().__init__(manager, pixel_type, _VECTOR)


_PIXEL = _PixelType()


def _instruction(function: Callable[..., Any]) -> Any:
    """Kernels call these without the first argument, which numba supplies."""
    return intrinsic(function)


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any, lanes: int = 4) -> Any:
    """A pointer to `array[index]`, as a vector of so many floats."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), ir.VectorType(ir.FloatType(), lanes).as_pointer())


@_instruction
def black(_: Any) -> Any:
    """A pixel of zeros."""
    return _PIXEL(), lambda *_: ir.Constant(_VECTOR, [0.0] * 4)


@_instruction
def add_weighted(_: Any, total: Any, row: Any, index: Any, weight: Any) -> Any:
    """`total + weight * row[index : index + 4]`, for a contiguous float32 row."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pixel = builder.load(_address(context, builder, signature.args[1], args[1], args[2]), align=4)
        weights = ir.Constant(_VECTOR, None)
        for lane in range(4):
            weights = builder.insert_element(weights, args[3], ir.IntType(32)(lane))
        return builder.fadd(args[0], builder.fmul(pixel, weights, flags=["fast"]), flags=["fast"])

    return _PIXEL(total, row, numba.intp, numba.float32), emit


@_instruction
def store(_: Any, row: Any, index: Any, pixel: Any) -> Any:
    """`row[index : index + 4] = pixel`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature.args[0], args[0], args[1]), align=4)
        return context.get_dummy_value()

    return numba.void(row, numba.intp, pixel), emit


@_instruction
def interpolate_run(_: Any, row: Any, index: Any, source: Any, start: Any, fractions: Any) -> Any:
    """For `RUN` floats: `row[index]` is `fractions[index]` of the way from `source[start]` to the next pixel."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def at(array: int, position: Any) -> Any:
            return _address(context, builder, signature.args[array], args[array], position, RUN)

        near = builder.load(at(2, args[3]), align=4)
        far = builder.load(at(2, builder.add(args[3], args[3].type(3))), align=4)
        rise = builder.fmul(builder.fsub(far, near), builder.load(at(4, args[1]), align=4), flags=["fast"])
        builder.store(builder.fadd(near, rise, flags=["fast"]), at(0, args[1]), align=4)
        return context.get_dummy_value()

    return numba.void(row, numba.intp, source, numba.intp, fractions), emit
