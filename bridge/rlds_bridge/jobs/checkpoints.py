"""A unit's results as a file, from which a job resumes. It is a ZIP, for its checksums, and holds no pickle."""

import io
import json
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rlds_bridge.core.errors import BridgeError
from rlds_bridge.formats.policy import Cause, Skipped
from rlds_bridge.jobs.change import Result

VERSION = 3
"""Raise it when a checkpoint's layout changes, or what an encoder puts in one. Older ones are then never read."""
_INDEX = "results.json"


def pack(results: Iterable[Result | Skipped]) -> bytes:
    """The bytes of a checkpoint."""
    buffer = io.BytesIO()
    entries = []
    with zipfile.ZipFile(buffer, "w") as archive:
        for result in results:
            if isinstance(result, Skipped):
                entries.append({"cause": result.cause.value, "reason": result.reason})
            else:
                entries.append(result._replace(value=_store(archive, result.value))._asdict())
        archive.writestr(_INDEX, json.dumps(entries))
    return buffer.getvalue()


def read(path: Path) -> Iterator[Result | Skipped]:
    """The results in a checkpoint, one at a time. A damaged one is removed, so that the next run makes it again."""
    try:
        with zipfile.ZipFile(path) as archive:
            for entry in json.loads(archive.read(_INDEX)):
                if "cause" in entry:
                    yield Skipped(Cause(entry["cause"]), entry["reason"])
                else:
                    yield Result(_load(archive, entry["value"]), entry["steps"], entry["trimmed"], entry["id"])
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        path.unlink()
        raise BridgeError(f"{path} was damaged ({error}), and is now removed. Run the same command again.") from None


def _store(archive: zipfile.ZipFile, value: object) -> object:
    """`value` as JSON, with its arrays and bytes put in the archive. Each JSON object says what it stands for."""
    if isinstance(value, dict):
        return {"dict": {key: _store(archive, item) for key, item in value.items()}}
    if isinstance(value, list):
        return [_store(archive, item) for item in value]
    if not isinstance(value, bytes | np.ndarray):
        return value
    name = str(len(archive.infolist()))
    if isinstance(value, bytes):
        archive.writestr(name, value)
        return {"bytes": name}
    with archive.open(name, "w", force_zip64=True) as file:
        np.save(file, value, allow_pickle=False)
    return {"array": name}


def _load(archive: zipfile.ZipFile, stored: Any) -> object:
    """The inverse of `_store`."""
    if isinstance(stored, list):
        return [_load(archive, item) for item in stored]
    if not isinstance(stored, dict):
        return stored
    if "dict" in stored:
        return {key: _load(archive, item) for key, item in stored["dict"].items()}
    if "bytes" in stored:
        return archive.read(stored["bytes"])
    return np.load(io.BytesIO(archive.read(stored["array"])))
