"""Opening an HDF5 file, and finding the episodes in it."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from rlds_bridge.core.errors import BridgeError, ConfigError, DataError
from rlds_bridge.storage.pinned import PinnedFile

_NUMBERED = re.compile(r"\D*\d+")


@contextlib.contextmanager
def open_file(file: PinnedFile) -> Iterator[Any]:
    """The `h5py.File`. What goes wrong while it is open is a `DataError`. Opening for each use is safe across forks."""
    try:
        import h5py
    except ImportError:
        raise ConfigError(
            f"{file} is HDF5, which needs h5py. Install the extra 'hdf5', or `pip install h5py`."
        ) from None
    file.check_present()
    with file.unchanged():
        try:
            with h5py.File(file.path, "r", locking=False) as opened:
                yield opened
        except BridgeError:
            raise
        except (OSError, KeyError, RuntimeError, ValueError, TypeError) as error:
            raise DataError(f"{file} is not a whole HDF5 file ({error}). Restore it, or move it away.") from None


def is_group(node: object) -> bool:
    return hasattr(node, "keys")


def episode_groups(opened: Any) -> list[str] | None:
    """The paths of a file's episodes, as in `data/demo_0`, in the order of their numbers. None if it is one itself."""
    for parent in ("data", "/"):
        group = opened.get(parent)
        if not is_group(group):
            continue
        names = [name for name in group if _NUMBERED.fullmatch(name) and is_group(group.get(name))]
        others = set(group).difference(names, ["mask"])
        if (names and (parent == "data" or not others)) or (parent == "data" and "env_args" in group.attrs):
            return [f"{parent.strip('/')}/{name}" for name in sorted(names, key=natural_order)]
    return None


def natural_order(name: str) -> list[int | str]:
    """A sorting key by which episode_2 comes before episode_10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", name))]
