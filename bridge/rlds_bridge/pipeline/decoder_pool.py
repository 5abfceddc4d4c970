"""The training process's end of its decoding processes: starting them, giving out tasks and collecting the replies."""

import contextlib
import errno
import itertools
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rlds_bridge.core.errors import BridgeError
from rlds_bridge.pipeline.decoder_messages import TASK, BatchPlan, Setup, receive_value, to_descriptor
from rlds_bridge.pipeline.ring import Segment
from rlds_bridge.pipeline.tasks import TaskResult

# A new interpreter that runs none of the user's code, so their script needs no `if __name__ == "__main__"`.
# Ctrl-C and a scheduler's notice of pre-emption are for the training process, which may need batches after them.
_PROGRAM = """
import os, signal, sys
os.setpgid(0, 0)
for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"):
    signal.signal(getattr(signal, name), signal.SIG_IGN)
sys.path[:] = sys.argv[3:]
from rlds_bridge.pipeline.decoder_process import main
main(int(sys.argv[1]), int(sys.argv[2]))
"""
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}  # so that it may fork
_EXIT_SECONDS = 5
_live_pools: "weakref.WeakSet[DecoderPool]" = weakref.WeakSet()


@dataclass
class PendingBatch:
    """A batch whose tasks have been sent."""

    memory: object
    """Its arrays. They are held until the last reply, even if nobody waits, since a process may yet write to them."""
    tasks: int
    outcomes: list[TaskResult | Exception] = field(default_factory=list)


class DecoderPool:
    """Decoding processes, which live until this object or this process goes. Making it does not wait for them."""

    def __init__(self, setup: Setup) -> None:
        self.is_usable = True
        """False once a process has died, and in a forked child."""
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._pending: dict[int, PendingBatch] = {}  # by task
        self._connection, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs, open(to_descriptor(setup), "rb") as setup_file:
            theirs.setblocking(True)  # whatever `socket.setdefaulttimeout` says
            descriptors = (theirs.fileno(), setup_file.fileno())
            process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *map(str, descriptors), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=descriptors,
                env=os.environ | _ONE_THREAD,
            )
        self._connection.setblocking(False)
        self._incoming = select.poll()
        self._incoming.register(self._connection, select.POLLIN)
        self._has_started = threading.Event()
        self._stop = weakref.finalize(self, _stop, process, self._connection, self._has_started)
        _live_pools.add(self)

    def is_ready(self, *, wait: bool) -> bool:
        """Whether the processes take tasks. Raises `BridgeError` if they could not start."""
        with self._lock:
            if not self._has_started.is_set() and self._incoming.poll(None if wait else 0):
                self._receive()  # that they are ready
                self._has_started.set()
        return self._has_started.is_set()

    def send(self, plan: BatchPlan, segment: Segment, tasks: Sequence[range], memory: object) -> PendingBatch:
        """Give out a task for each range of rows."""
        batch = PendingBatch(memory, len(tasks))
        with self._lock, open(to_descriptor(plan), "rb", buffering=0) as plan_file:
            if not self.is_usable:
                raise self._failure()
            for rows in tasks:
                number = next(self._numbers)
                self._pending[number] = batch
                message = TASK.pack(number, rows.start, rows.stop)
                self._send(message, [plan_file.fileno(), segment.descriptor])
        return batch

    def results(self, batch: PendingBatch) -> list[TaskResult]:
        """Wait for a batch's tasks, and raise what any of them raised."""
        with self._lock:
            while len(batch.outcomes) < batch.tasks:
                self._receive_reply()
        results = []
        for outcome in batch.outcomes:
            if isinstance(outcome, Exception):
                raise outcome
            results.append(outcome)
        return results

    def _send(self, message: bytes, descriptors: list[int]) -> None:
        while True:
            try:
                socket.send_fds(self._connection, [message], descriptors)
                return
            except ConnectionError:
                raise self._failure() from None
            except OSError as error:
                is_full = error.errno in (errno.EAGAIN, errno.ETOOMANYREFS)
                if not is_full:
                    raise
            if self._incoming.poll(10):  # the processes go on only while their replies are taken
                self._receive_reply()

    def _receive_reply(self) -> None:
        task, outcome = self._receive()
        self._pending.pop(task).outcomes.append(outcome if isinstance(outcome, Exception) else TaskResult(*outcome))

    def _receive(self) -> Any:
        if self.is_usable:
            self._incoming.poll()
            with contextlib.suppress(ConnectionError, EOFError):
                return receive_value(self._connection)
        raise self._failure()

    def _failure(self) -> BridgeError:
        self.is_usable = False
        self._stop()
        return BridgeError(
            "A decoding process has ended, perhaps for lack of memory. No sample is lost: iterating on starts new "
            "ones. To decode within this process instead, give the dataset processes=0."
        )


def _stop(process: "subprocess.Popen[bytes]", connection: socket.socket, has_started: threading.Event) -> None:
    connection.close()
    if not has_started.is_set():
        process.send_signal(signal.SIGKILL)  # it would first finish its imports
    try:
        process.wait(_EXIT_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()


def _after_fork_in_child() -> None:
    """The processes stay the parent's, and must see the socket close when the parent ends."""
    for pool in list(_live_pools):
        pool.is_usable = False
        pool._stop.detach()
        pool._connection.close()


os.register_at_fork(after_in_child=_after_fork_in_child)
