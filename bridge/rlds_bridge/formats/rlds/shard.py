"""One TFRecord file, checked against what dataset_info.json says of it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from rlds_bridge.core.errors import DataChangedError, DataError
from rlds_bridge.core.schema import Schema
from rlds_bridge.core.text import warn
from rlds_bridge.formats.provenance import naming_partial_download
from rlds_bridge.formats.reader import Shard, StoredEpisode
from rlds_bridge.formats.rlds import tfrecord
from rlds_bridge.formats.rlds.record import Record


@dataclass(frozen=True, eq=False)
class TFRecordShard(Shard):
    """A file of TFRecords, each of which is one episode as a tf.Example."""

    _spans: dict[int, tfrecord.Span] = field(default_factory=dict, repr=False)
    """Where each record lies, for as many as were walked over. Threads may add the same one twice."""

    def check(self, records: Sequence[int] | None = None) -> None:
        if self.count:
            with naming_partial_download(self.path.parent):
                self.file.check_present(f"{self.path} (records 0 to {self.count - 1})")

    def read(self, record: int, schema: Schema) -> StoredEpisode:
        if not self._spans:
            self.check()
        try:
            stored = self.record(record)
            return StoredEpisode(stored.episode(schema), stored.checksum, functools.partial(stored.locate, schema))
        except DataChangedError:
            raise
        except tfrecord.Truncated as error:
            with naming_partial_download(self.path.parent):
                raise DataError(f"{self.where(record)}: {error}. Download or restore the file again.") from None
        except DataError as error:
            raise DataError(f"{self.where(record)}: {error}. Download or restore the file again.") from None

    def identity(self, record: int, schema: Schema) -> str:
        with self.file.unchanged():
            span = self._span(record)
            return f"{tfrecord.stored_checksum(self.path, span):08x}{span.size:x}"

    def record(self, number: int) -> Record:
        """One record's bytes, checked against their checksum."""
        with self.file.unchanged():
            span = self._span(number)
            payload, checksum = tfrecord.read(self.path, span)
        if number == self.count - 1 and (unlisted := self.unlisted_records()):
            warn(f"{unlisted}. Only those are read, as in TFDS.", stacklevel=2)
        return Record(payload, checksum, self.file, span.offset)

    def unlisted_records(self) -> str | None:
        with self.file.unchanged():
            left = self.file.size - self._span(self.count - 1).end
        if not left:
            return None
        return f"{self.path} holds {left} bytes beyond the {self.count} records that dataset_info.json lists"

    def _span(self, number: int) -> tfrecord.Span:
        """Where a record lies, found by walking the headers before it."""
        for walked in range(len(self._spans), number + 1):
            position = self._spans[walked - 1].end if walked else 0
            if position >= self.file.size:
                raise tfrecord.Truncated(
                    f"the file is truncated: dataset_info.json lists {self.count} records, found {walked}"
                )
            try:
                self._spans[walked] = tfrecord.span_at(self.path, position, self.file.size)
            except DataError as error:
                raise type(error)(f"at record {walked}, {error}") from None
        return self._spans[number]
