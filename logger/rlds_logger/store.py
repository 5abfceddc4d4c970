"""The folder being recorded into. TFDS can load it between any two of the steps taken here.

Every episode is a shard of its own, since a listed shard must never change. A shard is added or undone
under a *claim*: a file in the workspace whose name holds the shard's number and size. After a crash,
the claim tells `recovery` which step came last.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.schema import Schema, schema_leaves
from rlds_bridge.formats.rlds import example, features, tfrecord
from rlds_bridge.formats.rlds.reader import GROWING_TEMPLATE, INFO_NAME, MOST_SHARDS, describe, open_reader, shard_name
from rlds_bridge.formats.rlds.recording_info import (
    RECORDING_INFO_NAME,
    RecordingInfo,
    read_recording_info,
    write_recording_info,
)
from rlds_bridge.formats.rlds.serialize import EncodedFeature
from rlds_bridge.storage.files import read_json
from rlds_bridge.storage.replacement import settle
from rlds_bridge.storage.writer_lock import RECORDER_FOLDER
from rlds_bridge.storage.writing import atomic_write, copy_file, sync_folder, write_json
from rlds_logger import journal
from rlds_logger.assembly import JournalToShard
from rlds_logger.lock import FolderLock

WORKSPACE = RECORDER_FOLDER
_RESCUED_FOLDER = "rescued"
_CLAIM_NAME = re.compile(r"(add|undo)-(\d+)-(\d+)-(.+)")


class Claim(NamedTuple):
    """A change to one shard that is under way.

    The file of an "add" claim is the episode's journal. That of an "undo" claim holds the dataset's name.
    """

    action: str
    shard_number: int
    shard_size: int
    split: str

    @classmethod
    def parse(cls, file_name: str) -> "Claim | None":
        """The claim that a file's name states, or None for any other file."""
        match = _CLAIM_NAME.fullmatch(file_name)
        return cls(match[1], int(match[2]), int(match[3]), match[4]) if match else None

    @property
    def file_name(self) -> str:
        return f"{self.action}-{self.shard_number}-{self.shard_size}-{self.split}"

    def matches(self, shard: Path) -> bool:
        """Whether `shard` exists with the claimed size."""
        return shard.exists() and shard.stat().st_size == self.shard_size


class PublishResult(NamedTuple):
    """What became of a journal: its number of episodes, whether the last was cut short, and any rescued files."""

    episodes: int
    partial: bool
    rescued: list[Path]


class RecordingStore:
    """An RLDS folder that grows a shard at a time. It is locked until `close`, and one thread at a time may use it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.workspace = path / WORKSPACE
        created = [folder for folder in (path, *path.parents) if not folder.exists()]
        path.mkdir(parents=True, exist_ok=True)
        self._lock = FolderLock(self.workspace)
        try:
            for folder in (self.workspace, *created):
                sync_folder(folder.parent)
            settle(path)  # an edit may have been killed here
            self.reload()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._lock.release()

    def reload(self) -> None:
        """Read the folder's metadata."""
        self._info: dict[str, Any] = {}  # dataset_info.json; empty while the folder has no dataset
        self._lengths: dict[str, list[int]] = {}  # parsed once: with 50,000 shards the control loop would feel it
        self.schema: Schema | None = None
        self.recording_info = RecordingInfo()
        if (self.path / INFO_NAME).exists():
            self.schema = open_reader(self.path).schema
            self._info = read_json(self.path / INFO_NAME)
            self.recording_info = read_recording_info(self.path) or RecordingInfo()

    @property
    def has_dataset(self) -> bool:
        return bool(self._info)

    @property
    def name(self) -> str:
        """The dataset's name. It is empty while the folder has no dataset."""
        return self._info.get("name", "")

    @property
    def splits(self) -> list[str]:
        return [entry["name"] for entry in self._info.get("splits", [])]

    def shard_lengths(self, split: str) -> list[int]:
        """The number of episodes in each listed shard."""
        if split not in self._lengths:
            self._lengths[split] = [int(count) for count in self._split_entry(split).get("shardLengths", [])]
        return self._lengths[split]

    def can_grow(self, split: str) -> bool:
        """Whether a shard can be added. It cannot if the shards' names state their total, as TFDS's do by default."""
        template = self._split_entry(split).get("filepathTemplate") or "{SHARD_X_OF_Y}"
        return "SHARD_X_OF_Y" not in template and "NUM_SHARDS" not in template

    def shard_path(self, name: str, split: str, number: int) -> Path:
        return self.path / shard_name(name, self._split_entry(split), number, number + 1)

    def publish(self, journal_path: Path) -> PublishResult:
        """Add a journal's episode, if it has a step, and remove the journal."""
        index = journal.read_index(journal_path)
        header = index.header
        rescued = [self.rescue(journal_path)] if index.corrupt else []
        if header is None or len(index.row_sizes) < 2:
            remove_durably(journal_path)
            return PublishResult(episodes=0, partial=False, rescued=rescued)
        self._check_fits(journal_path, header)
        shard = JournalToShard(index, header.schema)
        lengths = self.shard_lengths(header.split)
        shard_path = self.shard_path(header.name, header.split, len(lengths))
        if shard_path.exists():
            rescued.append(self.rescue(shard_path))

        claim_path = self.workspace / Claim("add", len(lengths), shard.file_bytes, header.split).file_name
        os.rename(journal_path, claim_path)
        sync_folder(self.workspace)
        atomic_write(shard_path, shard.chunks(claim_path))
        if not self.has_dataset or header.schema != self.schema:
            write_json(self.path / features.FILE_NAME, features.schema_to_json(header.schema))
        partial = index.ending is None
        self._update_recording_info(header, shard.record_count, partial)
        info = self._info or describe(header.name, header.dataset_version, {})
        self._write_info(info, header.split, [*lengths, shard.record_count], shard.payload_bytes)
        self.schema = header.schema
        remove_durably(claim_path)
        return PublishResult(shard.record_count, partial, rescued)

    def list_shard(self, split: str, episodes: int, payload_bytes: int) -> None:
        """Add the split's next shard, which is on disk already, to dataset_info.json."""
        self._write_info(self._info, split, [*self.shard_lengths(split), episodes], payload_bytes)

    def undo_last_shard(self, split: str) -> None:
        number = len(self.shard_lengths(split)) - 1
        claim = Claim("undo", number, self.shard_path(self.name, split, number).stat().st_size, split)
        atomic_write(self.workspace / claim.file_name, [self.name.encode()])
        self.finish_undo(claim)

    def amend_last_shard(self, split: str, metadata: Sequence[EncodedFeature]) -> None:
        """Replace the split's last shard, at once, by one with these features."""
        lengths = self.shard_lengths(split)
        path = self.shard_path(self.name, split, len(lengths) - 1)
        size = path.stat().st_size
        records = (example.with_features(tfrecord.read(path, span)[0], metadata) for span in tfrecord.spans(path))
        atomic_write(path, (part for chunks in records for part in tfrecord.frame(sum(map(len, chunks)), chunks)))
        self._write_info(self._info, split, lengths, path.stat().st_size - size)

    def finish_undo(self, claim: Claim) -> None:
        """Carry out an "undo" claim, from wherever an earlier attempt stopped."""
        claim_path = self.workspace / claim.file_name
        shard_path = self.shard_path(claim_path.read_text(), claim.split, claim.shard_number)
        lengths = self.shard_lengths(claim.split)
        if claim.matches(shard_path) and len(lengths) <= claim.shard_number + 1:
            if len(lengths) > claim.shard_number:
                payload_bytes = claim.shard_size - lengths[-1] * tfrecord.FRAMING
                self._write_info(self._info, claim.split, lengths[:-1], -payload_bytes)
            remove_durably(shard_path)
        if self.has_dataset and not self.splits:  # that was the only episode, so the schema goes too
            remove_durably(self.path / INFO_NAME)
            self.reload()
        if not self.has_dataset:
            remove_durably(self.path / features.FILE_NAME)
            remove_durably(self.path / RECORDING_INFO_NAME)
        remove_durably(claim_path)

    def rescue(self, path: Path) -> Path:
        """Copy a file to where nothing will change it, and return the copy's path."""
        folder = self.path / _RESCUED_FOLDER
        folder.mkdir(exist_ok=True)
        sync_folder(self.path)
        return copy_file(path, folder)

    def _check_fits(self, journal_path: Path, header: journal.JournalHeader) -> None:
        if self.has_dataset and (not _extends(header.schema, self.schema) or header.name != self.name):
            raise DataError(
                f"{journal_path} holds an episode of {header.name!r} with another schema or name than {self.path} now "
                f"has. Move it into the {WORKSPACE} folder of a new directory, and run `rlds-logger recover` there."
            )
        if not self.can_grow(header.split):
            raise ConfigError(f"{self.path} has a fixed number of shards, so {journal_path} cannot be added.")
        check_room(self.path, len(self.shard_lengths(header.split)))

    def _update_recording_info(self, header: journal.JournalHeader, count: int, is_partial: bool) -> None:
        """Write to recording.json, unless it has it, what is known of a journal that becomes `count` episodes."""
        listed = sum(self.shard_lengths(header.split))
        numbers = list(range(listed, listed + count))

        def with_added(by_split: dict[str, list[int]], added: list[int]) -> dict[str, list[int]]:
            # A number past the listed episodes is that of one whose publishing was interrupted or undone.
            own = [number for number in by_split.get(header.split, []) if number < listed] + added
            return {split: kept for split, kept in {**by_split, header.split: own}.items() if kept}

        updated = replace(
            self.recording_info,
            rate=header.rate or self.recording_info.rate,
            recovered=with_added(self.recording_info.recovered, numbers[-1:] if is_partial else []),
            parts=with_added(self.recording_info.parts or {}, numbers if count > 1 else []) or None,
            **(header.robot or {}),
        )
        if updated != self.recording_info or not self.has_dataset or not (self.path / RECORDING_INFO_NAME).exists():
            write_recording_info(self.path, updated)
            self.recording_info = updated

    def _write_info(self, info: dict[str, Any], split: str, lengths: list[int], added_bytes: int) -> None:
        """Write `info` as dataset_info.json, with these shards in `split`. A split without shards is left out."""
        entry = dict(self._split_entry(split))
        listed = entry.get("shardLengths", [])[: len(lengths)]  # a listed shard's length never changes
        entry["shardLengths"] = listed + [str(count) for count in lengths[len(listed) :]]
        entry["numBytes"] = str(max(0, int(entry.get("numBytes", 0)) + added_bytes))
        entries = {other["name"]: other for other in info.get("splits", [])}
        entries[split] = entry
        if not lengths:
            del entries[split]
        info = {**info, "splits": list(entries.values())}
        write_json(self.path / INFO_NAME, info, indent=None)  # indenting is slow enough to stall the control loop
        self._info = info
        self._lengths[split] = lengths

    def _split_entry(self, split: str) -> dict[str, Any]:
        """The split's entry in dataset_info.json, or the one that it would start with."""
        for entry in self._info.get("splits", []):
            if entry["name"] == split:
                return entry
        return {"name": split, "filepathTemplate": GROWING_TEMPLATE}


def check_room(folder: Path, shards: int) -> None:
    """Raise if a split with so many shards can take no more."""
    if shards >= MOST_SHARDS:
        raise ConfigError(
            f"{folder} has {shards} shards, the most that TFDS can number. Record into another folder, or into the "
            "result of `rlds-bridge merge`, which has fewer."
        )


def _extends(schema: Schema, stored: Schema | None) -> bool:
    """Whether a schema is the stored one, but for keys that earlier episodes may lack."""
    if stored is None or schema == stored:
        return schema == stored
    before = {leaf.key: leaf for leaf in schema_leaves(stored)}
    after = {leaf.key: leaf for leaf in schema_leaves(schema)}
    added = [after[key].spec for key in after.keys() - before.keys()]
    return before.items() <= after.items() and all(getattr(spec, "optional", False) for spec in added)


def remove_durably(path: Path) -> None:
    """Remove a file, if it exists, so that a power cut does not bring it back."""
    path.unlink(missing_ok=True)
    sync_folder(path.parent)
