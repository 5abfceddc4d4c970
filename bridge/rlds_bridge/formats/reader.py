"""What every format's folder has: a name, a schema, and splits made of shards."""

import abc
import functools
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError, choices
from rlds_bridge.core.schema import Schema
from rlds_bridge.formats.mp4.video import Video
from rlds_bridge.storage.files import Location, status
from rlds_bridge.storage.remote import Remote, prefetch_stats

SKIP_HINT = "To go on without the bad episodes, pass skip_bad=True (--skip-bad on the command line)."


class StoredEpisode(NamedTuple):
    episode: Episode
    checksum: int
    """Of its content, wherever that lies."""
    record: Any = None
    """For RLDS, the `Record` that can locate its tensors."""


@dataclass(frozen=True, eq=False)
class Shard(abc.ABC):
    """Consecutive episodes whose steps are in one file."""

    path: Location
    first: int  # the number of its first episode within the dataset
    count: int

    @abc.abstractmethod
    def read(self, number: int, schema: Schema) -> StoredEpisode:
        """Raises a `DataError` that names the file, the episode and the cure."""

    @abc.abstractmethod
    def check(self, numbers: Sequence[int] | None = None) -> None:
        """Raise for the faults that show without reading: a file is missing, or a pointer to the data."""

    def unlisted_records(self) -> str | None:
        """What the file holds beyond the episodes that are listed, if anything."""
        return None

    def where(self, number: int) -> str:
        return f"{self.path}, record {number}"

    def files(self, numbers: Sequence[int] | None = None) -> list[Location]:
        """Those that these episodes, or all, are read from."""
        return [self.path]

    def stamp(self, numbers: Sequence[int] | None = None) -> tuple[object, ...]:
        """Changes when a file does."""
        return self.count, *((path.name, status(path)) for path in self.files(numbers))


@dataclass(frozen=True, eq=False)
class DatasetReader:
    """Episodes are numbered through all of `shards`: split after split, in the order they are listed."""

    path: Location
    name: str
    format: str  # "rlds", or "lerobot-" and a version
    schema: Schema
    splits: Mapping[str, tuple[Shard, ...]]
    _: KW_ONLY
    rate: float | None = None
    robot: str | None = None
    recorded: bool = False
    """Whether we wrote it, so that its name says nothing of what it holds."""
    from_lerobot: bool = False
    """Whether it is LeRobot's or was converted from there, so that every step has a real action."""
    signature: str = ""
    """Changes with the metadata that episodes are read by, beyond the schema and the shards."""
    videos: Sequence[Video] = ()
    faults: Sequence[str] = ()
    """What is wrong in its metadata, and was read around."""

    @property
    def shards(self) -> list[Shard]:
        return [shard for shards in self.splits.values() for shard in shards]

    @functools.cached_property
    def spans(self) -> dict[str, range]:
        """The numbers of each split's episodes."""
        return {
            name: range(s[0].first, s[-1].first + s[-1].count) if s else range(0) for name, s in self.splits.items()
        }

    def prefetch_stats(self) -> None:
        """Ask a remote store about all files at once, ahead of checking them one by one."""
        if isinstance(self.path, Remote):
            prefetch_stats(path for shard in self.shards for path in shard.files())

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
            start = start - shard.count
            stop = stop - shard.count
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
