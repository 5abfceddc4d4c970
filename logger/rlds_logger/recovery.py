"""Finishing what an earlier writer left undone. Every step can be interrupted and run again."""

import contextlib
import glob
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from rlds_bridge.core.errors import DataError
from rlds_bridge.core.schema import Schema
from rlds_bridge.formats.registry import open_checked
from rlds_bridge.formats.rlds import tfrecord
from rlds_bridge.formats.rlds.reader import INFO_NAME, newest_version
from rlds_bridge.formats.rlds.record import Record
from rlds_bridge.storage.files import PathLike, local_path
from rlds_bridge.storage.pinned import PinnedFile
from rlds_bridge.storage.writing import atomic_write, sync_descriptor, sync_folder
from rlds_logger import journal
from rlds_logger.store import WORKSPACE, Claim, RecordingStore, remove_durably


@dataclass
class Recovery:
    """The report of `recover`. It is false if nothing needed recovering, and prints as a sentence.

    Attributes:
        complete: The number of finished episodes that were added to the dataset.
        partial: The number of episodes added that were still being recorded. They are marked as recovered.
        kept: Unchanged copies, in the subfolder `rescued`, of the files that could not be used in full.
    """

    complete: int = 0
    partial: int = 0
    kept: list[Path] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.complete or self.partial or self.kept)

    def __str__(self) -> str:
        kept = "".join(f" Not all of {path.name} could be used; the original is kept as {path}." for path in self.kept)
        return f"Recovered {self.complete} complete and {self.partial} partial episodes.{kept}"


def recover(log_dir: PathLike) -> Recovery:
    """Add the episodes that a killed recorder, or oxe_envlogger, left in a folder to its dataset.

    Opening a logger does the same. It is safe to repeat or to kill.

    Args:
        log_dir: The local folder that was recorded into.

    Returns:
        What was brought back.

    Raises:
        RecordingError: A recorder has the folder open.
        BridgeError: The path is no recording, or a journal in it does not fit its dataset.
    """
    path = dataset_folder(log_dir)
    if not _is_recording(path):
        if not path.is_dir() or any(path.iterdir()):
            open_checked(path)  # raises, with what is there instead
        return Recovery()
    with contextlib.closing(RecordingStore(path)) as store:
        return recover_store(store)


def dataset_folder(log_dir: PathLike) -> Path:
    """`log_dir`, or its newest version folder if that is where a dataset is."""
    path = local_path(log_dir)
    if _is_recording(path):
        return path
    return Path(str(newest_version(path) or path))


def recover_store(store: RecordingStore) -> Recovery:
    """Do the work of `recover` in a folder that is locked already."""
    report = Recovery()
    for draft in [*store.path.glob(".*.draft"), *store.workspace.glob(".*.draft")]:
        draft.unlink()
    claimed_journals = _resolve_claims(store)
    for split in store.splits:
        if store.schema and store.can_grow(split):
            for path in _unlisted_shards(store, split):
                _adopt_shard(store, store.schema, split, path, report)
    for path in [*claimed_journals, *sorted(store.workspace.glob("*.journal"))]:
        published = store.publish(path)
        partial = int(published.partial)
        report.kept += published.rescued
        report.partial += partial
        report.complete += published.episodes - partial
    return report


def _is_recording(path: Path) -> bool:
    return (path / WORKSPACE).is_dir() or (path / INFO_NAME).exists()


def _resolve_claims(store: RecordingStore) -> list[Path]:
    """Finish or roll back each interrupted change, and return the journals that must be published again."""
    journals = []
    for path in sorted(store.workspace.iterdir()):
        claim = Claim.parse(path.name)
        if claim is None:
            continue
        if claim.action == "undo":
            store.finish_undo(claim)
        else:
            _resolve_addition(store, claim, path)
        if path.exists():
            journals.append(path)
    return journals


def _resolve_addition(store: RecordingStore, claim: Claim, journal_path: Path) -> None:
    """If the journal's shard was written, keep one of the two: the shard if it is listed, or else the journal."""
    header = journal.read_index(journal_path).header
    if header is None:
        return
    shard_path = store.shard_path(header.name, claim.split, claim.shard_number)
    if claim.matches(shard_path):
        is_listed = claim.shard_number < len(store.shard_lengths(claim.split))
        # The rename that listed it may not be durable yet, and must be before the journal goes.
        sync_folder(store.path)
        remove_durably(journal_path if is_listed else shard_path)


def _unlisted_shards(store: RecordingStore, split: str) -> list[Path]:
    """The shards that another tool wrote but did not live to list, in order."""
    prefix, _, suffix = store.shard_path(store.name, split, 0).name.rpartition("00000")
    pattern = re.compile(rf"{re.escape(prefix)}(\d+){re.escape(suffix)}")
    matches = [pattern.fullmatch(path.name) for path in store.path.glob(f"{glob.escape(prefix)}*")]
    numbers = sorted(int(match[1]) for match in matches if match)
    listed = len(store.shard_lengths(split))
    return [store.shard_path(store.name, split, number) for number in numbers if number >= listed]


def _adopt_shard(store: RecordingStore, schema: Schema, split: str, path: Path, report: Recovery) -> None:
    """List the whole episodes of an unlisted shard as the split's next shard."""
    spans = _readable_records(path, schema)
    payload_bytes = sum(span.size for span in spans)
    if payload_bytes + len(spans) * tfrecord.FRAMING != path.stat().st_size:
        report.kept.append(store.rescue(path))
        records = (tfrecord.frame(span.size, [tfrecord.read(path, span)[0]]) for span in spans)
        atomic_write(path, (chunk for record in records for chunk in record))
    if not spans:
        remove_durably(path)
        return
    with path.open("rb") as file:
        sync_descriptor(file.fileno())  # its writer never did
    os.rename(path, store.shard_path(store.name, split, len(store.shard_lengths(split))))
    sync_folder(store.path)
    store.list_shard(split, len(spans), payload_bytes)
    report.complete += len(spans)


def _readable_records(path: Path, schema: Schema) -> list[tfrecord.Span]:
    """The places of a shard's records that parse as episodes of `schema`."""
    readable = []
    with contextlib.suppress(DataError):  # the file ends in a record that was cut short
        for span in tfrecord.spans(path):
            with contextlib.suppress(DataError):
                Record(*tfrecord.read(path, span), PinnedFile(path), span.offset).episode(schema)
                readable.append(span)
    return readable
