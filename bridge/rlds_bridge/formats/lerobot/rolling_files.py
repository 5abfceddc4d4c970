"""Files that episodes are appended to until they are full."""

import collections
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Generic, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.formats.mp4.clips import Clip
from rlds_bridge.formats.mp4.joining import write_joined

_File = TypeVar("_File", "DataFile", "VideoFile")
_MOST_FILES = 1000  # LeRobot orders files by name, which goes wrong at four digits


class DataFile:
    """A Parquet file of one row group an episode. Each is written in the background, while the next is prepared."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("wb")
        self._thread = ThreadPoolExecutor(1)
        self._writer: pq.ParquetWriter | None = None
        self._writing: Future[None] | None = None

    @property
    def size(self) -> int:
        self._wait()
        return self._file.tell()

    def append(self, rows: pa.Table) -> None:
        self._wait()
        if self._writer is None:
            self._writer = pq.ParquetWriter(self._file, rows.schema, use_dictionary=False, write_batch_size=1 << 16)
        self._writing = self._thread.submit(self._writer.write_table, rows, row_group_size=len(rows))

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


class VideoConcatenator:
    """Threads that each join clips into one MP4, and sync it to disk."""

    def __init__(self, fps: Fraction, workers: int) -> None:
        self._fps = fps
        self._pool = ThreadPoolExecutor(workers)
        self._most_pending = 2 * workers
        self._pending: collections.deque[Future[None]] = collections.deque()

    def write(self, path: Path, clips: list[Clip]) -> None:
        """Start on a file. This waits only if the threads are far behind."""
        self._pending.append(self._pool.submit(self._write, path, clips))
        self.wait(self._most_pending)

    def wait(self, left: int = 0) -> None:
        """Wait until no more than `left` files are unfinished."""
        while len(self._pending) > left:
            self._pending.popleft().result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _write(self, path: Path, clips: list[Clip]) -> None:
        write_joined(path, clips, self._fps)
        _spool(path).unlink(missing_ok=True)


class VideoFile:
    """An MP4 of several episodes. Clips are only noted until it is closed, and then copied in the background."""

    def __init__(self, path: Path, concatenator: VideoConcatenator) -> None:
        self._frames = 0
        self.size = 0
        self._path = path
        self._concatenator = concatenator
        self._clips: list[Clip] = []

    def can_join(self, clip: Clip) -> bool:
        """Whether one decoder serves this clip and those that the file has."""
        last = self._clips[-1]
        return last.entry == clip.entry and (clip.resets_decoder or clip.goes_on_from(last))

    def append(self, clip: Clip) -> int:
        """Add a clip that it `can_join`, and give the number in this file of the first frame that was asked for."""
        if self._clips and not clip.resets_decoder:
            last = self._clips.pop()
            self._frames -= len(last)
            self.size -= last.size
            clip = last.extended(clip)
        if isinstance(clip.source, bytes):  # a file's worth of these would be too much to hold
            with _spool(self._path).open("ab") as spool:
                start = spool.tell()
                spool.write(clip.source)
            clip = replace(clip, source=_spool(self._path), offsets=clip.offsets + start)
        self._clips.append(clip)
        first_frame = self._frames + clip.lead
        self._frames += len(clip)
        self.size += clip.size
        return first_frame

    def close(self) -> None:
        self._concatenator.write(self._path, self._clips)


class RollingFiles(Generic[_File]):
    """Numbered files in numbered chunks. The next is begun when an episode would take one past its limit."""

    def __init__(
        self, root: Path, template: str, megabytes: float, per_chunk: int, open_file: Callable[[Path], _File]
    ) -> None:
        self.current: _File | None = None
        self._root = root
        self._template = template
        self._per_chunk = per_chunk
        self._limit = megabytes * 2**20
        self._open_file: Callable[[Path], _File] = open_file
        self._number = -1

    def file_for(self, size: int) -> _File:
        """The file that takes the next `size` bytes."""
        if self.current is None or self.current.size + size > self._limit:
            self.close()
            self._number += 1
            if max(self.place().values()) >= _MOST_FILES:
                raise ConfigError(f"That makes over {_MOST_FILES} chunks or files in one. Raise the size limits.")
            self.current = self._open_file(with_folder(self._root / self._template.format(**self.place())))
        return self.current

    def place(self, prefix: str = "") -> dict[str, int]:
        """The numbers of the current file, under the names that the table of episodes has for them."""
        chunk, file = divmod(self._number, self._per_chunk)
        return {f"{prefix}chunk_index": chunk, f"{prefix}file_index": file}

    def close(self) -> None:
        """End the current file."""
        file = self.current
        self.current = None
        if file:
            file.close()


def with_folder(path: Path) -> Path:
    """`path`, once its folder exists."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _spool(video: Path) -> Path:
    """Where the newly encoded packets of a video wait until it is written."""
    return video.with_suffix(".packets")
