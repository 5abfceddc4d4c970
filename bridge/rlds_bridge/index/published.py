"""Indexes kept beside their data, so that other machines need not read all of it."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import google_crc32c

from rlds_bridge.core.errors import DataError
from rlds_bridge.core.parallel import in_order
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.index.layout import FILES, MANIFEST, VERSION
from rlds_bridge.storage.cache import digest
from rlds_bridge.storage.files import Location, location, read_json, read_ranges, size_of
from rlds_bridge.storage.remote import CONNECTIONS, Remote
from rlds_bridge.storage.writing import atomic_write, blocks, write_json

_FOLDER = "rlds_bridge_index"
_SAMPLED = 16
_TAIL_BYTES = 4096
_CHUNK = 8 << 20


def place(folder: DatasetReader, work: object) -> Location:
    """Named for the recipe and the data, by nothing that differs between machines or between copies."""
    files = list(dict.fromkeys(file.path for shard in folder.shards if shard.count for file in shard.files()))
    sampled = files[:: -(-len(files) // _SAMPLED) or 1]
    tails = [hashlib.sha256(tail).hexdigest() for tail in in_order(_tail, sampled, CONNECTIONS)]
    data = folder.schema, folder.signature, [shard.count for shard in folder.shards], list(map(size_of, files)), tails
    elsewhere = os.environ.get("RLDS_BRIDGE_INDEXES")
    return (location(elsewhere) if elsewhere else folder.path / _FOLDER) / digest((VERSION, work, data))


def publish(index: Path, target: Location) -> None:
    for name in (*FILES, MANIFEST):  # the manifest last, since it is what makes the folder an index
        if isinstance(file := target / name, Remote):
            file.upload(index / name)
        else:
            file.parent.mkdir(parents=True, exist_ok=True)
            atomic_write(file, blocks(index / name))


def adopt(source: Location, index: Path) -> None:
    """Copy it into the cache, and check every byte."""
    manifest = read_json(source / MANIFEST)
    shutil.rmtree(index, ignore_errors=True)
    index.mkdir()
    for name in FILES:
        atomic_write(index / name, _chunks(source / name))
    if manifest.get("checksums") != checksums(index):
        raise DataError("its checksums do not match")
    write_json(index / MANIFEST, manifest)


def checksums(index: Path) -> dict[str, int]:
    found = dict.fromkeys(FILES, 0)
    for name in FILES:
        for block in blocks(index / name):
            found[name] = google_crc32c.extend(found[name], block)
    return found


def _tail(path: Location) -> bytes:
    """A TFRecord ends with the checksum of its last record."""
    size = size_of(path)
    return read_ranges(path, [(max(size - _TAIL_BYTES, 0), min(size, _TAIL_BYTES))])[0] if size else b""


def _chunks(path: Location) -> Iterator[bytes]:
    size = size_of(path)
    return in_order(lambda at: read_ranges(path, [(at, min(_CHUNK, size - at))])[0], range(0, size, _CHUNK), 4)
