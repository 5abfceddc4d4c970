"""A dataset's lanes, which serve one iteration after another."""

import importlib
import queue
import threading
from typing import TYPE_CHECKING

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.pipeline.fetch import Fetcher
from rlds_bridge.pipeline.timings import Stopwatch
from rlds_bridge.torch.cuda.device import Gpu
from rlds_bridge.torch.cuda.shares import GpuImages, Share

if TYPE_CHECKING:
    from rlds_bridge.torch.cuda.lane import Lane

LANES = 2  # one reads while the other decodes. With nvJPEG's own threads, they should fit into four cores


class Lanes:
    """Lends each batch an idle `Lane`. They are made on first use, so data without JPEGs needs no Triton or nvJPEG."""

    def __init__(self, gpu: Gpu, fetcher: Fetcher) -> None:
        self.gpu = gpu
        self.fetcher = fetcher
        self.copy_stream = gpu.new_stream()
        self.checked: set[str] = set()
        """The cameras that have been found to agree with the CPU."""
        self.checking = threading.Lock()
        self._idle: queue.SimpleQueue[Lane] = queue.SimpleQueue()
        self._permits = threading.Semaphore(LANES)

    def load(self, share: Share, stopwatch: Stopwatch) -> dict[int, GpuImages]:
        """`Lane.load`, from any thread."""
        with self._permits:
            try:
                lane = self._idle.get_nowait()
            except queue.Empty:
                lane = self._new_lane()
            try:
                return lane.load(share, stopwatch)
            finally:
                self._idle.put(lane)

    def _new_lane(self) -> "Lane":
        from rlds_bridge.torch.cuda.lane import Lane

        return Lane(self.gpu, self.fetcher)


def import_triton() -> None:
    """Import it, or refuse. That is for the training thread to do, since torch may import it there at any time."""
    try:
        importlib.import_module("triton")
    except ImportError as error:
        raise ConfigError(
            f"Decoding on a GPU needs Triton, which could not be imported ({error}). "
            'Install rlds-bridge with the extra "cuda", or leave device out to decode on the CPU.'
        ) from None
