"""Shared memory for the batches that a worker hands to its parent, used again once the parent lets go.

Fresh shared memory costs a page fault and a cleared page for every 4 kB. Each loan of a segment is a new open file
description with a lock on it. Torch passes that description to the parent, and Linux drops the lock when the last
tensor on it is freed in any process.
"""

import collections
import fcntl
import functools
import mmap
import os
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rlds_bridge.pipeline.batch import Allocator, ArraySpec, offsets_of, private_memory
from rlds_bridge.torch import compat

_MOST_SEGMENTS = 16  # more than a DataLoader has in flight from one worker; beyond that the user is keeping batches


class SharedArray(np.ndarray[Any, Any]):
    """An array in shared memory, with the tensor that sends it without a copy."""

    tensor: torch.Tensor


def as_tensor(array: NDArray[Any]) -> torch.Tensor:
    """The tensor on an array's memory."""
    return array.tensor if isinstance(array, SharedArray) else torch.from_numpy(array)


def batch_allocator() -> Allocator:
    """Memory for batches: shared in a worker on Linux. Elsewhere it is private, and torch copies it when it must."""
    if torch.utils.data.get_worker_info() is None or not hasattr(os, "memfd_create"):
        return private_memory
    return _pool(os.getpid()).allocate


class _Segment:
    """One stretch of shared memory, which holds a batch at a time."""

    def __init__(self, size: int) -> None:
        self._descriptor = os.memfd_create("rlds-bridge")
        weakref.finalize(self, os.close, self._descriptor)
        os.ftruncate(self._descriptor, size)
        self.memory = np.frombuffer(mmap.mmap(self._descriptor, size), np.uint8)

    def lend(self) -> torch.Tensor | None:
        """The segment's bytes as a tensor. None while an earlier loan lives."""
        with open(f"/proc/self/fd/{self._descriptor}", "r+b", buffering=0) as loan:
            try:
                fcntl.flock(loan, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return None
            return torch.empty(0, dtype=torch.uint8).set_(compat.storage_on_descriptor(loan.fileno(), len(self.memory)))


class _SegmentPool:
    """A worker's segments. All arrays of a batch lie in one, so one file descriptor crosses to the parent."""

    def __init__(self) -> None:
        self._segments: collections.deque[_Segment] = collections.deque(maxlen=_MOST_SEGMENTS)

    def allocate(self, specs: Sequence[ArraySpec]) -> list[NDArray[Any]]:
        *starts, end = offsets_of(specs)
        memory, loan = self._borrow(max(end, mmap.PAGESIZE))
        arrays: list[NDArray[Any]] = []
        for start, spec in zip(starts, specs, strict=True):
            place = slice(start, start + spec.nbytes)
            array = memory[place].view(spec.dtype).reshape(spec.shape).view(SharedArray)
            array.tensor = loan[place].view(getattr(torch, spec.dtype.name)).view(spec.shape)
            arrays.append(array)
        return arrays

    def _borrow(self, size: int) -> tuple[NDArray[np.uint8], torch.Tensor]:
        """The same bytes twice: mapped for as long as the segment lives, and as the tensor to send."""
        while True:
            for segment in self._segments:
                if len(segment.memory) >= size and (loan := segment.lend()) is not None:
                    return segment.memory, loan
            self._segments.append(_Segment(size))


@functools.cache
def _pool(process: int) -> _SegmentPool:
    return _SegmentPool()
