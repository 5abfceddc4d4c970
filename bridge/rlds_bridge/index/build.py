"""Getting a dataset's index: from the cache, from where it was published, or by reading the shards."""

import itertools
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path

from tqdm import tqdm

from rlds_bridge.core.cpus import usable_cores
from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.parallel import run_units
from rlds_bridge.core.text import printable, warn
from rlds_bridge.formats.policy import SKIP_HINT, BadDataPolicy
from rlds_bridge.formats.reader import DatasetReader, EpisodeRef
from rlds_bridge.index import published
from rlds_bridge.index.assembly import assemble
from rlds_bridge.index.cache import IndexCache
from rlds_bridge.index.columns import Columns
from rlds_bridge.index.shard_index import Part, ShardIndexer, finished_part
from rlds_bridge.index.table import Index
from rlds_bridge.storage.remote import CONNECTIONS

_MOST_LOCAL_THREADS = 16  # parsing holds the GIL, so more would only hold more episodes in memory


def load_index(
    reader: DatasetReader, columns: Columns, policy: BadDataPolicy, *, rebuild: bool = False, ray: str | None = None
) -> Index:
    """The index of every split. Of several processes that want it, one builds while the others wait.

    Args:
        rebuild: Read every shard again. An index that another process finishes meanwhile still counts.
        ray: The address of a Ray cluster to read the shards on.
    """
    key = columns.fingerprint()
    cache = IndexCache(reader, key.digest, policy)
    try:
        index, is_reused = _find_or_build(cache, reader, ShardIndexer(columns, policy), rebuild, ray)
    except OSError as error:
        raise ConfigError(
            f"Indexing {reader.path} into {cache.folder} failed: {error}. Check the permissions and the free "
            "space, or set RLDS_BRIDGE_CACHE to another folder."
        ) from error
    if index.faults and not policy.skip_bad:
        raise DataError(f"{index.faults[0]} {SKIP_HINT}")
    if is_reused and key.blind_spots:
        warn(
            f"{reader.name}: an earlier index is used, but a change in the recipe may have gone unseen, since "
            f"{' and '.join(key.blind_spots[:3])}. Set Recipe(version=1), or version=1 in Octo's dataset_kwargs, "
            f"and raise it whenever that input changes. Or delete {cache.folder} to index again.",
            stacklevel=2,
        )
    return index


def _find_or_build(
    cache: IndexCache, reader: DatasetReader, indexer: ShardIndexer, rebuild: bool, ray: str | None
) -> tuple[Index, bool]:
    """The index, and whether it has rows from earlier work."""
    if not rebuild and (index := cache.current()):
        return index, True
    before_waiting = cache.current_folder() if rebuild else None
    with cache.building():
        if cache.current_folder() != before_waiting and (index := cache.current()):
            return index, False  # another process has just built it
        if not rebuild and (index := published.download(cache, reader, indexer.columns, indexer.policy)):
            return index, True
        return _build(cache, reader, indexer, rebuild, ray)


def _build(
    cache: IndexCache, reader: DatasetReader, indexer: ShardIndexer, rebuild: bool, ray: str | None
) -> tuple[Index, bool]:
    """A new index, and whether it has rows from earlier work."""
    cache.mention_older_versions()
    if rebuild:
        cache.remove_parts()
    earlier = {} if rebuild else cache.earlier_parts()

    def finished(key: str) -> Part | None:
        return earlier.get(key) or finished_part(cache.part_folder(key))

    keys = dict(zip(cache.shards, cache.shard_keys, strict=True))
    pending = {
        cache.part_folder(keys[shard]): list(episodes)
        for shard, episodes in itertools.groupby(reader.episodes(), lambda episode: episode.shard)
        if not finished(keys[shard])
    }
    indexer.policy.check_files(itertools.chain(*pending.values()))
    threads = min(usable_cores(), _MOST_LOCAL_THREADS) if isinstance(reader.path, Path) else CONNECTIONS
    if ray is not None:
        _write_parts_on_ray(indexer, pending, reader.name, ray)
    elif pending:
        _write_parts(indexer, pending, reader.name, threads)
    with cache.new_index() as folder:
        assemble(folder, reader, [part for part in map(finished, cache.shard_keys) if part])
    return Index(folder), len(pending) < len(set(cache.shard_keys))


def _write_parts(indexer: ShardIndexer, pending: dict[Path, list[EpisodeRef]], name: str, threads: int) -> None:
    """In threads and not processes, since a recipe may hold anything, and the caller may be one rank of many."""
    has_failed = threading.Event()

    def on_episode() -> None:
        if has_failed.is_set():
            raise CancelledError
        with progress.get_lock():
            progress.update()

    def write(folder: Path) -> None:
        indexer.write_part(pending[folder], folder, on_episode)

    total = sum(map(len, pending.values()))
    with (
        tqdm(total=total, desc=printable(f"Indexing {name}"), unit=" episodes") as progress,
        ThreadPoolExecutor(threads) as pool,
    ):
        try:
            list(pool.map(write, pending))
        finally:
            has_failed.set()  # or the other threads would finish their shards before an error or Ctrl-C shows


def _write_parts_on_ray(indexer: ShardIndexer, pending: dict[Path, list[EpisodeRef]], name: str, address: str) -> None:
    folders = list(pending)
    results = run_units(indexer.part_as_bytes, dict(enumerate(pending.values())), 1, address)
    for number, files in tqdm(results, printable(f"Indexing {name} on Ray"), len(pending), unit=" shards"):
        folders[number].mkdir(parents=True, exist_ok=True)
        for file, content in files.items():
            (folders[number] / file).write_bytes(content)
