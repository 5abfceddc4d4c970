"""A journal turned into the records of a shard. Stored bytes are copied, never decoded."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rlds_bridge.core.errors import DataError
from rlds_bridge.core.schema import Schema
from rlds_bridge.formats.rlds import example, tfrecord
from rlds_bridge.formats.rlds.columns import columns
from rlds_bridge.formats.rlds.example import Kind
from rlds_bridge.formats.rlds.serialize import EncodedFeature
from rlds_logger.checking import blank_value
from rlds_logger.journal import JournalIndex, RecordType
from rlds_logger.layout import FLAG_KEYS, OUTCOME_KEYS, RECOVERED_KEY

RECORD_LIMIT = example.MAX_BYTES - (128 << 20)  # leaves room for metadata


class _FeaturePlan(NamedTuple):
    """One feature of a tf.Example: `head`, then the journal's `entries` of `key`, then `tail`."""

    key: str
    head: bytes
    entries: range
    tail: bytes
    size: int


class JournalToShard:
    """The shard that a journal becomes. Its size is known before any of it is written.

    It has one record, or several if one would be too large. Each then starts with the final observation of the last.
    """

    def __init__(self, index: JournalIndex, schema: Schema) -> None:
        self._index = index
        self._schema = schema
        self._final_outcome = _blank_outcome(schema)
        for key, spans in index.features.items():
            expected = len(index.row_sizes) - 1 if key in self._final_outcome else len(index.row_sizes)
            if len(spans.sizes) < expected:
                raise DataError(
                    f"A journal lacks {key!r} in some of its rows. Move it out of the folder's .rlds-logger."
                )
        self._records = [list(self._plan_features(rows)) for rows in _split_rows(index.row_sizes)]
        self.record_count = len(self._records)
        self.payload_bytes = sum(_payload_size(features) for features in self._records)
        self.file_bytes = self.payload_bytes + self.record_count * tfrecord.FRAMING

    def chunks(self, journal_path: Path) -> Iterator[bytes]:
        """The shard's bytes, read from the journal a value at a time."""
        for features in self._records:
            yield from tfrecord.frame(_payload_size(features), self._payload(journal_path, features))

    def _payload(self, journal_path: Path, features: list[_FeaturePlan]) -> Iterator[bytes]:
        yield example.tag(1, sum(feature.size for feature in features))
        with journal_path.open("rb", buffering=0) as file:
            for feature in features:
                yield feature.head
                for entry in feature.entries:
                    spans = self._index.features[feature.key]
                    yield os.pread(file.fileno(), spans.sizes[entry], spans.offsets[entry])
                yield feature.tail

    def _plan_features(self, rows: range) -> Iterator[_FeaturePlan]:
        for key, spans in self._index.features.items():
            # No action was taken from the final observation, so RLDS has zeros there.
            entries = rows[:-1] if key in self._final_outcome else rows
            tail = self._final_outcome.get(key, b"")
            size = sum(spans.sizes[entries.start : entries.stop]) + len(tail)
            head = example.entry_head(key, spans.kind, size)
            yield _FeaturePlan(key, head, entries, tail, len(head) + size)
        for key, kind, body in self._flags_and_metadata(rows):
            head = example.entry_head(key, kind, len(body))
            yield _FeaturePlan(key, head, range(0), body, len(head) + len(body))

    def _flags_and_metadata(self, rows: range) -> Iterator[EncodedFeature]:
        """The features that are in no row. A boolean is stored as a varint of one byte."""
        is_final = rows.stop == len(self._index.row_sizes)
        is_terminal = is_final and self._index.ending == RecordType.TERMINATED
        is_recovered = is_final and self._index.ending is None
        zeros = bytes(len(rows) - 1)
        flags = {"is_first": b"\1" + zeros, "is_last": zeros + b"\1", "is_terminal": zeros + bytes([is_terminal])}
        for key in FLAG_KEYS:
            if key in self._schema.steps:
                yield f"steps/{key}", Kind.INTEGERS, flags[key]
        for key, kind, body in self._index.metadata:
            yield key, kind, bytes([is_recovered]) if key == RECOVERED_KEY else body


def _blank_outcome(schema: Schema) -> dict[str, bytes]:
    """By feature key, the encoded zeros of the action, reward and discount."""
    blanks: dict[str, bytes] = {}
    for column in columns(schema):
        if column.in_steps and column.key.split("/")[1] in OUTCOME_KEYS:
            blanks |= {key: body for key, _, body in blank_value(column).encode()}
    return blanks


def _payload_size(features: list[_FeaturePlan]) -> int:
    size = sum(feature.size for feature in features)
    return len(example.tag(1, size)) + size


def _split_rows(row_sizes: list[int]) -> Iterator[range]:
    """The rows of each record. Consecutive records share one row."""
    start = 0
    size = 0
    for row, row_size in enumerate(row_sizes):
        if size + row_size > RECORD_LIMIT and row - start > 1:
            yield range(start, row)
            start = row - 1
            size = row_sizes[row - 1]
        size += row_size
    yield range(start, len(row_sizes))
