"""`open_dataset`, which gives a split of any format as a sequence of episodes."""

import copy
from collections.abc import Sequence
from typing import overload

import numpy as np

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.schema import Schema
from rlds_bridge.core.text import warn
from rlds_bridge.formats.policy import BadDataPolicy, Skipped, with_skip_hint
from rlds_bridge.formats.reader import DatasetReader, EpisodeRef
from rlds_bridge.formats.registry import open_checked
from rlds_bridge.storage.files import Location, PathLike


def open_dataset(path: PathLike, split: str = "train", *, skip_bad: bool = False) -> "EpisodeSequence":
    """The episodes of a dataset, as a sequence that reads each one when it is asked for.

    `path` is the folder or URL of an RLDS or LeRobot dataset. `split` is a TFDS expression such as
    "train[:95%]", "train+val" or "all". A missing file is refused here and a damaged episode when it is
    read, with a `DataError`. `skip_bad` instead reads everything at once and leaves out what is damaged.
    A file that is replaced after this call raises a `DataError` when it is read, whatever `skip_bad` says.
    """
    return EpisodeSequence(open_checked(path, skip_bad), split, skip_bad)


class EpisodeSequence(Sequence[Episode]):
    """The episodes of a split, in the order of the shards. Each is read and checked when it is asked for.

    An integer gives an `Episode`, and a slice another `EpisodeSequence`. `name`, `path` and `schema` are the
    dataset's. `skipped` has the reason for each episode that `skip_bad` left out.
    """

    def __init__(self, reader: DatasetReader, split: str, skip_bad: bool) -> None:
        self.name: str = reader.name
        self.path: Location = reader.path
        self.schema: Schema = reader.schema
        self.skipped: list[str] = []
        self._reader = reader
        selected = reader.select(split)
        numbers = [shard.first + np.arange(records.start, records.stop) for shard, records in selected]
        self._numbers = np.concatenate([np.empty(0, np.int64), *numbers])
        if skip_bad:
            self._leave_out_damaged()
            return
        with with_skip_hint():
            for shard, records in selected:
                shard.check(records)

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice) -> "EpisodeSequence": ...
    def __getitem__(self, index: int | slice) -> "Episode | EpisodeSequence":
        if isinstance(index, slice):
            part = copy.copy(self)
            part._numbers = self._numbers[index]
            return part
        if not -len(self) <= index < len(self):
            raise IndexError(f"Episode {index} is out of range: {self}.")
        with with_skip_hint():
            return self._reader.episode(int(self._numbers[index])).read().episode

    def __repr__(self) -> str:
        return f"<{self.name}: {len(self)} episodes in {self.path}>"

    def _leave_out_damaged(self) -> None:
        policy = BadDataPolicy(skip_bad=True)
        good = np.ones(len(self), bool)
        for index, number in enumerate(self._numbers.tolist()):
            result = policy.apply(EpisodeRef.read, self._reader.episode(number))
            if isinstance(result, Skipped):
                good[index] = False
                self.skipped.append(result.reason)
        self._numbers = self._numbers[good]
        if self.skipped:
            warn(
                f"{self.name}: skipped {len(self.skipped)} of {len(good)} episodes; `.skipped` has each "
                f"reason. The first: {self.skipped[0]}",
                stacklevel=4,
            )
