"""Pieces of remote files on the local disk: fetched ahead, once for all processes, within a size limit."""

import contextlib
import fcntl
import functools
import os
import queue
import tempfile
import threading
import time
import warnings
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

from rlds_bridge.core.errors import BridgeError, DataError
from rlds_bridge.storage.cache import digest
from rlds_bridge.storage.files import read_ranges, size_of
from rlds_bridge.storage.janitor import Janitor
from rlds_bridge.storage.remote import CONNECTIONS, Remote
from rlds_bridge.storage.writing import write_all

Range = tuple[int, int]  # offset and size
_PIECE = ".piece"
_PART = ".part"
_KEPT_SHARE = 0.9  # of the limit, after making room; finding the oldest pieces means listing them all
_ABANDONED_SECONDS = 3600


class RangeCache:
    """Without a folder it makes a temporary one, which goes when this object or its process does."""

    def __init__(self, folder: Path | None, limit: int) -> None:
        self._folder = folder or Path(tempfile.mkdtemp(prefix="rlds-bridge-"))
        self._limit = limit
        self._folder.mkdir(parents=True, exist_ok=True)
        if folder is None:
            weakref.finalize(self, _sweep, Janitor(self._folder), os.getpid())
        self._reserve(0)

    def announce(self, path: Remote, piece: Range) -> None:
        try:
            os.utime(self._local(path, piece))
        except OSError:
            _fetchers(os.getpid()).add(self, path, piece)

    def read(self, path: Remote, piece: Range, ranges: Sequence[Range]) -> list[bytes]:
        start, length = piece
        if all(start <= offset <= start + length - size for offset, size in ranges if size):
            local = self._local(path, piece)
            within = [(max(offset - start, 0), size) for offset, size in ranges]
            with contextlib.suppress(DataError):
                return read_ranges(local, within)
            self.fetch(path, piece)
            with contextlib.suppress(DataError):  # it did not fit, or has made way already
                return read_ranges(local, within)
        return read_ranges(path, ranges)

    def fetch(self, path: Remote, piece: Range) -> None:
        local = self._local(path, piece)
        size = piece[1]
        if size > self._limit * _KEPT_SHARE:
            return
        try:
            with _locked(part := local.with_suffix(_PART)) as descriptor:
                try:
                    if size_of(local) != size:
                        (data,) = read_ranges(path, [piece])
                        self._reserve(size, descriptor)
                        write_all(descriptor, data)
                        os.replace(part, local)
                        return
                except BaseException:
                    part.unlink(missing_ok=True)
                    raise
                part.unlink()
        except OSError as error:
            message = f"{self._folder} cannot be written ({error.strerror}), so images are fetched one by one."
            warnings.warn(message, stacklevel=2)

    def _local(self, path: Remote, piece: Range) -> Path:
        return _file(self._folder, path.url, path.status(), piece)

    def _reserve(self, size: int, descriptor: int | None = None) -> None:
        """Make room. A file gives the total, so that the folder is listed only when it is full."""
        with _locked(self._folder / "total") as counter:
            said = os.pread(counter, 20, 0)
            total = int(said) if said.isdigit() else self._limit + 1
            if total + size > self._limit:
                total = self._evict(int(self._limit * _KEPT_SHARE) - size)
            os.pwrite(counter, b"%020d" % (total + size), 0)
            if descriptor is not None:
                os.ftruncate(descriptor, size)

    def _evict(self, wanted: int) -> int:
        files = []
        for entry in os.scandir(self._folder):
            with contextlib.suppress(FileNotFoundError):
                if entry.name.endswith((_PIECE, _PART)):
                    files.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
        total = sum(size for _, size, _ in files)
        for used, size, name in sorted(files):
            if total > wanted and (name.endswith(_PIECE) or used < time.time() - _ABANDONED_SECONDS):
                Path(name).unlink(missing_ok=True)
                total -= size
        return total


class _Fetchers:
    """Daemon threads, since a pool would finish its queue before it let Python exit."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[tuple[weakref.ref[RangeCache], Remote, Range]] = queue.SimpleQueue()
        self._pending: set[object] = set()
        for _ in range(CONNECTIONS):
            threading.Thread(target=self._work, name="rlds-bridge-fetch", daemon=True).start()

    def add(self, pieces: RangeCache, path: Remote, piece: Range) -> None:
        if (task := (weakref.ref(pieces), path, piece)) not in self._pending:
            self._pending.add(task)
            self._queue.put(task)

    def _work(self) -> None:
        while True:
            owner, path, piece = task = self._queue.get()
            with contextlib.suppress(BridgeError):  # only a hint: the real read reports any fault
                if pieces := owner():
                    pieces.fetch(path, piece)
            self._pending.discard(task)
            pieces = None


@functools.cache
def _fetchers(process: int) -> _Fetchers:
    return _Fetchers()


@functools.lru_cache(maxsize=1 << 13)
def _file(folder: Path, *identity: object) -> Path:
    return folder / f"{digest(identity)}{_PIECE}"


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[int]:
    """Only the holder may rename or remove the file."""
    while True:
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                try:
                    is_current = os.path.samestat(os.fstat(file.fileno()), os.stat(path))
                except FileNotFoundError:
                    continue
                if is_current:
                    yield file.fileno()
                    return
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # a worker forked meanwhile would keep it


def _sweep(janitor: Janitor, owner: int) -> None:
    if os.getpid() == owner:
        janitor.sweep()
