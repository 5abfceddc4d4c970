"""The indexes of one dataset and one choice of columns, in the cache folder.

    NAME-KEY/lock                   held by the one process that is building
    NAME-KEY/parts/SHARD/           shards that an unfinished build has done
    NAME-KEY/SELECTION-DATA-TIME/   an index, which never changes once it has its manifest

KEY is a hash of the dataset's path and the columns, SELECTION of the excluded episodes, and DATA of all SHARDs. Each
of those is a hash of the shard's files as they are now.
"""

import contextlib
import functools
import json
import re
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from rlds_bridge.core.errors import DataError
from rlds_bridge.core.text import printable
from rlds_bridge.formats.policy import BadDataPolicy
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.index.assembly import parts_of
from rlds_bridge.index.fingerprint import fingerprint
from rlds_bridge.index.layout import MANIFEST, VERSION
from rlds_bridge.index.shard_index import Part, wanted_records
from rlds_bridge.index.table import Index
from rlds_bridge.storage.cache import cache_folder, digest
from rlds_bridge.storage.locks import exclusive_lock
from rlds_bridge.storage.writing import write_json

_SHARDS = "shards.json"


class IndexCache:
    """Finds the index that fits the data as it is now, and the rows of earlier ones that still do."""

    def __init__(self, reader: DatasetReader, columns_digest: str, policy: BadDataPolicy) -> None:
        self._name = re.sub(r"[^A-Za-z0-9_]", "_", reader.name)[:80]
        key = digest([VERSION, str(reader.path.resolve()), columns_digest])
        self.folder = cache_folder("index") / f"{self._name}-{key}"
        self.shards = [shard for shard in reader.shards if shard.count]
        self._metadata = [fingerprint(reader.schema).digest, reader.signature]
        self._signatures = []
        for shard in self.shards:
            records = wanted_records(shard, policy)
            self._signatures.append([records, shard.count if records == [] else shard.signature(records)])
        self._selection = digest(sorted(policy.excluded))[:8]
        self._prefix = f"{self._selection}-{digest([self._metadata, self._signatures])}"

    @functools.cached_property
    def shard_keys(self) -> list[str]:
        """For each of `shards`, a hash of all that its rows depend on besides the columns."""
        return [digest([self._metadata, signature]) for signature in self._signatures]

    def current(self) -> Index | None:
        """The newest whole index of the data as it is now. This needs no write access."""
        return next(self._indexes(f"{self._prefix}-*"), None)

    def current_folder(self) -> Path | None:
        """The folder of `current`, without keeping it from being removed."""
        index = self.current()
        return index.folder if index else None

    def has_outdated(self) -> bool:
        """Whether there is an index from before the files were last changed."""
        return any(not index.folder.name.startswith(self._prefix) for index in self._indexes(f"{self._selection}-*"))

    @contextlib.contextmanager
    def building(self) -> Iterator[None]:
        """Be the only process that builds here."""
        self.folder.mkdir(exist_ok=True)
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(exclusive_lock(self.folder / "lock", wait=False))
            except BlockingIOError:
                print(f"Waiting for another process to index {self._name!r}.", file=sys.stderr)
                stack.enter_context(exclusive_lock(self.folder / "lock"))
            yield

    @contextlib.contextmanager
    def new_index(self) -> Iterator[Path]:
        """A folder to write an index into. Once that is done, the indexes that it supersedes are removed."""
        folder = self.folder / f"{self._prefix}-{time.time_ns()}"
        folder.mkdir()
        try:
            write_json(folder / _SHARDS, [[key, s.count] for key, s in zip(self.shard_keys, self.shards, strict=True)])
            yield folder
        except BaseException:
            shutil.rmtree(folder)
            raise
        self.remove_parts()
        for other in set(self.folder.glob(f"{self._selection}-*")) - {folder}:
            # One that a loader has open stays, until a later build.
            with contextlib.suppress(OSError), exclusive_lock(other / MANIFEST, wait=False):
                (other / MANIFEST).unlink()
            if not (other / MANIFEST).exists():
                shutil.rmtree(other, ignore_errors=True)

    def part_folder(self, shard_key: str) -> Path:
        return self.folder / "parts" / shard_key

    def remove_parts(self) -> None:
        shutil.rmtree(self.folder / "parts", ignore_errors=True)

    def earlier_parts(self) -> dict[str, Part]:
        """By shard key, the rows that earlier indexes hold."""
        found: dict[str, Part] = {}
        for index in self._indexes("*-*-*"):
            with contextlib.suppress(OSError, ValueError, TypeError, IndexError):  # then those shards are read again
                keys, counts = zip(*json.loads((index.folder / _SHARDS).read_bytes()), strict=True)
                found |= {key: part for key, part in zip(keys, parts_of(index, counts), strict=True) if part}
        return found

    def mention_older_versions(self) -> None:
        """Say why a dataset that an earlier release indexed is read again."""
        for manifest in self.folder.parents[1].glob(f"*/{self._name}-*/{MANIFEST}"):
            message = f"{manifest.parent} is an index of an earlier release. It is not used, and can be deleted."
            print(printable(message), file=sys.stderr)

    def _indexes(self, pattern: str) -> Iterator[Index]:
        for folder in sorted(self.folder.glob(pattern), reverse=True):
            try:
                index = Index(folder)
            except DataError:
                continue
            yield index
