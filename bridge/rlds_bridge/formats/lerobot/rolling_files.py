"""Files that episodes are appended to until they are full."""

import collections
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.formats.mp4.joining import Clip, write_joined
from rlds_bridge.storage.writing import sync_folder


class DataFile:
    """A table is written in the background, while the caller prepares the next."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("wb")
        self._thread = ThreadPoolExecutor(1)
        self._writer: Any = None
        self._writing: Future[None] | None = None

    @property
    def size(self) -> int:
        self._wait()
        return self._file.tell()

    def append(self, table: Any) -> None:
        self._wait()
        options = {"use_dictionary": False, "write_batch_size": 1 << 16}
        self._writer = self._writer or pq.ParquetWriter(self._file, table.schema, **options)
        self._writing = self._thread.submit(self._writer.write_table, table, len(table))  # an episode is one row group

    def close(self) -> None:
        with self._file, self._thread:
            try:
                self._wait()
            finally:
                if self._writer:
                    self._writer.close()

    def _wait(self) -> None:
        writing = self._writing
        self._writing = None
        if writing:
            writing.result()


class VideoFile:
    """Clips are only noted until it is closed. Then `write` copies them, in the background."""

    def __init__(self, path: Path, write: Callable[[Path, list[Clip]], None]) -> None:
        self._path = path
        self._write = write
        self._clips: list[Clip] = []
        self.frames = self.size = 0

    def takes(self, clip: Clip) -> bool:
        return not self._clips or self._clips[0].entry == clip.entry

    def append(self, clip: Clip) -> None:
        if isinstance(clip.source, bytes):  # a file's worth of these would be too much to hold
            with _spool(self._path).open("ab") as spool:
                start = spool.tell()
                spool.write(clip.source)
            clip = replace(clip, source=_spool(self._path), offsets=clip.offsets + start)
        self._clips.append(clip)
        self.frames = self.frames + len(clip)
        self.size = self.size + clip.size

    def close(self) -> None:
        self._write(self._path, self._clips)


class VideoConcatenator:
    def __init__(self, fps: Fraction, workers: int) -> None:
        self._fps = fps
        self._pool = ThreadPoolExecutor(workers)
        self._workers = workers
        self._pending: collections.deque[Future[None]] = collections.deque()

    def write(self, path: Path, clips: list[Clip]) -> None:
        self._pending.append(self._pool.submit(self._write, path, clips))
        self.wait(2 * self._workers)

    def wait(self, left: int = 0) -> None:
        while len(self._pending) > left:
            self._pending.popleft().result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _write(self, path: Path, clips: list[Clip]) -> None:
        write_joined(path, clips, self._fps)
        _spool(path).unlink(missing_ok=True)
        sync_folder(path)


class Series:
    """Numbered files in numbered chunks. The next is begun when an episode would take one past its limit."""

    def __init__(self, root: Path, template: str, megabytes: float, per_chunk: int, open_file: Callable[[Path], Any]):
        self._root = root
        self._template = template
        self._per_chunk = per_chunk
        self._limit = megabytes * 2**20
        self._open_file = open_file
        self._number = -1
        self._file: Any = None

    def file_for(self, size: float, clip: Clip | None = None) -> Any:
        if self._file is None or self._file.size + size > self._limit or (clip and not self._file.takes(clip)):
            self.close()
            self._number += 1
            # LeRobot orders files by name, which goes wrong at four digits.
            if not max(self.place().values()) < 1000:
                raise ConfigError("That makes over 1000 chunks or files in one. Raise the size limits.")
            self._file = self._open_file(with_folder(self._root / self._template.format(**self.place())))
        return self._file

    def place(self, prefix: str = "") -> dict[str, int]:
        chunk, file = divmod(self._number, self._per_chunk)
        return {f"{prefix}chunk_index": chunk, f"{prefix}file_index": file}

    def close(self) -> None:
        file = self._file
        self._file = None
        if file:
            file.close()


def _spool(path: Path) -> Path:
    return path.with_suffix(".packets")


def with_folder(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
