"""The interface of a format's writer: an `Encoder` of episodes from any format and, optionally, a `Copier` of its own.

Both are made before any work is done, and refuse there what they cannot store. They then turn episodes into values
of a type of their own, on many workers at once, and `write` those values in order.
"""

import abc
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.parallel import in_order
from rlds_bridge.core.schema import LeafSpec, Schema
from rlds_bridge.core.tree import flatten
from rlds_bridge.formats.policy import BadDataPolicy, Skipped
from rlds_bridge.formats.reader import DatasetReader, EpisodeRef
from rlds_bridge.formats.renaming import Renames
from rlds_bridge.formats.vocabulary import Origin, Standardization, Translation

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class FileLimits:
    """How large a new dataset's files grow. The defaults are LeRobot's. A file holds at least one whole episode."""

    data_file_mb: float = 100
    video_file_mb: float = 200
    files_per_chunk: int = 1000

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 < value < 1e9:
                raise ConfigError(f"{name} must be above 0; found {value}.")

    @property
    def data_file_bytes(self) -> int:
        return int(self.data_file_mb * 2**20)


@dataclass(frozen=True)
class WriteOptions:
    """What the user asked of a new dataset. The fields are the arguments of `convert` and `merge`."""

    destination: Path
    """Where the dataset will be once it is whole. It is written elsewhere."""
    format: str | None
    """Such as "lerobot-v2.1". A writer is never given None, which stands for the job's default."""
    name: str | None
    limits: FileLimits
    workers: int
    cameras: str | None = None
    count_pixels: bool = False


@dataclass(frozen=True)
class Contents:
    """What the episodes that an `Encoder` is given will hold. Their steps are a flat dict, by `a/b/c` path."""

    name: str
    """The source's name."""
    schema: Schema
    rate: float | None
    """Steps per second."""
    robot: str | None
    origin: Origin | None
    source_names: Mapping[str, str] = field(default_factory=dict)
    """By path, what the source calls each key."""
    standardization: Standardization | None = None
    """For an encoder that is `standardized`, this describes the steps, and `schema` is the source's."""
    dimension_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """This and the next three are as in a `DatasetReader`."""
    action_keys: Sequence[str] = ()
    state_keys: Sequence[str] = ()
    ends_with_observation: bool = True


@dataclass(frozen=True, kw_only=True)
class EpisodeChanges:
    """How one dataset's episodes change as they are copied, before any key is renamed."""

    schema: Schema
    """That of every episode afterwards."""
    apply: Callable[[EpisodeRef], Episode | None]
    """Reads and changes an episode, or gives None for one that stays as it is. Called from several threads."""
    keeps_pixels: bool = True
    """Whether every frame of every camera is sure to stay."""
    dimension_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """New ones, by path."""
    robot: str | None = None


@dataclass(frozen=True)
class CopyInputs:
    """The datasets that a `Copier` joins."""

    readers: Sequence[DatasetReader]
    policies: Sequence[BadDataPolicy]
    """One for each reader. They tell whether episodes may be left out."""
    rename: Renames
    changes: Mapping[int, EpisodeChanges] = field(default_factory=dict)
    """By the position of a reader."""
    is_edit: bool = False
    """Whether the result is the one source itself, and not a new dataset that was made from it."""


@dataclass(frozen=True)
class Encoded(Generic[_Value]):
    """An episode that is ready to be written."""

    value: _Value
    """What `Encoder.encode` or `Copier.copy` made of it."""
    episode: EpisodeRef
    source: int
    """The position of its dataset among the job's sources."""
    moved_to: str | None = None

    @property
    def split(self) -> str:
        """The one that it is written to."""
        return self.moved_to or self.episode.split


class DatasetWriter(abc.ABC, Generic[_Value]):
    """What an `Encoder` and a `Copier` have in common: they write one new dataset."""

    def __init__(self, options: WriteOptions) -> None:
        self.options = options
        self.notes: list[str] = []
        """Sentences for the user on what is left out or changed. `write` may add to them."""

    @abc.abstractmethod
    def write(self, folder: Path, episodes: Iterable[Encoded[_Value]]) -> None:
        """Fill an empty folder with a whole dataset, and sync it to disk. The episodes of a split come together."""

    def write_card(self, folder: Path, origin: str, details: str) -> None:
        """Add to the written dataset a page that tells people how it was made, if the format has one."""


class Copier(DatasetWriter[_Value]):
    """Joins datasets of its own format without decoding them."""

    def __init__(self, inputs: CopyInputs, options: WriteOptions) -> None:
        super().__init__(options)
        self.kept: set[str] = set()
        """Those of the sources' `Encoder.leftovers` that it sees to itself."""

    @abc.abstractmethod
    def copy(self, source: int, episode: EpisodeRef) -> _Value | Skipped:
        """Read an episode of `inputs.readers[source]` in its stored form. Called from several threads."""


class Encoder(DatasetWriter[_Value]):
    """Writes episodes that came from any format. A format's line in the registry names its subclass of this."""

    title: ClassVar[str] = "a dataset of that format"
    """For messages."""
    camera_storage: ClassVar[Sequence[str]] = ()
    """What `WriteOptions.cameras` may be, beside None."""
    standardized: ClassVar[bool] = False
    """Whether every step must have one action and one task, so that episodes pass through a recipe."""
    copier: ClassVar[type[Copier[Any]] | None] = None
    """Without one, a merge reads the episodes and encodes them again. A `standardized` encoder needs one."""

    def __init__(self, contents: Contents, options: WriteOptions) -> None:
        super().__init__(options)
        self.contents = contents
        self.provenance: dict[str, Any] = {"fps": contents.rate}
        """JSON values that record, with the dataset, how it was made."""

    @staticmethod
    def translate(reader: DatasetReader) -> Translation:
        """How a dataset of this format reads in the common vocabulary, when it is a conversion's source."""
        return Translation.identity(reader)

    @staticmethod
    def leftovers(reader: DatasetReader) -> list[str]:
        """The names of the files, columns and fields that a dataset of this format has, and its episodes lack."""
        return []

    def mapping(self) -> list[str]:
        """A line for each key, which says what it becomes. Work is resumed only if these are the same."""
        schema = self.contents.schema
        specs = flatten(schema.steps)
        lines = [f"{name} -> {path}: {_describe(specs[path])}" for path, name in self.contents.source_names.items()]
        return lines + [f"{key} -> episode metadata" for key in flatten(schema.metadata)]

    @abc.abstractmethod
    def encode(self, episode: Episode) -> _Value:
        """Do an episode's slow work, and write nothing. It may run in a pickled copy of this object, on any machine.

        The result is saved until it is written, so it holds only dicts, lists, bytes, arrays and JSON values.
        """

    def append(self, folder: Path, earlier: DatasetReader, episodes: Iterable[Encoded[_Value]]) -> None:
        """`write`, with the episodes of a dataset that this same encoder wrote before those of each split."""
        raise ConfigError(f"{self.options.format} cannot be appended to. Convert it afresh, with --overwrite.")


def after_earlier(
    earlier: DatasetReader, copy: Callable[[EpisodeRef], _Value], episodes: Iterable[Encoded[_Value]], workers: int
) -> Iterator[Encoded[_Value]]:
    """Each split's earlier episodes, as `copy` gives them, and then its new ones. "train" comes first."""
    waiting = list(dict.fromkeys(["train", *earlier.splits]))

    def copied(splits: Sequence[str]) -> Iterator[Encoded[_Value]]:
        own = [episode for split in splits if split in earlier.splits for episode in earlier.episodes(split)]
        return map(Encoded, in_order(copy, own, workers), own, itertools.repeat(0))

    written: set[str] = set()
    for split, group in itertools.groupby(episodes, lambda encoded: encoded.split):
        if split in written:
            raise ConfigError(
                f"The splits of {earlier.path} are in another order. Convert it afresh, with --overwrite."
            )
        count = waiting.index(split) + 1 if split in waiting else len(waiting)
        yield from copied(waiting[:count])
        yield from group
        written.update(waiting[:count])
        del waiting[:count]
    yield from copied(waiting)


def _describe(spec: object) -> str:
    if not isinstance(spec, LeafSpec):
        return "list"
    if spec.dtype == "string" and not spec.shape:
        return "text"
    return f"{getattr(spec, 'format', spec.dtype)} {list(spec.shape)}"
