"""A split as a sequence of episodes."""

import copy
import warnings
from collections.abc import Sequence
from typing import overload

import numpy as np

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import DataError
from rlds_bridge.formats.policy import SKIP_HINT
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.formats.registry import open_checked
from rlds_bridge.storage.files import PathLike


def open_dataset(path: PathLike, split: str = "train", *, skip_bad: bool = False) -> "EpisodeSequence":
    """A sequence of `Episode`, which also has `.name`, `.schema` and `.skipped`.

    `path` is the folder or URL of an RLDS or LeRobot dataset. `split` is a TFDS expression such as
    "train[:95%]", "train+val" or "all". A missing file is refused here and a damaged episode when it is
    read, with a `DataError`. `skip_bad` instead reads everything now and leaves out what is damaged.
    """
    return EpisodeSequence(open_checked(path, skip_bad), split, skip_bad)


class EpisodeSequence(Sequence[Episode]):
    """Episodes in the order of the shards. Each is read and checked when it is asked for."""

    def __init__(self, folder: DatasetReader, split: str, skip_bad: bool) -> None:
        self.name = folder.name
        self.path = folder.path
        self.schema = folder.schema
        self.skipped: list[str] = []
        """With `skip_bad`, the reason for each episode that was left out."""
        selected = folder.select(split)
        self._shards = [shard for shard, _ in selected]
        runs = [
            np.column_stack([np.full(len(n), at), np.arange(n.start, n.stop)]) for at, (_, n) in enumerate(selected)
        ]
        self._records = np.concatenate([np.empty((0, 2), np.int64), *runs])
        if skip_bad:
            self._drop_bad()
            return
        try:
            for shard, numbers in selected:
                shard.check(numbers)
        except DataError as error:
            raise DataError(f"{error} {SKIP_HINT}") from None

    def __len__(self) -> int:
        return len(self._records)

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice) -> "EpisodeSequence": ...
    def __getitem__(self, index: int | slice) -> "Episode | EpisodeSequence":
        if isinstance(index, slice):
            part = copy.copy(self)
            part._records = self._records[index]
            return part
        if not -len(self) <= index < len(self):
            raise IndexError(f"Episode {index} is out of range: {self}.")
        try:
            return self._read(index)
        except DataError as error:
            raise DataError(f"{error} {SKIP_HINT}") from None

    def __repr__(self) -> str:
        return f"<{self.name}: {len(self)} episodes in {self.path}>"

    def _read(self, index: int) -> Episode:
        shard, number = self._records[index].tolist()
        return self._shards[shard].read(number, self.schema).episode

    def _drop_bad(self) -> None:
        good = np.ones(len(self), bool)
        for index in range(len(self)):
            try:
                self._read(index)
            except DataError as error:
                good[index] = False
                self.skipped.append(str(error))
        self._records = self._records[good]
        if self.skipped:
            warnings.warn(
                f"{self.name}: skipped {len(self.skipped)} of {len(good)} episodes; `.skipped` has each "
                f"reason. The first: {self.skipped[0]}",
                stacklevel=4,
            )
