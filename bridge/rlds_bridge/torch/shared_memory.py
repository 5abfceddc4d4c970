"""Shared memory for the batches that a worker hands to its parent, used again once the parent lets go.

Fresh shared memory costs a page fault and a cleared page for every 4 kB, a quarter of a worker's time.
Each loan of a block is a new open file description with a lock on it. PyTorch passes that description
to the parent, and the kernel drops the lock when the last tensor on it is freed in any process.
"""

import collections
import contextlib
import fcntl
import io
import math
import mmap
import os
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rlds_bridge.pipeline.threads import Shapes

_ALIGNMENT = 64
_KEPT = 16  # more blocks than a DataLoader has in flight; beyond that the user is keeping batches


class _Block:
    def __init__(self, size: int) -> None:
        self._file = io.FileIO(os.memfd_create("rlds-bridge"), "r+")
        self._file.truncate(size)
        self.memory = np.frombuffer(mmap.mmap(self._file.fileno(), size), np.uint8)

    def lend(self) -> torch.UntypedStorage | None:
        """The block as a storage that PyTorch sends without copying. None while an earlier loan lives."""
        with open(f"/proc/self/fd/{self._file.fileno()}", "r+b", buffering=0) as loan:
            try:
                fcntl.flock(loan, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return None
            return torch.UntypedStorage._new_shared_fd_cpu(loan.fileno(), len(self.memory))  # type: ignore[attr-defined]

    def __del__(self) -> None:
        with contextlib.suppress(AttributeError):
            self._file.close()


class SharedBatches:
    """All arrays of a batch lie in one block, so one file descriptor crosses to the parent."""

    def __init__(self) -> None:
        self._blocks: collections.deque[_Block] = collections.deque(maxlen=_KEPT)
        self._tensors: dict[int, torch.Tensor] = {}

    def allocate(self, wanted: Shapes) -> list[NDArray[Any]]:
        sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in wanted]
        starts = np.cumsum([0, *(-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)]).tolist()
        memory, shared = self._borrow(starts[-1])
        arrays = []
        for start, size, (shape, dtype) in zip(starts, sizes, wanted, strict=False):
            arrays.append(array := memory[start : start + size].view(dtype).reshape(shape))
            self._tensors[id(array)] = shared[start : start + size].view(getattr(torch, dtype.name)).view(shape)
        return arrays

    def tensor(self, array: NDArray[Any]) -> torch.Tensor:
        """The tensor on an allocated array's memory. Ask once, when the array is complete."""
        return self._tensors.pop(id(array))

    def _borrow(self, size: int) -> tuple[NDArray[np.uint8], torch.Tensor]:
        """The same bytes twice: mapped for as long as the block lives, and as the tensor to send."""
        if not (hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd")):
            fresh = _as_tensor(torch.UntypedStorage._new_shared(size))
            return fresh.numpy(), fresh
        while True:
            for block in self._blocks:
                if len(block.memory) >= size and (storage := block.lend()) is not None:
                    return block.memory, _as_tensor(storage)
            self._blocks.append(_Block(size))


def _as_tensor(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8).set_(storage)
