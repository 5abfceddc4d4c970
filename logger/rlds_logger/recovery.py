"""Finishing what an earlier writer left undone. Every step can be interrupted and run again."""

import contextlib
import glob
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from rlds_bridge.core.errors import DataError
from rlds_bridge.formats.registry import open_checked
from rlds_bridge.formats.rlds import features, tfrecord
from rlds_bridge.formats.rlds.reader import INFO_NAME, newest_version
from rlds_bridge.formats.rlds.record import Record
from rlds_bridge.formats.rlds.recording_info import RECORDING_INFO_NAME
from rlds_bridge.storage.files import PathLike, local_path
from rlds_bridge.storage.pinned import PinnedFile
from rlds_bridge.storage.writing import atomic_write, copy_file, sync_folder
from rlds_logger import journal
from rlds_logger.store import WORKSPACE, Claim, Store


@dataclass
class Recovery:
    """What was brought back."""

    complete: int = 0
    partial: int = 0
    """Episodes that were still being recorded."""
    kept: list[Path] = field(default_factory=list)
    """Unchanged copies of the files that had bytes which could not be used."""

    def __bool__(self) -> bool:
        return bool(self.complete or self.partial or self.kept)

    def __str__(self) -> str:
        kept = "".join(f" Not all of {path.name} could be used; the original is kept as {path}." for path in self.kept)
        return f"Recovered {self.complete} complete and {self.partial} partial episodes.{kept}"


def recover(log_dir: PathLike) -> Recovery:
    """Save what a killed recorder, or oxe_envlogger, left in a folder. Opening a logger does the same."""
    path = dataset_folder(log_dir)
    if not (path / WORKSPACE).is_dir() and not (path / INFO_NAME).exists():
        if not path.is_dir() or any(path.iterdir()):
            open_checked(path)  # raises, with what is there instead
        return Recovery()
    with contextlib.closing(Store(path)) as store:
        return recover_store(store)


def dataset_folder(log_dir: PathLike) -> Path:
    """`log_dir`, or its newest version folder if that is where a dataset is."""
    path = local_path(log_dir)
    is_here = (path / WORKSPACE).is_dir() or (path / INFO_NAME).exists()
    return path if is_here else Path(str(newest_version(path) or path))


def recover_store(store: Store) -> Recovery:
    report = Recovery()
    for draft in [*store.path.glob(".*.draft"), *store.workspace.glob(".*.draft")]:
        draft.unlink()
    journals = []
    for path in sorted(store.workspace.iterdir()):
        if claim := Claim.parse(path.name):
            journals += _settle(store, path, claim)
    for split in (store.info or {}).get("splits", []):
        if store.can_grow(split["name"]):
            _adopt_unlisted(store, split["name"], report)
    for path in [*journals, *sorted(store.workspace.glob("*.journal"))]:
        published = store.publish(path)
        report.kept += published.kept
        report.partial += published.partial
        report.complete += published.episodes - published.partial
    return report


def _settle(store: Store, path: Path, claim: Claim) -> list[Path]:
    """Finish or roll back an interrupted change. Gives the journal if it is still to be published."""
    if claim.action == "undo":
        store.finish_taking_back(claim)
        return []
    if header := journal.read(path).header:
        shard = store.shard(header.name, claim.split, claim.number)
        if shard.exists() and shard.stat().st_size == claim.size:
            listed = claim.number < len(store.lengths(claim.split))
            # The rename that listed it may not be durable yet, and must be before the journal goes.
            sync_folder(store.path)
            store.remove(path if listed else shard)
    return [path] if path.exists() else []


def _adopt_unlisted(store: Store, split: str, report: Recovery) -> None:
    """List the shards that another tool wrote but did not live to list."""
    assert store.info is not None and store.schema is not None
    name = store.info["name"]
    prefix, _, suffix = store.shard(name, split, 0).name.rpartition("00000")
    numbered = re.compile(rf"{re.escape(prefix)}(\d+){re.escape(suffix)}")
    matches = [numbered.fullmatch(path.name) for path in store.path.glob(f"{glob.escape(prefix)}*")]
    listed = len(store.lengths(split))
    for number in sorted(int(match[1]) for match in matches if match and int(match[1]) >= listed):
        path = store.shard(name, split, number)
        good = []
        with contextlib.suppress(DataError):
            for span in tfrecord.spans(path):
                with contextlib.suppress(DataError):
                    Record(*tfrecord.read(path, span), PinnedFile(path), span.offset).episode(store.schema)
                    good.append(span)
        payload = sum(span.size for span in good)
        if payload + len(good) * tfrecord.FRAMING != path.stat().st_size:
            report.kept.append(store.keep(path))
            records = (tfrecord.frame(span.size, [tfrecord.read(path, span)[0]]) for span in good)
            atomic_write(path, (chunk for record in records for chunk in record))
        if not good:
            store.remove(path)
            continue
        with path.open("rb") as file:
            os.fsync(file.fileno())  # its writer never did
        os.rename(path, store.shard(name, split, len(store.lengths(split))))
        sync_folder(store.path)
        store.list_shard(split, len(good), payload)
        report.complete += len(good)


def set_aside(store: Store) -> Path:
    """Move the folder's dataset into a subfolder, so that another can take its place."""
    assert store.info is not None
    name = store.info["name"]
    files = [Path(str(shard.path)) for shard in open_checked(store.path).shards]
    files += [store.path / other for other in (features.FILE_NAME, RECORDING_INFO_NAME, "metadata.json", INFO_NAME)]
    folders = (store.path / (f"previous_{name}_{n}") for n in range(1, 10**6))
    folder = next(folder for folder in folders if not folder.exists())
    folder.mkdir()
    sync_folder(store.path)
    # The copy is whole before the original stops being a dataset.
    for path in (files := [path for path in files if path.exists()]):
        copy_file(path, folder)
    for path in reversed(files):
        store.remove(path)
    store.reload()
    return folder
