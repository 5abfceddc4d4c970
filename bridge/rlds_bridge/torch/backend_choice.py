"""Which back end a dataset for PyTorch gets, and how its batches become tensors."""

import warnings

import torch

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.tree import Tree, map_leaves
from rlds_bridge.pipeline.backend import ImageBackend
from rlds_bridge.pipeline.backend_choice import CpuBackends
from rlds_bridge.pipeline.batch import Allocator
from rlds_bridge.pipeline.ring import Ring
from rlds_bridge.pipeline.stream import Stream
from rlds_bridge.pipeline.timings import Stopwatch
from rlds_bridge.torch.collate import to_tensors
from rlds_bridge.torch.pinned_memory import PinnedRing
from rlds_bridge.torch.shared_memory import batch_allocator


class TorchBackends(CpuBackends):
    """`CpuBackends` for tensors, in the training process or in a DataLoader's workers."""

    def open_in_worker(self, stopwatch: Stopwatch) -> ImageBackend:
        """The back end for one iteration in a worker, which is itself a decoding process."""
        if self.processes:
            raise ConfigError(
                f"The dataset has its own {self.processes} processes, and so would each DataLoader worker. Give the "
                "DataLoader num_workers=0, or leave processes out."
            )
        return self.open_threads(self.threads or 0, batch_allocator(), stopwatch)

    def finish(self, batch: Tree) -> Tree:
        """A batch as the user gets it."""
        return to_tensors(batch)


class PinnedBackends(TorchBackends):
    """`TorchBackends` whose images are decoded into pinned memory."""

    @property
    def allocate(self) -> Allocator:
        return self._ring.allocate

    def open_in_worker(self, stopwatch: Stopwatch) -> ImageBackend:
        raise ConfigError(
            "A DataLoader worker cannot pin memory for its parent. Give the DataLoader num_workers=0, or give "
            "pin_memory=True to it and not to the dataset."
        )

    def finish(self, batch: Tree) -> Tree:
        """Pinning copies the small tensors, and leaves the images where they are."""
        return map_leaves(lambda leaf: leaf.pin_memory() if torch.is_tensor(leaf) else leaf, super().finish(batch))

    def _new_ring(self, lookahead: int) -> Ring:
        return PinnedRing(lookahead)


def choose_backends(stream: Stream, threads: int | None, processes: int | None, pin_memory: bool) -> TorchBackends:
    """The back ends that a dataset's arguments ask for."""
    if not pin_memory:
        return TorchBackends(stream, threads, processes)
    if not stream.gives_batches:
        raise ConfigError("pin_memory=True needs the dataset's batch_size. Otherwise give it to the DataLoader.")
    if not torch.cuda.is_available():
        warnings.warn("pin_memory=True has no effect, since torch finds no GPU.", stacklevel=3)
        return TorchBackends(stream, threads, processes)
    return PinnedBackends(stream, threads, processes)
