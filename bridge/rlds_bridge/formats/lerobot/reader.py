"""Opening a LeRobot dataset's folder, as splits of shards."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rlds_bridge.core.errors import BridgeError, DataError
from rlds_bridge.core.schema import Schema, TextSpec
from rlds_bridge.core.tree import nested
from rlds_bridge.formats.lerobot.features import plain_rate
from rlds_bridge.formats.lerobot.frame_matching import FrameMatcher
from rlds_bridge.formats.lerobot.link import FILE_COLUMN, STORAGE_FORMAT, Link, range_feature, read_link
from rlds_bridge.formats.lerobot.linked_shard import LinkedShard
from rlds_bridge.formats.lerobot.listed_tasks import episode_tasks
from rlds_bridge.formats.lerobot.metadata import META_FILES, Description, EpisodeRow, TaskUsage, read_description
from rlds_bridge.formats.lerobot.metadata_check import MetadataCheck
from rlds_bridge.formats.lerobot.naming import metadata_specs, paths
from rlds_bridge.formats.lerobot.row_groups import RowReader
from rlds_bridge.formats.lerobot.shard import ParquetShard
from rlds_bridge.formats.mp4.video import Video
from rlds_bridge.formats.policy import CorrectionLog
from rlds_bridge.formats.reader import DatasetReader, ListedEpisode, ReadOptions, Shard
from rlds_bridge.storage.files import Location, children, subfolders
from rlds_bridge.storage.pinned import PinnedFile


@dataclass(frozen=True, eq=False, kw_only=True)
class LeRobotReader(DatasetReader):
    """An opened LeRobot dataset, with its own metadata beside what every format has."""

    description: Description
    entries: Sequence[EpisodeRow]
    """The table of episodes, in the order of their numbers."""
    link: Link | None = None
    """The link that the dataset was opened through."""

    def listed_episodes(self) -> list[ListedEpisode]:
        tasks = episode_tasks(self.description, self.entries)
        return [ListedEpisode(entry.length, own) for entry, own in zip(self.entries, tasks, strict=True)]

    def metadata_files(self) -> list[Location]:
        tables = [path for chunk in subfolders(self.path / "meta/episodes") for path in children(chunk)]
        files = [self.path / "meta" / name for name in META_FILES]
        return [*files, *(path for path in tables if path.name.endswith(".parquet"))]


def open_reader(root: Location, options: ReadOptions) -> LeRobotReader:
    """The dataset in this folder."""
    try:
        return _open(root, options)
    except BridgeError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, StopIteration) as error:
        raise DataError(f"{root / 'meta'} does not describe a LeRobot dataset ({error!r}). Restore it.") from None


def _open(root: Location, options: ReadOptions) -> LeRobotReader:
    stated = read_description(root)
    link = read_link(root) if stated.info.get("storage_format") == STORAGE_FORMAT else None
    if link and not link.has_rows:
        root = link.source
        stated = read_description(root)
    check = MetadataCheck(stated, options.episodes, link.cameras if link else ())
    entries = check.entries
    description = check.description
    specs = {name: feature.spec for name, feature in description.features.items()}
    names = {name: feature.names for name, feature in description.features.items() if feature.names}
    return LeRobotReader(
        path=root,
        name=root.resolve().name if root.name == ".." else root.name,
        format=f"lerobot-{description.version}",
        schema=Schema(nested({**specs, "task": TextSpec()}), metadata_specs(entries)),
        splits=_shards(description, entries, check.splits, options.trust_files, link),
        rate=plain_rate(description.fps),
        robot=description.info.get("robot_type"),
        ends_with_observation=False,
        state_key="observation/state",
        task_key="task",
        signature=description.signature(),
        problems=check.problems,
        dimension_names={path: names[name] for name, path in paths(specs).items() if name in names},
        description=description,
        entries=entries,
        link=link,
    )


def _shards(
    description: Description,
    entries: Sequence[EpisodeRow],
    splits: dict[str, range],
    trust_files: bool,
    link: Link | None,
) -> dict[str, tuple[Shard, ...]]:
    """Each split's shards. Those that share a file share the one object that pins and caches it."""
    columns = dict(description.features)
    new_shard: Callable[..., Shard] = ParquetShard
    if link and link.has_rows:
        columns |= {camera: range_feature(camera) for camera in link.cameras}
        new_shard = functools.partial(LinkedShard, link=link)

    @functools.cache
    def video(name: str, camera: str) -> Video:
        return Video(description.root / name, description.features[camera].depth_scale)

    @functools.cache
    def rows(name: str) -> RowReader:
        return RowReader(PinnedFile(description.root / name), columns)

    def videos(entry: EpisodeRow) -> dict[str, Video]:
        cameras = [camera for camera in description.videos if not description.missing_pointer(entry, camera)]
        return {camera: video(description.file(entry, camera), camera) for camera in cameras}

    def file_names(entry: EpisodeRow) -> tuple[str, str | None]:
        """The file with an episode's rows and, in a link, the one with its images."""
        return description.file(entry), entry.fields[FILE_COLUMN] if link and link.has_rows else None

    task_usage = TaskUsage(description.tasks, entries)
    matcher = FrameMatcher(description, entries)
    corrections = CorrectionLog()
    shards: dict[str, list[Shard]] = {split: [] for split in splits}
    for split, span in splits.items():
        first = span.start
        for (name, _), group in itertools.groupby(entries[span.start : span.stop], file_names):
            own = list(group)
            shard = new_shard(
                path=rows(name).file.path,
                first=first,
                count=len(own),
                description=description,
                rows=rows(name),
                entries=own,
                cameras=[videos(entry) for entry in own],
                task_usage=task_usage,
                matcher=matcher,
                corrections=corrections,
                end_index=entries[-1].index + 1,
                trust_files=trust_files,
            )
            shards[split].append(shard)
            first += len(own)
    return {split: tuple(own) for split, own in shards.items()}
