"""A ring of shared memory for the images of batches. A segment is used again once no array refers to it."""

import itertools
import mmap
import os
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.pipeline.backend import MOST_BATCHES_AHEAD
from rlds_bridge.pipeline.batch import ArraySpec, offsets_of, private_memory

_SPARE_SEGMENTS = 10  # for the batches that a loop holds; beyond that the user is keeping them
_segment_numbers = itertools.count()
_live_rings: "weakref.WeakSet[Ring]" = weakref.WeakSet()


class Segment:
    """A stretch of memory without a name, which the system frees when the last process lets go of it."""

    def __init__(self, size: int) -> None:
        self.number = next(_segment_numbers)
        self.size = size
        self.descriptor = os.memfd_create("rlds-bridge")
        weakref.finalize(self, os.close, self.descriptor)
        os.ftruncate(self.descriptor, size)
        self.pages = mmap.mmap(self.descriptor, size)
        self.address: int = np.frombuffer(self.pages, np.uint8).ctypes.data
        self._loan: weakref.ref[Loan] | None = None

    @property
    def is_lent(self) -> bool:
        """Whether any array refers to it."""
        return self._loan is not None and self._loan() is not None

    def is_free(self) -> bool:
        """Whether its memory may be written again."""
        return not self.is_lent

    def lend(self) -> "Loan":
        """Its bytes, which stay as they are for as long as the result or any view of it lives."""
        loan = Loan((self.size,), np.uint8, self.pages)
        loan.segment = self
        self._loan = weakref.ref(loan)
        return loan


class Loan(np.ndarray[Any, Any]):
    """The bytes of a segment, as the base of one batch's arrays."""

    segment: Segment


class Ring:
    """Segments for as many batches as hold `lookahead` samples, and a few more."""

    def __init__(self, lookahead: int) -> None:
        self._lookahead = lookahead
        self._segments: list[Segment] = []
        self._lock = threading.Lock()
        _live_rings.add(self)

    def numbers(self) -> list[int]:
        """Those of the segments that may be lent again."""
        return [segment.number for segment in self._segments]

    def allocate(self, specs: Sequence[ArraySpec]) -> list[NDArray[Any]]:
        """An `Allocator` that puts a batch's images into one segment, or into private memory if all are lent.

        The other arrays are always private, so that keeping a batch's ids or actions does not keep its pixels.
        """
        images = [spec for spec in specs if spec.is_image]
        *starts, end = offsets_of(images)
        loan = self._borrow(end, rows=images[0].shape[0]) if end else None
        if loan is None:
            return private_memory(specs)
        offsets = iter(starts)
        return [
            np.ndarray(shape, dtype, loan, next(offsets)) if is_image else np.empty(shape, dtype)
            for shape, dtype, is_image in specs
        ]

    def _new_segment(self, size: int) -> Segment:
        return Segment(size)

    def _borrow(self, size: int, rows: int) -> Loan | None:
        with self._lock:
            for segment in self._segments:
                if segment.size >= size and segment.is_free():
                    return segment.lend()
            self._segments = [segment for segment in self._segments if segment.size >= size or not segment.is_free()]
            if len(self._segments) >= min(self._lookahead // rows, MOST_BATCHES_AHEAD) + _SPARE_SEGMENTS:
                return None
            self._segments.append(self._new_segment(size))
            return self._segments[-1].lend()


def segment_of(array: NDArray[Any]) -> Segment | None:
    """The segment that an array from `Ring.allocate`, or a view of it, lies in."""
    base = array.base
    while isinstance(base, np.ndarray) and not isinstance(base, Loan):
        base = base.base
    return base.segment if isinstance(base, Loan) else None


def _before_fork() -> None:
    """Never lend again what is lent now: the child has those batches too, and cannot say when it lets go."""
    for ring in list(_live_rings):
        ring._segments = [segment for segment in ring._segments if not segment.is_lent]


def _after_fork_in_child() -> None:
    for ring in list(_live_rings):
        ring._segments = []
        ring._lock = threading.Lock()


os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
