"""Fetching a dataset's parts into its draft: in threads, in processes, or on a Ray cluster."""

import contextlib
import os
import threading
import uuid
from collections.abc import Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from tqdm import tqdm

from rlds_bridge.core.errors import ConfigError, DataChangedError, DataError
from rlds_bridge.core.parallel import run_units
from rlds_bridge.core.text import printable
from rlds_bridge.formats.transfer import Chunks, OnBytes, Part
from rlds_bridge.storage.remote import apply_settings, current_settings, is_open_to_all
from rlds_bridge.storage.writing import sync_descriptor, sync_folder

_CONNECTIONS = 8
_MOST_THREADS = 4  # for resizing. With more, they would wait for the GIL.
_ATTEMPTS = 2  # bytes that were damaged on the way are right the second time
_WRITE_BEHIND = 4 << 20
_UNFINISHED = ".fetching"


def fetch(parts: Sequence[Part], draft: Path, label: str, *, resizes: bool, workers: int, ray: str | None) -> None:
    """Write each part into `draft`, where it shows once it is whole and verified."""
    draft.mkdir(exist_ok=True)
    for leftover in draft.rglob(f".*{_UNFINISHED}"):
        leftover.unlink()
    total = sum(part.fetched_bytes for part in parts)
    shards = max(1, sum(not part.is_verbatim for part in parts))
    in_processes = resizes and min(workers, shards) > _MOST_THREADS and is_open_to_all(parts[0].source.path)
    writer = _Writer(draft, max(1, workers // shards) if resizes and ray is None else 1, current_settings())
    with tqdm(total=total, desc=printable(label), unit="B", unit_scale=True, smoothing=0.05) as progress:
        if ray is not None or in_processes:
            with contextlib.closing(run_units(writer, dict(enumerate(parts)), workers, ray)) as finished:
                for number, _ in finished:
                    progress.update(parts[number].fetched_bytes)
        else:
            _in_threads(writer, parts, workers if resizes else _CONNECTIONS, progress)
        progress.total = progress.n  # the size of some episodes was an estimate
    for folder in {(draft / part.name).parent for part in parts}:
        sync_folder(folder)


@dataclass(frozen=True)
class _Writer:
    """Writes one part, on any machine that sees the draft."""

    draft: Path
    threads: int
    settings: dict[str, Any]

    def __call__(self, part: Part, on_bytes: OnBytes = lambda _: None) -> None:
        apply_settings(self.settings)
        if not self.draft.is_dir():
            raise ConfigError(f"A worker cannot see {self.draft}. With --ray, every node needs DST at the same path.")
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                return self._write(part, on_bytes)
            except DataChangedError:
                raise
            except DataError as error:
                if attempt == _ATTEMPTS:
                    raise DataError(
                        f"{part.source}: {str(error).rstrip('.')}. A second try failed too, so the source is damaged. "
                        "Name another copy with --from; the files that are finished are kept."
                    ) from None

    def _write(self, part: Part, on_bytes: OnBytes) -> None:
        path = self.draft / part.name
        path.parent.mkdir(parents=True, exist_ok=True)
        # A name of its own, since a worker that was given up for dead may still be writing.
        unfinished = path.with_name(f".{uuid.uuid4().hex}{_UNFINISHED}")
        try:
            with part.source.unchanged(), unfinished.open("wb") as file:
                _write_durably(file, part.chunks(on_bytes, self.threads))
            os.replace(unfinished, path)
        finally:
            unfinished.unlink(missing_ok=True)


def _write_durably(file: BinaryIO, chunks: Chunks) -> None:
    handed_over = 0
    for chunk in chunks:
        file.write(chunk)  # type: ignore[arg-type]
        if (waiting := file.tell() - handed_over) >= _WRITE_BEHIND and hasattr(os, "posix_fadvise"):
            # This starts the disk's work while the rest arrives. Pages that are still to be written stay cached.
            os.posix_fadvise(file.fileno(), handed_over, waiting, os.POSIX_FADV_DONTNEED)
            handed_over += waiting
    file.flush()
    sync_descriptor(file.fileno())


def _in_threads(writer: _Writer, parts: Sequence[Part], threads: int, progress: "tqdm[Any]") -> None:
    has_ended = threading.Event()

    def on_bytes(count: int) -> None:
        if has_ended.is_set():
            raise CancelledError
        with progress.get_lock():
            progress.update(count)

    pool = ThreadPoolExecutor(threads)
    try:
        for future in as_completed([pool.submit(writer, part, on_bytes) for part in parts]):
            future.result()
    finally:
        has_ended.set()  # or the other threads would finish their files before an error or Ctrl-C shows
        pool.shutdown(cancel_futures=True)
