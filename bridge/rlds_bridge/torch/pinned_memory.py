"""Batches that are decoded straight into page-locked memory, from which the GPU copies without the CPU."""

import mmap
import os
import weakref

import torch

from rlds_bridge.core.errors import BridgeError
from rlds_bridge.pipeline.ring import Loan, Ring, Segment

_PORTABLE = 1  # cudaHostRegisterPortable: pinned for every device


class PinnedRing(Ring):
    """A `Ring` whose segments are pinned."""

    def _new_segment(self, size: int) -> Segment:
        return _PinnedSegment(size)


class _PinnedSegment(Segment):
    """A segment that CUDA knows. A copy from it with `non_blocking=True` may outlast the batch."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        if status := int(torch.cuda.cudart().cudaHostRegister(self.address, size, _PORTABLE)):
            raise BridgeError(
                f"CUDA could not pin {size / 1e6:.0f} MB for a batch (error {status}). Leave pin_memory out, or give "
                "it to the DataLoader, which pins a copy."
            )
        weakref.finalize(self, _unpin, self.address, self.pages, os.getpid()).atexit = False
        self._copies_done: list[torch.cuda.Event] | None = None

    def is_free(self) -> bool:
        """Whether the batch is gone, and all that each GPU's current stream had been given by then is done."""
        if not super().is_free():
            return False
        if self._copies_done is None:
            self._copies_done = [torch.cuda.current_stream(gpu).record_event() for gpu in _gpus_in_use()]
        return all(event.query() for event in self._copies_done)

    def lend(self) -> Loan:
        self._copies_done = None
        return super().lend()


def _gpus_in_use() -> list[int]:
    """Those that a batch may have been copied to. Touching any other would make a context on it."""
    return [gpu for gpu in range(torch.cuda.device_count()) if torch.cuda.memory_reserved(gpu)]


def _unpin(address: int, pages: mmap.mmap, process: int) -> None:
    """`pages` is given so that they stay mapped until now. A forked child must not call CUDA."""
    if process == os.getpid():
        for gpu in _gpus_in_use():
            torch.cuda.synchronize(gpu)
        torch.cuda.cudart().cudaHostUnregister(address)
