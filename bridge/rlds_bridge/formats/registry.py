"""The known formats, and opening a dataset by its path."""

import importlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rlds_bridge.core.errors import DataError, choices
from rlds_bridge.formats.policy import BadDataPolicy
from rlds_bridge.formats.reader import DatasetReader, ReadOptions
from rlds_bridge.formats.rlds.reader import newest_version
from rlds_bridge.storage.files import Location, PathLike, location, subfolders

_SEARCH_DEPTH = 3


class Format(NamedTuple):
    """One line of the registry."""

    marker: str
    """The file that makes a folder a dataset of this format."""
    module: str
    """The module whose `open_reader(root, options)` gives a `DatasetReader`. It is imported on first use."""


FORMATS = {
    "rlds": Format("dataset_info.json", "rlds_bridge.formats.rlds.reader"),
    "lerobot": Format("meta/info.json", "rlds_bridge.formats.lerobot.reader"),
}


class NoSuchFolder(DataError):
    """A path that leads nowhere. `suggestion` lists what is beside it."""

    def __init__(self, fault: str, suggestion: str = "") -> None:
        super().__init__(f"{fault} {suggestion}".strip())
        self.fault = fault
        self.suggestion = suggestion


def open_reader(path: PathLike | Location, options: ReadOptions = ReadOptions()) -> DatasetReader:  # noqa: B008
    """The dataset at `path`, or its newest version. What is wrong in its metadata is in `.problems`."""
    given = location(path)
    found = _find(given)
    if found is None:
        raise _why_not(given)
    root, format = found
    return importlib.import_module(format.module).open_reader(root, options)


def open_checked(
    path: PathLike | Location, skip_bad: bool = False, episodes: Sequence[int] | None = None
) -> DatasetReader:
    """`open_reader`, but problems in the metadata raise, or with `skip_bad` warn."""
    reader = open_reader(path, ReadOptions(skip_bad, episodes))
    BadDataPolicy(skip_bad).check_metadata(reader)
    if episodes is None:
        reader.prefetch_stats()
    return reader


def open_all(paths: Iterable[tuple[PathLike | Location, bool]]) -> list[DatasetReader]:
    """`open_checked` for each (path, skip_bad). One error names every fault, before hours go into the first."""
    readers = []
    errors = []
    for path, skip_bad in paths:
        try:
            readers.append(open_checked(path, skip_bad))
        except DataError as error:
            errors.append(error)
    if len(errors) == 1:
        raise errors[0]
    if errors:
        faults = [error.fault if isinstance(error, NoSuchFolder) else str(error) for error in errors]
        suggestions = dict.fromkeys(error.suggestion for error in errors if isinstance(error, NoSuchFolder))
        raise DataError("\n".join([*faults, *suggestions]))
    return readers


def is_dataset(folder: Location) -> bool:
    """Whether `open_reader` would know the folder's format."""
    return _find(folder) is not None


def datasets_under(parent: Location, depth: int = _SEARCH_DEPTH) -> list[Location]:
    """The datasets up to `depth` folders below `parent`, without unfinished ones."""
    found = []
    for child in subfolders(parent) if depth else ():
        if child.name.endswith(".partial"):
            continue
        if is_dataset(child):
            found.append(child)
        else:
            found += datasets_under(child, depth - 1)
    return found


def _find(folder: Location) -> tuple[Location, Format] | None:
    for format in FORMATS.values():
        if (folder / format.marker).exists():
            return folder, format
    version = newest_version(folder)
    return None if version is None else _find(version)


def _why_not(folder: Location) -> DataError:
    markers = " or ".join(format.marker for format in FORMATS.values())
    if children := datasets_under(folder, 2):
        names = ", ".join(map(str, children[:100]))
        return DataError(f"{folder} is not a dataset, but holds some. Name one of: {names}.")
    nearby = [path.name for path in subfolders(folder.parent)]
    if folder.name in nearby:
        return DataError(
            f"{folder} is not a dataset: it has no {markers}, and no version folder. Give the folder that has one, "
            "or if a recorder was killed here, run `rlds-logger recover`."
        )
    if folder.exists():
        return DataError(f"{folder} is a file. Give the dataset's folder, which has {markers}.")
    return NoSuchFolder(f"{folder} is not a folder.", choices(folder.name, nearby[:200]))
