"""What a merge is asked to do, in either format."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tqdm import tqdm

from rlds_bridge.core.errors import ConfigError, DataError, choices
from rlds_bridge.core.parallel import in_order
from rlds_bridge.formats.policy import SKIP_HINT
from rlds_bridge.formats.reader import DatasetReader, Shard


@dataclass
class Merge:
    """What `merge` did. `read` equals `written + len(skipped)`."""

    read: int = 0
    written: int = 0
    skipped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was left out or changed."""


class Place(NamedTuple):
    source: int
    split: str
    shard: Shard
    number: int
    episode: int  # within its split


@dataclass(frozen=True)
class Inputs:
    folders: Sequence[DatasetReader]
    rename: Mapping[str, str | None]
    excluded: Sequence[Collection[int]]
    skip_bad: bool
    workers: int
    report: Merge = field(default_factory=Merge)

    def new_names(self, keys: Sequence[Collection[str]], also: Collection[str] = ()) -> list[dict[str, str]]:
        """For each source's keys, the name that each has in the result. Dropped ones are absent."""
        known = {*also, *(key for own in keys for key in own)}
        for old, new in self.rename.items():
            if old not in known:
                raise ConfigError(f"No source has the key {old!r} to rename or drop. {choices(old, known)}")
            self.report.notes += [f"{old} is left out, as asked."] * (new is None)
        found = []
        for folder, own in zip(self.folders, keys, strict=True):
            found.append({key: new for key in own if (new := self.rename.get(key, key)) is not None})
            names = list(found[-1].values())
            twice = [name for name in names if names.count(name) > 1]
            if twice:
                raise ConfigError(f"Two keys of {folder.path} would both become {twice[:1]}. Drop one of them.")
        return found

    def agree(self, facts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """What all sources have in common. None stands for unknown, and agrees with anything."""
        lines = []
        common = {}
        for key in dict.fromkeys(key for own in facts for key in own):
            groups: dict[str, list[DatasetReader]] = {}
            for folder, own in zip(self.folders, facts, strict=True):
                if (value := own.get(key, "absent")) is not None:
                    groups.setdefault(str(value), []).append(folder)
                    common[key] = value
            if len(groups) > 1:
                lines += [f"  {key}:", *(f"    {value} in {_some(group)}" for value, group in groups.items())]
        if lines:
            cure = "Give keys or dimensions one name with --rename OLD=NEW, or leave them out with --drop KEY."
            raise ConfigError("\n".join(["The sources differ, so nothing was written.", *lines, cure]))
        return common

    def check_files(self) -> None:
        for place in self._places() if not self.skip_bad else ():
            if not self._is_excluded(place):
                try:
                    place.shard.check([place.number])
                except DataError as error:
                    raise DataError(f"{error} {SKIP_HINT}") from None

    def results(self, work: Callable[[Place], Any]) -> Iterator[tuple[Place, Any]]:
        """`work`'s result for each episode, split by split and source by source. Text is a reason to skip it."""

        def attempt(place: Place) -> tuple[Place, Any]:
            try:
                return place, "it is on the list of bad episodes" if self._is_excluded(place) else work(place)
            except DataError as error:
                if not self.skip_bad:
                    raise DataError(f"{error} {SKIP_HINT}") from None
                return place, str(error)

        places = list(self._places())
        report = self.report
        for place, result in tqdm(
            in_order(attempt, places, self.workers), "Merging", len(places), unit=" episodes", delay=1
        ):
            report.read += 1
            if isinstance(result, str):
                report.skipped.append(
                    f"{self.folders[place.source].path}, {place.split} episode {place.episode}: {result}"
                )
                continue
            report.written += 1
            yield place, result
        if not report.written:
            raise ConfigError(f"There is no episode to write. {''.join(report.skipped[:1])}".strip())

    def _is_excluded(self, place: Place) -> bool:
        return place.shard.first + place.number in self.excluded[place.source]

    def _places(self) -> Iterator[Place]:
        for split in dict.fromkeys(["train", *(split for folder in self.folders for split in folder.splits)]):
            for source, folder in enumerate(self.folders):
                for shard in folder.splits.get(split, ()):
                    first = shard.first - folder.spans[split].start
                    yield from (Place(source, split, shard, number, first + number) for number in range(shard.count))


def _some(folders: Sequence[DatasetReader]) -> str:
    return str(folders[0].path) + (f" and {len(folders) - 1} more" if len(folders) > 1 else "")
