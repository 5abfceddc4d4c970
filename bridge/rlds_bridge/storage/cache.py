"""Where derived files go, so that data folders can stay read-only."""

import contextlib
import hashlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import filelock

from rlds_bridge.core.errors import ConfigError


def cache_folder(name: str) -> Path:
    """`name` under $RLDS_BRIDGE_CACHE, or else under the user's cache folder. Created if absent."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "rlds-bridge"
    folder = Path(os.environ.get("RLDS_BRIDGE_CACHE") or default).expanduser().absolute() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(
            f"The cache folder {folder} cannot be created ({error.strerror}). "
            "Set RLDS_BRIDGE_CACHE to a folder you can write to."
        ) from None
    return folder


def cache_entry(kind: str, name: str, key: object) -> Path:
    """The place for what is made from `key`, whose `repr` tells it from all others."""
    return cache_folder(kind) / f"{re.sub(r'[^A-Za-z0-9_]', '_', name)[:80]}-{digest(key)}"


def digest(key: object) -> str:
    return hashlib.sha256(ascii(key).encode()).hexdigest()[:24]


@contextlib.contextmanager
def building(target: Path, name: str) -> Iterator[None]:
    """Of several processes that want `target`, one at a time gets past this."""
    lock = filelock.FileLock(f"{target}.lock")  # the system releases it if its holder is killed
    try:
        lock.acquire(timeout=2)
    except filelock.Timeout:
        print(f"Waiting for another process to index {name!r}.", file=sys.stderr)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
