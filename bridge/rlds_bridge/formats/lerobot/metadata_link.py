"""A link to a LeRobot dataset: a copy of its meta folder, which tells LeRobot to read the data through us."""

from pathlib import Path

from rlds_bridge.core.errors import ConfigError, DataChangedError
from rlds_bridge.formats.lerobot.dataset_statistics import STATISTICS_NAME
from rlds_bridge.formats.lerobot.link import Link
from rlds_bridge.formats.lerobot.metadata import EpisodeRow, read_description, read_entries
from rlds_bridge.formats.lerobot.reader import LeRobotReader
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.storage.files import Location, children, read_whole
from rlds_bridge.storage.writing import atomic_write, sync_tree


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


def write_metadata_link(source: DatasetReader, folder: Path, destination: Path) -> None:
    """Fill an empty folder, which will be moved to `destination`, with a link to a LeRobot dataset."""
    _copy_folder(source.path / "meta", folder / "meta")
    Link(destination, source.path, source.episode_count, has_rows=False, cameras={}, files={}).write(folder)
    sync_tree(folder)


def check_metadata_link(link: Link, source: LeRobotReader) -> None:
    """Raise unless the link's copy of the metadata still holds for the source, which may have gained episodes."""
    copy = read_description(link.root)
    episodes = list(map(_summary, read_entries(copy)))
    now = source.description
    if copy.signature() != now.signature():
        changed = "features or fps"
    elif episodes != list(map(_summary, source.entries[: len(episodes)])):
        changed = "episodes"
    elif not copy.tasks.items() <= now.tasks.items():
        changed = "tasks"
    elif len(episodes) == len(source.entries) and _statistics(link.root) != _statistics(link.source):
        changed = "statistics"
    else:
        return
    raise DataChangedError(
        f"The source of the link {link.root} has changed since the link was written: {link.source} has other "
        f"{changed}. To bring the link up to date, {link.how_to_renew}."
    )


def _summary(entry: EpisodeRow) -> tuple[int, int, list[str]]:
    return entry.index, entry.length, entry.tasks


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
