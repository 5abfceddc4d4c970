"""Joining the parts of all shards into one index, and taking an index apart again to reuse them."""

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.frames import ByteRange
from rlds_bridge.core.quantiles import Summary
from rlds_bridge.formats.policy import Cause
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.index.layout import EPISODE, FILES, MANIFEST, VERSION, Layout, common_layout
from rlds_bridge.index.shard_index import Part
from rlds_bridge.index.statistics import Statistics, to_json
from rlds_bridge.index.table import Index
from rlds_bridge.index.vector_statistics import VectorStatistics
from rlds_bridge.storage.writing import copy_ranges, write_json

_BYTES_PER_READ = 8 << 20


def assemble(folder: Path, reader: DatasetReader, parts: Sequence[Part]) -> None:
    """Write an index into `folder`. The manifest comes last, since it is what makes the folder an index."""
    for name in FILES:
        with (folder / name).open("wb", buffering=0) as file:
            for source, byte_range in _joined_ranges(parts, name):
                copy_ranges(source, [byte_range], file.fileno())
            os.fsync(file.fileno())
    layout = None
    for part, shard in zip(parts, (shard for shard in reader.shards if shard.count), strict=True):
        if part.layout:
            layout = common_layout(layout, part.layout, str(shard.path))
    faults = [fault for part in parts for fault in part.faults]
    episodes = np.fromfile(folder / "episodes", EPISODE)
    is_accepted = episodes["cause"] == 0
    if layout is None or not is_accepted.any():
        causes = np.bincount(episodes["cause"], minlength=len(Cause) + 1)
        raise ConfigError(
            f"{reader.path} has no usable episode, and so no rows: of {len(episodes)}, the recipe rejects "
            f"{causes[Cause.REJECTED]}, {causes[Cause.EMPTY]} have no steps, {causes[Cause.EXCLUDED]} are excluded "
            f"and {len(faults)} are damaged. {''.join(faults[:1])}".strip()
        )
    statistics = {}
    if layout.vectors:
        lengths = episodes["length"]
        statistics["all"] = statistics["accepted"] = _statistics(folder, layout, lengths, is_accepted)
        if lengths[~is_accepted].any():
            statistics["all"] = _statistics(folder, layout, lengths, lengths > 0)
    manifest = {
        "version": VERSION,
        "dataset": str(reader.path),
        "layout": layout.to_json(),
        "statistics": {name: to_json(values) for name, values in statistics.items()},
        "faults": faults,
        "bytes": {name: (folder / name).stat().st_size for name in FILES},
    }
    write_json(folder / MANIFEST, manifest)


def parts_of(index: Index, counts: Sequence[int]) -> Iterator[Part | None]:
    """The part of each shard of an index, given their numbers of episodes. None for one with damaged episodes."""
    episodes = index.episodes
    sizes = {
        "episodes": np.full(len(episodes), EPISODE.itemsize),
        "steps": episodes["length"].astype(np.int64) * index.layout.step.itemsize,
        "min_max": (episodes["length"] > 0) * index.layout.min_max.itemsize,
        "blobs": episodes["blob_bytes"],
    }
    starts = {name: np.append(0, np.cumsum(sizes[name])).tolist() for name in FILES}
    first = 0
    for count in counts:
        end = first + count
        ranges = {name: (starts[name][first], starts[name][end] - starts[name][first]) for name in FILES}
        is_damaged = Cause.DAMAGED in episodes["cause"][first:end]
        layout = index.layout if episodes["length"][first:end].any() else None
        yield None if is_damaged else Part(index.folder, ranges, layout, [])
        first = end


def _joined_ranges(parts: Sequence[Part], name: str) -> list[tuple[Path, ByteRange]]:
    """Each part's range of one file. Neighbours in an earlier index become one range."""
    joined: list[tuple[Path, ByteRange]] = []
    for part in parts:
        offset, size = part.ranges[name]
        if joined and joined[-1][0] == part.folder / name and sum(joined[-1][1]) == offset:
            offset, earlier_size = joined.pop()[1]
            size += earlier_size
        joined.append((part.folder / name, (offset, size)))
    return joined


def _statistics(folder: Path, layout: Layout, lengths: NDArray[np.int32], is_counted: NDArray[np.bool_]) -> Statistics:
    """Exact statistics of the steps of some episodes, in bounded memory."""
    summaries = {name: Summary(math.prod(column.shape), folder) for name, column in layout.vectors.items()}
    ends = np.cumsum(lengths, dtype=np.int64)
    rows_per_read = math.ceil(_BYTES_PER_READ / layout.step.itemsize)
    with (folder / "steps").open("rb") as file:
        for first in range(0, ends[-1], rows_per_read):
            rows = np.fromfile(file, layout.step, rows_per_read)
            episodes = ends.searchsorted(first + np.arange(len(rows)), "right")
            for name, summary in summaries.items():
                summary.add(rows["vectors"][name][is_counted[episodes]])
    vectors = {
        name: VectorStatistics(*summary.result([0, 1, 0.01, 0.99]).reshape(-1, *layout.vectors[name].shape))
        for name, summary in summaries.items()
    }
    return Statistics(vectors["action"], vectors["state"], int(lengths[is_counted].sum()), int(is_counted.sum()))
