"""The threads behind a logger.

    submit → encoders (several) → journal writer → publisher of shards
                                        └────────→ syncer

They are daemons, and no executor is used, because they must still work while `atexit` handlers run.
The journal writer owns the truth about the open episode and accepts commands in any order, so an exception
that interrupts the control loop at any point leaves nothing half done.
"""

import collections
import contextlib
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from rlds_bridge.core.cpus import usable_cores
from rlds_bridge.core.text import warn
from rlds_bridge.formats.rlds.serialize import EncodedFeature
from rlds_logger import assembly, journal
from rlds_logger.errors import RecordingError
from rlds_logger.journal import JournalFile, RecordType
from rlds_logger.store import RecordingStore
from rlds_logger.write_requests import Command, Payload, PendingRecord, Receipt, WriteRequest

MAX_LAG_SECONDS = 0.15
"""No step is accepted while one of this age is not yet in the journal. That bounds what a kill can lose."""
_MAX_UNWRITTEN_STEPS = 64  # bounds memory when the loop runs faster than real time
_MAX_ENCODERS = 4
_SYNC_SECONDS = 0.05
_POLL_SECONDS = 0.005


class BackgroundWriter:
    """Encodes, journals, syncs and publishes what a logger submits, in the order of submission.

    It owns the store, and closes it. The first failure in any thread is kept for the caller to raise.
    """

    def __init__(self, store: RecordingStore, split: str) -> None:
        self._store = store
        self._split = split
        self._pid = os.getpid()
        self.closed = False

        # Reported to the caller.
        self._failure: BaseException | None = None
        self._failure_reported = False
        self._warnings: collections.deque[str] = collections.deque()
        self._warned_of_lag = False

        # From the caller to the journal writer.
        self._receipts: collections.deque[Receipt] = collections.deque()
        self._inbox: collections.deque[WriteRequest] = collections.deque()
        self._wake_writer: queue.SimpleQueue[None] = queue.SimpleQueue()

        # The journal writer's own.
        self._journal: JournalFile | None = None
        self._journal_count = 0

        # From the journal writer to the other threads.
        self._to_encode: queue.SimpleQueue[Payload | None] = queue.SimpleQueue()
        self._to_publish: queue.SimpleQueue[JournalFile | WriteRequest] = queue.SimpleQueue()
        self._to_sync: list[JournalFile] = []
        self._sync_lock = threading.Lock()

        self._encoder_count = min(_MAX_ENCODERS, usable_cores())
        loops = [self._write_loop, self._sync_loop, self._publish_loop] + [self._encode_loop] * self._encoder_count
        self._threads = [
            threading.Thread(target=_run_at_batch_priority, args=[loop], name="rlds-logger", daemon=True)
            for loop in loops
        ]
        for thread in self._threads:
            thread.start()

    @property
    def in_forked_child(self) -> bool:
        """Whether this is a fork of the process that made the writer. A fork has the objects but not the threads."""
        return os.getpid() != self._pid

    def wait_for_room(self) -> None:
        """Block until another step may be submitted. The first time that holds the caller up, queue a warning."""
        while self._receipts:
            oldest = self._receipts[0]
            if not oldest.done.is_set():
                lag = time.monotonic() - oldest.submitted_at
                if len(self._receipts) < _MAX_UNWRITTEN_STEPS and lag < MAX_LAG_SECONDS:
                    return
                self._warn_of_lag()
                self.wait(oldest)
            self._receipts.popleft()

    def submit(self, command: Command, records: Sequence[PendingRecord] = (), header: bytes = b"") -> Receipt:
        """Queue records, and a command to follow them. With a `header`, they start a new journal."""
        payload = Payload(records, header) if records else None
        receipt = Receipt()
        # The writer polls for it. Waking a thread from here would now and then cost milliseconds.
        self._inbox.append(WriteRequest(payload, command, receipt))
        self._receipts.append(receipt)
        return receipt

    def amend(self, features: Sequence[EncodedFeature]) -> None:
        """Change the metadata of the episode that was saved last, and wait for that."""
        receipt = Receipt()
        self._inbox.append(WriteRequest(None, Command.AMEND, receipt, features))
        self.wait(receipt)

    def wait(self, receipt: Receipt) -> None:
        """Block until a request is done, and raise if anything has failed."""
        self._wake_writer.put(None)
        while not (receipt.done.wait(10 * _POLL_SECONDS) or self.closed):
            pass
        self.raise_if_failed()

    def close(self) -> None:
        """Save the open episode and stop. Safe to repeat, and from a signal handler or a finaliser."""
        if self.closed or self.in_forked_child:
            return
        self._inbox.append(WriteRequest(None, Command.CLOSE, Receipt()))
        # Polling takes no lock that the code this call interrupted might hold.
        while not self.closed and threading.current_thread() not in self._threads:
            time.sleep(_POLL_SECONDS)

    def raise_if_failed(self, *, unless_reported: bool = False) -> None:
        """Raise the first failure of any thread as a `RecordingError`."""
        if self._failure is None or (unless_reported and self._failure_reported):
            return
        self._failure_reported = True
        raise RecordingError(
            f"Recording to {self._store.path} stopped: {self._failure!r}. Saved episodes are whole. Fix the cause, "
            f"then open a new logger or run `rlds-logger recover {self._store.path}` to get the rest."
        ) from self._failure

    def emit_warnings(self, stacklevel: int) -> None:
        """Issue the queued warnings in the calling thread. `stacklevel` counts from the caller."""
        while self._warnings:
            warn(self._warnings.popleft(), stacklevel=stacklevel + 1)

    def _warn_of_lag(self) -> None:
        if not self._warned_of_lag:
            self._warned_of_lag = True
            self._warnings.append(
                f"Saving is more than {MAX_LAG_SECONDS} s behind, so the control loop is waiting for it; no frame is "
                "dropped. Use JPEG, smaller images or a faster disk."
            )

    def _attempt(self, work: Callable[..., object], *arguments: object) -> bool:
        """Call `work`, and tell whether it succeeded. A failure is kept, and the thread goes on."""
        try:
            work(*arguments)
        except BaseException as error:
            self._failure = self._failure or error
            return False
        return True

    # The encoders.

    def _encode_loop(self) -> None:
        while payload := self._to_encode.get():
            self._attempt(payload.encode)
            payload.ready.set()

    # The journal writer.

    def _write_loop(self) -> None:
        # After a gap or a torn record, writing more would be wrong. Recovery takes what is there.
        healthy = True
        for request in self._encoded_requests():
            if request.payload and not request.payload.data:
                healthy = False
            if healthy:
                healthy = self._attempt(self._write, request)
            if request.command in (Command.UNDO, Command.AMEND, Command.FLUSH, Command.CLOSE):
                self._to_publish.put(request)
            else:
                request.receipt.done.set()
            if request.command is Command.CLOSE:
                return

    def _encoded_requests(self) -> Iterator[WriteRequest]:
        """The requests in order, each once it is encoded. Later ones go to the encoders meanwhile."""
        pending: collections.deque[WriteRequest] = collections.deque()
        while True:
            while self._inbox:
                request = self._inbox.popleft()
                pending.append(request)
                if request.payload:
                    self._to_encode.put(request.payload)
            if not pending:
                with contextlib.suppress(queue.Empty):
                    self._wake_writer.get(timeout=_POLL_SECONDS)
            elif pending[0].payload is None or pending[0].payload.ready.wait(_POLL_SECONDS):
                yield pending.popleft()

    def _write(self, request: WriteRequest) -> None:
        if request.payload:
            self._append(request.payload)
        if request.command is Command.DISCARD and self._journal:
            self._journal.discard()
            self._journal = None
        elif request.command in (Command.SAVE, Command.CLOSE):
            self._save_journal()

    def _append(self, payload: Payload) -> None:
        if payload.header:
            self._save_journal()
            self._journal_count += 1
            self._journal = JournalFile(self._store.workspace / f"{self._journal_count:09d}.journal")
            self._to_sync.append(self._journal)
        if self._journal is None:
            return
        full_records = self._journal.size // assembly.RECORD_LIMIT
        self._journal.append(payload.header + payload.data)
        self._journal.has_ending |= payload.ends_episode
        if self._journal.size // assembly.RECORD_LIMIT > full_records:
            self._warnings.append("This episode nears protobuf's 2 GB limit, so it is continued in a new one.")

    def _save_journal(self) -> None:
        if self._journal is None:
            return
        if not self._journal.has_ending:
            self._journal.append(journal.encode_record(RecordType.TRUNCATED))
        self._journal.complete = True
        self._to_publish.put(self._journal)
        self._journal = None

    # The syncer has a thread of its own: one sync can take seconds, and so can publishing a long episode.

    def _sync_loop(self) -> None:
        while not self.closed:
            time.sleep(_SYNC_SECONDS)
            self._sync_journals()

    def _sync_journals(self) -> None:
        with self._sync_lock:
            for file in list(self._to_sync):
                complete = file.complete  # read first: the writer may append and complete it during the sync
                synced = self._attempt(file.sync)
                if complete or not synced:
                    self._to_sync.remove(file)
                if complete:
                    file.close()

    # The publisher.

    def _publish_loop(self) -> None:
        healthy = True  # after a failure, later episodes wait in their journals, which keeps their order
        own_shards = 0  # `undo` never reaches the shards of an earlier logger
        while True:
            item = self._to_publish.get()
            self._sync_journals()
            if isinstance(item, JournalFile):
                if healthy:
                    healthy = self._attempt(self._store.publish, item.path)
                own_shards += 1
                continue
            if item.command is Command.CLOSE:
                self._stop()
                return
            if item.command is Command.UNDO and own_shards:
                own_shards -= 1
                # After any failure, the last shard may not be the episode that was meant.
                healthy = self._failure is None and self._attempt(self._store.undo_last_shard, self._split)
            if item.command is Command.AMEND and own_shards and self._failure is None:
                healthy = self._attempt(self._store.amend_last_shard, self._split, item.amendment)
            item.receipt.done.set()

    def _stop(self) -> None:
        for _ in range(self._encoder_count):
            self._to_encode.put(None)
        with self._sync_lock:
            self._to_sync.clear()
            if self._journal:
                self._journal.close()
        self._store.close()
        self.closed = True


def _run_at_batch_priority(loop: Callable[[], None]) -> None:
    """Keep a full share of the CPU, but never take the core from the control loop that just woke this thread."""
    with contextlib.suppress(AttributeError, OSError):  # Linux only, and a sandbox may forbid it
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    loop()
