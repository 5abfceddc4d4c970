"""Naming what a dataset has beside its episodes, which a new dataset made from it will lack."""

from collections.abc import Collection, Sequence

from rlds_bridge.core.errors import BridgeError
from rlds_bridge.formats.marks import MARKS_NAME
from rlds_bridge.formats.provenance import DOWNLOAD_RECORD
from rlds_bridge.storage.files import Location, children

_OURS = (
    DOWNLOAD_RECORD,
    MARKS_NAME,
    "rlds_bridge_index",
    "rlds_bridge.json",
)  # they tell of the old dataset's files alone


def other_files(root: Location, known: Collection[str], folder: str = "") -> list[str]:
    """The paths within `root` of what one of its folders holds, less those that are `known`."""
    prefix = f"{folder}/" if folder else ""
    try:
        names = [child.name for child in children(root / folder if folder else root)]
    except (BridgeError, OSError):
        return [f"any other file in {prefix or 'its folder'} (which cannot be listed)"]
    return [prefix + name for name in names if name not in _OURS and prefix + name not in known]


def leftover_notes(root: Location, names: Sequence[str]) -> list[str]:
    """The note that names them, if there are any."""
    return [f"Left out of {root}: {', '.join(names)}."] if names else []
