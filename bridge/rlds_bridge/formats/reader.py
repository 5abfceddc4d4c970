"""The interface of a format's reader: a name, a schema, and splits made of shards of episodes."""

import abc
import bisect
import functools
import os
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError, choices
from rlds_bridge.core.frames import EncodedFrames
from rlds_bridge.core.schema import Schema
from rlds_bridge.formats.mp4.video import Video
from rlds_bridge.storage.files import Location
from rlds_bridge.storage.pinned import PinnedFile
from rlds_bridge.storage.remote import Remote, prefetch_stats
from rlds_bridge.storage.writer_lock import is_being_written


class ReadOptions(NamedTuple):
    """What a caller may tell a format's reader."""

    trust_files: bool = False
    """Read an episode as its files have it where the metadata says otherwise, with a warning."""
    episodes: Sequence[int] | None = None
    """The only episodes that will be read, so that no other's files need be there."""
    bgr: bool | None = None
    """Whether colour is stored as BGR, for a reader that `swaps_channels`. By default as the format has it."""


class Locator(Protocol):
    """Finds where in its file an episode keeps values that were read as arrays."""

    def __call__(self, key: str, values: NDArray[Any]) -> EncodedFrames | None:
        """`values`, which has one tensor or encoded image a step, as ranges of the file. None if it is not there."""


class StoredEpisode(NamedTuple):
    """An episode as a shard reads it."""

    episode: Episode
    checksum: int
    """CRC-32C of the episode's stored content. A loader's saved state is checked against it."""
    locate: Locator | None = None
    """Lets the index point at a camera that is stored as tensors, where it would otherwise keep a copy."""


class ListedEpisode(NamedTuple):
    """What a dataset's metadata says of an episode."""

    length: int
    tasks: list[str]


class Problem(NamedTuple):
    """A way in which a dataset's metadata disagrees with its files."""

    text: str
    harmless: bool = False
    """Whether the format's own library reads the dataset correctly all the same."""


@dataclass(frozen=True, eq=False)
class Shard(abc.ABC):
    """Consecutive episodes whose steps are in one file. A record is an episode's number within the shard."""

    path: Location
    first: int
    """The number of its first episode within the dataset."""
    count: int

    @abc.abstractmethod
    def read(self, record: int, schema: Schema) -> StoredEpisode:
        """One episode. Raises a `DataError` that names the file, the episode and what to do."""

    def identity(self, record: int, schema: Schema) -> str:
        """A checksum of an episode's content, which is the same wherever it is copied. Stored lists depend on it."""
        return f"{self.read(record, schema).checksum:08x}"

    def labels_digest(self, record: int) -> str:
        """A hash of an episode's task and metadata, in a format whose `identity` leaves those out."""
        return ""

    @functools.cached_property
    def file(self) -> PinnedFile:
        """The file that `EncodedFrames` of this shard should point into."""
        return PinnedFile(self.path)

    def videos(self, records: Sequence[int] | None = None) -> list[Video]:
        """The videos that these episodes, or all, have frames in."""
        return []

    def files(self, records: Sequence[int] | None = None) -> list[PinnedFile]:
        """The files that these episodes, or all, are read from: the shard's own, then its videos."""
        return [self.file, *(video.file for video in self.videos(records))]

    def check(self, records: Sequence[int] | None = None) -> None:
        """Pin these episodes' files, and raise if one is missing or is a Git LFS pointer."""
        for file in self.files(records):
            file.check_present()

    def signature(self, records: Sequence[int] | None = None) -> list[object]:
        """JSON values that change whenever reading these episodes could give something else."""
        files = [[file.path.name, *(file.status or ())] for file in self.files(records)]
        return [self.count, files, self.metadata_digest(records)]

    def metadata_digest(self, records: Sequence[int] | None = None) -> str:
        """A hash of what the dataset's metadata says of these episodes, which is the same in every copy."""
        return ""

    def unlisted_records(self) -> str | None:
        """A sentence on what the file holds beyond the episodes that are listed, if anything."""
        return None

    def where(self, record: int) -> str:
        """An episode's place, for messages."""
        return f"{self.path}, record {record}"


class EpisodeRef(NamedTuple):
    """One episode of a dataset, not yet read."""

    shard: Shard
    record: int
    split: str
    position: int
    """Its number within the split, which is the one that users see."""
    schema: Schema

    @property
    def number(self) -> int:
        """Its number within the whole dataset."""
        return self.shard.first + self.record

    @property
    def label(self) -> str:
        """Its split and position, for people to read."""
        return f"{self.split} episode {self.position}"

    @property
    def where(self) -> str:
        """Its file and its place there, for messages."""
        return self.shard.where(self.record)

    def read(self) -> StoredEpisode:
        return self.shard.read(self.record, self.schema)


@dataclass(frozen=True, eq=False)
class DatasetReader:
    """An opened dataset. Its episodes are numbered through all splits, in the order in which they are listed."""

    path: Location
    name: str
    format: str
    """The format's name and version, for people to read."""
    schema: Schema
    splits: Mapping[str, tuple[Shard, ...]]
    _: KW_ONLY
    rate: float | None = None
    """Steps per second."""
    robot: str | None = None
    catalogue_name: str | None = None
    """The name under which to look for a built-in recipe. None if the name says nothing of the content."""
    ends_with_observation: bool = True
    """Whether an episode's last step may hold only the final observation, with an action that nobody took."""
    is_recording: bool = False
    """Whether our recorder wrote it, so that no recipe can mean to train on such a step."""
    state_key: str | None = None
    """The key that holds the whole state, in a format that says which."""
    task_key: str | None = None
    """The key that holds the instruction, in a format that says which."""
    signature: str = ""
    """A digest of the metadata that all episodes are read by, beyond the schema and the shards' signatures.

    It stays the same when episodes are added.
    """
    problems: Sequence[Problem] = ()
    """What is wrong in the metadata. The reader goes by the files instead."""
    dimension_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By the path of a vector in the steps, what its dimensions are called, where the dataset says."""
    action_keys: Sequence[str] = ()
    """The paths that make up the action, in order, where the dataset says."""
    state_keys: Sequence[str] = ()
    """The same for the state."""
    parts: Mapping[str, Collection[int]] = field(default_factory=dict)
    """By split, the episodes that are each only a part of a take."""
    notes: Sequence[str] = ()
    """Sentences on what reading assumes, changes or passes over."""
    swaps_channels: bool = False
    """Whether its images are RGB as they are read, since it follows `ReadOptions.bgr` itself."""

    @property
    def shards(self) -> list[Shard]:
        """The shards of all splits, in order."""
        return [shard for shards in self.splits.values() for shard in shards]

    @property
    def episode_count(self) -> int:
        return sum(map(len, self.spans.values()))

    @functools.cached_property
    def spans(self) -> dict[str, range]:
        """The numbers of each split's episodes."""
        spans = {}
        for name, shards in self.splits.items():
            first = shards[0].first if shards else 0
            spans[name] = range(first, first + sum(shard.count for shard in shards))
        return spans

    def listed_episodes(self) -> list[ListedEpisode] | None:
        """Every episode's length and tasks, without reading it. None if the format's metadata does not have them."""
        return None

    def unsaved_files(self) -> list[Location]:
        """The files in which a recorder, open or killed, has episodes that the dataset does not list."""
        return []

    @functools.cached_property
    def unrecovered(self) -> str | None:
        """If a killed recorder left such files, the sentence that says so."""
        waiting = self.unsaved_files()
        if not waiting or (isinstance(self.path, Path) and is_being_written(self.path)):
            return None
        more = f" and {len(waiting) - 1} more files" if waiting[1:] else ""
        return (
            f"{self.path} needs recovering: its recorder was killed, and the episodes in {waiting[0].name}{more} are "
            f"not in the dataset yet. Run `rlds-logger recover {shlex.quote(str(self.path))}`."
        )

    def metadata_files(self) -> list[Location]:
        """The files beside the shards' that belong to the dataset, whether this one has them or not."""
        return []

    def file_names(self) -> list[str]:
        """The paths, within a local dataset's folder, of the files that it is made of."""
        root = f"{self.path}/"
        paths = [*(file.path for shard in self.shards for file in shard.files()), *self.metadata_files()]
        names = {str(path).removeprefix(root) for path in paths if str(path).startswith(root)}
        return sorted(name for name in names if os.path.lexists(root + name))

    def prefetch_stats(self) -> None:
        """Ask a remote store about all files at once, ahead of checking them one by one."""
        if isinstance(self.path, Remote):
            prefetch_stats(file.path for shard in self.shards for file in shard.files())

    def episode(self, number: int) -> EpisodeRef:
        """The episode with this number within the whole dataset."""
        for split, span in self.spans.items():
            if number in span:
                shards = self.splits[split]
                shard = shards[bisect.bisect(shards, number, key=lambda shard: shard.first) - 1]
                return EpisodeRef(shard, number - shard.first, split, number - span.start, self.schema)
        raise IndexError(f"{self.path} has {self.episode_count} episodes, and none has the number {number}.")

    def number_of(self, position: object, split: str | None, where: str) -> int:
        """The number within the dataset of an episode that a user names. `where` says where they named it.

        Without a split it is one of "train", or else of the first split.
        """
        if split is None:
            split = "train" if "train" in self.spans else next(iter(self.spans), "train")
        if split not in self.spans:
            raise ConfigError(f"{where}: {self.path} has no split {split!r}. {choices(split, self.spans)}")
        span = self.spans[split]
        if isinstance(position, bool) or not isinstance(position, int | np.integer) or not 0 <= position < len(span):
            raise ConfigError(
                f"{where}: expected an episode of {split!r} in {self.path}, from 0 to {len(span) - 1}; "
                f"found {position!r:.80}."
            )
        return span[position]

    def episodes(self, expression: str = "all") -> Iterator[EpisodeRef]:
        """The episodes that a TFDS split expression names."""
        split_of = {shard: name for name, shards in self.splits.items() for shard in shards}
        for shard, records in self.select(expression):
            split = split_of[shard]
            first_position = shard.first - self.spans[split].start
            for record in records:
                yield EpisodeRef(shard, record, split, first_position + record, self.schema)

    def select(self, expression: str) -> list[tuple[Shard, range]]:
        """The records of each shard that a TFDS split expression such as `train[:95%]+val` names."""
        parts = [part.strip() for part in expression.split("+")]
        if "all" in parts:
            at = parts.index("all")
            parts[at : at + 1] = self.splits
        return [selected for part in parts for selected in self._select(part)]

    def _select(self, expression: str) -> list[tuple[Shard, range]]:
        name = expression.partition("[")[0]
        if name not in self.splits:
            raise ConfigError(f"{self.path} has no split {name!r}. {choices(name, self.splits)}")
        shards = self.splits[name]
        start = 0
        stop = sum(shard.count for shard in shards)
        if expression != name:
            start, stop = _slice_bounds(expression, name, [shard.count for shard in shards])
        selected = []
        for shard in shards:
            if records := range(max(start, 0), min(stop, shard.count)):
                selected.append((shard, records))
            start -= shard.count
            stop -= shard.count
        return selected


def _slice_bounds(expression: str, name: str, counts: list[int]) -> tuple[int, int]:
    import tensorflow_datasets as tfds

    split = tfds.core.SplitInfo(name=name, shard_lengths=counts, num_bytes=0)
    try:
        (bounds,) = tfds.core.ReadInstruction.from_spec(expression).to_absolute({name: split})
    except (ValueError, AssertionError, TypeError) as error:
        raise ConfigError(
            f"Split {expression!r} is not valid for {sum(counts)} episodes ({error}). "
            f"Expected a form such as '{name}[:95%]', '{name}[10:20]' or '{name}[:2shard]'."
        ) from None
    return bounds.from_ or 0, sum(counts) if bounds.to is None else bounds.to
