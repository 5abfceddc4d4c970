"""`exclude`: the episodes that the loader, `convert` and `merge` leave out."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.text import warn
from rlds_bridge.formats.bad_list import listed_episodes
from rlds_bridge.formats.marks import MARKS_KEY, Mark, marks_of_each
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.storage.files import Location, PathLike, location, read_json

Exclusions: TypeAlias = PathLike | Sequence[PathLike] | Collection[int] | Mapping[str, Collection[int]]
"""A file that `verify` or the viewer wrote, several such, episodes of the training split, or episodes by split."""


def read_exclusions(given: Exclusions | None, readers: Sequence[DatasetReader]) -> list[frozenset[int]]:
    """For each dataset, the `excluded` of its `BadDataPolicy`. A file must be about at least one of them."""
    if given is None:
        return [frozenset()] * len(readers)
    paths: Any = given if isinstance(given, list | tuple) and given else [given]
    if not all(isinstance(path, str | os.PathLike | Location) for path in paths):
        return [_typed_numbers(given, reader) for reader in readers]
    by_file = [_read_file(location(path), readers) for path in paths]
    return [frozenset().union(*own) for own in zip(*by_file, strict=True)]


def _read_file(path: Location, readers: Sequence[DatasetReader]) -> list[set[int]]:
    if MARKS_KEY not in read_json(path):
        return listed_episodes(path, readers)
    found = marks_of_each(path, readers)
    if count := sum(not mark.bad and mark != Mark() for marks in found for mark in marks.values()):
        warn(f"{path} also corrects {count} episodes. Only `rlds-bridge edit --marks` applies that.", stacklevel=4)
    return [{number for number, mark in marks.items() if mark.bad} for marks in found]


def _typed_numbers(given: Any, reader: DatasetReader) -> frozenset[int]:
    by_split = given if isinstance(given, Mapping) else {None: given}
    if not all(isinstance(positions, Collection) for positions in by_split.values()):
        raise ConfigError(f"exclude is a file, a list of episodes, or such lists by split; found {given!r:.80}.")
    return frozenset(
        reader.number_of(position, split, "exclude") for split, positions in by_split.items() for position in positions
    )
