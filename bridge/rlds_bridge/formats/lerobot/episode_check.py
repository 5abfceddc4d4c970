"""Where the table of episodes disagrees with the data files, and what holds instead."""

import collections
import contextlib
from collections.abc import Collection, Sequence
from pathlib import Path

from rlds_bridge.core.errors import DataError
from rlds_bridge.core.parallel import in_order
from rlds_bridge.formats.lerobot.data_files import agrees_with, count_rows, list_data_files
from rlds_bridge.formats.lerobot.metadata import Description, EpisodeRow, as_integer
from rlds_bridge.formats.reader import Problem
from rlds_bridge.storage.remote import CONNECTIONS

_MOST_NAMED = 5


class EpisodeCheck:
    """The comparison of the table of episodes with the data files. `entries` is the table as the files have it.

    `wanted` has the `episode_index` of the only episodes whose files need be there. Before version 3.0 each episode
    has a file, which is too many to open, so there a wrong length shows when the episode is read.
    """

    def __init__(self, description: Description, entries: Sequence[EpisodeRow], wanted: Collection[int] | None) -> None:
        self._description = description
        self._wanted = wanted
        self._total = as_integer(description.info.get("total_episodes")) or 0
        self.problems: list[Problem] = []
        self.entries = list(entries)
        self._any_file: str | None = None  # the shard of an episode without rows needs one
        if description.version != "v3.0":
            self._complete_from_own_files()
        elif not self._pointers_hold():
            self._locate_rows()

    def _stated_file(self, entry: EpisodeRow) -> str | None:
        with contextlib.suppress(DataError):
            return self._description.file(entry)
        return None

    def _pointers_hold(self) -> bool:
        """Whether the footers fit the table. Of a whole dataset in a store, only one is read, and the files' names."""
        root = self._description.root
        lengths: dict[str, dict[int, int]] = collections.defaultdict(dict)
        for entry in self.entries:
            name = self._stated_file(entry)
            if name is None:
                return False
            lengths[name][entry.index] = entry.length
        names = [name for name, own in lengths.items() if self._wanted is None or own.keys() & self._wanted]
        if self._total > len(self.entries):
            return False
        if not isinstance(root, Path) and self._wanted is None:
            if set(list_data_files(root)) - lengths.keys():
                return False
            names = names[:1]
        for name in names:
            try:
                if not agrees_with(root / name, lengths[name]):
                    return False
            except DataError:
                if not (root / name).exists() and set(list_data_files(root)) - lengths.keys():
                    return False
        return True

    def _locate_rows(self) -> None:
        """Find each episode by its `episode_index` in all data files, as LeRobot does."""
        stated = {entry.index: self._stated_file(entry) for entry in self.entries}
        names = dict.fromkeys([*list_data_files(self._description.root), *filter(None, stated.values())])
        self._any_file = next(iter(names), None)
        found: dict[int, dict[str, int]] = collections.defaultdict(dict)
        threads = 1 if isinstance(self._description.root, Path) else CONNECTIONS
        for name, counts in zip(names, in_order(self._count_rows, names, threads), strict=True):
            for index, count in counts.items():
                found[index][name] = count
        located = [self._located(entry, stated[entry.index], found.get(entry.index, {})) for entry in self.entries]
        moved = [entry for entry in located if entry.data_file and not entry.fault]
        if moved:
            self._report(
                f"data/chunk_index and data/file_index miss the rows of episodes {_some(moved)}; those of "
                f"{moved[0].index} are in {moved[0].data_file}"
            )
        self._take_lengths(located)
        unlisted = [EpisodeRow(index, 0, {}) for index in sorted(found.keys() - stated.keys())]
        self._add_unlisted([self._located(entry, None, found[entry.index]) for entry in unlisted])

    def _located(self, entry: EpisodeRow, stated: str | None, counts: dict[str, int]) -> EpisodeRow:
        """An episode's line, given how many of its rows each file has."""
        fitting = [name for name, count in counts.items() if count == entry.length]
        if stated in fitting or (stated and not counts):
            return entry
        candidates = fitting or list(counts)
        if len(candidates) == 1:
            name = candidates[0]
            return entry._replace(length=counts[name], data_file=None if name == stated else name)
        if candidates:
            return entry._replace(data_file=candidates[0], fault=f"its rows are in several files: {counts}")
        key = self._description.missing_pointer(entry)
        if key is None:
            return entry  # the template is at fault, which naming the file tells
        fault = f"meta/episodes has no {key} for it, and no file has its rows"
        return entry._replace(data_file=self._any_file, fault=fault)

    def _complete_from_own_files(self) -> None:
        self._take_lengths([entry if entry.length else self._measured(entry) for entry in self.entries])
        listed = {entry.index for entry in self.entries}
        unlisted: list[EpisodeRow] = []
        for index in range(self._total if self._total > len(listed) else 0):
            if index not in listed:
                entry = self._measured(EpisodeRow(index, 0, {}))
                if not entry.length:
                    return
                unlisted.append(entry)
        self._add_unlisted(unlisted)

    def _measured(self, entry: EpisodeRow) -> EpisodeRow:
        name = self._stated_file(entry)
        return entry._replace(length=sum(self._count_rows(name).values())) if name else entry

    def _count_rows(self, name: str) -> dict[int, int]:
        with contextlib.suppress(DataError):  # reading its episodes tells of a damaged file
            return count_rows(self._description.root / name)
        return {}

    def _take_lengths(self, entries: list[EpisodeRow]) -> None:
        changed = [(old, new) for old, new in zip(self.entries, entries, strict=True) if old.length != new.length]
        if changed:
            old, new = changed[0]
            self._report(
                f"length is wrong for episodes {_some([new for _, new in changed])}; for {old.index} it is "
                f"{old.fields.get('length')}, but there are {new.length} rows"
            )
        self.entries = entries

    def _add_unlisted(self, unlisted: list[EpisodeRow]) -> None:
        """Read the episodes that the table lacks if info.json counts them. Otherwise they were meant to be gone."""
        last = self.entries[-1].index if self.entries else -1
        counted = [entry for entry in unlisted if entry.index < self._total]
        if counted and len(self.entries) + len(counted) == self._total:
            self.entries = sorted([*self.entries, *counted], key=lambda entry: entry.index)
            self._report(f"episodes {_some(counted)} are not listed, but total_episodes counts them and they have rows")
            return
        # Those at the end of a file that is read are told of when it is.
        in_use = set(map(self._stated_file, self.entries))
        if left_out := [entry for entry in unlisted if entry.index < last or entry.data_file not in in_use]:
            self._report(f"episodes {_some(left_out)} are not listed, so their rows are not read")

    def _report(self, text: str) -> None:
        self.problems.append(Problem(f"{self._description.episodes_name}: {text}", harmless=True))


def _some(entries: Sequence[EpisodeRow]) -> str:
    more = f" and {len(entries) - _MOST_NAMED} more" if len(entries) > _MOST_NAMED else ""
    return ", ".join(str(entry.index) for entry in entries[:_MOST_NAMED]) + more
