"""An ArrayRecord file. Its records are compressed, so their images have no place in it to point to."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import google_crc32c

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.frames import MemorySource
from rlds_bridge.core.schema import Schema
from rlds_bridge.formats.rlds.record import Record
from rlds_bridge.formats.rlds.shard import TFRecordShard


class ArrayRecordShard(TFRecordShard):
    """A shard whose tf.Examples are in an ArrayRecord, which the package `array-record` reads."""

    def record(self, number: int) -> Record:
        with self.file.unchanged(), self._opened() as reader:
            if number >= reader.num_records():
                raise DataError(f"dataset_info.json lists {self.count} records, found {reader.num_records()}")
            (data,) = reader.read([number])
        return Record(data, google_crc32c.value(data), MemorySource(data), 0)

    def identity(self, record: int, schema: Schema) -> str:
        return f"{self.record(record).checksum:08x}"

    def unlisted_records(self) -> str | None:
        with self.file.unchanged(), self._opened() as reader:
            found = reader.num_records()
        if found <= self.count:
            return None
        return f"{self.path} holds {found} records, and dataset_info.json lists {self.count}"

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        if not isinstance(self.path, Path):
            raise ConfigError(
                f"{self.path} is an ArrayRecord, which is read from a local disk only. Download it first."
            )
        try:
            from array_record.python.array_record_module import ArrayRecordReader
        except ImportError:
            raise ConfigError(f"{self.path} is an ArrayRecord. Run `pip install array-record` to read it.") from None
        try:
            reader = ArrayRecordReader(str(self.path), "readahead_buffer_size:0,max_parallelism:0")
            if not reader.ok():
                reader.close()  # raises, with the reason
            yield reader
            reader.close()
        except RuntimeError as error:
            raise DataError(f"the ArrayRecord is damaged ({str(error)[:200]})") from None
