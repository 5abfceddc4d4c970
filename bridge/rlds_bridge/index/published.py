"""Indexes kept beside their data, so that other machines need not read all of it."""

import contextlib
import functools
import hashlib
import math
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import google_crc32c

from rlds_bridge.core.errors import DataError
from rlds_bridge.core.parallel import in_order
from rlds_bridge.core.text import printable, warn
from rlds_bridge.formats.policy import BadDataPolicy
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.index.cache import IndexCache
from rlds_bridge.index.columns import Columns
from rlds_bridge.index.fingerprint import fingerprint
from rlds_bridge.index.layout import FILES, MANIFEST, VERSION
from rlds_bridge.index.shard_index import wanted_records
from rlds_bridge.index.table import Index
from rlds_bridge.storage import hub
from rlds_bridge.storage.cache import digest
from rlds_bridge.storage.files import Location, local_path, read_json, read_ranges, size_of, subfolders
from rlds_bridge.storage.remote import CONNECTIONS, Remote
from rlds_bridge.storage.retries import AccessRefused
from rlds_bridge.storage.writing import atomic_write, blocks, write_json

_FOLDER = "rlds_bridge_index"
_SAMPLED_FILES = 16
_TAIL_BYTES = 4096
_DOWNLOAD_BYTES = 8 << 20
_DOWNLOAD_THREADS = 4


def publish(index: Index, reader: DatasetReader, columns: Columns, policy: BadDataPolicy) -> Location:
    """Copy an index to where `download` looks for it, and give that place."""
    target = _published_path(reader, columns, policy)
    with tempfile.TemporaryDirectory() as scratch:
        manifest = Path(scratch, MANIFEST)
        content = read_json(index.folder / MANIFEST)
        write_json(manifest, {**content, "dataset": reader.name, "checksums": _checksums(index.folder)})
        for file in [*(index.folder / name for name in FILES), manifest]:  # the manifest makes it an index
            if isinstance(target, Remote):
                (target / file.name).upload(file)
            else:
                target.mkdir(parents=True, exist_ok=True)
                atomic_write(target / file.name, blocks(file))
    return target


def exists(reader: DatasetReader, columns: Columns, policy: BadDataPolicy) -> bool:
    """Whether `download` would find an index. No shard is looked at unless some index is published."""
    with contextlib.suppress(AccessRefused):  # a store need not let its folders be listed
        if not subfolders(_folder(reader)):
            return False
    return (_published_path(reader, columns, policy) / MANIFEST).exists()


def download(cache: IndexCache, reader: DatasetReader, columns: Columns, policy: BadDataPolicy) -> Index | None:
    """The published index of this data and these columns, copied into the cache and checked. None if there is none."""
    source = _published_path(reader, columns, policy)
    if not (source / MANIFEST).exists():
        with contextlib.suppress(AccessRefused):  # a store need not let its folders be listed
            if subfolders(source.parent):
                message = f"No index in {source.parent} is for this data, recipe and release, so one is built."
                print(printable(message), file=sys.stderr)
        return None
    if cache.has_outdated():
        warn(
            f"The files of {reader.path} were modified since they were last indexed here, and the published index is "
            "used, as it fits their sizes. If they were edited and not only copied, run `rlds-bridge index --rebuild`.",
            stacklevel=2,
        )
    try:
        with cache.new_index() as folder:
            manifest = read_json(source / MANIFEST)
            for name in FILES:
                atomic_write(folder / name, _chunks(source / name))
            if manifest.get("checksums") != _checksums(folder):
                raise DataError("its checksums do not match")
            write_json(folder / MANIFEST, manifest)
            index = Index(folder)
            if len(index.episodes) != reader.episode_count:
                raise DataError("it has another number of episodes")
    except DataError as error:
        warn(f"The index in {source} cannot be used ({error}), so a new one is built.", stacklevel=2)
        return None
    return index


def _folder(reader: DatasetReader) -> Location:
    """Where a dataset's indexes are published. On the Hub that is a branch, and not the commit that is read."""
    if elsewhere := os.environ.get("RLDS_BRIDGE_INDEXES"):
        return Remote(elsewhere.rstrip("/")) if "://" in elsewhere.removeprefix("file://") else local_path(elsewhere)
    folder = reader.path / _FOLDER
    return Remote(hub.unpin(folder.url)) if isinstance(folder, Remote) else folder


def _published_path(reader: DatasetReader, columns: Columns, policy: BadDataPolicy) -> Location:
    """Named for the columns and the data, by nothing that differs between machines or between copies."""
    wanted = [(shard, wanted_records(shard, policy)) for shard in reader.shards if shard.count]
    files = list(
        dict.fromkeys(file.path for shard, records in wanted if records != [] for file in shard.files(records))
    )
    sampled = files[:: math.ceil(len(files) / _SAMPLED_FILES) or 1]
    key = [
        VERSION,
        columns.fingerprint(portable=True).digest,
        fingerprint(reader.schema).digest,
        reader.signature,
        [[shard.count, records, shard.metadata_digest(records)] for shard, records in wanted],
        list(map(size_of, files)),
        list(in_order(_tail_digest, sampled, CONNECTIONS)),
    ]
    return _folder(reader) / digest(key)


def _checksums(folder: Path) -> dict[str, int]:
    return {name: functools.reduce(google_crc32c.extend, blocks(folder / name), 0) for name in FILES}


def _tail_digest(path: Location) -> str:
    """A hash of a file's last bytes. A TFRecord ends with the checksum of its last record."""
    size = size_of(path)
    tail = read_ranges(path, [(max(size - _TAIL_BYTES, 0), min(size, _TAIL_BYTES))])[0] if size else b""
    return hashlib.sha256(tail).hexdigest()


def _chunks(path: Location) -> Iterator[bytes]:
    size = size_of(path)
    ranges = [(offset, min(_DOWNLOAD_BYTES, size - offset)) for offset in range(0, size, _DOWNLOAD_BYTES)]
    return in_order(lambda byte_range: read_ranges(path, [byte_range])[0], ranges, _DOWNLOAD_THREADS)
