"""One shard file, checked against what dataset_info.json says of it."""

import functools
import warnings
from dataclasses import dataclass
from pathlib import Path

from rlds_bridge.episode import Episode
from rlds_bridge.errors import DataError
from rlds_bridge.rlds import tfrecord
from rlds_bridge.rlds.record import Record
from rlds_bridge.schema import Schema
from rlds_bridge.storage.files import LFS_CURE, is_lfs_pointer

SKIP_HINT = "To go on without the bad episodes, pass skip_bad=True (--skip-bad on the command line)."
_POINTER_BYTES = 1024  # Git LFS never writes a longer pointer


@dataclass(frozen=True)
class Shard:
    path: Path
    first: int  # the number of its first episode within the dataset
    count: int

    def stamp(self) -> tuple[object, ...]:
        """Changes when the file does."""
        status = self.path.stat() if self.path.exists() else None
        return self.path.name, self.count, status and (status.st_size, status.st_mtime_ns)

    def check(self) -> None:
        """The faults that show without reading the file: it is missing, or a pointer to the data."""
        if not self.count:
            return
        where = f"{self.path} (records 0 to {self.count - 1})"
        if not self.path.is_file():
            raise DataError(f"{where} is missing, though dataset_info.json lists it. Download it again.")
        if self.path.stat().st_size < _POINTER_BYTES and is_lfs_pointer(self.path.read_bytes()):
            raise DataError(f"{where} {LFS_CURE}")

    def read(self, number: int, schema: Schema) -> tuple[Record, Episode]:
        spans, fault = self._walk
        try:
            if number >= len(spans):
                raise DataError(fault)
            record = Record(self.path, spans[number])
            return record, record.episode(schema)
        except DataError as error:
            raise DataError(f"{self.path}, record {number}: {error}. Download or restore the file again.") from None

    @functools.cached_property
    def _walk(self) -> tuple[list[tfrecord.Span], str]:
        """The records that can be located, and why the next cannot."""
        self.check()
        spans: list[tfrecord.Span] = []
        try:
            for span in tfrecord.spans(self.path):
                spans.append(span)
        except DataError as error:
            return spans, f"at record {len(spans)}, {error}"
        if len(spans) > self.count:
            warnings.warn(
                f"{self.path} holds {len(spans)} records but dataset_info.json lists {self.count}. "
                "Only those are read, as in TFDS.",
                stacklevel=2,
            )
        return (spans, f"the file is truncated: dataset_info.json lists {self.count} records, found {len(spans)}")
