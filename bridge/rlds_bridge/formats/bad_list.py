"""The list of bad episodes that `verify` writes, and that people may add to."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.formats import registry
from rlds_bridge.formats.history import last_change
from rlds_bridge.formats.identity import Identities, ListedAs
from rlds_bridge.formats.marks import warn_of_lost
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.storage.files import Location, location, read_json
from rlds_bridge.storage.writing import write_json

_VERSION = 2  # the first had no ids
_Entry: TypeAlias = dict[str, Any]
"""What the list says of one dataset."""


def read_entries(path: Location) -> list[_Entry]:
    """The file's entry for each dataset."""
    content = read_json(path)
    entries = content.get("datasets")
    if not isinstance(entries, list) or not all(map(_is_entry, entries)):
        raise DataError(
            f"{path} is not a list of bad episodes: it needs 'datasets', each with a 'name', a 'path', and 'episodes' "
            "by split. Write it with `verify`, under another name."
        )
    if (version := content.get("version")) not in (1, _VERSION):
        raise DataError(f"{path} has version {version!r}, and 1 and {_VERSION} are known. Write it with `verify`.")
    return entries


def listed_episodes(path: Location, readers: Sequence[DatasetReader]) -> list[set[int]]:
    """For each dataset, the numbers of its listed episodes. The file must be about at least one of them."""
    entries = read_entries(path)
    paths = [_full_path(reader) for reader in readers]
    names = [reader.name for reader in readers]
    elsewhere = [entry for entry in entries if entry["path"] not in paths]
    identities = {reader: Identities(reader) for reader in readers}
    own = {}
    # An entry is a dataset's by its path or, once that has moved, by its name and its content.
    for reader, full_path in zip(readers, paths, strict=True):
        namesakes = [entry for entry in elsewhere if entry["name"] == reader.name]
        if names.count(reader.name) > 1:  # then only ids can tell which it is
            namesakes = [entry for entry in namesakes if "ids" in entry]
        own[reader] = [entry for entry in entries if entry["path"] == full_path] or [
            entry for entry in namesakes if _is_about(entry, reader, identities[reader])
        ]
    if not any(own.values()):  # it may have been renamed or merged, which only reading every id can show
        known = [entry for entry in entries if "ids" in entry]
        own = {reader: [e for e in known if _is_about(e, reader, identities[reader])] for reader in readers}
    if not any(own.values()):
        listed = [entry["path"] for entry in entries]
        raise ConfigError(f"{path} is about {listed}, not {paths[0]}. Verify that dataset.")
    return [_numbers(own[reader], reader, identities[reader], path) for reader in readers]


def write_bad_list(path: Path, bad: Mapping[DatasetReader, Collection[int]]) -> None:
    """List these episodes, by `EpisodeRef.number`, beside all that people have added to the file."""
    content = read_json(path) if path.exists() else {}
    entries = read_entries(path) if path.exists() else []
    for reader, numbers in bad.items():
        identities = Identities(reader)
        own = [entry for entry in entries if entry["path"] == _full_path(reader)]
        added = _numbers([_added_by_hand(entry) for entry in own], reader, identities, path)
        entries = [entry for entry in entries if entry not in own]
        entries.append(
            {key: value for entry in own for key, value in entry.items()}
            | {
                "name": reader.name,
                "path": _full_path(reader),
                "total": reader.episode_count,
                "episodes": _positions(reader, {*numbers, *added}),
                "found": _positions(reader, set(numbers) - added),
                "ids": {split: identities.all[span.start : span.stop] for split, span in reader.spans.items()},
            }
        )
    write_json(path, {**content, "version": _VERSION, "datasets": entries})


def _is_entry(entry: object) -> bool:
    if not (isinstance(entry, dict) and isinstance(entry.get("path"), str) and {"name", "episodes"} <= entry.keys()):
        return False
    groups = [entry.get(key, {}) for key in ("episodes", "found", "ids")]
    return all(isinstance(group, dict) and all(isinstance(own, list) for own in group.values()) for group in groups)


def _full_path(reader: DatasetReader) -> str:
    return str(reader.path.resolve())


def _positions(reader: DatasetReader, numbers: Collection[int]) -> dict[str, list[int]]:
    return {split: [n - span.start for n in sorted(numbers) if n in span] for split, span in reader.spans.items()}


def _added_by_hand(entry: _Entry) -> _Entry:
    found = entry.get("found", {})
    added = {split: [at for at in own if at not in found.get(split, ())] for split, own in entry["episodes"].items()}
    return {**entry, "episodes": added}


def _is_about(entry: _Entry, reader: DatasetReader, identities: Identities) -> bool:
    """Whether an entry for another path is about this dataset, which was then moved, copied or made from that."""
    if "ids" in entry:
        ids = (ListedAs(split, at, id) for split, own in entry["ids"].items() for at, id in enumerate(own))
        return any(identities.find(listed) is not None for listed in ids if isinstance(listed.id, str))
    if entry.get("total") != reader.episode_count:
        return False
    if "://" in entry["path"] or not registry.is_dataset(location(entry["path"])):
        return True
    return Identities(registry.open_reader(entry["path"])).all == identities.all


def _numbers(entries: Sequence[_Entry], reader: DatasetReader, identities: Identities, path: Location) -> set[int]:
    numbers = set()
    lost = set()
    for entry in entries:
        for split, positions in entry["episodes"].items():
            ids = entry["ids"].get(split, []) if "ids" in entry else None
            span = reader.spans.get(split, range(0))
            count = len(span if ids is None else ids)
            for position in positions:
                if type(position) is not int or not 0 <= position < count:
                    raise ConfigError(
                        f"{path} lists episode {position!r} of {split!r}; {reader.path} "
                        f"{'has' if ids is None else 'then had'} {count}. Remove it, and verify the dataset again."
                    )
                if ids is None:
                    _check_not_edited(reader, path)
                    numbers.add(span[position])
                    continue
                listed = ListedAs(split, position, ids[position] and str(ids[position]))
                if (number := identities.find(listed)) is None:
                    lost.add(listed)
                else:
                    numbers.add(number)
    warn_of_lost(path, lost)
    return numbers


def _check_not_edited(reader: DatasetReader, path: Location) -> None:
    if isinstance(path, Path) and isinstance(reader.path, Path) and last_change(reader.path) > path.stat().st_mtime:
        raise ConfigError(
            f"{path} knows its episodes only by their numbers, and {reader.path} has been edited since it was saved. "
            "Write a new list with `verify --bad-list`, under another name."
        )
