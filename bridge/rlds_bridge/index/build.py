"""Finding a dataset's index in the cache, or building it there."""

import math
import shutil
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from rlds_bridge.cores import usable_cores
from rlds_bridge.errors import ConfigError, DataError
from rlds_bridge.folder import SKIP_HINT, Folder, Shard
from rlds_bridge.index.fingerprint import fingerprint
from rlds_bridge.index.layout import EMPTY, EPISODE, FILES, MANIFEST, REJECTED, VERSION, Layout
from rlds_bridge.index.part import Job, agree, finished_part, part_file, write_part
from rlds_bridge.index.table import Index
from rlds_bridge.oxe.recipe import Recipe
from rlds_bridge.sampling.statistics import Statistics, VectorStatistics, to_json
from rlds_bridge.storage.cache import building, cache_entry
from rlds_bridge.storage.writing import atomic_write, blocks, write_json
from rlds_bridge.summary import Summary

_MOST_THREADS = 16  # parsing holds the GIL, so more would only hold more episodes in memory


def load_index(folder: Folder, recipe: Recipe, *, skip_bad: bool = False, rebuild: bool = False) -> Index:
    """The index of every split. Of several processes that want it, one builds while the others wait."""
    folder.look_up()
    target = cache_entry("index", folder.name, _key(folder, recipe))
    try:
        index = None if rebuild else _open(target)
        if index is None:
            with building(target, folder.name):
                if rebuild:
                    shutil.rmtree(target, ignore_errors=True)
                index = _open(target) or _build(target, folder, recipe, skip_bad)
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


def _key(folder: Folder, recipe: Recipe) -> object:
    images = sorted({*recipe.cameras.values(), *recipe.depth.values()})
    work = fingerprint((recipe.keep, recipe.transform, recipe.action, recipe.state, recipe.language, images))
    data = (str(folder.path.resolve()), folder.schema, folder.signature, [shard.stamp() for shard in folder.shards])
    return VERSION, work, data


def _open(target: Path) -> Index | None:
    try:
        return Index(target)
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _build(target: Path, folder: Folder, recipe: Recipe, skip_bad: bool) -> Index:
    if not skip_bad:
        for shard in folder.shards:
            shard.check()
    parts = target / "parts"
    parts.mkdir(parents=True, exist_ok=True)
    (target / MANIFEST).unlink(missing_ok=True)
    stems = [parts / str(number) for number in range(len(folder.shards))]
    summaries = _index_shards(stems, folder, recipe, skip_bad)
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
    }
    write_json(target / MANIFEST, manifest)  # last, since it is what makes the folder an index
    shutil.rmtree(parts)
    return Index(target)


def _index_shards(stems: list[Path], folder: Folder, recipe: Recipe, skip_bad: bool) -> list[dict[str, Any]]:
    # Threads, not processes: a recipe may be a lambda, and the caller may be one rank of many.
    stopped, counting = threading.Event(), threading.Lock()
    job = Job(folder.schema, recipe, {video: number for number, video in enumerate(folder.videos)}, skip_bad)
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
        tqdm(total=total, desc=f"Indexing {folder.name}", unit=" episodes") as progress,
        ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS)) as pool,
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
