"""The rows of some LeRobot episodes as one table in the cache folder, mapped into memory.

Parquet is compressed, so a single row cannot be read from it at random.
"""

import hashlib
import json
import shutil
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.text import printable
from rlds_bridge.formats.lerobot.features import Feature
from rlds_bridge.formats.lerobot.reader import LeRobotReader
from rlds_bridge.formats.lerobot.shard import ParquetShard, checksum
from rlds_bridge.formats.policy import SKIP_HINT
from rlds_bridge.index.layout import FRAME_BITS, MANIFEST
from rlds_bridge.index.rows import Blobs
from rlds_bridge.index.table import mapped
from rlds_bridge.storage.cache import building, cache_entry
from rlds_bridge.storage.writing import sync_tree, write_json

_VERSION = 1
_FILES = ("rows", "blobs", "lengths")
TASK = Feature("task", "string")


class ItemTable:
    """A row holds numbers as they are, a video's frame as in the index, and the (offset, size) of all else."""

    def __init__(self, folder: Path, features: Sequence[Feature]) -> None:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["bytes"] != {name: (folder / name).stat().st_size for name in _FILES}:
            raise ValueError(f"{folder} is not whole")
        self.folder = folder
        self.features = features
        self.faults: list[str] = manifest["faults"]
        self.digest: str = manifest["digest"]
        self.rows = mapped(folder / "rows", _row_type(features))
        self.lengths = np.fromfile(folder / "lengths", np.int64)
        if self.lengths.sum() != len(self.rows) or self.lengths.min(initial=1) < 1:
            raise ValueError(f"{folder} is damaged")

    def __reduce__(self) -> tuple[Any, ...]:
        return ItemTable, (self.folder, self.features)


def load_items(folder: LeRobotReader, episodes: Sequence[int], skip_bad: bool) -> ItemTable:
    """`episodes` are positions, in rising order. Only their files are touched."""
    features = [*folder.description.features.values(), TASK]
    wanted = set(episodes)
    chosen = [(shard, [n for n in range(shard.count) if shard.first + n in wanted]) for shard in folder.shards]
    parts = [(shard, numbers) for shard, numbers in chosen if numbers and isinstance(shard, ParquetShard)]
    stamps = [(shard.signature(numbers), numbers) for shard, numbers in parts]
    target = cache_entry(
        "items", folder.name, (_VERSION, str(folder.path.resolve()), folder.signature, stamps, skip_bad)
    )
    with building(target, folder.name):
        try:
            table = ItemTable(target, features)
        except (OSError, ValueError, KeyError, TypeError):
            _build(target, folder, features, parts, skip_bad)
            table = ItemTable(target, features)
    if table.faults:
        warnings.warn(f"{folder.name}: skipped {len(table.faults)} episodes, such as {table.faults[0]}", stacklevel=3)
    if not len(table.rows):
        raise ConfigError(f"{folder.path} has no rows in the episodes asked for.")
    return table


def _row_type(features: Sequence[Feature]) -> np.dtype[Any]:
    def kind(feature: Feature) -> tuple[str, tuple[int, ...]]:
        if feature.is_numeric:
            return feature.dtype, feature.step_shape
        return "<i8", () if feature.dtype == "video" else (*feature.step_shape, 2) if feature.dtype == "string" else (
            2,
        )

    return np.dtype([(feature.name, *kind(feature)) for feature in features])


def _build(
    target: Path,
    folder: LeRobotReader,
    features: list[Feature],
    parts: list[tuple[ParquetShard, list[int]]],
    skip_bad: bool,
) -> None:
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir()
    videos = {
        video: number
        for number, video in enumerate(
            list(dict.fromkeys(video for shard in folder.shards for video in shard.videos()))
        )
    }
    row_type = _row_type(features)
    episodes = [(shard, number) for shard, numbers in parts for number in numbers]
    lengths = []
    faults = []
    digest = hashlib.sha256()
    with (target / "rows").open("wb") as rows_file, (target / "blobs").open("wb") as blobs_file:
        for shard, number in tqdm(episodes, printable(f"Indexing {folder.name}"), unit=" episodes", delay=1):
            try:
                columns = shard.columns(number)
            except DataError as error:
                if not skip_bad:
                    raise DataError(f"{error} {SKIP_HINT}") from None
                faults.append(str(error))
                continue
            rows = np.empty(len(columns["task"]), row_type)
            blobs = Blobs()
            for feature in features:
                values = columns[feature.name]
                if feature.dtype == "video":
                    values = videos[values.video] << FRAME_BITS | values.numbers
                elif not feature.is_numeric:
                    offsets, sizes = np.array(blobs.add(list(values.flat)), np.int64)
                    values = np.column_stack([blobs_file.tell() + ~offsets, sizes]).reshape(*values.shape, 2)
                rows[feature.name] = values
            rows_file.write(rows.tobytes())
            blobs_file.writelines(blobs.offsets)
            lengths += [len(rows)] * bool(len(rows))
            digest.update(b"%d " % checksum(columns))
    np.array(lengths, np.int64).tofile(target / "lengths")
    sync_tree(target)
    sizes = {name: (target / name).stat().st_size for name in _FILES}
    write_json(
        target / MANIFEST, {"version": _VERSION, "faults": faults, "digest": digest.hexdigest()[:12], "bytes": sizes}
    )
