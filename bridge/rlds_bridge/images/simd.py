"""Vectors of a fixed number of lanes, with NumPy's operators, for use in `tracing.traced` functions.

Each operation emits LLVM IR instead of computing. LLVM fits the vectors to the processor's registers, and the
results are the same on every processor. Integer arithmetic wraps around unless its name says otherwise.

Two operations name an AVX2 instruction where there is one. `NUMBA_CPU_NAME=generic` runs their portable form.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.typing import DTypeLike

Operand: TypeAlias = "Value | int | float"
"""The right side of an operation. It takes the left side's type, and a scalar is repeated in each lane."""


def llvm_type(dtype: DTypeLike, lanes: int | None = None) -> Any:
    """LLVM's type for a scalar, or for a vector of so many lanes."""
    scalar = ir.FloatType() if np.dtype(dtype) == np.float32 else ir.IntType(8 * np.dtype(dtype).itemsize)
    return scalar if lanes is None else ir.VectorType(scalar, lanes)


@dataclass(frozen=True)
class Value:
    """A vector or a scalar in the code that is being emitted: integers of any width, or float32."""

    builder: Any
    llvm: Any
    dtype: np.dtype[Any]

    @property
    def lanes(self) -> int | None:
        """None for a scalar."""
        return getattr(self.llvm.type, "count", None)

    def like(self, other: Operand) -> Value:
        """`other` with this value's type and lanes."""
        if not isinstance(other, Value):
            other = self._with(llvm_type(self.dtype)(other))
        other = other.astype(self.dtype)
        return other.repeat(self.lanes) if self.lanes and not other.lanes else other

    def repeat(self, lanes: int) -> Value:
        """A vector with this scalar in each lane."""
        single = self.builder.insert_element(llvm_type(self.dtype, 1)(None), self.llvm, ir.IntType(32)(0))
        return self._with(single).take([0] * lanes)

    def take(self, lanes: Iterable[int], then: Value | None = None) -> Value:
        """A vector of the given lanes. Those of `then` are numbered after this vector's own."""
        order = list(lanes)
        mask = llvm_type(np.int32, len(order))(order)
        return self._with(self.builder.shuffle_vector(self.llvm, (self if then is None else then).llvm, mask))

    def astype(self, dtype: DTypeLike) -> Value:
        """Each lane converted. A float is truncated, and must fit. Only signed integers convert to and from floats."""
        new = np.dtype(dtype)
        if new.kind == "f" and self.dtype.kind != "f":
            convert = self.builder.sitofp
        elif self.dtype.kind == "f" and new.kind != "f":
            convert = self.builder.fptosi
        elif new.itemsize <= self.dtype.itemsize:
            convert = self.builder.trunc
        else:
            convert = self.builder.sext if self.dtype.kind == "i" else self.builder.zext
        return Value(self.builder, convert(self.llvm, llvm_type(new, self.lanes)), new)

    def view(self, dtype: DTypeLike) -> Value:
        """This vector's bytes as lanes of another type."""
        new = np.dtype(dtype)
        lanes = len(self) * self.dtype.itemsize // new.itemsize
        return Value(self.builder, self.builder.bitcast(self.llvm, llvm_type(new, lanes)), new)

    def __len__(self) -> int:
        return self.llvm.type.count

    def __bool__(self) -> bool:
        raise TypeError("A traced value is not known until the kernel runs. Use `where` or `tracing.when`.")

    def __getitem__(self, lanes: slice) -> Value:
        return self.take(range(len(self))[lanes])

    def __add__(self, other: Operand) -> Value:
        return self._apply(self.builder.fadd if self.dtype.kind == "f" else self.builder.add, other)

    def __sub__(self, other: Operand) -> Value:
        return self._apply(self.builder.fsub if self.dtype.kind == "f" else self.builder.sub, other)

    def __mul__(self, other: Operand) -> Value:
        return self._apply(self.builder.fmul if self.dtype.kind == "f" else self.builder.mul, other)

    def __truediv__(self, other: Operand) -> Value:
        return self._apply(self.builder.fdiv, other)

    def __and__(self, other: Operand) -> Value:
        return self._apply(self.builder.and_, other)

    def __lshift__(self, bits: Operand) -> Value:
        return self._apply(self.builder.shl, bits)

    def __rshift__(self, bits: Operand) -> Value:
        return self._apply(self.builder.ashr if self.dtype.kind == "i" else self.builder.lshr, bits)

    def __lt__(self, other: Operand) -> Value:
        return self._compare("<", other)

    def __gt__(self, other: Operand) -> Value:
        return self._compare(">", other)

    def any(self) -> Value:
        """Whether a comparison holds in any lane."""
        bits = self.builder.bitcast(self.llvm, ir.IntType(len(self)))
        return self._with(self.builder.icmp_unsigned("!=", bits, bits.type(0)))

    def _compare(self, operator: str, other: Operand) -> Value:
        by_kind = {"f": self.builder.fcmp_ordered, "i": self.builder.icmp_signed, "u": self.builder.icmp_unsigned}
        return Value(self.builder, by_kind[self.dtype.kind](operator, self.llvm, self.like(other).llvm), np.dtype(bool))

    def _apply(self, instruction: Any, other: Operand) -> Value:
        return self._with(instruction(self.llvm, self.like(other).llvm))

    def _with(self, llvm: Any) -> Value:
        return Value(self.builder, llvm, self.dtype)


def where(condition: Value, chosen: Value, otherwise: Operand) -> Value:
    """`chosen` in the lanes where a comparison holds."""
    return chosen._with(chosen.builder.select(condition.llvm, chosen.llvm, chosen.like(otherwise).llvm))


def minimum(a: Value, b: Operand) -> Value:
    """The lesser in each lane."""
    return where(a < b, a, b)


def maximum(a: Value, b: Operand) -> Value:
    """The greater in each lane."""
    return where(a > b, a, b)


def subtract_to_zero(a: Value, b: Operand) -> Value:
    """`max(a - b, 0)` of unsigned lanes."""
    return where(a > b, a - b, 0)


def add_saturating(a: Value, b: Operand) -> Value:
    """`a + b` of int16 lanes, clipped to their range."""
    signature = ir.FunctionType(a.llvm.type, [a.llvm.type] * 2)
    instruction = cgutils.get_or_insert_function(a.builder.module, signature, f"llvm.sadd.sat.v{len(a)}i16")
    return a._with(a.builder.call(instruction, [a.llvm, a.like(b).llvm]))


def multiply_high(a: Value, b: Operand) -> Value:
    """`a * b >> 16` of uint16 lanes: `a` times the fraction `b / 65536`, rounded down."""
    if a.builder.has_avx2:  # LLVM would widen a constant `b` before a loop, and narrow it again each time round
        return _avx2("pmulhu.w", a, a.like(b), np.uint16)
    return (a.astype(np.uint32) * a.like(b) >> 16).astype(np.uint16)


def saturate(a: Value, dtype: Any) -> Value:
    """Signed lanes converted to a narrower type, and clipped to its range."""
    return minimum(maximum(a, np.iinfo(dtype).min), np.iinfo(dtype).max).astype(dtype)


def concatenate(*vectors: Value) -> Value:
    """The lanes of all vectors in a row. None may be longer than the first."""
    result = vectors[0]
    for vector in vectors[1:]:
        padded = vector.take(min(lane, len(vector) - 1) for lane in range(len(result)))
        result = result.take(range(len(result) + len(vector)), padded)
    return result


def interleave(*vectors: Value) -> Value:
    """The first lane of each vector, then the second of each, and so on."""
    lanes = len(vectors[0])
    return concatenate(*vectors).take(lanes * k + lane for lane in range(lanes) for k in range(len(vectors)))


def transpose(rows: list[Value]) -> list[Value]:
    """Transpose a square of 2, 4, 8 or 16 rows. Longer vectors hold several squares side by side."""
    side = len(rows)
    half = side // 2
    lanes = len(rows[0])
    low = [square + k // 2 + k % 2 * lanes for square in range(0, lanes, side) for k in range(side)]
    high = [lane + half for lane in low]
    for _ in range(half.bit_length()):
        rows = [rows[k].take(order, rows[k + half]) for k in range(half) for order in (low, high)]
    return rows


def multiply_pairs(a: Value, b: Value) -> Value:
    """`a[0::2] * b[0::2] + a[1::2] * b[1::2]`, from int16 lanes to int32."""
    if a.builder.has_avx2:
        return _avx2("pmadd.wd", a, b, np.int32)
    return a[0::2].astype(np.int32) * b[0::2] + a[1::2].astype(np.int32) * b[1::2]


def _avx2(name: str, a: Value, b: Value, result: DTypeLike) -> Value:
    """An x86 instruction, applied to each register's worth of 16-bit lanes. There must be a multiple of 16."""
    dtype = np.dtype(result)
    signature = ir.FunctionType(llvm_type(dtype, 32 // dtype.itemsize), [llvm_type(np.int16, 16)] * 2)
    instruction = cgutils.get_or_insert_function(a.builder.module, signature, f"llvm.x86.avx2.{name}")
    parts = [a.builder.call(instruction, [a[at : at + 16].llvm, b[at : at + 16].llvm]) for at in range(0, len(a), 16)]
    return concatenate(*(Value(a.builder, part, dtype) for part in parts))
