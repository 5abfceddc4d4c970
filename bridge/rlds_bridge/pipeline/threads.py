"""Plans in, finished batches out: read ahead, and painted by threads."""

import collections
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.tree import Tree

Shapes = Sequence[tuple[tuple[int, ...], np.dtype[Any]]]
Allocator = Callable[[Shapes], list[NDArray[Any]]]
"""Gives one uninitialised array for each (shape, dtype)."""

READ_AHEAD = 32  # samples announced to the disk before they are decoded: over a hundred reads in flight
_TASK = 4  # samples a thread paints at a time: milliseconds of work, yet every batch is shared out


class Paintable(Protocol):
    """One batch in the making. Threads may paint different samples of it at once."""

    batch: Tree

    def __len__(self) -> int: ...
    def paint(self, rows: range) -> None: ...


def private_memory(wanted: Shapes) -> list[NDArray[Any]]:
    return [np.empty(shape, dtype) for shape, dtype in wanted]


def painted(
    plans: Iterator[Any], begin: Callable[[Any], Paintable], announce: Callable[[Any], None], threads: int, ahead: int
) -> Iterator[Tree]:
    """Each plan is announced `ahead` samples before it is begun. With no `threads`, the caller's does the work."""
    pool = ThreadPoolExecutor(threads, thread_name_prefix="rlds-bridge") if threads else None

    def announced() -> Iterator[Any]:
        for coming in plans:
            if pool:
                pool.submit(announce, coming)
            else:
                announce(coming)
            yield coming

    canvases = map(begin, _held_back(announced(), ahead))
    if pool is None:
        for canvas in canvases:
            canvas.paint(range(len(canvas)))
            yield canvas.batch
        return
    try:
        for job in _held_back((_Job(canvas, pool) for canvas in canvases), 4 * _TASK * threads):
            yield job.result()
    finally:
        pool.shutdown(wait=False)  # little is queued, and cancelling it fails at interpreter exit


class _Job:
    def __init__(self, canvas: Paintable, pool: ThreadPoolExecutor) -> None:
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
