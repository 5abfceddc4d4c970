"""The list of bad episodes that `verify` writes, and that the loader, `convert` and `merge` leave out."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.storage.files import PathLike, location, read_json
from rlds_bridge.storage.writing import write_json

_VERSION = 1


def write_exclusions(path: Path, bad: Mapping[DatasetReader, Collection[int]]) -> None:
    """`bad` numbers episodes through the whole dataset. The file numbers them within their splits."""
    datasets = []
    for folder, numbers in bad.items():
        episodes = {
            split: [n - span.start for n in sorted(numbers) if n in span] for split, span in folder.spans.items()
        }
        datasets.append({**_identity(folder), "episodes": episodes})
    write_json(path, {"version": _VERSION, "datasets": datasets})


def read_exclusions(path: PathLike | None, folders: Sequence[DatasetReader]) -> list[frozenset[int]]:
    """Each folder's bad episodes. An entry is known by its path or, once the data has moved, by name and size."""
    if path is None:
        return [frozenset()] * len(folders)
    content = read_json(location(path))
    if content.get("version") != _VERSION:
        raise DataError(
            f"{path} has version {content.get('version')!r}, and {_VERSION} is known. Write it with `verify`."
        )
    try:
        entries = content["datasets"]
        own = [_identity(folder) for folder in folders]
        elsewhere = [entry for entry in entries if entry["path"] not in {about["path"] for about in own}]
        found = []
        for about in own:
            matches = [entry for entry in entries if entry["path"] == about["path"]]
            if not matches and [other["name"] for other in own].count(about["name"]) == 1:
                matches = [e for e in elsewhere if (e["name"], e["total"]) == (about["name"], about["total"])]
            found.append(matches[0]["episodes"] if len(matches) == 1 else None)
        if found.count(None) >= len(found):
            raise ConfigError(
                f"{path} is about {[entry['path'] for entry in entries]}, not {own[0]['path']}. Verify that dataset."
            )
        return [_numbers(episodes or {}, folder, path) for episodes, folder in zip(found, folders, strict=True)]
    except (KeyError, TypeError, AttributeError) as error:
        raise DataError(f"{path} is not a list of bad episodes ({error!r}). Write it with `verify`.") from None


def _identity(folder: DatasetReader) -> dict[str, object]:
    return {"name": folder.name, "path": str(folder.path.resolve()), "total": folder.episode_count}


def _numbers(episodes: Mapping[str, Sequence[int]], folder: DatasetReader, path: PathLike) -> frozenset[int]:
    numbers = set()
    for split, listed in episodes.items():
        span = folder.spans.get(split, range(0))
        for number in listed:
            if type(number) is not int or not 0 <= number < len(span):
                raise ConfigError(
                    f"{path} lists episode {number!r} of {split!r}; {folder.path} has {len(span)}. Verify it again."
                )
            numbers.add(span[number])
    return frozenset(numbers)
