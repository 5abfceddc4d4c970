"""What happens to bad data: the one place where `skip_bad` and the list of bad episodes take effect."""

import contextlib
import enum
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Protocol, TypeVar, runtime_checkable

from rlds_bridge.core.errors import DataChangedError, DataError
from rlds_bridge.core.text import warn
from rlds_bridge.formats.reader import DatasetReader, EpisodeRef

_T = TypeVar("_T")
SKIP_HINT = "To go on without the bad episodes, pass skip_bad=True (--skip-bad on the command line)."


class Cause(enum.IntEnum):
    """Why an episode is left out. The index stores these numbers."""

    EMPTY = 1
    REJECTED = 2
    DAMAGED = 3
    EXCLUDED = 4


@dataclass(frozen=True)
class Skipped:
    """What takes the place of an episode that is left out."""

    cause: Cause
    reason: str


@dataclass(frozen=True)
class BadDataPolicy:
    """How to treat one dataset's faults."""

    skip_bad: bool = False
    """Whether a damaged episode is left out. Otherwise it raises."""
    excluded: frozenset[int] = frozenset()
    """The numbers, within the whole dataset, of episodes that are never read."""

    def check_metadata(self, reader: DatasetReader) -> None:
        """Raise for the reader's problems, or warn if they are harmless or tolerated."""
        if not reader.problems:
            return
        listed = "".join(f"\n  - {problem.text}" for problem in reader.problems)
        report = f"The metadata of {reader.path} does not match the dataset:{listed}"
        if not self.skip_bad and not all(problem.harmless for problem in reader.problems):
            raise DataError(f"{report}\nFix it, or pass skip_bad=True (--skip-bad) to read what is there.")
        warn(f"{report}\nWhat is there is read.", stacklevel=4)

    def check_files(self, episodes: Iterable[EpisodeRef]) -> None:
        """Raise for a missing file now, before time is spent on the others."""
        if self.skip_bad:
            return
        wanted = (episode for episode in episodes if episode.number not in self.excluded)
        with with_skip_hint():
            for shard, group in itertools.groupby(wanted, lambda episode: episode.shard):
                shard.check([episode.record for episode in group])

    def apply(self, work: Callable[[EpisodeRef], _T], episode: EpisodeRef) -> _T | Skipped:
        """The result of `work` on an episode, unless that is excluded, or is damaged and may be skipped."""
        if episode.number in self.excluded:
            return Skipped(Cause.EXCLUDED, "it is on the list of bad episodes")
        if not self.skip_bad:
            with with_skip_hint():
                return work(episode)
        try:
            return work(episode)
        except DataChangedError:
            raise
        except DataError as error:
            return Skipped(Cause.DAMAGED, str(error))


@dataclass(eq=False)
class CorrectionLog:
    """What reading a dataset's episodes has shown to be wrong in its metadata. Only the first is warned of."""

    by_episode: dict[int, list[str]] = field(default_factory=dict)
    _warned: dict[str, list[str]] = field(default_factory=dict)

    def add(self, episode: int, where: str, corrections: list[str]) -> None:
        if not corrections:
            return
        self.by_episode.setdefault(episode, corrections)
        if self._warned.setdefault("of", corrections) is corrections:  # in one thread only, without a lock to pickle
            warn(
                f"{where}: {'; '.join(corrections)}. What the files hold is read, here and in any other such episode. "
                "`rlds-bridge verify` lists them.",
                stacklevel=3,
            )


@runtime_checkable
class Correcting(Protocol):
    """A shard that goes by its files where the metadata of an episode is wrong."""

    def corrections_of(self, record: int) -> list[str]:
        """What the metadata had wrong of an episode that has been read."""


@contextlib.contextmanager
def with_skip_hint() -> Iterator[None]:
    """Add to a `DataError` how to go on without the bad episodes."""
    try:
        yield
    except DataChangedError:
        raise
    except DataError as error:
        raise DataError(f"{error} {SKIP_HINT}") from None
