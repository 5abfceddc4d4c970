"""A LeRobot dataset's folder, as splits of shards."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from rlds_bridge.core.errors import DataError
from rlds_bridge.core.schema import Schema, TextSpec
from rlds_bridge.core.tree import nested
from rlds_bridge.formats.lerobot.features import plain_rate
from rlds_bridge.formats.lerobot.metadata import INFO_NAME, Description, EpisodeRow, read_description, read_entries
from rlds_bridge.formats.lerobot.metadata_check import MetadataCheck
from rlds_bridge.formats.lerobot.naming import metadata_specs
from rlds_bridge.formats.lerobot.shard import ParquetShard
from rlds_bridge.formats.mp4.video import Video
from rlds_bridge.formats.reader import DatasetReader, ListedEpisode, ReadOptions, Shard
from rlds_bridge.storage.cache import digest
from rlds_bridge.storage.files import Location


@dataclass(frozen=True, eq=False)
class LeRobotReader(DatasetReader):
    description: Description = field(kw_only=True)
    entries: Sequence[EpisodeRow] = field(kw_only=True)

    def listed_episodes(self) -> list[ListedEpisode]:
        return [ListedEpisode(entry.length, entry.tasks) for entry in self.entries]


def open_reader(root: Location, options: ReadOptions) -> LeRobotReader:
    """The dataset in this folder."""
    try:
        stated = read_description(root)
        entries = read_entries(stated)
        stated.features["episode_index"], stated.features["task_index"]  # every reader needs these
        survey = MetadataCheck(stated, entries, options.episodes)
        folder = _folder(survey, entries, options.trust_files)
    except DataError as error:
        raise DataError(str(error) if str(root) in str(error) else f"{root / INFO_NAME}: {error}. Mend it.") from None
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, StopIteration) as error:
        raise DataError(f"{root / 'meta'} does not describe a LeRobot dataset ({error!r}). Restore it.") from None
    return folder


def _folder(survey: MetadataCheck, entries: Sequence[EpisodeRow], lenient: bool) -> LeRobotReader:
    description = survey.description
    root = description.root
    videos = dict[str, Video]()
    listed = entries[-1].index + 1 if entries else 0

    def video(entry: EpisodeRow, camera: str) -> Video:
        if (name := description.file(entry, camera)) not in videos:
            videos[name] = Video(root / name, description.features[camera].depth_scale)
        return videos[name]

    splits: dict[str, tuple[Shard, ...]] = {}
    for split, span in survey.splits.items():
        shards = []
        first = span.start
        for name, group in itertools.groupby(entries[span.start : span.stop], description.file):
            own = list(group)
            cameras = [{camera: video(entry, camera) for camera in description.videos} for entry in own]
            shards.append(ParquetShard(root / name, first, len(own), description, own, cameras, listed, lenient))
            first += len(own)
        splits[split] = tuple(shards)
    steps = nested({**{name: feature.spec for name, feature in description.features.items()}, "task": TextSpec()})
    return LeRobotReader(
        root,
        root.resolve().name if root.name == ".." else root.name,
        f"lerobot-{description.version}",
        Schema(steps, metadata_specs(entries)),
        splits,
        rate=plain_rate(description.fps),
        robot=description.info.get("robot_type"),
        ends_with_observation=False,
        state_key="observation/state",
        signature=digest((description.info, description.tasks, entries)),
        problems=survey.faults,
        description=description,
        entries=entries,
    )
