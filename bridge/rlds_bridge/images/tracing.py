"""Inner loops written with explicit vectors, which numba's kernels call.

A `traced` function runs once, while its caller is compiled, and what it does to its arguments becomes machine code.
So Python's own `for` and `if` are resolved while compiling, and `loop`, `blocks` and `when` are those of the machine
code. The vectors and their arithmetic are in `simd.py`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype

from rlds_bridge.images.simd import Value, llvm_type


def traced(function: Callable[..., None]) -> Callable[..., None]:
    """Make a function callable from kernels. It gets an `Array` for each array and a `Value` for each number."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, _, features = context.codegen().magic_tuple()
        builder.has_avx2 = "+avx2" in features.split(",")
        function(*(_wrap(context, builder, *typed) for typed in zip(signature.args, arguments, strict=True)))
        return context.get_dummy_value()

    def resolve(_: Any, *types: Any) -> Any:
        return numba.void(*types), emit

    # numba reads the parameters from the signature, and expects its own context in front.
    names = ["typing_context", *inspect.signature(function).parameters]
    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    vars(resolve)["__signature__"] = inspect.Signature(parameters)
    resolve.__name__ = function.__name__
    return intrinsic(resolve)


def _wrap(context: Any, builder: Any, numba_type: Any, llvm: Any) -> Array | Value | tuple[Any, ...]:
    if isinstance(numba_type, numba.types.Tuple | numba.types.UniTuple):
        items = zip(numba_type.types, cgutils.unpack_tuple(builder, llvm), strict=True)
        return tuple(_wrap(context, builder, *item) for item in items)
    if not isinstance(numba_type, numba.types.Array):
        return Value(builder, llvm, as_dtype(numba_type))
    if numba_type.layout != "C":
        raise TypeError(f"The image kernels expect contiguous arrays, found {numba_type}.")
    array = context.make_array(numba_type)(context, builder, llvm)
    shape = [Value(builder, side, np.dtype(np.intp)) for side in cgutils.unpack_tuple(builder, array.shape)]
    return Array(array.data, as_dtype(numba_type.dtype), shape)


@dataclass(frozen=True)
class Block:
    """Consecutive items of a row, which fill one vector."""

    start: Value
    lanes: int
    count: Value | None = None
    """How many items there are, if the row ends before the vector does."""

    def scaled(self, factor: int) -> Block:
        """The same place in a row that has `factor` items for each one here, such as a pixel's three bytes."""
        return Block(self.start * factor, self.lanes * factor, None if self.count is None else self.count * factor)


@dataclass(frozen=True)
class Array:
    """A contiguous array. No index is checked, but a short `Block` touches nothing past its `count`."""

    data: Any
    dtype: np.dtype[Any]
    shape: list[Value]

    def __getitem__(self, index: Value | int) -> Array:
        """One row."""
        offset = self.shape[0].like(index)
        for side in self.shape[1:]:
            offset *= side
        return Array(self._address(offset), self.dtype, self.shape[1:])

    def after(self, count: Value) -> Array:
        """The same memory without its first `count` items, whatever the shape. It serves `load` and `store`."""
        return Array(self._address(count), self.dtype, self.shape)

    def item(self, index: Value | int) -> Value:
        """One number."""
        builder = self.shape[0].builder
        return Value(builder, builder.load(self._address(index)), self.dtype)

    def load(self, block: Block) -> Value:
        """A block as a vector. The lanes past a short block's end are zero."""
        builder = block.start.builder
        vector_type = llvm_type(self.dtype, block.lanes)
        address = self._address(block.start)
        if block.count is not None:
            copy = cgutils.alloca_once_value(builder, vector_type(None))
            cgutils.raw_memcpy(builder, copy, address, block.count.llvm, self.dtype.itemsize)
            address = copy
        return Value(builder, builder.load(builder.bitcast(address, vector_type.as_pointer()), align=1), self.dtype)

    def store(self, block: Block, vector: Value) -> None:
        """Write a vector over a block."""
        assert (vector.dtype, vector.lanes) == (self.dtype, block.lanes)
        builder = block.start.builder
        address = self._address(block.start)
        if block.count is None:
            builder.store(vector.llvm, builder.bitcast(address, vector.llvm.type.as_pointer()), align=1)
        else:
            copy = cgutils.alloca_once_value(builder, vector.llvm)
            cgutils.raw_memcpy(builder, address, copy, block.count.llvm, self.dtype.itemsize)

    def _address(self, index: Value | int) -> Any:
        return self.shape[0].builder.gep(self.data, [self.shape[0].like(index).llvm])


class Variable:
    """A value that a `loop` or a `when` changes for the code after it. LLVM is slow unless lanes are a power of 2."""

    def __init__(self, initial: Value) -> None:
        self._initial = initial
        self._slot = cgutils.alloca_once_value(initial.builder, initial.llvm)

    def get(self) -> Value:
        """The value that was set last."""
        return Value(self._initial.builder, self._initial.builder.load(self._slot), self._initial.dtype)

    def set(self, value: Value) -> None:
        """Replace the value."""
        value.builder.store(value.llvm, self._slot)


def when(condition: Value) -> AbstractContextManager[Any]:
    """An `if` of the machine code."""
    return condition.builder.if_then(condition.llvm)


def loop(stop: Value, step: int = 1) -> Iterator[Value]:
    """`range(0, stop, step)` as a loop of the machine code."""
    with cgutils.for_range_slice(stop.builder, stop.like(0).llvm, stop.llvm, stop.like(step).llvm) as (index, _):
        yield Value(stop.builder, index, stop.dtype)


def blocks(length: Value, lanes: int) -> Iterator[Block]:
    """A loop over a row in whole blocks, and then over a short one if items are left."""
    for start in loop(length - (lanes - 1), lanes):
        yield Block(start, lanes)
    left = Value(length.builder, length.builder.urem(length.llvm, length.like(lanes).llvm), length.dtype)
    with when(left > 0):
        yield Block(length - left, lanes, left)
