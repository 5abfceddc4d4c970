"""The threads behind a logger: encoders, the journal's writer, its syncer, and the publisher of shards.

They are daemons, and no executor is used, because both must still work while `atexit` handlers run.
The writer owns the truth about the open episode and accepts requests in any order, so an exception
that interrupts the control loop at any point leaves nothing half done.
"""

import collections
import contextlib
import enum
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from rlds_bridge.core.cpus import usable_cores
from rlds_logger import assembly, journal
from rlds_logger.checking import Value
from rlds_logger.errors import RecordingError
from rlds_logger.journal import JournalFile
from rlds_logger.store import Store

MAX_LAG = 0.15  # seconds a step may wait for the journal before the loop is held up; a kill loses no more
_MAX_WAITING = 64  # steps, which bounds memory when the loop runs faster than real time
_SYNC_EVERY = 0.05
_POLL = 0.005


class Then(enum.Enum):
    """What follows a request's records."""

    GO_ON = enum.auto()
    SAVE = enum.auto()
    DISCARD = enum.auto()
    UNDO = enum.auto()
    FLUSH = enum.auto()
    CLOSE = enum.auto()


@dataclass
class Request:
    records: list[tuple[bytes, list[Value]]] = field(default_factory=list)
    header: bytes | None = None
    """Starts a new journal, after saving the open one."""
    then: Then = Then.GO_ON
    made: float = field(default_factory=time.monotonic)
    data: bytes = b""
    encoded: threading.Event = field(default_factory=threading.Event)
    done: threading.Event = field(default_factory=threading.Event)


class Background:
    def __init__(self, store: Store, split: str) -> None:
        self._store = store
        self._split = split
        self.failure: BaseException | None = None
        self.failure_reported = False
        self.notices: collections.deque[str] = collections.deque()
        self._waiting: collections.deque[Request] = collections.deque()
        self._to_encode: queue.SimpleQueue[Request | None] = queue.SimpleQueue()
        self._inbox: collections.deque[Request] = collections.deque()
        self._hurry: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._to_publish: queue.SimpleQueue[JournalFile | Request] = queue.SimpleQueue()
        self._to_sync: list[JournalFile] = []
        self._syncing = threading.Lock()
        self._journal: JournalFile | None = None
        self._journals = 0
        self.finished = False
        self._pid = os.getpid()
        self._encoders = min(4, usable_cores())
        targets = [self._write, self._sync, self._publish, *[self._encode] * self._encoders]
        self._threads = [
            threading.Thread(target=_politely, args=[target], name="rlds-logger", daemon=True) for target in targets
        ]
        for thread in self._threads:
            thread.start()

    @property
    def is_ours(self) -> bool:
        """False in a forked child, which has the objects but not the threads."""
        return os.getpid() == self._pid

    def make_room(self) -> bool:
        """Wait until another step may be queued. True if that held the caller up."""
        waited = False
        while self._waiting:
            oldest = self._waiting[0]
            if not oldest.done.is_set():
                if len(self._waiting) < _MAX_WAITING and time.monotonic() - oldest.made < MAX_LAG:
                    break
                waited = True
                self.wait(oldest)
            self._waiting.popleft()
        return waited

    def submit(self, request: Request) -> Request:
        """The writer polls for it. Waking a thread from here would now and then cost milliseconds."""
        self._inbox.append(request)
        self._waiting.append(request)
        return request

    def wait(self, request: Request) -> None:
        self._hurry.put(None)
        while not (request.done.wait(10 * _POLL) or self.finished):
            pass

    def close(self) -> None:
        """Save the open episode and stop. Safe to repeat, and from a signal handler or a finaliser."""
        if self.finished or not self.is_ours:
            return
        self._inbox.append(Request(then=Then.CLOSE))
        # Polling takes no lock that the code this call interrupted might hold.
        while not self.finished and threading.current_thread() not in self._threads:
            time.sleep(_POLL)

    def error(self) -> RecordingError:
        self.failure_reported = True
        return RecordingError(
            f"Recording to {self._store.path} stopped: {self.failure!r}. Saved episodes are whole. Once the cause is "
            f"mended, open a new logger or run `rlds-logger recover {self._store.path}` to get the rest."
        )

    def _guarded(self, work: Callable[..., object], *arguments: object) -> bool:
        try:
            work(*arguments)
        except BaseException as error:
            self.failure = self.failure or error
            return False
        return True

    def _encode(self) -> None:
        def encode(request: Request) -> None:
            records = (
                journal.record(kind, (p for v in values for p in v.pieces())) for kind, values in request.records
            )
            request.data = b"".join(records)

        while request := self._to_encode.get():
            self._guarded(encode, request)
            request.encoded.set()

    def _encoded_in_order(self) -> Iterator[Request]:
        pending: collections.deque[Request] = collections.deque()
        while True:
            while self._inbox:
                pending.append(self._inbox.popleft())
                if pending[-1].records:
                    self._to_encode.put(pending[-1])
            if not pending:
                with contextlib.suppress(queue.Empty):
                    self._hurry.get(timeout=_POLL)
            elif not pending[0].records or pending[0].encoded.wait(_POLL):
                yield pending.popleft()

    def _write(self) -> None:
        healthy = True
        for request in self._encoded_in_order():
            if request.records:
                healthy = healthy and bool(request.data)
            # After a gap or a torn record, more would be wrong. Recovery takes what is there.
            healthy = healthy and self._guarded(self._apply, request)
            request.records = []
            request.data = b""
            if request.then in (Then.UNDO, Then.FLUSH, Then.CLOSE):
                self._to_publish.put(request)
            else:
                request.done.set()
            if request.then is Then.CLOSE:
                return

    def _apply(self, request: Request) -> None:
        if request.header:
            self._save()
            self._journals += 1
            self._journal = JournalFile(self._store.workspace / f"{self._journals:09d}.journal")
            self._to_sync.append(self._journal)
        if self._journal and request.data:
            before = self._journal.size // assembly.RECORD_LIMIT
            self._journal.append((request.header or b"") + request.data)
            self._journal.ended |= any(kind in (journal.TERMINATED, journal.TRUNCATED) for kind, _ in request.records)
            if before < self._journal.size // assembly.RECORD_LIMIT:
                self.notices.append("This episode nears protobuf's 2 GB limit, so it is continued in a new one.")
        if request.then is Then.DISCARD and self._journal:
            self._journal.discard()
            self._journal = None
        elif request.then in (Then.SAVE, Then.CLOSE):
            self._save()

    def _save(self) -> None:
        if self._journal:
            if not self._journal.ended:
                self._journal.append(journal.record(journal.TRUNCATED))
            self._journal.complete = True
            self._to_publish.put(self._journal)
            self._journal = None

    def _sync(self) -> None:
        # A thread of its own: one sync can take seconds, and so can publishing a long episode.
        while not self.finished:
            time.sleep(_SYNC_EVERY)
            self._sync_journals()

    def _sync_journals(self) -> None:
        with self._syncing:
            for file in list(self._to_sync):
                complete = file.complete
                if not self._guarded(file.sync) or complete:
                    self._to_sync.remove(file)
                if complete:
                    file.close()

    def _publish(self) -> None:
        healthy = True  # after a failure, later episodes wait in their journals, which keeps their order
        own = 0  # shards of this session; `undo` never reaches further back
        while True:
            job = self._to_publish.get()
            self._sync_journals()
            if isinstance(job, JournalFile):
                healthy = healthy and self._guarded(self._store.publish, job.path)
                own += 1
                continue
            if job.then is Then.UNDO and own:
                own -= 1
                healthy = healthy and not self.failure and self._guarded(self._store.take_back, self._split)
            elif job.then is Then.CLOSE:
                break
            job.done.set()
        for _ in range(self._encoders):
            self._to_encode.put(None)
        with self._syncing:
            self._to_sync.clear()
            if self._journal:
                self._journal.close()
        self._store.close()
        self.finished = True


def _politely(work: Callable[[], None]) -> None:
    """Keep a full share of the CPU, but never take the core from the control loop that just woke this thread."""
    with contextlib.suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    work()
