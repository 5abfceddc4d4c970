"""Where derived files go, so that data folders can stay read-only."""

import hashlib
import json
import os
from pathlib import Path

from rlds_bridge.core.errors import ConfigError


def cache_folder(name: str) -> Path:
    """The folder `name` under $RLDS_BRIDGE_CACHE, or else under the user's cache folder. Created if absent."""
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


def digest(key: object) -> str:
    """A short hash of JSON values. No name of a class enters it, so renaming one never changes it."""
    return hashlib.sha256(json.dumps(key, default=str).encode()).hexdigest()[:24]
