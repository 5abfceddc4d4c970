"""One TFRecord file, checked against what dataset_info.json says of it."""

import functools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field

from rlds_bridge.core.errors import DataError
from rlds_bridge.core.schema import Schema
from rlds_bridge.formats.reader import Shard, StoredEpisode
from rlds_bridge.formats.rlds import tfrecord
from rlds_bridge.formats.rlds.record import Record
from rlds_bridge.storage.files import check_present, size_of


@dataclass(frozen=True, eq=False)
class TFRecordShard(Shard):
    _spans: dict[int, tfrecord.Span] = field(default_factory=dict, repr=False)
    """Of the first so many records. Threads may add the same one twice."""

    def check(self, numbers: Sequence[int] | None = None) -> None:
        if self.count:
            check_present(self.path, f"{self.path} (records 0 to {self.count - 1})", "dataset_info.json")

    def read(self, number: int, schema: Schema) -> StoredEpisode:
        if not self._spans:
            self.check()
        try:
            record = self.record(number)
            return StoredEpisode(record.episode(schema), record.checksum, functools.partial(record.locate, schema))
        except DataError as error:
            raise DataError(f"{self.where(number)}: {error}. Download or restore the file again.") from None

    def record(self, number: int) -> Record:
        self.file.status  # noqa: B018  pinned first, so that the offsets are never older than the pin
        span = self._locate(number)
        return Record(*tfrecord.read(self.path, span), self.file, span.offset)

    def unlisted_records(self) -> str | None:
        left = size_of(self.path) - self._locate(self.count - 1).end
        return (
            f"{self.path} holds {left} bytes beyond the {self.count} records that dataset_info.json lists"
            if left
            else None
        )

    def _locate(self, number: int) -> tfrecord.Span:
        total = size_of(self.path) if number not in self._spans else 0
        for at in range(len(self._spans), number + 1):
            position = self._spans[at - 1].end if at else 0
            if position >= total:
                raise DataError(f"the file is truncated: dataset_info.json lists {self.count} records, found {at}")
            try:
                self._spans[at] = tfrecord.span_at(self.path, position, total)
            except DataError as error:
                raise DataError(f"at record {at}, {error}") from None
            if at + 1 == self.count and (unlisted_records := self.unlisted_records()):
                warnings.warn(f"{unlisted_records}. Only those are read, as in TFDS.", stacklevel=2)
        return self._spans[number]
