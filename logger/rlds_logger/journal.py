"""The journal of one episode. It only grows, and every prefix of whole records is a valid episode.

Records have TFRecord's framing and start with a byte that tells their type. The first is a JSON header.
A row holds an observation with the action, reward and discount that led to it; the first has none of those.
"""

import array
import json
import os
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from rlds_bridge.core.errors import DataError
from rlds_bridge.core.schema import Schema
from rlds_bridge.formats.rlds import tfrecord
from rlds_bridge.formats.rlds.example import Kind
from rlds_bridge.formats.rlds.features import schema_from_json, schema_to_json
from rlds_bridge.formats.rlds.serialize import Piece
from rlds_bridge.storage.writing import sync_folder, write_all

VERSION = 1
HEADER = b"H"
ROW = b"R"
METADATA = b"M"
TERMINATED = b"T"
TRUNCATED = b"E"
_PIECE = struct.Struct("<BHQ")  # kind, then the sizes of the key and of the values


class Header(NamedTuple):
    """All that is needed to create the dataset, should the journal be the first thing in the folder."""

    name: str
    dataset_version: str
    split: str
    rate: float | None
    schema: Schema

    def record(self) -> bytes:
        content = {"version": VERSION, **self._asdict(), "schema": schema_to_json(self.schema)}
        return _framed([HEADER, json.dumps(content).encode()])


def record(kind: bytes, pieces: Iterable[Piece] = ()) -> bytes:
    chunks = [kind]
    for key, list_kind, body in pieces:
        chunks += [_PIECE.pack(list_kind, len(key.encode()), len(body)), key.encode(), body]
    return _framed(chunks)


class JournalFile:
    """A journal being written. One thread appends while another syncs."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("xb", buffering=0)
        self.size = self._synced = 0
        self.ended = False
        self.complete = False
        """Nothing more will be appended."""
        self._entry_changed = True

    def append(self, data: bytes) -> None:
        write_all(self._file.fileno(), data)
        self.size += len(data)

    def discard(self) -> None:
        self.path.unlink()
        self._synced = self.size
        self._entry_changed = True
        self.complete = True

    def sync(self) -> None:
        if (size := self.size) > self._synced:
            os.fsync(self._file.fileno())
            self._synced = max(size, self._synced)
        if self._entry_changed:
            self._entry_changed = False
            sync_folder(self.path.parent)

    def close(self) -> None:
        self._file.close()


@dataclass
class Feature:
    """Where each row's values of one key lie in the journal."""

    kind: Kind
    offsets: "array.array[int]" = field(default_factory=lambda: array.array("q"))
    sizes: "array.array[int]" = field(default_factory=lambda: array.array("q"))


@dataclass
class Contents:
    """A journal without its values, so that memory does not depend on the episode's length."""

    header: Header | None = None
    row_sizes: list[int] = field(default_factory=list)
    features: dict[str, Feature] = field(default_factory=dict)
    metadata: list[Piece] = field(default_factory=list)
    ending: bytes | None = None
    corrupt: bool = False
    """Reading stopped at damage, and not just at a record that was cut short."""


def read(path: Path) -> Contents:
    try:
        return _read(path)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError, struct.error) as error:
        if isinstance(error, DataError):
            raise
        raise DataError(f"{path} is not a journal ({error!r}), though its checksums match. Move it away.") from None


def _read(path: Path) -> Contents:
    contents = Contents()
    for span, payload in _records(path, contents):
        kind = payload[:1]
        if kind == HEADER:
            contents.header = _header(path, json.loads(payload[1:]))
        elif kind == ROW:
            contents.row_sizes.append(span.size)
            for key, list_kind, start, end in _pieces(payload):
                feature = contents.features.get(key) or contents.features.setdefault(key, Feature(list_kind))
                feature.offsets.append(span.offset + start)
                feature.sizes.append(end - start)
        elif kind == METADATA:
            contents.metadata = [
                (key, list_kind, payload[start:end]) for key, list_kind, start, end in _pieces(payload)
            ]
        else:
            contents.ending = kind
    return contents


def _records(path: Path, contents: Contents) -> Iterator[tuple[tfrecord.Span, bytes]]:
    try:
        for span in tfrecord.spans(path):
            yield span, tfrecord.read(path, span)[0]
    except DataError as error:
        contents.corrupt = not isinstance(error, tfrecord.Truncated)


def _header(path: Path, content: dict[str, Any]) -> Header:
    if (version := content.pop("version")) != VERSION:
        raise DataError(f"{path} is a journal of version {version}, and {VERSION} is known. Upgrade rlds-bridge.")
    return Header(**{**content, "schema": schema_from_json(content["schema"])})


def _pieces(payload: bytes) -> Iterator[tuple[str, Kind, int, int]]:
    at = 1
    while at < len(payload):
        kind, key_size, size = _PIECE.unpack_from(payload, at)
        start = at + _PIECE.size + key_size
        if (at := start + size) > len(payload):
            raise ValueError("a value runs past its record")
        yield payload[start - key_size : start].decode(), Kind(kind), start, at


def _framed(chunks: list[bytes]) -> bytes:
    return b"".join(tfrecord.frame(sum(map(len, chunks)), chunks))
