"""The list of bad episodes that `verify` writes, and that the loader, `convert` and `merge` leave out."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.storage.files import Location, PathLike, location, read_json
from rlds_bridge.storage.writing import write_json

_VERSION = 1

Exclusions: TypeAlias = PathLike | Collection[int] | Mapping[str, Collection[int]]
"""A file that `verify` wrote, episodes of the training split, or episodes by split."""


def write_exclusions(path: Path, bad: Mapping[DatasetReader, Collection[int]]) -> None:
    """Write the list. `bad` has each `EpisodeRef.number`, and the file has its split and position."""
    datasets = []
    for reader, numbers in bad.items():
        positions: dict[str, list[int]] = {split: [] for split in reader.splits}
        for episode in map(reader.episode, sorted(numbers)):
            positions[episode.split].append(episode.position)
        datasets.append(
            {"name": reader.name, "path": _full_path(reader), "total": reader.episode_count, "episodes": positions}
        )
    write_json(path, {"version": _VERSION, "datasets": datasets})


def read_exclusions(path: Exclusions | None, readers: Sequence[DatasetReader]) -> list[frozenset[int]]:
    """For each dataset, the `excluded` of its `BadDataPolicy`. A file must be about at least one of them."""
    if path is None:
        return [frozenset()] * len(readers)
    if not isinstance(path, str | os.PathLike | Location):
        return [_typed_numbers(path, reader) for reader in readers]
    content = read_json(location(path))
    version = content.get("version")
    if version != _VERSION:
        raise DataError(f"{path} has version {version!r}, and {_VERSION} is known. Write it with `verify`.")
    try:
        entries = content["datasets"]
        found = _positions_of_each(readers, entries)
        if all(positions is None for positions in found):
            listed = [entry["path"] for entry in entries]
            raise ConfigError(f"{path} is about {listed}, not {_full_path(readers[0])}. Verify that dataset.")
        return [_numbers(positions or {}, reader, path) for positions, reader in zip(found, readers, strict=True)]
    except (KeyError, TypeError, AttributeError) as error:
        raise DataError(f"{path} is not a list of bad episodes ({error!r}). Write it with `verify`.") from None


def _typed_numbers(given: Collection[int] | Mapping[str, Collection[int]], reader: DatasetReader) -> frozenset[int]:
    by_split = given if isinstance(given, Mapping) else {None: given}
    if not all(isinstance(positions, Collection) for positions in by_split.values()):
        raise ConfigError(f"exclude is a file, a list of episodes, or such lists by split; found {given!r:.80}.")
    return frozenset(
        reader.number_of(position, split, "exclude") for split, positions in by_split.items() for position in positions
    )


def _positions_of_each(
    readers: Sequence[DatasetReader], entries: Sequence[Mapping[str, Any]]
) -> list[Mapping[str, Sequence[int]] | None]:
    """Each dataset's entry is known by its path or, once the data has moved, by a name and size that only it has."""
    paths = [_full_path(reader) for reader in readers]
    names = [reader.name for reader in readers]
    moved = [entry for entry in entries if entry["path"] not in paths]
    found = []
    for reader, path in zip(readers, paths, strict=True):
        matches = [entry for entry in entries if entry["path"] == path]
        if not matches and names.count(reader.name) == 1:
            matches = [e for e in moved if e["name"] == reader.name and e["total"] == reader.episode_count]
        found.append(matches[0]["episodes"] if len(matches) == 1 else None)
    return found


def _full_path(reader: DatasetReader) -> str:
    return str(reader.path.resolve())


def _numbers(positions: Mapping[str, Sequence[int]], reader: DatasetReader, path: PathLike) -> frozenset[int]:
    numbers = set()
    for split, listed in positions.items():
        span = reader.spans.get(split, range(0))
        for position in listed:
            if type(position) is not int or not 0 <= position < len(span):
                raise ConfigError(
                    f"{path} lists episode {position!r} of {split!r}; {reader.path} has {len(span)}. Verify it again."
                )
            numbers.add(span[position])
    return frozenset(numbers)
