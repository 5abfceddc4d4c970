"""The interface of a format's editor, which writes a changed dataset and shares every file that stays the same."""

import abc
import contextlib
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

from tqdm import tqdm

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.parallel import in_order
from rlds_bridge.formats.policy import BadDataPolicy, Skipped
from rlds_bridge.formats.reader import DatasetReader, EpisodeRef
from rlds_bridge.formats.renaming import Renames
from rlds_bridge.formats.writer import Copier, CopyInputs, Encoded, EpisodeChanges, WriteOptions

_Value = TypeVar("_Value")


class Kept(NamedTuple):
    """An episode of the result."""

    episode: EpisodeRef
    """What it was before the edit."""
    split: str


class Labels(NamedTuple):
    """What is newly said of an episode."""

    task: str | None
    metadata: Mapping[str, Any]
    """By path."""


@dataclass(frozen=True, kw_only=True)
class EditedDataset:
    """What an edit makes of a dataset."""

    reader: DatasetReader
    episodes: Sequence[Kept]
    """In their new order, split by split."""
    changes: EpisodeChanges
    changed: Collection[int]
    """The numbers of the episodes for which `changes.apply` may give something."""
    labels: Mapping[int, Labels] | None
    """By number, all that `changes.apply` does. None if it does more."""
    rename: Renames

    @property
    def copy_inputs(self) -> CopyInputs:
        deleted = frozenset(range(self.reader.episode_count)).difference(kept.episode.number for kept in self.episodes)
        return CopyInputs(
            [self.reader], [BadDataPolicy(excluded=deleted)], self.rename, {0: self.changes}, is_edit=True
        )


class Editor(abc.ABC):
    """Writes one `EditedDataset`. It refuses, when it is made, what it cannot store.

    `share(source, target)` gives the result a file of the old dataset as it is.
    """

    adds_shards: ClassVar[bool] = False
    """Whether an `EditedDataset` may also have whole shards of another dataset with the same schema."""
    labels_change_ids: ClassVar[bool] = True
    """Whether an episode's `Shard.identity` changes with its task or metadata."""

    def __init__(self, edited: EditedDataset, options: WriteOptions, share: Callable[[Path, Path], None]) -> None:
        self.edited = edited
        self.options = options
        self.share = share
        self.notes: list[str] = []
        """Sentences for the user on what is left out or changed. `write` may add to them."""
        self.also_replaced: set[str] = set()
        """The files beside `DatasetReader.file_names` that the result takes the place of. `write` may add to them."""

    @abc.abstractmethod
    def write(self, folder: Path) -> None:
        """Fill an empty folder with the whole dataset, and sync its files to disk."""

    def copies(self, copier: Copier[_Value], episodes: Sequence[Kept]) -> Generator[Encoded[_Value], None, None]:
        """These episodes, in order, as the copier reads and changes them."""

        def copy(kept: Kept) -> Encoded[_Value]:
            value = copier.copy(0, kept.episode)
            if isinstance(value, Skipped):
                raise ConfigError(f"{kept.episode.label} cannot be kept: {value.reason}. Delete it in the same edit.")
            return Encoded(value, kept.episode, 0, kept.split)

        with contextlib.closing(in_order(copy, episodes, self.options.workers)) as copied:
            yield from tqdm(copied, "Editing", len(episodes), unit=" episodes", delay=1)
