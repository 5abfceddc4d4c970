"""The known formats: opening a dataset by its path, and finding a writer by its format's name."""

import importlib
import pkgutil
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rlds_bridge.core.errors import ConfigError, DataError, did_you_mean, listing
from rlds_bridge.core.text import warn
from rlds_bridge.formats.editor import Editor
from rlds_bridge.formats.policy import BadDataPolicy
from rlds_bridge.formats.provenance import unfinished_download
from rlds_bridge.formats.reader import DatasetReader, ReadOptions
from rlds_bridge.formats.rlds.reader import newest_version
from rlds_bridge.formats.vocabulary import Translation
from rlds_bridge.formats.writer import Encoder
from rlds_bridge.storage.files import Location, PathLike, children, location, subfolders, why_not_on_hub, with_witness
from rlds_bridge.storage.replacement import settle_if_interrupted

_SEARCH_DEPTH = 3


class Format(NamedTuple):
    """One line of the registry."""

    marker: str
    """The file that makes a folder a dataset of this format."""
    module: str
    """The module whose `open_reader(root, options)` gives a `DatasetReader`. It is imported on first use."""
    encoder: str | None = None
    """Its subclass of `Encoder`, as "module:Class". Without one, the format is only read."""
    versions: tuple[str, ...] = ()
    """The versions that can be written, if there are several. The first is the default."""
    editor: str | None = None
    """Its subclass of `Editor`, as "module:Class". Without one, the format cannot be edited."""
    suffixes: tuple[str, ...] = ()
    """For a format without a marker, how its files' names end. A local one, or a folder of them, is a dataset."""


FORMATS = {
    "rlds": Format(
        "dataset_info.json",
        "rlds_bridge.formats.rlds.reader",
        "rlds_bridge.formats.rlds.encoder:RldsEncoder",
        editor="rlds_bridge.formats.rlds.editor:RldsEditor",
    ),
    "lerobot": Format(
        "meta/info.json",
        "rlds_bridge.formats.lerobot.reader",
        "rlds_bridge.formats.lerobot.encoder:LeRobotEncoder",
        versions=("v3.0", "v2.1"),
        editor="rlds_bridge.formats.lerobot.editor:LeRobotEditor",
    ),
    "hdf5": Format("", "rlds_bridge.formats.hdf5.reader", suffixes=(".hdf5", ".h5")),
}
"""By family, which is a format's name without a version. By default a conversion is to the first other one."""


class NoSuchFolder(DataError):
    """A path that leads nowhere. `known` is a sentence that lists what is beside it."""

    def __init__(self, fault: str, known: str = "") -> None:
        super().__init__(f"{fault} {known}".strip())
        self.fault = fault
        self.known = known


def open_reader(path: PathLike | Location, options: ReadOptions = ReadOptions()) -> DatasetReader:  # noqa: B008
    """The dataset at `path`, or its newest version. What is wrong in its metadata is in `.problems`."""
    root, format = _locate(path)
    reader: DatasetReader = importlib.import_module(format.module).open_reader(root, options)
    if reader.unrecovered:
        warn(reader.unrecovered, stacklevel=4)
    return reader


def find_root(path: PathLike) -> Location:
    """The folder of the dataset at `path`, or of its newest version. It is not opened."""
    return _locate(path)[0]


def open_checked(
    path: PathLike | Location, skip_bad: bool = False, episodes: Sequence[int] | None = None, bgr: bool | None = None
) -> DatasetReader:
    """`open_reader`, but problems in the metadata raise, or with `skip_bad` warn."""
    reader = open_reader(path, ReadOptions(skip_bad, episodes, bgr))
    BadDataPolicy(skip_bad).check_metadata(reader)
    if episodes is None:
        reader.prefetch_stats()
    return reader


def open_all(paths: Iterable[tuple[PathLike | Location, bool]], bgr: bool | None = None) -> list[DatasetReader]:
    """`open_checked` for each (path, skip_bad). One error names every fault, before hours go into the first."""
    readers = []
    errors = []
    for path, skip_bad in paths:
        try:
            readers.append(open_checked(path, skip_bad, bgr=bgr))
        except DataError as error:
            errors.append(error)
    if len(errors) == 1:
        raise errors[0]
    if errors:
        faults = [error.fault if isinstance(error, NoSuchFolder) else str(error) for error in errors]
        listings = dict.fromkeys(error.known for error in errors if isinstance(error, NoSuchFolder))
        raise DataError("\n".join([*faults, *listings]))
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
        if is_dataset(child) and not _is_only_weights(child):
            found.append(child)
        else:
            found += datasets_under(child, depth - 1)
    return found


def family_at(root: Location) -> str:
    """The family of the dataset that a reader has as its `path`."""
    return next(
        family for family, format in FORMATS.items() if _has_marker(root, format) or _has_files(root, format.suffixes)
    )


def writable_formats() -> dict[str, str]:
    """The names that `format=` takes, such as "lerobot-v2.1", each with its family."""
    names: dict[str, str] = {}
    for family, format in FORMATS.items():
        if format.encoder:
            names |= {f"{family}-{version}": family for version in format.versions} or {family: family}
    return names


def encoder_of(family: str) -> type[Encoder[Any]]:
    """The class that writes a family's datasets. It is imported on first use."""
    encoder = FORMATS[family].encoder
    if encoder is None:
        raise ConfigError(f"{family} datasets can only be read. Convert them to another format first.")
    return pkgutil.resolve_name(encoder)


def editor_of(family: str) -> type[Editor]:
    """The class that edits a family's datasets. It is imported on first use."""
    editor = FORMATS[family].editor
    if editor is None:
        raise ConfigError(f"{family} datasets cannot be edited. Convert them to another format first.")
    return pkgutil.resolve_name(editor)


def translate(reader: DatasetReader) -> Translation:
    """How a dataset's steps read in the common vocabulary."""
    family = family_at(reader.path)
    return encoder_of(family).translate(reader) if FORMATS[family].encoder else Translation.identity(reader)


def _is_only_weights(folder: Location) -> bool:
    """Whether nothing but a model's checkpoint, such as model.h5, makes a folder look like a dataset."""
    names = [child.name for child in children(folder)] if isinstance(folder, Path) else []
    has_marker = any(_has_marker(folder, format) for format in FORMATS.values()) if names else True
    return not has_marker and any(name.endswith(".h5") and not re.search(r"\d\.h5$", name) for name in names)


def _locate(path: PathLike | Location) -> tuple[Location, Format]:
    given = location(path)
    found = _find(given)
    if found is None and isinstance(given, Path):  # a command may have been killed as it moved the dataset's files
        for folder in (given, *subfolders(given)):
            settle_if_interrupted(Path(str(folder)))
        found = _find(given)
    if found is None:
        raise _why_not(given)
    return found


def _find(folder: Location) -> tuple[Location, Format] | None:
    for format in FORMATS.values():
        marker = folder / format.marker  # a remote one remembers the answer, and so can be a witness
        if format.marker and marker.exists():
            return with_witness(folder, marker), format
    if (version := newest_version(folder)) is not None:
        return _find(version)
    for format in FORMATS.values():
        if _has_files(folder, format.suffixes) and not datasets_under(folder, 1):
            return folder, format
    return None


def _has_marker(folder: Location, format: Format) -> bool:
    return bool(format.marker) and (folder / format.marker).exists()


def _has_files(path: Location, suffixes: tuple[str, ...]) -> bool:
    if not (suffixes and isinstance(path, Path)):
        return False
    return any(file.name.endswith(suffixes) for file in ([path] if path.is_file() else children(path)))


def _why_not(folder: Location) -> DataError:
    if error := unfinished_download(folder):
        return error
    markers = " or ".join(format.marker for format in FORMATS.values() if format.marker)
    if found := datasets_under(folder, 2):
        names = ", ".join(map(str, found[:100]))
        return DataError(f"{folder} is not a dataset, but holds some. Name one of: {names}.")
    nearby = [path.name for path in subfolders(folder.parent)]
    if folder.name in nearby or folder.parent == folder:
        return DataError(
            f"{folder} is not a dataset: it has no {markers}, no version folder and no HDF5 file. "
            "Give the folder that has one, "
            "or if a recorder was killed here, run `rlds-logger recover`."
        )
    if folder.exists():
        return DataError(f"{folder} is a file. Give the dataset's folder, which has {markers}.")
    fault = f"{folder} is not a folder. {did_you_mean(folder.name, nearby)}".strip()
    return NoSuchFolder(fault, f"{listing(nearby[:200])} {why_not_on_hub(folder)}".strip())
