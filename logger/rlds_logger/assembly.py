"""A journal turned into the records of a shard. Stored bytes are copied, never decoded."""

import os
from collections.abc import Iterator
from pathlib import Path

from rlds_bridge.core.errors import DataError
from rlds_bridge.formats.rlds import example, tfrecord
from rlds_bridge.formats.rlds.columns import columns
from rlds_bridge.formats.rlds.example import Kind
from rlds_bridge.formats.rlds.serialize import Piece
from rlds_logger import journal
from rlds_logger.checking import blank
from rlds_logger.layout import FLAGS, OUTCOME, RECOVERED

RECORD_LIMIT = example.MAX_BYTES - (128 << 20)  # leaves room for metadata


class Assembly:
    """One record, or several if one would be too large. Each then starts with the last one's final observation."""

    def __init__(self, contents: journal.Contents, header: journal.Header) -> None:
        self._contents = contents
        self._schema = header.schema
        outcome = [c for c in columns(header.schema) if c.in_steps and c.key.split("/")[1] in OUTCOME]
        self._final = {key: body for column in outcome for key, _, body in blank(column).pieces()}
        for key, feature in contents.features.items():
            if len(feature.sizes) < len(contents.row_sizes) - (key in self._final):
                raise DataError(
                    f"A journal lacks {key!r} in some of its rows. Move it out of the folder's .rlds-logger."
                )
        self._parts = list(_parts(contents.row_sizes))
        self.count = len(self._parts)
        self.payload_bytes = sum(self._sizes(part)[1] for part in self._parts)
        self.file_bytes = self.payload_bytes + self.count * tfrecord.FRAMING

    def chunks(self, path: Path) -> Iterator[bytes]:
        for part in self._parts:
            yield from tfrecord.frame(self._sizes(part)[1], self._payload(path, part))

    def _sizes(self, part: range) -> tuple[int, int]:
        """The bytes of the record's features, and of the record."""
        size = sum(len(example.entry_head(key, kind, total)) + total for key, kind, total, _, _ in self._features(part))
        return size, len(example.tag(1, size)) + size

    def _payload(self, path: Path, part: range) -> Iterator[bytes]:
        yield example.tag(1, self._sizes(part)[0])
        with path.open("rb", buffering=0) as file:
            for key, kind, total, rows, tail in self._features(part):
                yield example.entry_head(key, kind, total)
                for row in rows:
                    feature = self._contents.features[key]
                    yield os.pread(file.fileno(), feature.sizes[row], feature.offsets[row])
                yield tail

    def _features(self, part: range) -> Iterator[tuple[str, Kind, int, range, bytes]]:
        """Each feature's key, kind and size; its entries in the journal; and bytes that follow those."""
        for key, feature in self._contents.features.items():
            # No action was taken from the final observation, so RLDS has zeros there.
            rows, tail = (part[:-1], self._final[key]) if key in self._final else (part, b"")
            yield key, feature.kind, sum(feature.sizes[rows.start : rows.stop]) + len(tail), rows, tail
        for key, kind, body in self._generated(part):
            yield key, kind, len(body), range(0), body

    def _generated(self, part: range) -> Iterator[Piece]:
        is_final = part is self._parts[-1]
        ending = self._contents.ending
        rest = bytes(len(part) - 1)
        terminal = bytes([is_final and ending == journal.TERMINATED])
        for flag, body in zip(FLAGS, (b"\1" + rest, rest + b"\1", rest + terminal), strict=True):
            if flag in self._schema.steps:
                yield f"steps/{flag}", Kind.INTEGERS, body
        for key, kind, body in self._contents.metadata:
            yield key, kind, bytes([is_final and ending is None]) if key == RECOVERED else body


def _parts(row_sizes: list[int]) -> Iterator[range]:
    start = 0
    size = 0
    for row, row_size in enumerate(row_sizes):
        if size + row_size > RECORD_LIMIT and row - start > 1:
            yield range(start, row)
            start = row - 1
            size = row_sizes[row - 1]
        size += row_size
    yield range(start, len(row_sizes))
