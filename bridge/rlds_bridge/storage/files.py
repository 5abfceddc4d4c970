"""Reading byte ranges, and writing files that are whole or absent."""

import contextlib
import filecmp
import itertools
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from rlds_bridge.errors import ConfigError, DataError

PathLike: TypeAlias = str | os.PathLike[str]
_BLOCK = 1 << 20


def local_path(path: PathLike) -> Path:
    if "://" in os.fspath(path):
        raise ConfigError(f"{path} is a URL, and only local paths are read. Copy or mount the data first.")
    return Path(path).expanduser().absolute()


def read_ranges(path: PathLike, ranges: Iterable[tuple[int, int]]) -> list[bytes]:
    """The bytes at each (offset, size). Opening per call costs microseconds and is safe across forks."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        raise DataError(f"{path} was removed while in use. Restore it, or open the dataset again.") from None
    try:
        chunks = []
        for offset, size in ranges:
            chunks.append(chunk := os.pread(descriptor, size, offset))
            if len(chunk) != size:
                raise DataError(
                    f"{path} was cut short while in use: expected {size} bytes at offset {offset}, found "
                    f"{len(chunk)}. Restore it, or open the dataset again."
                )
        return chunks
    finally:
        os.close(descriptor)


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


def is_lfs_pointer(head: bytes) -> bool:
    return head.startswith(b"version https://git-lfs.")


LFS_CURE = "is a Git LFS pointer, not the data. Run `git lfs install && git lfs pull` in its repository."


def read_json(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise DataError(f"{path} cannot be read ({error.strerror}). Check the path, or restore it.") from None
    if is_lfs_pointer(data):
        raise DataError(f"{path} {LFS_CURE}")
    try:
        content = json.loads(data)  # from bytes, it accepts a BOM and UTF-16
    except ValueError as error:
        raise DataError(f"{path} is not valid JSON ({error}). Mend it, or restore it from its source.") from None
    if not isinstance(content, dict):
        raise DataError(f"{path} holds a JSON {type(content).__name__}, expected an object. Restore it.")
    return content


def write_json(path: Path, content: Any, indent: int | None = 2) -> None:
    atomic_write(path, [json.dumps(content, indent=indent).encode() + b"\n"])


def atomic_write(path: Path, chunks: Iterable[bytes]) -> None:
    """Replace `path`, durably and at once. If anything fails, it is left as it was."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("wb", buffering=0) as file:
            pending = bytearray()
            for chunk in chunks:
                pending += chunk
                if len(pending) >= _BLOCK:
                    write_all(file.fileno(), pending)
                    pending.clear()
            write_all(file.fileno(), pending)
            os.fsync(file.fileno())
        os.replace(draft, path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    sync_folder(path.parent)


def write_all(descriptor: int, data: bytes | bytearray) -> None:
    done = 0
    while done < len(data):
        done += os.write(descriptor, data[done:] if done else data)


def blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        while block := file.read(_BLOCK):
            yield block


def copy_file(path: Path, folder: Path) -> Path:
    """A durable copy in `folder`. A different file of that name there is never replaced."""
    for attempt in itertools.count():
        target = folder / (f"{path.name}.{attempt}" if attempt else path.name)
        if not target.exists():
            atomic_write(target, blocks(path))
        elif not filecmp.cmp(path, target, shallow=False):
            continue
        break
    sync_folder(folder)
    return target


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
