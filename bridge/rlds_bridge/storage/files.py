"""Reading files, local or remote. This is the one module that tells the two kinds apart."""

import contextlib
import json
import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.storage import hub
from rlds_bridge.storage.remote import FileStatus, Remote

PathLike: TypeAlias = str | os.PathLike[str]
Location: TypeAlias = Path | Remote
Readable: TypeAlias = Path | Remote | bytes
_LARGEST_UNCHECKED_READ = 1 << 20
_LFS_POINTER = b"version https://git-lfs."


def location(path: PathLike | Remote) -> Location:
    """A user's path as an absolute `Path`, or their URL as a `Remote`.

    A string such as "lerobot/pusht" is a dataset on the Hub if there is no such local path. A dataset on the Hub is
    pinned to a commit.
    """
    if isinstance(path, Remote):
        return path.refreshed()
    text = os.fspath(path).removeprefix("file://")
    if "://" in text:
        return Remote(hub.pin(text.rstrip("/")))
    may_be_hub_id = path == text and not os.path.lexists("/".join(text.split("/")[:2]))
    if may_be_hub_id and (url := hub.find(text)):
        return Remote(url)
    return local_path(text)


def local_path(path: PathLike) -> Path:
    """`location` for what cannot be remote."""
    text = str(path) if isinstance(path, Remote) else os.fspath(path).removeprefix("file://")
    if "://" in text:
        raise ConfigError(f"{path} is a URL, and this needs a local path. Use one, and copy the files after.")
    return Path(os.path.expanduser(text)).absolute()


def why_not_on_hub(path: Location) -> str:
    """A sentence on why `location` took a missing path for a local one. Empty if it could be nothing else."""
    if isinstance(path, Remote) or not path.is_relative_to(Path.cwd()):
        return ""
    return hub.why_not_found(path.relative_to(Path.cwd()).as_posix())


def with_witness(folder: Location, file: Location) -> Location:
    """The folder, whose missing files are told from an outage by asking for `file`, which is known to be there."""
    return Remote(folder.url, file) if isinstance(folder, Remote) and isinstance(file, Remote) else folder


def status(path: Location, *, fresh: bool = False) -> FileStatus | None:
    """A file's size and version, or None if there is none. A store is asked only once, unless `fresh`."""
    if isinstance(path, Remote):
        return path.refreshed().status() if fresh else path.status()
    try:
        found = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return FileStatus(found.st_size, str(found.st_mtime_ns)) if stat.S_ISREG(found.st_mode) else None


def size_of(source: Readable) -> int:
    """The size in bytes, or 0 for a missing file."""
    if isinstance(source, bytes):
        return len(source)
    found = status(source)
    return found.size if found else 0


def subfolders(folder: Location) -> list[Location]:
    """The folders among `children`."""
    return [child for child in children(folder) if child.is_dir()]


def children(folder: Location) -> list[Location]:
    """What a folder holds, by name, without hidden files and those that macOS leaves. Empty if it is no folder."""
    try:
        found: list[Location] = list(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted((path for path in found if not path.name.startswith((".", "__MACOSX"))), key=str)


def read_ranges(source: Readable, ranges: Iterable[tuple[int, int]]) -> list[bytes]:
    """The bytes at each (offset, size). Opening per call costs microseconds and is safe across forks."""
    wanted = list(ranges)
    try:
        if isinstance(source, bytes):
            chunks = [source[offset : offset + size] for offset, size in wanted]
        elif isinstance(source, Remote):
            chunks = source.read_ranges(wanted)
        else:
            chunks = _read(source, wanted)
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
        return [_read_one(descriptor, offset, size) for offset, size in ranges]
    finally:
        os.close(descriptor)


def _read_one(descriptor: int, offset: int, size: int) -> bytes:
    if not 0 <= offset < 2**62:
        return b""
    if size >= _LARGEST_UNCHECKED_READ and offset + size > os.fstat(descriptor).st_size:
        return b""  # a size from a damaged table must not become an allocation
    return os.pread(descriptor, size, offset)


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


def refuse_lfs_pointer(content: bytes, what: str) -> None:
    """Raise if a file's content is what Git LFS leaves in place of the data."""
    if content.startswith(_LFS_POINTER):
        raise DataError(
            f"{what} is a Git LFS pointer, not the data. Run `git lfs install && git lfs pull` in its repository."
        )


def read_whole(path: Location) -> bytes:
    """All bytes of a small file, such as one of metadata."""
    try:
        data = path.read_bytes()
    except OSError as error:
        reason = error.strerror or "no such file"
        raise DataError(f"{path} cannot be read ({reason}). Check the path, or restore it.") from None
    refuse_lfs_pointer(data, str(path))
    return data


def read_json(path: Location) -> dict[str, Any]:
    """The object in a JSON file."""
    return parse_json(read_whole(path), str(path))


def parse_json(data: bytes, where: str) -> dict[str, Any]:
    """The object in these bytes of JSON. `where` names them in an error."""
    try:
        content = json.loads(data.decode(json.detect_encoding(data), "replace"))  # a BOM, UTF-16, stray bytes
    except (ValueError, RecursionError) as error:
        raise DataError(f"{where} is not valid JSON ({error}). Fix it, or restore it from its source.") from None
    if not isinstance(content, dict):
        raise DataError(f"{where} holds a JSON {type(content).__name__}, expected an object. Restore it.")
    return content
