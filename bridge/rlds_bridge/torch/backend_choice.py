"""Which back end a dataset for PyTorch gets, and how its batches become tensors."""

import contextlib
from typing import Any

import numpy as np
import torch

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.text import warn
from rlds_bridge.core.tree import Tree, map_leaves
from rlds_bridge.pipeline.backend import ImageBackend
from rlds_bridge.pipeline.backend_choice import CpuBackends
from rlds_bridge.pipeline.batch import Allocator
from rlds_bridge.pipeline.ring import Ring
from rlds_bridge.pipeline.stream import Stream
from rlds_bridge.pipeline.timings import Stopwatch
from rlds_bridge.torch.collate import to_tensors
from rlds_bridge.torch.cuda.backend import CudaBackend
from rlds_bridge.torch.cuda.device import Gpu
from rlds_bridge.torch.cuda.lanes import Lanes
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


class CudaBackends(TorchBackends):
    """`TorchBackends` whose batches arrive on a GPU. The threads or processes decode what the GPU cannot."""

    def __init__(self, stream: Stream, threads: int | None, processes: int | None, device: torch.device) -> None:
        super().__init__(stream, threads, processes)
        self._device = device
        self._lanes: Lanes | None = None

    def open(self, stopwatch: Stopwatch) -> ImageBackend:
        if self._lanes is None:  # only now, since a launcher may choose the current device after the dataset is made
            self._lanes = Lanes(Gpu(self._device), self.stream.fetcher())
        return CudaBackend(self.stream, self._lanes, super().open(stopwatch), stopwatch)

    def open_in_worker(self, stopwatch: Stopwatch) -> ImageBackend:
        raise ConfigError(
            f"With device='{self._device}' the training process decodes on its own GPU. Give the DataLoader "
            "num_workers=0, or leave device out."
        )

    def finish(self, batch: Tree) -> Tree:
        """All that is not on the GPU yet is copied on the current stream, without waiting."""
        gpu = self._gpu

        def moved(leaf: Any) -> Any:
            if isinstance(leaf, np.ndarray):
                return gpu.upload(leaf)
            if isinstance(leaf, list) and torch.is_tensor(leaf[0]):  # from a transform
                return torch.stack(leaf).to(gpu.device)
            return leaf

        return map_leaves(moved, batch)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_lanes": None}

    @property
    def _gpu(self) -> Gpu:
        assert self._lanes is not None
        return self._lanes.gpu

    def _new_ring(self, lookahead: int) -> Ring:
        return self._gpu.new_ring(lookahead)


def choose_backends(
    stream: Stream,
    threads: int | None,
    processes: int | None,
    pin_memory: bool,
    device: str | torch.device | None = None,
) -> TorchBackends:
    """The back ends that a dataset's arguments ask for."""
    if gpu := _cuda_device(device):
        if stream.batch_size is None:
            raise ConfigError(f"device='{gpu}' needs the dataset's batch_size. Give the DataLoader batch_size=None.")
        if pin_memory:
            raise ConfigError(f"With device='{gpu}' batches are on the GPU already. Leave pin_memory out.")
        Gpu.check_exists(gpu)
        return CudaBackends(stream, threads, processes, gpu)
    if not pin_memory:
        return TorchBackends(stream, threads, processes)
    if not stream.gives_batches:
        raise ConfigError("pin_memory=True needs the dataset's batch_size. Otherwise give it to the DataLoader.")
    if not torch.cuda.is_available():
        warn("pin_memory=True has no effect, since torch finds no GPU.", stacklevel=3)
        return TorchBackends(stream, threads, processes)
    return PinnedBackends(stream, threads, processes)


def _cuda_device(device: str | torch.device | None) -> torch.device | None:
    """None for the CPU."""
    if device is None:
        return None
    with contextlib.suppress(RuntimeError, TypeError):
        parsed = torch.device(device)
        if parsed.type in ("cpu", "cuda"):
            return parsed if parsed.type == "cuda" else None
    raise ConfigError(f"device is 'cpu', 'cuda' or one GPU such as 'cuda:1'; found {device!r}.")
