"""One GPU, its streams and its memory. No other file of this back end calls `torch.cuda`."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.pipeline.ring import Ring
from rlds_bridge.torch.pinned_memory import PinnedRing


class SideStream:
    """A stream that runs beside the training loop's, and is served first when both have work."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device, priority=-1)
        self.handle: int = self._stream.cuda_stream

    @contextlib.contextmanager
    def selected(self) -> Iterator[None]:
        """Make this the calling thread's device and stream. A new thread starts on GPU 0, whatever the program set."""
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            yield

    def synchronize(self) -> None:
        """Wait until it is idle. The stream's own method would spin on a core."""
        with torch.cuda.device(self._device):
            event = torch.cuda.Event(blocking=True)
            event.record(self._stream)
            event.synchronize()


class Gpu:
    """A CUDA device. Without an index, it is the current one when this is made."""

    def __init__(self, device: torch.device) -> None:
        self.device = torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)
        self.cuda_version = int(str(torch.version.cuda).split(".")[0])

    @staticmethod
    def check_exists(device: torch.device) -> None:
        """Raise unless torch can use this device. It makes no CUDA context."""
        if torch.version.cuda is None or not torch.cuda.is_available():
            reason = "finds none" if torch.version.cuda else "was built without CUDA"
            raise ConfigError(
                f"device='{device}' needs an NVIDIA GPU, and torch {torch.__version__} {reason}. "
                "Leave device out to decode on the CPU."
            )
        if (device.index or 0) >= torch.cuda.device_count():
            raise ConfigError(f"There is no device '{device}': torch finds {torch.cuda.device_count()} GPUs.")

    def selected(self) -> contextlib.AbstractContextManager[Any]:
        """Make this the calling thread's device."""
        return torch.cuda.device(self.device)

    def new_stream(self) -> SideStream:
        return SideStream(self.device)

    def new_ring(self, lookahead: int) -> Ring:
        """Memory for the images that the CPU decodes."""
        return PinnedRing(lookahead)

    def hand_over(self, tensor: torch.Tensor) -> torch.Tensor:
        """Give the current stream a tensor that a side stream has finished.

        Otherwise its memory would be used again as soon as it is dropped, while steps that read it are still queued.
        """
        tensor.record_stream(torch.cuda.current_stream(self.device))
        return tensor

    def pinned(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        """Host memory from torch's cache, which does not use it again while a copy from it is queued."""
        with self.selected():
            return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)

    def upload(self, array: NDArray[Any]) -> torch.Tensor:
        """Queue a copy on the current stream. The array may change as soon as this returns."""
        staged = self.pinned(array.shape, torch.from_numpy(np.empty(0, array.dtype)).dtype)
        staged.numpy()[...] = array
        return staged.to(self.device, non_blocking=True)

    def download(self, tensor: torch.Tensor) -> NDArray[Any]:
        """Copy on the current stream, and wait for that."""
        return self.pinned(tuple(tensor.shape), tensor.dtype).copy_(tensor).numpy()
