"""The program of the decoding processes. One loads the libraries and forks the others, which then share its memory.

That first one only watches. It ends them all when the training process goes, however that ends, or when one dies.
"""

import contextlib
import gc
import mmap
import os
import select
import signal
import socket
import time
import traceback
from collections.abc import Iterator

import numpy as np

from rlds_bridge.pipeline.backend import ImageArrays
from rlds_bridge.pipeline.decode import warm_up
from rlds_bridge.pipeline.decoder_messages import TASK, BatchPlan, Setup, Task, from_descriptor, send_value, unpack
from rlds_bridge.pipeline.fetch import Fetcher, Prefetcher
from rlds_bridge.pipeline.image_requests import ImageRequest
from rlds_bridge.pipeline.tasks import TaskResult, load_images
from rlds_bridge.pipeline.timings import Counter
from rlds_bridge.storage import remote


def main(socket_descriptor: int, setup_descriptor: int) -> None:
    """Serve the training process at the other end of the socket, until that is closed."""
    connection = socket.socket(fileno=socket_descriptor)
    setup: Setup = from_descriptor(setup_descriptor)
    os.close(setup_descriptor)
    remote.apply_settings(setup.store_settings)
    warm_up(setup.fetcher.store)
    gc.freeze()  # or each collection would copy the pages that the processes share
    with contextlib.suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))  # a task never takes the training loop's core
    watch = select.poll()
    watch.register(connection, 0)  # a hang-up is reported without being asked for
    children = []
    try:
        for _ in range(setup.processes):
            watched_end, held_end = os.pipe()  # which hangs up when the child ends
            children.append(_fork_decoder(connection, setup.fetcher))
            os.close(held_end)
            watch.register(watched_end, 0)
        with contextlib.suppress(ConnectionError):
            send_value(connection, "ready")
        watch.poll()
    finally:
        for child in children:
            os.kill(child, signal.SIGKILL)
        for child in children:
            os.waitpid(child, 0)
        connection.close()


def _fork_decoder(connection: socket.socket, fetcher: Fetcher) -> int:
    if child := os.fork():
        return child
    try:
        with contextlib.suppress(ConnectionError):
            _Decoder(fetcher).serve(connection)
    except BaseException:
        traceback.print_exc()
    os._exit(0)


class _Decoder:
    """One decoding process."""

    def __init__(self, fetcher: Fetcher) -> None:
        self._fetcher = fetcher
        self._prefetcher = Prefetcher(fetcher)
        self._mapped: dict[int, mmap.mmap] = {}  # mapping a segment anew would cost a fault for every page

    def serve(self, connection: socket.socket) -> None:
        while True:
            message, descriptors, _, _ = socket.recv_fds(connection, TASK.size, 2)
            if not message:
                return
            task = Task(*TASK.unpack(message))
            outcome: object
            try:
                outcome = tuple(self._run(task, *descriptors))
            except Exception as error:  # the training process raises it
                outcome = error
            for descriptor in descriptors:
                os.close(descriptor)
            send_value(connection, (task.number, outcome))

    def _run(self, task: Task, plan_descriptor: int, segment_descriptor: int) -> TaskResult:
        plan: BatchPlan = from_descriptor(plan_descriptor)
        start = time.perf_counter()
        for upcoming in plan.upcoming if task.first_row == 0 else ():
            self._prefetcher.prefetch(list(map(unpack, upcoming)))
        prefetching = time.perf_counter() - start
        if plan.segment not in self._mapped:
            self._mapped = {number: pages for number, pages in self._mapped.items() if number in plan.live_segments}
            self._mapped[plan.segment] = mmap.mmap(segment_descriptor, 0)
        pages = self._mapped[plan.segment]
        offsets = iter(plan.offsets)
        requests = list(map(unpack, plan.requests))
        arrays = [_arrays(request, pages, offsets) for request in requests]
        result = load_images(self._fetcher, requests, arrays, range(task.first_row, task.end_row))
        result.seconds[Counter.FETCH] += prefetching
        return result


def _arrays(request: ImageRequest, pages: mmap.mmap, offsets: Iterator[int]) -> ImageArrays:
    return [np.ndarray(shape, request.output.dtype, pages, next(offsets)) for shape in request.shapes()]
