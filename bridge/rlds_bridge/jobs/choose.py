"""Step 2: choose the episodes, and cut them into units of work."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.tree import flatten
from rlds_bridge.formats.policy import Cause, Skipped
from rlds_bridge.formats.reader import DatasetReader, EpisodeRef, Shard
from rlds_bridge.formats.vocabulary import success_key
from rlds_bridge.jobs.job import Selection
from rlds_bridge.jobs.sources import JobSource
from rlds_bridge.storage.pinned import PinnedFile

_UNIT_BYTES = 8 << 20  # a second or two of encoding: little to lose to a kill, and enough to hide the cost of a task
_UNIT_EPISODES = 64
_VIDEO_GROWTH = 16  # about how much larger frames are as JPEG


class Unit(NamedTuple):
    """Episodes of one shard that a worker takes at once."""

    source: int
    """The position of their dataset among the job's sources."""
    episodes: Sequence[EpisodeRef]

    @property
    def shard(self) -> Shard:
        return self.episodes[0].shard

    @property
    def records(self) -> list[int]:
        return [episode.record for episode in self.episodes]

    def files(self) -> list[PinnedFile]:
        return self.shard.files(self.records)


def choose_episodes(sources: Sequence[JobSource], selection: Selection) -> list[Unit]:
    """The wanted episodes, split by split and then source by source. From here on their files must not change."""
    units: list[Unit] = []
    for number, (reader, policy) in enumerate(sources):
        episodes = _listed_episodes(reader, selection)
        policy.check_files(episodes)
        units += _cut_into_units(number, episodes)
    if not units:
        raise ConfigError(
            f"{sources[0].reader.path} has no episode in {selection.split!r}. "
            "If its recorder was killed, run `rlds-logger recover`."
        )
    splits = list(dict.fromkeys(["train", *(unit.episodes[0].split for unit in units)]))
    return sorted(units, key=lambda unit: splits.index(unit.episodes[0].split))


@dataclass(frozen=True)
class ContentFilter:
    """The part of the choice that depends on what an episode holds, and so is made as it is read."""

    success_key: str | None
    keep: Callable[[Episode], bool] | None

    @classmethod
    def of(cls, selection: Selection, reader: DatasetReader) -> "ContentFilter":
        return cls(_success_key(reader) if selection.success_only else None, selection.keep)

    def refusal(self, episode: Episode) -> Skipped | None:
        """Why an episode is not wanted, if it is not."""
        if not len(episode):
            return Skipped(Cause.EMPTY, "it has no steps")
        if self.success_key and not np.all(flatten(episode.metadata)[self.success_key]):
            return Skipped(Cause.REJECTED, "it is not a success")
        if self.keep is not None and not self.keep(episode):
            return Skipped(Cause.REJECTED, "keep= rejects it")
        return None


def _listed_episodes(reader: DatasetReader, selection: Selection) -> list[EpisodeRef]:
    episodes = list(reader.episodes(selection.split))
    if selection.episodes is None:
        return episodes
    positions = sorted(selection.episodes)
    for position in positions:
        if not 0 <= position < len(episodes):
            raise ConfigError(
                f"{selection.split!r} has {len(episodes)} episodes, numbered from 0, so there is no episode {position}."
            )
    return [episodes[position] for position in positions]


def _cut_into_units(source: int, episodes: Sequence[EpisodeRef]) -> Iterator[Unit]:
    for shard, group in itertools.groupby(episodes, lambda episode: episode.shard):
        # Asking for a file's size is what pins it.
        own_bytes, *video_bytes = (file.size for file in shard.files())
        shard_bytes = max(1, own_bytes + _VIDEO_GROWTH * sum(video_bytes))
        step = min(_UNIT_EPISODES, max(1, _UNIT_BYTES * shard.count // shard_bytes))
        own = list(group)
        for first in range(0, len(own), step):
            yield Unit(source, own[first : first + step])


def _success_key(reader: DatasetReader) -> str:
    keys = list(flatten(reader.schema.metadata))
    if key := success_key(keys):
        return key
    raise ConfigError(f"{reader.path} does not mark successes: its episode metadata is {keys}. Choose with --episodes.")
