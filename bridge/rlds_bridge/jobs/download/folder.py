"""A download's folders: what is there already, where new files wait, and how they take their place.

    DESTINATION.partial/lock            held by the download that is at work
    DESTINATION.partial/download.json   what it was asked for
    DESTINATION.partial/draft/          each file once it is whole, and a download.json once all are

Only the draft, and files that a download.json lists, are ever deleted.
"""

import contextlib
import itertools
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.text import warn
from rlds_bridge.formats.provenance import DOWNLOAD_RECORD, UNFINISHED, DownloadRecord, read_download_record
from rlds_bridge.formats.transfer import Part
from rlds_bridge.jobs.staging import is_free
from rlds_bridge.storage.files import read_whole, status
from rlds_bridge.storage.locks import exclusive_lock
from rlds_bridge.storage.writing import sync_folder

_LOCK = "lock"
_DRAFT = "draft"
_OWN_NAMES = {_LOCK, DOWNLOAD_RECORD, _DRAFT, _DRAFT + UNFINISHED}  # the last is the job engine's staging folder


@dataclass(frozen=True)
class DownloadFolder:
    """The place of one dataset."""

    destination: Path
    request: DownloadRecord
    marker: str
    """The file that makes a folder a dataset of this format."""
    overwrite: bool

    @property
    def staging(self) -> Path:
        return self.destination.with_name(self.destination.name + UNFINISHED)

    @property
    def draft(self) -> Path:
        return self.staging / _DRAFT

    def check(self, parts: Sequence[Part]) -> None:
        """Raise unless this download may write here. It changes nothing."""
        names = {path.name for path in self.staging.glob("[!.]*")}
        unfinished = read_download_record(self.staging) if self.staging.is_dir() else None
        if self.staging.is_file() or not names <= (_OWN_NAMES if unfinished else {_LOCK}):
            raise ConfigError(f"{self.staging} is in the way, and is not a download's. Move it.")
        if unfinished and not self._is_same(unfinished) and not self.overwrite:
            raise ConfigError(
                f"{self.staging} holds a partial download with other options or of other data. Complete it with "
                f"`{unfinished.command}`, or pass --overwrite to start again."
            )
        if is_free(self.destination) or self._is_sealed():
            return
        existing = self._existing()
        if existing is None and not self._is_copy_of(parts):
            raise ConfigError(
                f"{self.destination} exists, was not downloaded by rlds-bridge, and is not a part of what is asked "
                "for, so it is never replaced. Move it, or choose another folder."
            )
        if existing is None or self._is_same(existing):
            return
        if not self.overwrite:
            raise ConfigError(
                f"{self.destination} was made by `{existing.command}`, with other options or of other data. "
                "Pass --overwrite to replace it, or choose another folder."
            )
        for name in (self.marker, *(part.name for part in parts)):
            if name not in existing.files and (self.destination / name).exists():
                raise ConfigError(f"{self.destination / name} is not ours, so it is never replaced. Move it.")

    def finished(self, parts: Sequence[Part]) -> dict[str, Path]:
        """By name, the parts that need no fetching: in the draft, or in their place already."""
        found = {}
        existing = self._existing()
        if existing is None or self._is_same(existing):
            sizes = {part.name: part.source.size for part in parts if part.is_verbatim}
            sizes |= existing.files if existing else {}
            found = {name: self.destination / name for name in sizes if _has_size(self.destination / name, sizes[name])}
        if self._is_same(read_download_record(self.staging)):
            found |= {part.name: self.draft / part.name for part in parts if (self.draft / part.name).exists()}
        return {part.name: found[part.name] for part in parts if part.name in found}

    def is_complete(self, parts: Sequence[Part]) -> bool:
        """Whether the destination has all that is asked for."""
        existing = self._existing()
        if existing is None:
            return (self.destination / self.marker).exists() and not self._missing(parts)
        intact = all(_has_size(self.destination / name, size) for name, size in existing.files.items())
        return self._is_same(existing) and intact and not self._missing(parts)

    @contextlib.contextmanager
    def staged(self) -> Iterator[None]:
        """Hold the staging folder, with whatever an earlier run of this download finished. It outlives a failure."""
        self.staging.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(exclusive_lock(self.staging / _LOCK, wait=False))
            except (BlockingIOError, FileNotFoundError):
                raise ConfigError(f"Another download is writing {self.destination}. Wait for it, or stop it.") from None
            if self._is_sealed():
                self._move_into_place()
            if not self._is_same(read_download_record(self.staging)):
                self._remove_draft()
            self.request.write(self.staging)
            yield
            self._remove_draft()
            (self.staging / DOWNLOAD_RECORD).unlink()
            (self.staging / _LOCK).unlink()
        with contextlib.suppress(OSError):  # another download has begun in it
            self.staging.rmdir()

    def publish(self) -> None:
        """Record the draft's files, and move them to the destination. After a kill, `staged` finishes this."""
        existing = self._existing()
        files = dict(existing.files) if existing and self._is_same(existing) else {}
        files |= {name: (self.draft / name).stat().st_size for name in self._draft_files()}
        replace(self.request, files=files).write(self.draft)
        self._move_into_place()

    def _move_into_place(self) -> None:
        if is_free(self.destination):
            os.rename(self.draft, self.destination)
            sync_folder(self.destination.parent)
            return
        existing = self._existing()
        record = read_download_record(self.draft)
        assert record is not None
        # A file of another size than we wrote has been edited, and is no longer ours to delete.
        written = existing.files if existing else {}
        own = {name for name, size in written.items() if _has_size(self.destination / name, size)}
        if existing and not _are_same(existing, record):
            for name in sorted(own, key=lambda name: name != self.marker):  # it must never open as a mixture of both
                if (self.destination / name).resolve().is_relative_to(self.destination.resolve()):
                    (self.destination / name).unlink(missing_ok=True)
            (self.destination / DOWNLOAD_RECORD).unlink()
        for name in [*sorted(self._draft_files(), key=lambda name: name == self.marker), DOWNLOAD_RECORD]:
            target = self.destination / name
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.exists() and name not in own and not (existing and name == DOWNLOAD_RECORD):
                _move_aside(target)
            os.replace(self.draft / name, target)
        sync_folder(self.destination)

    def _draft_files(self) -> list[str]:
        paths = (path for path in self.draft.rglob("[!.]*") if path.is_file())
        return sorted({path.relative_to(self.draft).as_posix() for path in paths} - {DOWNLOAD_RECORD})

    def _remove_draft(self) -> None:
        for folder in (self.draft, self.staging / (_DRAFT + UNFINISHED)):
            if folder.exists():
                shutil.rmtree(folder)

    def _missing(self, parts: Sequence[Part]) -> list[Part]:
        finished = self.finished(parts)
        return [part for part in parts if finished.get(part.name) != self.destination / part.name]

    def _is_sealed(self) -> bool:
        return (self.draft / DOWNLOAD_RECORD).exists()

    def _existing(self) -> DownloadRecord | None:
        return read_download_record(self.destination)

    def _is_same(self, other: DownloadRecord | None) -> bool:
        return other is not None and _are_same(self.request, other)

    def _is_copy_of(self, parts: Sequence[Part]) -> bool:
        """Whether someone else began to copy this same dataset to the destination."""
        if self.request.episodes is not None or self.request.resize is not None or not self.destination.is_dir():
            return False
        marker = self.destination / self.marker
        if not marker.exists():
            return any(_has_size(self.destination / part.name, part.source.size) for part in parts)
        return any(part.name == self.marker and read_whole(part.source.path) == marker.read_bytes() for part in parts)


def _are_same(one: DownloadRecord, other: DownloadRecord) -> bool:
    if one.checksums and other.checksums and one.checksums != other.checksums:
        return False
    return (one.content, one.episodes, one.resize) == (other.content, other.episodes, other.resize)


def _has_size(path: Path, size: int) -> bool:
    found = status(path)
    return found is not None and found.size == size


def _move_aside(path: Path) -> None:
    names = (path.with_name(f".{path.name}.replaced-{number}") for number in itertools.count(1))
    aside = next(name for name in names if not name.exists())
    path.rename(aside)
    warn(f"{path} differed from the source's file. It is kept as {aside.name}, which you may delete.", stacklevel=2)
