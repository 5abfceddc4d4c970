"""Opening a dataset by its path, whichever format it has."""

from collections.abc import Iterable, Sequence

from rlds_bridge.core.errors import DataError, choices
from rlds_bridge.formats.episodes import EpisodeSequence
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.formats.rlds.reader import INFO_NAME, newest_version, open_rlds
from rlds_bridge.storage.files import Location, PathLike, location, subfolders

_LEROBOT_INFO = "meta/info.json"
_DEEPEST = 3


def open_dataset(path: PathLike, split: str = "train", *, skip_bad: bool = False) -> EpisodeSequence:
    """A sequence of `Episode`, which also has `.name`, `.schema` and `.skipped`.

    `path` is the folder or URL of an RLDS or LeRobot dataset. `split` is a TFDS expression such as
    "train[:95%]", "train+val" or "all". A missing file is refused here and a damaged episode when it is
    read, with a `DataError`. `skip_bad` instead reads everything now and leaves out what is damaged.
    """
    return EpisodeSequence(open_folder(path, skip_bad), split, skip_bad)


def open_folder(
    path: PathLike | Location, lenient: bool = False, wanted: Sequence[int] | None = None, *, surveying: bool = False
) -> DatasetReader:
    given = location(path)
    if (root := _root(given)) is None:
        raise DataError(_why_not(given))
    if (root / INFO_NAME).exists():
        return open_rlds(root)
    from rlds_bridge.formats.lerobot.reader import open_lerobot  # Arrow is slow to import

    return open_lerobot(root, lenient, wanted, surveying=surveying)


def open_quietly(path: PathLike | Location) -> DatasetReader:
    """For looking at a dataset: what is wrong in LeRobot's metadata is in `.faults`, and stops nothing."""
    return open_folder(path, surveying=True)


def open_folders(paths: Iterable[tuple[PathLike | Location, bool]]) -> list[DatasetReader]:
    """Every folder, lenient or not, or every reason why not, before hours go into indexing the first."""
    folders = []
    faults = []
    for path, lenient in paths:
        try:
            folders.append(open_folder(path, lenient))
        except DataError as error:
            faults.append(str(error))
    if faults:
        # What is on disk instead is listed once.
        heads = [fault.partition(" Known: ") for fault in faults]
        known = dict.fromkeys(f"Known: {names}" for _, _, names in heads if names)
        raise DataError(faults[0] if len(faults) == 1 else "\n".join([*(head for head, _, _ in heads), *known]))
    return folders


def is_dataset(folder: Location) -> bool:
    return _root(folder) is not None


def datasets_under(parent: Location, depth: int = _DEEPEST) -> list[Location]:
    found = []
    for child in subfolders(parent) if depth else ():
        if not child.name.endswith(".partial"):
            found += [child] if is_dataset(child) else datasets_under(child, depth - 1)
    return found


def _root(folder: Location) -> Location | None:
    if (folder / INFO_NAME).exists() or (folder / _LEROBOT_INFO).exists():
        return folder
    return newest_version(folder)


def _why_not(folder: Location) -> str:
    if children := datasets_under(folder, 2):
        return f"{folder} is not a dataset, but holds some. Name one of: {', '.join(map(str, children[:100]))}."
    if folder.name in (nearby := [path.name for path in subfolders(folder.parent)]):
        cure = "Give the folder that has one, or if a recorder was killed here, run `rlds-logger recover`."
        return f"{folder} is not a dataset: it has no {INFO_NAME}, {_LEROBOT_INFO} or version folder. {cure}"
    if folder.exists():
        return f"{folder} is a file. Give the dataset's folder, which has {INFO_NAME} or {_LEROBOT_INFO}."
    return f"{folder} is not a folder. {choices(folder.name, nearby[:200])}"
