"""Reading files, local or remote."""

import bisect
import contextlib
import io
import json
import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.storage.remote import FileStatus, Remote

PathLike: TypeAlias = str | os.PathLike[str]
Location: TypeAlias = Path | Remote
Readable: TypeAlias = Path | Remote | bytes
_BLOCK = 1 << 20
_POINTER = b"version https://git-lfs."
_POINTER_BYTES = 1024  # Git LFS never writes a longer one
_POINTER_CURE = "is a Git LFS pointer, not the data. Run `git lfs install && git lfs pull` in its repository."
_GAP = 1 << 16  # remote ranges this close are fetched as one


def location(path: PathLike | Remote) -> Location:
    text = str(path if isinstance(path, Remote) else os.fspath(path)).removeprefix("file://")
    return Remote(text.rstrip("/")) if "://" in text else Path(os.path.expanduser(text)).absolute()


def local_path(path: PathLike) -> Path:
    if isinstance(found := location(path), Remote):
        raise ConfigError(f"{path} is a URL, and this needs a local path. Use one, and copy the files after.")
    return found


def status(path: Location) -> FileStatus | None:
    """None if there is no such file."""
    if isinstance(path, Remote):
        return path.status()
    try:
        found = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return FileStatus(found.st_size, str(found.st_mtime_ns)) if stat.S_ISREG(found.st_mode) else None


def size_of(source: Readable) -> int:
    """0 for a missing file."""
    if isinstance(source, bytes):
        return len(source)
    return found.size if (found := status(source)) else 0


def subfolders(folder: Location) -> list[Location]:
    """By name, without hidden ones. None if it is no folder."""
    if isinstance(folder, Remote):
        found: list[Location] = [*folder.folders()]
    else:
        found = [path for path in folder.iterdir() if path.is_dir()] if folder.is_dir() else []
    return sorted((path for path in found if not path.name.startswith((".", "__MACOSX"))), key=str)


def names_in(folder: Location) -> list[str]:
    """Sorted, without hidden ones such as the `._` twins that macOS leaves."""
    names = folder.listing() if isinstance(folder, Remote) else os.listdir(folder) if folder.is_dir() else []
    return sorted(name for name in names if not name.startswith("."))


def read_ranges(source: Readable, ranges: Iterable[tuple[int, int]]) -> list[bytes]:
    """The bytes at each (offset, size). Opening per call costs microseconds and is safe across forks."""
    wanted = list(ranges)
    try:
        if isinstance(source, bytes):
            chunks = [source[offset : offset + size] for offset, size in wanted]
        else:
            chunks = _fetch(source, wanted) if isinstance(source, Remote) else _read(source, wanted)
    except FileNotFoundError:
        raise DataError(f"{source!s} was removed while in use. Restore it, or open the dataset again.") from None
    for (offset, size), chunk in zip(wanted, chunks, strict=True):
        if len(chunk) != size:
            raise DataError(
                f"{'A value' if isinstance(source, bytes) else source} was cut short while in use: expected {size} "
                f"bytes at offset {offset}, found {len(chunk)}. Restore it, or open the dataset again."
            )
    return chunks


def _read(path: Path, ranges: list[tuple[int, int]]) -> list[bytes]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        # A size from a damaged table must not become an allocation.
        return [
            os.pread(descriptor, size, offset)
            if 0 <= offset < 2**62 and (size < _BLOCK or offset + size <= os.fstat(descriptor).st_size)
            else b""
            for offset, size in ranges
        ]
    finally:
        os.close(descriptor)


def _fetch(path: Remote, ranges: list[tuple[int, int]]) -> list[bytes]:
    runs: list[list[int]] = []
    for offset, size in sorted(item for item in ranges if item[1]):
        if runs and offset <= runs[-1][1] + _GAP:
            runs[-1][1] = max(runs[-1][1], offset + size)
        else:
            runs.append([offset, offset + size])
    fetched = [path.read(start, stop - start) for start, stop in runs]
    chunks = []
    for offset, size in ranges:
        at = bisect.bisect(runs, offset, key=lambda run: run[0]) - 1
        chunks.append(fetched[at][offset - runs[at][0] : offset - runs[at][0] + size] if size else b"")
    return chunks


class RangeFile(io.RawIOBase):
    """A local or remote file, for libraries that want to seek and read."""

    def __init__(self, path: Location) -> None:
        self._path = path
        self._size = size_of(path)
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = max(0, self._size - self._position)
        (data,) = read_ranges(self._path, [(self._position, left if size < 0 else min(size, left))])
        self._position += len(data)
        return data


def read_ahead(path: PathLike, ranges: Iterable[tuple[int, int]]) -> None:
    """Ask the system to start fetching these ranges. Only a hint: the real read reports any fault."""
    if not hasattr(os, "posix_fadvise"):
        return
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            for offset, size in ranges:
                os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_WILLNEED)
        finally:
            os.close(descriptor)


def check_present(path: Location, where: str, lister: str) -> None:
    """Refuse a file that is missing, or is a pointer to the data."""
    if not (found := status(path)):
        raise DataError(f"{where} is missing, though {lister} lists it. Download it again.")
    if found.size < _POINTER_BYTES and path.read_bytes().startswith(_POINTER):
        raise DataError(f"{where} {_POINTER_CURE}")


def read_whole(path: Location) -> bytes:
    """A file of metadata."""
    try:
        data = path.read_bytes()
    except OSError as error:
        reason = error.strerror or "no such file"
        raise DataError(f"{path} cannot be read ({reason}). Check the path, or restore it.") from None
    if data.startswith(_POINTER):
        raise DataError(f"{path} {_POINTER_CURE}")
    return data


def read_json(path: Location) -> dict[str, Any]:
    return parse_json(read_whole(path), str(path))


def parse_json(data: bytes, where: str) -> dict[str, Any]:
    try:
        content = json.loads(data.decode(json.detect_encoding(data), "replace"))  # a BOM, UTF-16, stray bytes
    except (ValueError, RecursionError) as error:
        raise DataError(f"{where} is not valid JSON ({error}). Mend it, or restore it from its source.") from None
    if not isinstance(content, dict):
        raise DataError(f"{where} holds a JSON {type(content).__name__}, expected an object. Restore it.")
    return content
