"""Where a loader's time goes: how long the loop waited, and what each stage took."""

import contextlib
import enum
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


class Counter(enum.IntEnum):
    """The seconds that a `Stopwatch` adds up. All but the last two are stages."""

    SAMPLES = 0
    FETCH = 1
    DECODE = 2
    AUGMENT = 3
    TRANSFORMS = 4
    BATCH = 5
    WAITED = 6
    ELAPSED = 7


STAGES = tuple(Counter)[: Counter.WAITED]


@dataclass(frozen=True)
class Timings:
    """Where the time of a dataset's loops has gone. Printing it gives one line."""

    elapsed: float
    """The seconds that the loops have run, each from its first batch on."""
    waited: float
    """The seconds of those that were spent waiting for a batch."""
    stages: Mapping[str, float]
    """By stage, the seconds that all threads and processes together have spent in it."""

    @property
    def waiting_share(self) -> float:
        """The share of their time that the loops waited. Near 0, the loader keeps up."""
        return self.waited / self.elapsed if self.elapsed else 0.0

    @property
    def shares(self) -> dict[str, float]:
        """By stage, its share of the loader's work."""
        total = sum(self.stages.values())
        return {stage: seconds / total if total else 0.0 for stage, seconds in self.stages.items()}

    def __str__(self) -> str:
        work = ", ".join(f"{stage} {share:.0%}" for stage, share in self.shares.items())
        return f"Waited for batches {self.waiting_share:.0%} of {self.elapsed:.1f} s. The loader's work: {work}."


class Stopwatch:
    """Adds up seconds for each `Counter`."""

    def __init__(self, seconds: NDArray[np.float64] | None = None) -> None:
        self.seconds = np.zeros(len(Counter)) if seconds is None else seconds

    @contextlib.contextmanager
    def timing(self, counter: Counter) -> Iterator[None]:
        """Count the time of a block."""
        start = time.perf_counter()
        yield
        self.seconds[counter] += time.perf_counter() - start


class WaitMeter:
    """Counts how long one loop waits. Its first item is left out, since that includes starting up."""

    def __init__(self, stopwatch: Stopwatch) -> None:
        self._seconds = stopwatch.seconds
        self._last_item_at: float | None = None

    def item_arrived(self, asked_at: float) -> None:
        """Note an item that the loop asked for at this `time.perf_counter()`."""
        now = time.perf_counter()
        if self._last_item_at is not None:
            self._seconds[Counter.WAITED] += now - asked_at
            self._seconds[Counter.ELAPSED] += now - self._last_item_at
        self._last_item_at = now

    def loop_ended(self) -> None:
        """Leave out the time until the next item."""
        self._last_item_at = None


class TimeSheet:
    """The stopwatches of a dataset."""

    def __init__(self) -> None:
        self._own = np.zeros((1, len(Counter)))

    def stopwatch(self) -> Stopwatch:
        """The one that this process counts on."""
        return Stopwatch(self._own[0])

    def read(self, reset: bool) -> Timings:
        """The sums over all stopwatches."""
        rows = self._rows()
        seconds = rows.sum(axis=0).tolist()
        if reset:
            rows.fill(0)
        stages = {stage.name.lower(): seconds[stage] for stage in STAGES}
        return Timings(seconds[Counter.ELAPSED], seconds[Counter.WAITED], stages)

    def _rows(self) -> NDArray[np.float64]:
        return self._own
