"""What a dataset does when the program gets a batch from its DataLoader, or has had the last."""

from collections.abc import Callable

from rlds_bridge.pipeline.timings import Stopwatch, WaitMeter
from rlds_bridge.torch.worker_position import SharedTracker


class OwnProcessListener:
    """For a loader without workers. It measures the loop's waiting with the collating included."""

    def __init__(self, stopwatch: Stopwatch) -> None:
        self.on_end: Callable[[], None] | None = None
        self._meter = WaitMeter(stopwatch)

    def batch_arrived(self, asked_at: float) -> None:
        self._meter.item_arrived(asked_at)

    def ended(self) -> None:
        if self.on_end:
            self.on_end()


class WorkersListener:
    """For a loader with workers. It may be any loader, since the user's own dataset may be around ours."""

    def __init__(self, loader: int, tracker: SharedTracker, stopwatch: Stopwatch) -> None:
        self._loader = loader
        self._tracker = tracker
        self._meter = WaitMeter(stopwatch)

    def batch_arrived(self, asked_at: float) -> None:
        if self._tracker.is_read_by(self._loader):
            self._meter.item_arrived(asked_at)

    def ended(self) -> None:
        self._meter.loop_ended()  # persistent workers go on after whatever comes between epochs
        self._tracker.loader_ended(self._loader)
