"""Writing files that are whole or absent."""

import contextlib
import fcntl
import filecmp
import itertools
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rlds_bridge.storage.files import Readable, read_ranges

_BLOCK = 1 << 20


def write_json(path: Path, content: Any, indent: int | None = 2) -> None:
    """`atomic_write` for JSON."""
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
            sync_descriptor(file.fileno())
        os.replace(draft, path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    sync_folder(path.parent)


def write_all(descriptor: int, data: bytes | bytearray) -> None:
    """Write all of `data`, where `os.write` may take only a part."""
    done = 0
    while done < len(data):
        done += os.write(descriptor, data[done:] if done else data)


def blocks(path: Path) -> Iterator[bytes]:
    """A file's bytes, a megabyte at a time."""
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


def sync_descriptor(descriptor: int) -> None:
    """Make an open file survive a power cut. On macOS, `fsync` alone leaves it in the drive's cache."""
    if hasattr(fcntl, "F_FULLFSYNC"):
        with contextlib.suppress(OSError):  # network disks lack it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    """Make the names in a folder survive a power cut."""
    sync_path(folder)


def sync_path(path: Path) -> None:
    """Make a file's content, or the names in a folder, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def copy_ranges(source: Readable, ranges: Iterable[tuple[int, int]], descriptor: int) -> None:
    """Append these ranges to an open file."""
    for offset, size in ranges:
        if isinstance(source, Path) and hasattr(os, "copy_file_range"):
            # Whatever the kernel will not copy, such as across file systems, is left for the loop below.
            with contextlib.suppress(OSError), source.open("rb", buffering=0) as file:
                done = os.copy_file_range(file.fileno(), descriptor, size, offset)
                offset += done
                size -= done
        for start in range(offset, offset + size, 8 * _BLOCK):
            write_all(descriptor, read_ranges(source, [(start, min(8 * _BLOCK, offset + size - start))])[0])


def sync_tree(root: Path) -> None:
    """Make all that is under a folder survive a power cut."""
    for folder, _, names in os.walk(root):
        for name in names:
            sync_path(Path(folder, name))
        sync_folder(Path(folder))
