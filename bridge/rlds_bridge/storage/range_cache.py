"""Ranges of remote files on the local disk: fetched ahead, once for all processes, within a size limit."""

import contextlib
import functools
import os
import queue
import threading
import time
import weakref
from collections.abc import Sequence
from pathlib import Path

from rlds_bridge.core.errors import BridgeError, DataError
from rlds_bridge.core.frames import ByteRange
from rlds_bridge.core.text import warn
from rlds_bridge.storage.cache import digest
from rlds_bridge.storage.files import size_of
from rlds_bridge.storage.locks import exclusive_lock
from rlds_bridge.storage.pieces import piece_size, read_piece, write_piece
from rlds_bridge.storage.pinned import PinnedFile
from rlds_bridge.storage.remote import CONNECTIONS
from rlds_bridge.storage.scratch import ScratchFolder

_WHOLE = ".piece"
_UNFINISHED = ".part"
_KEPT_SHARE = 0.9  # of the limit, after making room; finding the oldest ranges means listing them all
_ABANDONED_SECONDS = 3600


class RangeCache:
    """A folder with a file for each cached range, from which the least recently used go first.

    Without `folder` it makes a temporary one, which goes with the last copy of this object.
    """

    def __init__(self, folder: Path | None, limit: int) -> None:
        self._owner = folder or ScratchFolder()
        self._folder = Path(self._owner)
        self._limit = limit
        self._folder.mkdir(parents=True, exist_ok=True)
        self._reserve(0)

    def prefetch(self, file: PinnedFile, extent: ByteRange) -> None:
        """Fetch a range in the background, or mark it as recently used if it is here."""
        try:
            os.utime(self._local(file, extent))
        except OSError:
            _fetch_queue(os.getpid()).add(self, file, extent)

    def read(self, file: PinnedFile, extent: ByteRange, ranges: Sequence[ByteRange]) -> list[bytes]:
        """The bytes of some ranges within `extent`, which is fetched whole unless it is here."""
        start, length = extent
        if all(start <= offset <= start + length - size for offset, size in ranges):
            local = self._local(file, extent)
            if size_of(local) != piece_size(length):
                self.fetch(file, extent)
            try:
                return read_piece(local, length, [(offset - start, size) for offset, size in ranges])
            except (DataError, OSError):  # it is damaged, did not fit, or has made way already
                with contextlib.suppress(OSError):
                    local.unlink()  # the next read fetches it again
        return file.read_ranges(ranges)

    def fetch(self, file: PinnedFile, extent: ByteRange) -> None:
        """Bring a range here, or wait while another thread or process does."""
        size = piece_size(extent[1])
        if size > self._limit * _KEPT_SHARE:
            return
        local = self._local(file, extent)
        unfinished = local.with_suffix(_UNFINISHED)
        try:
            with exclusive_lock(unfinished) as descriptor, contextlib.ExitStack() as cleanup:
                cleanup.callback(unfinished.unlink, missing_ok=True)
                if size_of(local) != size:
                    (data,) = file.read_ranges([extent])
                    self._reserve(size, descriptor)
                    write_piece(descriptor, data)
                    os.replace(unfinished, local)
                    cleanup.pop_all()
        except OSError as error:
            message = f"{self._folder} cannot be written ({error.strerror}), so images are fetched one by one."
            warn(message, stacklevel=2)

    def _local(self, file: PinnedFile, extent: ByteRange) -> Path:
        return self._folder / f"{digest([str(file), file.status, extent])}{_WHOLE}"

    def _reserve(self, size: int, descriptor: int | None = None) -> None:
        """Make room for `size` bytes. A file keeps the total, so that the folder is listed only when it is full."""
        with exclusive_lock(self._folder / "total") as counter:
            stored = os.pread(counter, 20, 0)
            total = int(stored) if stored.isdigit() else self._limit + 1
            if total + size > self._limit:
                total = self._evict(int(self._limit * _KEPT_SHARE) - size)
            os.pwrite(counter, b"%020d" % (total + size), 0)
            if descriptor is not None:
                os.ftruncate(descriptor, size)

    def _evict(self, wanted: int) -> int:
        """Remove the oldest ranges until at most `wanted` bytes are left, and give how many are."""
        files = []
        for entry in os.scandir(self._folder):
            with contextlib.suppress(FileNotFoundError):
                if entry.name.endswith((_WHOLE, _UNFINISHED)):
                    files.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
        total = sum(size for _, size, _ in files)
        for used, size, name in sorted(files):
            if total > wanted and (name.endswith(_WHOLE) or used < time.time() - _ABANDONED_SECONDS):
                Path(name).unlink(missing_ok=True)
                total -= size
        return total


class _FetchQueue:
    """Threads that fetch ranges. They are daemons, since a pool would finish its queue before Python could exit."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[tuple[weakref.ref[RangeCache], PinnedFile, ByteRange]] = queue.SimpleQueue()
        self._pending: set[object] = set()
        for _ in range(CONNECTIONS):
            threading.Thread(target=self._work, name="rlds-bridge-fetch", daemon=True).start()

    def add(self, cache: RangeCache, file: PinnedFile, extent: ByteRange) -> None:
        task = (weakref.ref(cache), file, extent)
        if task not in self._pending:
            self._pending.add(task)
            self._queue.put(task)

    def _work(self) -> None:
        while True:
            task = self._queue.get()
            self._fetch(*task)
            self._pending.discard(task)

    @staticmethod
    def _fetch(owner: weakref.ref[RangeCache], file: PinnedFile, extent: ByteRange) -> None:
        with contextlib.suppress(BridgeError):  # only a hint: the real read reports any fault
            if cache := owner():
                cache.fetch(file, extent)


@functools.cache
def _fetch_queue(process: int) -> _FetchQueue:
    """One for each process, since threads do not survive a fork."""
    return _FetchQueue()
