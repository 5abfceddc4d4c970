"""One writer for each dataset folder: a recorder, an edit, or a job that replaces the dataset."""

import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.storage.locks import exclusive_lock

RECORDER_FOLDER = ".rlds-logger"
"""Where the lock is, beside a recorder's journals. It exists only while it has something in it."""
_LOCK = "lock"


@contextlib.contextmanager
def writer_lock(root: Path) -> Iterator[None]:
    """Hold the lock that a recorder holds while it is open. Raises a `ConfigError` if another has it."""
    path = root / RECORDER_FOLDER / _LOCK
    with contextlib.ExitStack() as stack:
        stack.callback(_remove_if_empty, path.parent)  # once the lock is closed: NFS keeps an open file in its folder
        while True:
            path.parent.mkdir(exist_ok=True)
            try:
                stack.enter_context(exclusive_lock(path, wait=False))
                break
            except FileNotFoundError:  # the last holder removed the folder just now
                continue
            except BlockingIOError:
                raise ConfigError(
                    f"{root} is being written by a recorder or another command. Close that, or wait for it."
                ) from None
        stack.callback(path.unlink, missing_ok=True)
        yield


def is_being_written(root: Path) -> bool:
    """Whether someone holds the lock. It needs no write access."""
    try:
        with (root / RECORDER_FOLDER / _LOCK).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def unsaved_journals(root: Path) -> list[Path]:
    """What a recorder has yet to add to the dataset, whether it is still open or was killed."""
    return sorted(path for path in (root / RECORDER_FOLDER).glob("[!.]*") if path.name != _LOCK)


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
