"""What a dataset does when the program gets a batch from its DataLoader, or has had the last."""

import weakref
from collections.abc import Callable

from rlds_bridge.pipeline.ordering import Ordering
from rlds_bridge.pipeline.position import Position, Progress
from rlds_bridge.pipeline.replay import ReplayWatch
from rlds_bridge.pipeline.timings import Stopwatch, WaitMeter
from rlds_bridge.torch import compat
from rlds_bridge.torch.worker_position import SharedTracker


class LoopWatch:
    """Gives the warning that a DataLoader's loop needs, and stops the one that it does not."""

    def __init__(self, loader: compat.LoaderIterator, ordering: Ordering, replays: ReplayWatch) -> None:
        self._loader = weakref.proxy(loader)  # a cycle would keep its workers alive
        self._ordering = ordering
        self._replays = replays

    def batch_arrived(self, start: Position) -> None:
        """Note a batch of a loop that began at `start`."""
        if self._ordering.endless:
            compat.forget_length(self._loader)
        if self._ordering.shuffled and compat.batches_so_far(self._loader) == 1:
            # Lightning may make a new loader for each epoch.
            owner = "Lightning" if compat.lightning_progress() else compat.loader_identity(self._loader)
            self._replays.loop_began(start, owner)
            self._replays.loop_ran(start, owner)


class OwnProcessListener:
    """For a loader without workers. It measures the loop's waiting with the collating included."""

    def __init__(self, progress: Progress, stopwatch: Stopwatch, watch: LoopWatch) -> None:
        self.on_end: Callable[[], None] | None = None
        self._progress = progress
        self._watch = watch
        self._meter = WaitMeter(stopwatch)

    def batch_arrived(self, asked_at: float) -> None:
        self._meter.item_arrived(asked_at)
        self._watch.batch_arrived(self._progress.start)

    def ended(self) -> None:
        self._progress.read_ahead = 0
        if self.on_end:
            self.on_end()


class WorkersListener:
    """For a loader with workers. It may be any loader, since the user's own dataset may be around ours."""

    def __init__(self, loader: int, tracker: SharedTracker, stopwatch: Stopwatch, watch: LoopWatch) -> None:
        self._loader = loader
        self._tracker = tracker
        self._watch = watch
        self._meter = WaitMeter(stopwatch)

    def batch_arrived(self, asked_at: float) -> None:
        if self._tracker.is_read_by(self._loader):
            self._meter.item_arrived(asked_at)
            self._watch.batch_arrived(self._tracker.workers_start)

    def ended(self) -> None:
        self._meter.loop_ended()  # persistent workers go on after whatever comes between epochs
        self._tracker.loader_ended(self._loader)
