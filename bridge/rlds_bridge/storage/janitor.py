"""Removing a folder once this process has ended, however it ends."""

import subprocess
from pathlib import Path

# `read` also returns when the pipe has no holder left. A replaced dataset is kept if nothing took its place.
_SCRIPT = 'read _; [ -e "$1/replaced" ] && [ ! -e "$2" ] || rm -rf "$1"'


class Janitor:
    """`lock` is a descriptor that stays open until the folder is gone."""

    def __init__(self, folder: Path, target: Path | None = None, lock: int | None = None) -> None:
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, "rlds-bridge-janitor", folder, target or folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[] if lock is None else [lock],
            start_new_session=True,  # out of reach of what kills this process's group
        )

    def sweep(self) -> None:
        """Do it now."""
        self._process.communicate(b"\n")
