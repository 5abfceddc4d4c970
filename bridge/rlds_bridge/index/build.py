"""Finding a dataset's index in the cache, or building it there."""

import functools
import math
import shutil
import threading
import warnings
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from rlds_bridge.core.cpus import usable_cores
from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.parallel import run_units
from rlds_bridge.core.quantiles import Summary
from rlds_bridge.core.text import printable
from rlds_bridge.formats.policy import SKIP_HINT
from rlds_bridge.formats.reader import DatasetReader, Shard
from rlds_bridge.index import published
from rlds_bridge.index.fingerprint import fingerprint
from rlds_bridge.index.layout import EMPTY, EPISODE, FILES, MANIFEST, REJECTED, VERSION, Layout
from rlds_bridge.index.shard_index import Job, agree, finished_part, part_as_bytes, part_file, write_part
from rlds_bridge.index.statistics import Statistics, VectorStatistics, to_json
from rlds_bridge.index.table import Index
from rlds_bridge.recipes.recipe import Recipe
from rlds_bridge.storage.cache import building, cache_entry
from rlds_bridge.storage.files import Location
from rlds_bridge.storage.remote import CONNECTIONS, Remote
from rlds_bridge.storage.writing import atomic_write, blocks, write_json

_MOST_THREADS = 16  # parsing holds the GIL, so more would only hold more episodes in memory


def load_index(
    folder: DatasetReader,
    recipe: Recipe,
    *,
    skip_bad: bool = False,
    excluded: frozenset[int] = frozenset(),
    rebuild: bool = False,
    ray: str | None = None,
) -> Index:
    """The index of every split. Of several processes that want it, one builds while the others wait."""
    job = Job(
        folder.schema,
        recipe,
        {
            video.path: at
            for at, video in enumerate(
                list(dict.fromkeys(video for shard in folder.shards for video in shard.videos()))
            )
        },
        excluded,
        skip_bad,
    )
    data = (str(folder.path.resolve()), folder.schema, folder.signature, [shard.signature() for shard in folder.shards])
    target = cache_entry("index", folder.name, (VERSION, _work(recipe, excluded, by_source=False), data))
    try:
        index = None if rebuild else _open(target)
        if index is None:
            with building(target, folder.name):
                if rebuild:
                    shutil.rmtree(target, ignore_errors=True)
                index = None if rebuild else _open(target) or _adopt(target, folder, job)
                index = index or _build(target, folder, job, ray)
        if index.faults and not skip_bad:
            raise DataError(index.faults[0])
    except DataError as error:
        raise DataError(f"{error} {'' if skip_bad else SKIP_HINT}".strip()) from None
    except OSError as error:
        raise ConfigError(
            f"Indexing {folder.path} into {target} failed: {error}. Check the permissions and the free "
            "space, or set RLDS_BRIDGE_CACHE to another folder."
        ) from error
    return index


def publish_index(index: Index, folder: DatasetReader, recipe: Recipe, excluded: frozenset[int]) -> Location:
    target = published.place(folder, _work(recipe, excluded, by_source=True))
    published.publish(index.folder, target)
    return target


def _work(recipe: Recipe, excluded: frozenset[int], *, by_source: bool) -> object:
    images = sorted({*recipe.cameras.values(), *recipe.depth.values()})
    parts = (recipe.keep, recipe.transform, recipe.keep_steps, recipe.action, recipe.state, recipe.language, images)
    return fingerprint(parts, portable=by_source).digest, sorted(excluded)


def _adopt(target: Path, folder: DatasetReader, job: Job) -> Index | None:
    source = published.place(folder, _work(job.recipe, job.excluded, by_source=True))
    if not (source / MANIFEST).exists():
        return None
    try:
        published.adopt(source, target)
        index = Index(target)
        if len(index.episodes) != sum(shard.count for shard in folder.shards):
            raise DataError("it has another number of episodes")
    except DataError as error:
        warnings.warn(f"The index in {source} cannot be used ({error}), so a new one is built.", stacklevel=2)
        shutil.rmtree(target, ignore_errors=True)
        return None
    return index


def _open(target: Path) -> Index | None:
    try:
        return Index(target)
    except DataError:
        return None


def _build(target: Path, folder: DatasetReader, job: Job, ray: str | None) -> Index:
    for shard in () if job.skip_bad else folder.shards:
        if wanted := [number for number in range(shard.count) if shard.first + number not in job.excluded]:
            shard.check(wanted)
    parts = target / "parts"
    parts.mkdir(parents=True, exist_ok=True)
    (target / MANIFEST).unlink(missing_ok=True)
    stems = [parts / str(number) for number in range(len(folder.shards))]
    if ray is not None:
        _index_on_ray(stems, folder, job, ray)
    summaries = _index_shards(stems, folder, job)
    layout = None
    for shard, summary in zip(folder.shards, summaries, strict=True):
        if summary["layout"]:
            layout = agree(layout, Layout.from_json(summary["layout"]), str(shard.path))
    for name in FILES:
        atomic_write(target / name, (block for stem in stems for block in blocks(part_file(stem, name))))
    episodes = np.fromfile(target / "episodes", EPISODE)
    faults = [fault for summary in summaries for fault in summary["faults"]]
    if layout is None:
        shutil.rmtree(target)
        raise ConfigError(
            f"{folder.path} has no usable episode: of {len(episodes)}, the recipe rejects "
            f"{np.sum(episodes['status'] == REJECTED)}, {np.sum(episodes['status'] == EMPTY)} have no steps "
            f"and {len(faults)} are damaged. {''.join(faults[:1])}".strip()
        )
    manifest = {
        "version": VERSION,
        "dataset": str(folder.path),
        "layout": layout.to_json(),
        "statistics": to_json(_statistics(target / "steps", layout, episodes["length"])),
        "faults": faults,
        "bytes": {name: (target / name).stat().st_size for name in FILES},
        "checksums": published.checksums(target),
    }
    write_json(target / MANIFEST, manifest)  # last, since it is what makes the folder an index
    shutil.rmtree(parts)
    return Index(target)


def _index_on_ray(stems: list[Path], folder: DatasetReader, job: Job, address: str) -> None:
    pending = {at: shard for at, shard in enumerate(folder.shards) if not finished_part(stems[at])}
    results = run_units(functools.partial(part_as_bytes, job), pending, 1, address)
    for at, files in tqdm(results, printable(f"Indexing {folder.name} on Ray"), len(pending), unit=" shards"):
        for name, content in files.items():
            part_file(stems[at], name).write_bytes(content)


def _index_shards(stems: list[Path], folder: DatasetReader, job: Job) -> list[dict[str, Any]]:
    # Threads, not processes: a recipe may be a lambda, and the caller may be one rank of many.
    stopped = threading.Event()
    counting = threading.Lock()
    total = sum(shard.count for shard in folder.shards)

    def advance(count: int = 1) -> None:
        if stopped.is_set():
            raise CancelledError
        with counting:
            progress.update(count)

    def work(stem: Path, shard: Shard) -> dict[str, Any]:
        if summary := finished_part(stem):
            advance(shard.count)
            return summary
        return write_part(stem, shard, job, advance)

    with (
        tqdm(total=total, desc=printable(f"Indexing {folder.name}"), unit=" episodes") as progress,
        ThreadPoolExecutor(
            CONNECTIONS if isinstance(folder.path, Remote) else min(usable_cores(), _MOST_THREADS)
        ) as pool,
    ):
        try:
            return list(pool.map(work, stems, folder.shards))
        finally:
            stopped.set()


def _statistics(steps: Path, layout: Layout, lengths: NDArray[np.int32]) -> Statistics:
    def vector(column: str) -> VectorStatistics:
        shape = layout.step[column].shape
        summary = Summary(math.prod(shape), steps.parent)
        with steps.open("rb") as file:
            while len(rows := np.fromfile(file, layout.step, layout.rows_per_chunk)):
                summary.add(rows[column])
        return VectorStatistics(*summary.result([0, 1, 0.01, 0.99]).reshape(-1, *shape))

    state = vector("state") if layout.state else None
    return Statistics(vector("action"), state, int(lengths.sum(dtype=np.int64)), int(np.count_nonzero(lengths)))
