"""The journal of one episode. It only grows, and every prefix of whole records is a valid episode.

Records have TFRecord's framing and start with a byte that tells their type. The first is a JSON header.
A row holds an observation with the action, reward and discount that led to it; the first has none of those.
"""

import array
import enum
import json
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
from rlds_bridge.formats.rlds.serialize import EncodedFeature
from rlds_bridge.storage.writing import sync_descriptor, sync_folder, write_all

VERSION = 1
_FEATURE_HEAD = struct.Struct("<BHQ")  # the feature's kind, the size of its key, the size of its values


class RecordType(bytes, enum.Enum):
    """The first byte of a record."""

    HEADER = b"H"
    ROW = b"R"
    METADATA = b"M"
    """All of the episode's metadata. The last such record counts."""
    TERMINATED = b"T"
    TRUNCATED = b"E"


ENDINGS = (RecordType.TERMINATED, RecordType.TRUNCATED)


class JournalHeader(NamedTuple):
    """A journal's first record: all that is needed to create the dataset, should the folder have none yet."""

    name: str
    dataset_version: str
    split: str
    rate: float | None
    schema: Schema
    robot: dict[str, Any] | None = None
    """Fields of recording.json, as `RobotDescription.fields` gives them."""

    def encode(self) -> bytes:
        content = {"version": VERSION, **self._asdict(), "schema": schema_to_json(self.schema)}
        if not self.robot:
            del content["robot"]
        return _frame([RecordType.HEADER.value, json.dumps(content).encode()])


def encode_record(record_type: RecordType, features: Iterable[EncodedFeature] = ()) -> bytes:
    """The bytes of a record that holds `features`, framed and with checksums."""
    chunks = [record_type.value]
    for key, kind, body in features:
        encoded_key = key.encode()
        chunks += [_FEATURE_HEAD.pack(kind, len(encoded_key), len(body)), encoded_key, body]
    return _frame(chunks)


class JournalFile:
    """A journal being written. One thread appends while another syncs."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = 0
        self.has_ending = False
        self.complete = False
        """Whether nothing more will be appended."""
        self._file = path.open("xb", buffering=0)
        self._synced_size = 0
        self._folder_needs_sync = True

    def append(self, data: bytes) -> None:
        write_all(self._file.fileno(), data)
        self.size += len(data)

    def discard(self) -> None:
        """Delete the file. The next `sync` makes that durable."""
        self.path.unlink()
        self._synced_size = self.size
        self._folder_needs_sync = True
        self.complete = True

    def sync(self) -> None:
        """Make what was appended, and the file's creation or deletion, safe from a power cut."""
        size = self.size
        if size > self._synced_size:
            sync_descriptor(self._file.fileno())
            self._synced_size = max(size, self._synced_size)
        if self._folder_needs_sync:
            self._folder_needs_sync = False
            sync_folder(self.path.parent)

    def close(self) -> None:
        self._file.close()


@dataclass
class FeatureSpans:
    """Where in a journal the values of one key lie, for each row that has the key."""

    kind: Kind
    offsets: "array.array[int]" = field(default_factory=lambda: array.array("q"))
    sizes: "array.array[int]" = field(default_factory=lambda: array.array("q"))


@dataclass
class JournalIndex:
    """What a journal holds, without the rows' values, so that a long episode takes little memory."""

    header: JournalHeader | None = None
    row_sizes: list[int] = field(default_factory=list)
    features: dict[str, FeatureSpans] = field(default_factory=dict)
    metadata: list[EncodedFeature] = field(default_factory=list)
    ending: bytes | None = None
    """The type of the record that ended the episode. None if a crash came first."""
    corrupt: bool = False
    """Whether reading stopped at damage, and not just at a record that was cut short."""


def read_index(path: Path) -> JournalIndex:
    """Index a journal up to its first record that is cut short or damaged."""
    index = JournalIndex()
    try:
        for span, payload in _whole_records(path, index):
            _add_record(index, path, span, payload)
    except DataError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError, struct.error) as error:
        raise DataError(f"{path} is not a journal ({error!r}), though its checksums match. Move it away.") from None
    return index


def _whole_records(path: Path, index: JournalIndex) -> Iterator[tuple[tfrecord.Span, bytes]]:
    """The place and payload of each record before the first bad one. Damage is noted in `index`."""
    try:
        for span in tfrecord.spans(path):
            yield span, tfrecord.read(path, span)[0]
    except DataError as error:
        index.corrupt = not isinstance(error, tfrecord.Truncated)


def _add_record(index: JournalIndex, path: Path, span: tfrecord.Span, payload: bytes) -> None:
    record_type = payload[:1]
    if record_type == RecordType.HEADER:
        index.header = _parse_header(path, json.loads(payload[1:]))
    elif record_type == RecordType.ROW:
        index.row_sizes.append(span.size)
        for key, kind, start, end in _parse_features(payload):
            if key not in index.features:
                index.features[key] = FeatureSpans(kind)
            index.features[key].offsets.append(span.offset + start)
            index.features[key].sizes.append(end - start)
    elif record_type == RecordType.METADATA:
        index.metadata = [(key, kind, payload[start:end]) for key, kind, start, end in _parse_features(payload)]
    else:
        index.ending = record_type


def _parse_header(path: Path, content: dict[str, Any]) -> JournalHeader:
    version = content.pop("version")
    if version != VERSION:
        raise DataError(f"{path} is a journal of version {version}, and {VERSION} is known. Upgrade rlds-bridge.")
    content["schema"] = schema_from_json(content["schema"])
    return JournalHeader(**content)


def _parse_features(payload: bytes) -> Iterator[tuple[str, Kind, int, int]]:
    """Each feature's key and kind, and where its values start and end in the payload."""
    position = 1
    while position < len(payload):
        kind, key_size, size = _FEATURE_HEAD.unpack_from(payload, position)
        key_start = position + _FEATURE_HEAD.size
        start = key_start + key_size
        end = start + size
        if end > len(payload):
            raise ValueError("a value runs past its record")
        yield payload[key_start:start].decode(), Kind(kind), start, end
        position = end


def _frame(chunks: list[bytes]) -> bytes:
    return b"".join(tfrecord.frame(sum(map(len, chunks)), chunks))
