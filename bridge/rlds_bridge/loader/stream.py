"""Item numbers in, finished batches out: planned in blocks, read ahead and painted by threads."""

import collections
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from rlds_bridge.loader.mixture import Mixture
from rlds_bridge.loader.plan import Plan, plan
from rlds_bridge.loader.render import Allocator, Canvas, announce, private_memory
from rlds_bridge.sampling import draws
from rlds_bridge.sampling.order import Numbers
from rlds_bridge.tree import Tree

_PLAN_BLOCK = 512  # samples planned at once, which spreads NumPy's cost per call
_READ_AHEAD = 32  # samples announced to the disk before they are decoded: over a hundred reads in flight
_TASK = 4  # samples a thread paints at a time: milliseconds of work, yet every batch is shared out


@dataclass(frozen=True)
class Stream:
    """A numbered sequence of items: samples, or with `whole_episodes` all the samples of an episode."""

    mixture: Mixture
    shuffled: bool
    endless: bool
    batch_size: int | None = None
    whole_episodes: bool = False
    decodes: ClassVar[bool] = True

    @property
    def size(self) -> int:
        """The items of one epoch."""
        order = self.mixture.order
        return len(order.starts) - 1 if self.whole_episodes else order.size

    def identity(self) -> dict[str, Any]:
        """All that the order depends on, in a form that survives JSON and moving the data."""
        mixture = self.mixture
        datasets = [
            f"{member.name}: {size} samples, weight {weight:.9g}, content {member.digest}"
            for member, size, weight in zip(mixture.members, mixture.order.sizes, mixture.weights, strict=True)
        ]
        mode = {"shuffle": self.shuffled, "repeat": self.endless, "whole_episodes": self.whole_episodes}
        return {"seed": mixture.pipeline.seed, "datasets": datasets, **mode}

    def batches(self, chunks: Iterable[Numbers], threads: int, allocate: Allocator = private_memory) -> Iterator[Tree]:
        """One batch for each chunk of item numbers. With no `threads`, the caller's does the work."""
        plans = self.plans(chunks)
        if threads:
            yield from self._paint_in_threads(plans, threads, allocate)
            return
        for ready in _held_back(self._announced(plans, None), _READ_AHEAD):
            canvas = Canvas(self.mixture, ready, allocate)
            canvas.paint(range(len(ready)))
            yield canvas.batch

    def plans(self, chunks: Iterable[Numbers]) -> Iterator[Plan]:
        block: list[Numbers] = []
        count = 0
        for chunk in chunks:
            block.append(self._samples_of(chunk) if self.whole_episodes else chunk)
            count += len(block[-1])
            if count >= _PLAN_BLOCK:
                yield from self._plan_block(block)
                block, count = [], 0
        if block:
            yield from self._plan_block(block)

    def _samples_of(self, chunk: Numbers) -> Numbers:
        order = self.mixture.order
        lap, episode = np.divmod(chunk, self.size)
        if self.shuffled:
            episode = draws.permute(episode, self.size, draws.key(self.mixture.pipeline.seed, "episodes", lap))
        return lap[0] * order.size + np.arange(order.starts[episode[0]], order.starts[episode[0] + 1])

    def _plan_block(self, chunks: list[Numbers]) -> Iterator[Plan]:
        numbers, order = np.concatenate(chunks), self.mixture.order
        if self.endless and not self.whole_episodes:
            positions = order.mixture(numbers, self.mixture.weights, self.shuffled)
        else:
            positions = order.passes(numbers, self.shuffled and not self.whole_episodes)
        whole, start = plan(self.mixture, numbers, positions), 0
        for chunk in chunks:
            yield whole[start : start + len(chunk)]
            start += len(chunk)

    def _announced(self, plans: Iterator[Plan], pool: ThreadPoolExecutor | None) -> Iterator[Plan]:
        for coming in plans:
            if pool:
                pool.submit(announce, self.mixture, coming)
            else:
                announce(self.mixture, coming)
            yield coming

    def _paint_in_threads(self, plans: Iterator[Plan], threads: int, allocate: Allocator) -> Iterator[Tree]:
        pool = ThreadPoolExecutor(threads, thread_name_prefix="rlds-bridge")
        try:
            ready = _held_back(self._announced(plans, pool), _READ_AHEAD)
            jobs = (_Job(Canvas(self.mixture, next_plan, allocate), pool) for next_plan in ready)
            for job in _held_back(jobs, 4 * _TASK * threads):
                yield job.result()
        finally:
            pool.shutdown(wait=False)  # little is queued, and cancelling it fails at interpreter exit


class _Job:
    def __init__(self, canvas: Canvas, pool: ThreadPoolExecutor) -> None:
        self._canvas = canvas
        rows = range(len(canvas))
        self._tasks: list[Future[None]] = [pool.submit(canvas.paint, rows[at : at + _TASK]) for at in rows[::_TASK]]

    def __len__(self) -> int:
        return len(self._canvas)

    def result(self) -> Tree:
        for task in reversed(self._tasks):  # the last first, so that this thread wakes once
            task.result()
        return self._canvas.batch


def _held_back(items: Iterator[Any], samples: int) -> Iterator[Any]:
    """Each item, once at least `samples` more have been drawn after it."""
    queue: collections.deque[Any] = collections.deque()
    queued = 0
    for item in items:
        queue.append(item)
        queued += len(item)
        while queued - len(queue[0]) >= samples:
            queued -= len(queue[0])
            yield queue.popleft()
    while queue:
        yield queue.popleft()
