"""A link to a LeRobot dataset: a copy of its meta folder, which tells LeRobot to read the data through us."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rlds_bridge.core.errors import ConfigError, DataChangedError
from rlds_bridge.formats.lerobot.dataset_statistics import STATISTICS_NAME
from rlds_bridge.formats.lerobot.link import Link
from rlds_bridge.formats.lerobot.metadata import (
    INFO_NAME,
    Description,
    EpisodeRow,
    episode_rows,
    read_description,
    read_entries,
)
from rlds_bridge.formats.lerobot.reader import LeRobotReader
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.storage.files import Location, children, read_whole
from rlds_bridge.storage.writing import atomic_write, sync_tree, write_json


def check_linkable(source: DatasetReader) -> None:
    """Raise unless LeRobot could train on a link to this LeRobot dataset."""
    assert isinstance(source, LeRobotReader)
    if source.link:
        raise ConfigError(f"{source.link.root} is a link already, to {source.link.source}. Train on it as it is.")
    if source.description.version != "v3.0":
        raise ConfigError(
            f"{source.path} is {source.format}, whose metadata LeRobot no longer reads. "
            f"`rlds-bridge merge {source.path} --output NEW` rewrites it as v3.0 without decoding it. Link that."
        )
    if not _is_numbered_in_order(source):
        raise ConfigError(
            f"LeRobot's trainer would take the wrong rows of {source.path}: its meta/episodes does not list the "
            f"episodes in order from 0. `rlds-bridge merge {source.path} --output NEW` writes "
            "them anew without decoding them. Link that."
        )


def write_metadata_link(source: DatasetReader, folder: Path, destination: Path) -> None:
    """Fill an empty folder, which will be moved to `destination`, with a link to a LeRobot dataset."""
    assert isinstance(source, LeRobotReader)
    _copy_folder(source.path / "meta", folder / "meta")
    if source.problems:
        _correct_copy(source, folder)
    Link(destination, source.path, source.episode_count, has_rows=False, cameras={}, files={}).write(folder)
    sync_tree(folder)


def check_metadata_link(link: Link, source: LeRobotReader) -> None:
    """Raise unless the link's copy of the metadata still holds for the source, which may have gained episodes."""
    copy = read_description(link.root)
    episodes = list(map(_summary, read_entries(copy)))
    now = source.description
    if _meaning(copy) != _meaning(now):
        changed = "features or fps"
    elif episodes != list(map(_summary, source.entries[: len(episodes)])):
        changed = "episodes"
    elif list(copy.task_rows) != list(now.task_rows[: len(copy.task_rows)]) or _renumbered(copy, now):
        changed = "tasks"
    elif len(episodes) == len(source.entries) and _statistics(link.root) != _statistics(link.source):
        changed = "statistics"
    else:
        return
    raise DataChangedError(
        f"The source of the link {link.root} has changed since the link was written: {link.source} has other "
        f"{changed}. To bring the link up to date, {link.how_to_renew}."
    )


def _correct_copy(source: LeRobotReader, folder: Path) -> None:
    """Make the copy say what the files do, since LeRobot builds its policy and its sampler from it."""
    description = source.description
    lengths = np.array([entry.length for entry in source.entries], np.int64)
    corrected = {
        "features": {name: feature.describe(description.fps) for name, feature in description.features.items()},
        "total_episodes": len(lengths),
        "total_frames": int(lengths.sum()),
        "total_tasks": len(description.tasks),
    }
    write_json(folder / INFO_NAME, {**description.info, **corrected})
    ends = np.cumsum(lengths)
    columns = {"length": lengths, "dataset_from_index": ends - lengths, "dataset_to_index": ends}
    first = 0
    for path in sorted(folder.glob("meta/episodes/*/*.parquet")):
        table = pq.read_table(path)
        rows = slice(first, first + len(table))
        kept = {name: table[name] for name in table.column_names}
        pq.write_table(pa.table(kept | {name: values[rows] for name, values in columns.items()}), path)
        first = rows.stop


def _is_numbered_in_order(source: LeRobotReader) -> bool:
    """Whether the table has one line for each episode from 0 on. LeRobot finds a line by its place."""
    lines = episode_rows(source.path, lambda name: name in ("episode_index", "length"))
    indices = [line.get("episode_index", place) for place, line in enumerate(lines)]
    return indices == list(range(len(source.entries)))


def _renumbered(copy: Description, now: Description) -> bool:
    return not copy.tasks.items() <= now.tasks.items() and now.tasks != dict(enumerate(now.task_rows))


def _summary(entry: EpisodeRow) -> tuple[int, int, list[str]]:
    return entry.index, entry.length, entry.tasks


def _meaning(description: Description) -> object:
    """What LeRobot takes from info.json. Where the files are is the source's own business."""
    return description.fps, [(name, feature.entry) for name, feature in description.features.items()]


def _statistics(root: Location) -> bytes | None:
    path = root / STATISTICS_NAME
    return read_whole(path) if path.exists() else None


def _copy_folder(source: Location, target: Path) -> None:
    target.mkdir()
    for child in children(source):
        if child.is_dir():
            _copy_folder(child, target / child.name)
        else:
            atomic_write(target / child.name, [read_whole(child)])
