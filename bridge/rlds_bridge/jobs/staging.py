"""DST.partial: where a new dataset lives until it is whole, and from where a job resumes.

lock             held by the job that is at work
conversion.json  the key of that job, or null if it cannot be resumed
units/N.zip      the checkpoint of each finished unit
draft/           the new dataset
replaced/        the old dataset, from just before the draft takes its place until it is deleted
"""

import contextlib
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.text import warn
from rlds_bridge.formats import registry
from rlds_bridge.formats.provenance import PROVENANCE
from rlds_bridge.index.fingerprint import Fingerprint
from rlds_bridge.jobs.job import Job
from rlds_bridge.jobs.sources import JobSource
from rlds_bridge.storage.files import read_json
from rlds_bridge.storage.locks import exclusive_lock
from rlds_bridge.storage.writing import sync_folder, write_json

_VERSION = 1  # of the provenance, and of conversion.json
_LINK_FILES = "link_files"  # in a link's provenance, all the files that it is made of
_LOCK = "lock"
_KEY_FILE = "conversion.json"
_OWN_NAMES = ("replaced", "draft", "units", _KEY_FILE, _LOCK)  # in the order in which they are removed


@dataclass(frozen=True)
class Staging:
    """The staging folder of one job."""

    destination: Path
    family: str
    """The name, in the registry, of the format that is written."""
    overwrite: bool
    key: str | None
    """A digest of the job's data, options and code. None if its work cannot be resumed."""
    is_link: bool

    @property
    def folder(self) -> Path:
        return self.destination.with_name(f"{self.destination.name}.partial")

    @property
    def draft(self) -> Path:
        return self.folder / "draft"

    @property
    def replaced(self) -> Path:
        return self.folder / "replaced"

    def checkpoint(self, unit: int) -> Path:
        return self.folder / "units" / f"{unit}.zip"

    def write_provenance(self, provenance: Mapping[str, Any]) -> None:
        """Keep with the draft how it was made. This is the last file to be written."""
        (self.draft / PROVENANCE).parent.mkdir(exist_ok=True)
        if self.is_link:
            provenance = {**provenance, _LINK_FILES: sorted({*_files_in(self.draft), PROVENANCE})}
        write_json(self.draft / PROVENANCE, {"version": _VERSION, "key": self.key, **provenance})

    def check_destination(self) -> None:
        """Raise unless the destination is free, or holds a dataset that may be replaced."""
        destination = self.destination
        if is_free(destination):
            return
        if self.is_link:
            _check_holds_only_a_link(destination)
        encoder = registry.encoder_of(self.family)
        provenance = destination / PROVENANCE
        if not (destination / registry.FORMATS[self.family].marker).exists():
            raise ConfigError(
                f"{destination} exists and is not {encoder.title}, so it is never replaced. Choose another folder."
            )
        if encoder.recording_marker and (destination / encoder.recording_marker).exists() and not provenance.exists():
            raise ConfigError(f"{destination} holds a recording, so it is never replaced. Choose another folder.")
        # A kill between publishing and tidying up leaves this job's own output there.
        is_own = self.key and _read_key(self.folder / _KEY_FILE) == self.key and _read_key(provenance) == self.key
        if not (self.overwrite or is_own):
            raise ConfigError(f"{destination} exists. Pass --overwrite to replace it, or choose another folder.")


@contextlib.contextmanager
def open_staging(
    job: Job, sources: Sequence[JobSource], family: str, fingerprint: Fingerprint | None
) -> Iterator[Staging]:
    """The job's staging folder, locked, with an empty draft and any checkpoints that still hold.

    It is removed afterwards, unless the job failed and can be resumed. What a kill leaves, the next job clears.
    """
    key = fingerprint.digest if fingerprint and not fingerprint.blind_spots else None
    staging = Staging(job.target.destination, family, job.overwrite, key, job.is_link)
    _check_apart(staging, sources)
    with _locked(staging):
        succeeded = False
        try:
            _put_back_replaced(staging)
            staging.check_destination()
            _prepare(staging)
            if fingerprint and fingerprint.blind_spots:
                warn(
                    "If this job is interrupted, it cannot be resumed, since a change in its code might go unseen: "
                    f"{'; '.join(fingerprint.blind_spots)}. Read such input outside the function, so that "
                    "its content is captured, or vouch for a recipe by setting its `version`.",
                    stacklevel=5,
                )
            yield staging
            succeeded = True
        finally:
            _put_back_replaced(staging)
            if succeeded or not _is_resumable(staging):
                _remove(staging, _OWN_NAMES)
                with contextlib.suppress(OSError):  # another job has begun in it
                    staging.folder.rmdir()


def is_free(path: Path) -> bool:
    """Whether nothing is at `path`, or an empty folder."""
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def _files_in(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_symlink() or not path.is_dir()}


def _check_holds_only_a_link(destination: Path) -> None:
    provenance = destination / PROVENANCE
    own = read_json(provenance).get(_LINK_FILES) if provenance.is_file() else None
    if not isinstance(own, list):
        raise ConfigError(f"{destination} exists and is not a link, so it is never replaced. Choose another folder.")
    if others := sorted(_files_in(destination).difference(own)):
        raise ConfigError(
            f"{destination} holds {others[0]}, which is no part of the link, so it is not replaced. "
            "Move what you have added, or choose another folder."
        )


def _check_apart(staging: Staging, sources: Sequence[JobSource]) -> None:
    destination = staging.destination
    folders = [reader.path for reader, _ in sources]
    folders += [shard.file.path.parent for reader, _ in sources for shard in reader.shards[:1]]  # a link's is elsewhere
    for folder in folders:
        if not isinstance(folder, Path):
            continue
        source = folder.resolve()
        is_inside = source.is_relative_to(destination) or source.is_relative_to(staging.folder)
        if is_inside or destination.is_relative_to(source):
            raise ConfigError(
                f"{destination} and the source {source} lie one inside the other. Choose a folder beside it."
            )


@contextlib.contextmanager
def _locked(staging: Staging) -> Iterator[None]:
    folder = staging.folder
    names = {path.name for path in folder.glob("[!.]*")}
    is_ours = _LOCK in names and names <= set(_OWN_NAMES)
    if folder.is_file() or (names and not is_ours):
        raise ConfigError(f"{folder} is in the way, and is not ours. Move it.")
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(exclusive_lock(folder / _LOCK, wait=False))
        except (BlockingIOError, FileNotFoundError):
            raise ConfigError(
                f"Another conversion or merge is writing {staging.destination}. Wait for it, or stop it."
            ) from None
        yield


def _put_back_replaced(staging: Staging) -> None:
    """Return a dataset that was moved aside, if the draft never took its place."""
    if not (staging.replaced.exists() and staging.draft.exists()):
        return
    if not is_free(staging.destination):
        raise ConfigError(
            f"{staging.replaced} is the dataset that was at {staging.destination} when a job was interrupted, and "
            "something else is there now. Move or remove one of them."
        )
    os.rename(staging.replaced, staging.destination)
    sync_folder(staging.destination.parent)


def _prepare(staging: Staging) -> None:
    """Keep the earlier work if it is this job's, and otherwise clear it or refuse."""
    key_file = staging.folder / _KEY_FILE
    if staging.key is None or _read_key(key_file) != staging.key:
        if _is_resumable(staging) and staging.is_link and not read_json(key_file).get("is_link"):
            raise ConfigError(f"{staging.folder} holds an unfinished conversion. Finish it, or choose another folder.")
        if _is_resumable(staging) and not staging.overwrite:
            raise ConfigError(
                f"{staging.folder} holds an unfinished conversion with other options or data, or from another version. "
                "Repeat that command to resume it, or pass --overwrite to start again."
            )
        if key_file.exists():
            warn(f"The work in {staging.folder} cannot be resumed, so this job starts again.", stacklevel=6)
        _remove(staging, ["units"])
    _remove(staging, ["replaced", "draft"])
    write_json(key_file, {"version": _VERSION, "key": staging.key, "is_link": staging.is_link})
    staging.checkpoint(0).parent.mkdir(exist_ok=True)
    staging.draft.mkdir()


def _is_resumable(staging: Staging) -> bool:
    """Whether the folder holds checkpoints that some job could go on from."""
    return _read_key(staging.folder / _KEY_FILE) is not None and any(staging.folder.glob("units/*.zip"))


def _read_key(path: Path) -> object:
    return read_json(path).get("key") if path.exists() else None


def _remove(staging: Staging, names: Sequence[str]) -> None:
    for name in names:
        path = staging.folder / name
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
