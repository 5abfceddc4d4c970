"""The folder being recorded into. TFDS can load it between any two of the steps taken here.

Every episode is a shard of its own, since a listed shard must never change. A shard is added or taken
back under a *claim*: a file in the workspace whose name holds the shard's number and size. After a crash,
the claim tells `recovery` which step came last.
"""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.schema import Schema
from rlds_bridge.formats.rlds import features, tfrecord
from rlds_bridge.formats.rlds.reader import GROWING_TEMPLATE, INFO_NAME, describe, open_reader, shard_name
from rlds_bridge.formats.rlds.recording_info import (
    RECORDING_INFO_NAME,
    RecordingInfo,
    read_recording_info,
    write_recording_info,
)
from rlds_bridge.storage.files import read_json
from rlds_bridge.storage.writing import atomic_write, copy_file, sync_folder, write_json
from rlds_logger import journal
from rlds_logger.assembly import Assembly
from rlds_logger.lock import FolderLock

WORKSPACE = ".rlds-logger"
RESCUED = "rescued"
_CLAIM = re.compile(r"(add|undo)-(\d+)-(\d+)-(.+)")


class Claim(NamedTuple):
    action: str
    number: int
    size: int
    split: str

    @classmethod
    def parse(cls, name: str) -> "Claim | None":
        match = _CLAIM.fullmatch(name)
        return cls(match[1], int(match[2]), int(match[3]), match[4]) if match else None

    def __str__(self) -> str:
        return "-".join(map(str, self))


class Published(NamedTuple):
    episodes: int
    partial: bool
    kept: list[Path]


class Store:
    """Holds the folder's lock until `close`. One thread at a time may use it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.workspace = path / WORKSPACE
        created = [folder for folder in (path, *path.parents) if not folder.exists()]
        path.mkdir(parents=True, exist_ok=True)
        self._lock = FolderLock(self.workspace)
        try:
            for folder in (self.workspace, *created):
                sync_folder(folder.parent)
            self.reload()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._lock.release()

    def reload(self) -> None:
        self.info: dict[str, Any] | None = None
        self.schema: Schema | None = None
        self.notes = RecordingInfo()
        if (self.path / INFO_NAME).exists():
            self.schema = open_reader(self.path).schema
            self.info = read_json(self.path / INFO_NAME)
            self.notes = read_recording_info(self.path) or RecordingInfo()

    def lengths(self, split: str) -> list[int]:
        return [int(count) for count in _entry(self.info, split).get("shardLengths", [])]

    def can_grow(self, split: str) -> bool:
        template = _entry(self.info, split).get("filepathTemplate") or "{SHARD_X_OF_Y}"
        return "SHARD_X_OF_Y" not in template and "NUM_SHARDS" not in template

    def shard(self, name: str, split: str, number: int) -> Path:
        return self.path / shard_name(name, _entry(self.info, split), number, number + 1)

    def publish(self, path: Path) -> Published:
        """Add a journal's episode, if it has a step, and remove the journal."""
        contents = journal.read(path)
        header = contents.header
        kept = [self.keep(path)] if contents.corrupt else []
        if header is None or len(contents.row_sizes) < 2:
            self.remove(path)
            return Published(0, False, kept)
        self._check(path, header)
        assembly = Assembly(contents, header)
        lengths = self.lengths(header.split)
        shard = self.shard(header.name, header.split, len(lengths))
        if shard.exists():
            kept.append(self.keep(shard))
        claimed = self.workspace / str(Claim("add", len(lengths), assembly.file_bytes, header.split))
        os.rename(path, claimed)
        sync_folder(self.workspace)
        atomic_write(shard, assembly.chunks(claimed))
        if self.info is None:
            write_json(self.path / features.FILE_NAME, features.schema_to_json(header.schema))
        partial = [sum(lengths) + assembly.count - 1] if contents.ending is None else []
        self._annotate(header.split, sum(lengths), partial, header.rate)
        empty = describe(header.name, header.dataset_version, {})
        self.list_shard(header.split, assembly.count, assembly.payload_bytes, empty)
        self.schema = header.schema
        self.remove(claimed)
        return Published(assembly.count, bool(partial), kept)

    def list_shard(self, split: str, count: int, payload_bytes: int, default_info: Any = None) -> None:
        self._relist(self.info or default_info, split, [*self.lengths(split), count], payload_bytes)

    def take_back(self, split: str) -> None:
        """Remove the split's last shard."""
        assert self.info is not None
        number = len(self.lengths(split)) - 1
        claim = Claim("undo", number, self.shard(self.info["name"], split, number).stat().st_size, split)
        atomic_write(self.workspace / str(claim), [self.info["name"].encode()])
        self.finish_taking_back(claim)

    def finish_taking_back(self, claim: Claim) -> None:
        marker = self.workspace / str(claim)
        split = claim.split
        shard = self.shard(marker.read_text(), split, claim.number)
        lengths = self.lengths(split)
        if shard.exists() and shard.stat().st_size == claim.size and len(lengths) <= claim.number + 1:
            if self.info and len(lengths) > claim.number:
                self._relist(self.info, split, lengths[:-1], lengths[-1] * tfrecord.FRAMING - claim.size)
            self.remove(shard)
        if self.info and not self.info["splits"]:  # that was the only episode, so the schema goes too
            self.remove(self.path / INFO_NAME)
            self.reload()
        if self.info is None:
            self.remove(self.path / features.FILE_NAME)
            self.remove(self.path / RECORDING_INFO_NAME)
        self.remove(marker)

    def keep(self, path: Path) -> Path:
        """Put a copy of a file where nothing will change it."""
        folder = self.path / RESCUED
        folder.mkdir(exist_ok=True)
        sync_folder(self.path)
        return copy_file(path, folder)

    def remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        sync_folder(path.parent)

    def _check(self, path: Path, header: journal.Header) -> None:
        if self.info is not None and (header.schema != self.schema or header.name != self.info["name"]):
            raise DataError(
                f"{path} holds an episode of {header.name!r} with another schema or name than {self.path} now has. "
                f"Move it into the {WORKSPACE} folder of a new directory, and run `rlds-logger recover` there."
            )
        if not self.can_grow(header.split):
            raise ConfigError(f"{self.path} has a fixed number of shards, so {path} cannot be added.")

    def _annotate(self, split: str, total: int, partial: list[int], rate: float | None) -> None:
        earlier = [number for number in self.notes.recovered.get(split, []) if number < total]
        recovered = {name: marks for name, marks in {**self.notes.recovered, split: earlier + partial}.items() if marks}
        notes = replace(self.notes, rate=rate or self.notes.rate, recovered=recovered)
        if notes != self.notes or self.info is None or not (self.path / RECORDING_INFO_NAME).exists():
            write_recording_info(self.path, notes)
            self.notes = notes

    def _relist(self, base: dict[str, Any], split: str, lengths: list[int], more_bytes: int) -> None:
        entry = dict(_entry(base, split))
        entry["shardLengths"] = [str(count) for count in lengths]
        entry["numBytes"] = str(max(0, int(entry.get("numBytes", 0)) + more_bytes))
        entries = {other["name"]: other for other in base.get("splits", [])} | {split: entry}
        info = {**base, "splits": [other for other in entries.values() if lengths or other is not entry]}
        write_json(self.path / INFO_NAME, info, indent=None)  # indenting is slow enough to stall the control loop
        self.info = info


def _entry(info: dict[str, Any] | None, split: str) -> dict[str, Any]:
    entries = (info or {}).get("splits", [])
    return next((e for e in entries if e["name"] == split), {"name": split, "filepathTemplate": GROWING_TEMPLATE})
