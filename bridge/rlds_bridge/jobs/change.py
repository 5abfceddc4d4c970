"""Step 3: change the episodes. A `Plan` says how, and a worker applies it to one episode at a time.

An episode is either copied in its stored form, or read, changed by `rekey.py` or `standardize.py`, and encoded.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias, TypeVar

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError, DataError, choices
from rlds_bridge.formats import registry
from rlds_bridge.formats.policy import Skipped
from rlds_bridge.formats.reader import DatasetReader, EpisodeRef
from rlds_bridge.formats.writer import Copier, DatasetWriter, Encoder, WriteOptions
from rlds_bridge.index.fingerprint import Fingerprint
from rlds_bridge.jobs.choose import ContentFilter, Unit
from rlds_bridge.jobs.job import Job
from rlds_bridge.jobs.sources import JobSource
from rlds_bridge.recipes.recipe import recipe_errors
from rlds_bridge.storage.cache import digest


@dataclass(frozen=True)
class ChangedEpisode:
    """An episode after a change, in the form that an `Encoder` takes."""

    episode: Episode
    trimmed: bool = False
    """Whether it lost its final observation."""


Change: TypeAlias = Callable[[Episode], ChangedEpisode | Skipped]
"""What is done to each episode that is read. It must pickle."""
_Changed = TypeVar("_Changed", bound=ChangedEpisode)


class Result(NamedTuple):
    """What a worker made of an episode."""

    value: Any
    """What the writer takes."""
    steps: int = 0
    """The number that were encoded, which is 0 for a copy."""
    trimmed: bool = False
    id: str = ""
    """Of an episode that was encoded: its `Shard.identity`, "/" and its `Shard.labels_digest`."""


@dataclass(frozen=True)
class EncodeEpisode:
    """Reads an episode, and unless it is refused, changes and encodes it."""

    filter: ContentFilter
    changes: Sequence[Change]
    """One for each source."""
    writer: Encoder[Any]

    def __call__(self, source: int, episode: EpisodeRef) -> Result | Skipped:
        changed = read_and_change(self.filter, self.changes[source], episode)
        if isinstance(changed, Skipped):
            return changed
        id = f"{episode.shard.identity(episode.record, episode.schema)}/{episode.shard.labels_digest(episode.record)}"
        try:
            return Result(self.writer.encode(changed.episode), len(changed.episode), changed.trimmed, id)
        except DataError as error:
            raise error.at(episode.where) from None


@dataclass(frozen=True)
class CopyEpisode:
    """Takes an episode in its stored form, and decodes nothing."""

    writer: Copier[Any]

    def __call__(self, source: int, episode: EpisodeRef) -> Result | Skipped:
        copied = self.writer.copy(source, episode)
        return copied if isinstance(copied, Skipped) else Result(copied)


class Earlier(NamedTuple):
    """A finished conversion, and the record of how it was made."""

    reader: DatasetReader
    provenance: Mapping[str, Any]


def source_digest(reader: DatasetReader) -> str:
    """What tells a source's place from another's, without giving its path away."""
    return digest(str(reader.path.resolve()))[:16]


@dataclass(frozen=True, kw_only=True)
class Plan:
    """All that is decided before any work is done."""

    verb: str
    """For the progress bar."""
    process: EncodeEpisode | CopyEpisode
    family: str
    """Of the format that is written."""
    change_notes: Sequence[str]
    mapping: str
    """What becomes of what, for people to read."""
    origin: str
    """How the dataset came to be, as the end of a sentence on its card."""
    provenance: Mapping[str, Any]
    """JSON values that record, with the dataset, how it was made."""
    fingerprint: Fingerprint | None = None
    """Of all that the results depend on. With one, they are saved as they come, so that the job can be resumed."""
    earlier: Earlier | None = None
    """The conversion that the episodes are appended to."""

    @property
    def writer(self) -> DatasetWriter[Any]:
        return self.process.writer

    @property
    def notes(self) -> list[str]:
        return [*self.writer.notes, *self.change_notes]


Planner: TypeAlias = Callable[[Job, Sequence[JobSource], Sequence[Unit]], Plan]
"""What one kind of job has of its own: the function that makes its plan."""


def read_and_change(
    filter: ContentFilter, change: Callable[[Episode], _Changed | Skipped], episode: EpisodeRef
) -> _Changed | Skipped:
    """Read an episode, and change it if it is wanted."""
    stored = episode.read().episode
    with recipe_errors(episode.where):
        return filter.refusal(stored) or change(stored)


class TargetFormat(NamedTuple):
    """The format that a job writes."""

    family: str
    encoder: type[Encoder[Any]]
    options: WriteOptions
    """The job's, with the format's full name."""


def resolve_target(asked: WriteOptions, default_family: str) -> TargetFormat:
    """Look up the format that the user asked for, or else the default version of `default_family`."""
    families = registry.writable_formats()
    if asked.format and asked.format not in families:
        raise ConfigError(f"There is no format {asked.format!r}. {choices(asked.format, families)}")
    family = families[asked.format] if asked.format else default_family
    encoder = registry.encoder_of(family)
    format = asked.format or next(name for name in families if families[name] == family)
    if asked.cameras is not None and asked.cameras not in encoder.camera_storage:
        offered = choices(asked.cameras, encoder.camera_storage)
        raise ConfigError(f"In {format}, cameras cannot be stored as {asked.cameras!r}. {offered}")
    return TargetFormat(family, encoder, replace(asked, format=format))
