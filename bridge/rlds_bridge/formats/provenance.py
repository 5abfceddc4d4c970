"""What our jobs record in a dataset's folder of how they made it, and what follows from that for its readers."""

import contextlib
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

from rlds_bridge.core.errors import DataChangedError, DataError
from rlds_bridge.storage.files import Location, read_json, status, subfolders
from rlds_bridge.storage.writing import write_json

PROVENANCE = "meta/rlds_bridge.json"
"""The file in which `convert`, `link` and `merge` record how a dataset was made."""
DOWNLOAD_RECORD = "download.json"
"""The file in which `download` does."""
COLOUR_ORDER = "colour_order"  # a key of both
EDITED_IDS = "edited_ids"
"""The key, in the provenance, of the id that each changed episode has now, by those that it had before."""
UNFINISHED = ".partial"
"""What follows a dataset's name in that of the folder where it is being made."""
_VERSION = 1
_VERSION_FOLDER = re.compile(r"\d+\.\d+\.\d+")

ColourOrder: TypeAlias = dict[str, Literal["rgb", "bgr"]]
"""By key, how the cameras that were published as BGR are stored now."""


@dataclass(frozen=True, kw_only=True)
class DownloadRecord:
    """The content of download.json."""

    command: str
    """The command that makes this dataset, or completes it."""
    source: str
    content: str
    """A digest of the source's metadata and of its files' sizes. It is the same for every mirror."""
    episodes: int | None
    resize: int | None
    checksums: str | None = None
    """A digest of the checksums that the source lists, if it lists any. It tells files of equal size apart."""
    changes: list[str] = field(default_factory=list)
    """Sentences on how the dataset differs from its source."""
    colour_order: ColourOrder = field(default_factory=dict)
    files: dict[str, int] = field(default_factory=dict)
    """The size of each file that the download wrote. No other is ever deleted."""

    def write(self, folder: Path) -> None:
        write_json(folder / DOWNLOAD_RECORD, {"version": _VERSION, **asdict(self)})


def read_download_record(folder: Location) -> DownloadRecord | None:
    """A folder's download.json, or None if it has none of ours."""
    path = folder / DOWNLOAD_RECORD
    content = read_json(path) if path.exists() else {}
    if not str(content.get("command")).startswith("rlds-bridge download "):
        return None
    if (version := content.pop("version", None)) != _VERSION:
        raise DataError(f"{path} has version {version!r}, and {_VERSION} is known. Upgrade rlds-bridge.")
    try:
        return DownloadRecord(**content)
    except TypeError as error:
        raise DataError(f"{path} is not the record of a download ({error}). Restore it.") from None


def write_provenance(folder: Path, content: Mapping[str, Any]) -> None:
    """Keep with a dataset how it was made."""
    (folder / PROVENANCE).parent.mkdir(exist_ok=True)
    write_json(folder / PROVENANCE, {"version": _VERSION, **content})


def recorded_colour_order(folder: Location) -> ColourOrder:
    """What the job that wrote this dataset knew of its cameras. Empty for a copy that others made."""
    order: Any
    if record := read_download_record(folder):
        order = record.colour_order
    else:
        path = folder / PROVENANCE
        order = read_json(path).get(COLOUR_ORDER, {}) if path.exists() else {}
    if not isinstance(order, dict) or any(value not in ("rgb", "bgr") for value in order.values()):
        raise DataError(f"{folder}: {COLOUR_ORDER!r} needs 'rgb' or 'bgr' for each key; found {order!r:.200}. Fix it.")
    return order


def edited_ids(folder: Location) -> dict[str, str]:
    """What a dataset's provenance has under `EDITED_IDS`."""
    ids = read_json(folder / PROVENANCE).get(EDITED_IDS) if status(folder / PROVENANCE) else None
    return ids if isinstance(ids, dict) else {}


def named_folder(root: Location) -> Location:
    """The folder that has a dataset's name: `root`, or the one above if `root` is a version's."""
    return root.parent if _VERSION_FOLDER.fullmatch(root.name) else root


def unfinished_download(folder: Location) -> DataError | None:
    """For a path that is no dataset, the error to raise if a download to it was interrupted."""
    if not isinstance(folder, Path) or not folder.name:
        return None
    for staging in [folder, folder.with_name(folder.name + UNFINISHED), *subfolders(folder)]:
        if staging.name.endswith(UNFINISHED) and (record := read_download_record(staging)):
            return DataError(f"{folder} is a partial download. `{record.command}` completes it.")
    return None


@contextlib.contextmanager
def naming_partial_download(root: Location, *, is_repository: bool = False) -> Iterator[None]:
    """Around a check that a dataset's files are there: add to its error the command that fetches them.

    Args:
        root: The dataset's folder.
        is_repository: Whether its format is published as Hub repositories, which are named by two folders.
    """
    try:
        yield
    except DataChangedError:
        raise
    except DataError as error:
        if not isinstance(root, Path):
            raise
        raise type(error)(f"{error} {_completion(root, is_repository)}") from None


def _completion(root: Path, is_repository: bool) -> str:
    if record := read_download_record(root):
        return f"This is a partial download: `{record.command}` completes it."
    folder = named_folder(root)
    if is_repository:
        arguments = [f"{root.parent.name}/{root.name}", str(root.parent.parent)]
    else:
        arguments = [folder.name if folder == root else f"{folder.name}:{root.name}", str(folder.parent)]
    return (
        f"If this is a partial download or copy, `rlds-bridge download {shlex.join(arguments)}` completes it, "
        "with --from ROOT for a dataset that is not public."
    )
