"""Downloading RLDS: one new shard for each of the source's, with every record's checksum verified on the way."""

import contextlib
import fnmatch
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlds_bridge.core.errors import DataError
from rlds_bridge.core.frames import MemorySource
from rlds_bridge.core.parallel import in_order
from rlds_bridge.core.schema import LeafSpec, Schema
from rlds_bridge.core.tree import flatten, nested
from rlds_bridge.formats.reader import DatasetReader, Shard
from rlds_bridge.formats.rlds import example, features, tfrecord
from rlds_bridge.formats.rlds.array_shard import ArrayRecordShard
from rlds_bridge.formats.rlds.columns import Column
from rlds_bridge.formats.rlds.reader import INFO_NAME, shard_name
from rlds_bridge.formats.rlds.record import Record
from rlds_bridge.formats.rlds.recording_info import RECORDING_INFO_NAME
from rlds_bridge.formats.rlds.serialize import encode_features
from rlds_bridge.formats.transfer import Chunks, OnBytes, Part, Rewrite, Transfer
from rlds_bridge.storage.files import Location, children, read_json
from rlds_bridge.storage.pinned import PinnedFile
from rlds_bridge.storage.retries import AccessRefused
from rlds_bridge.storage.streaming import FileStream
from rlds_bridge.storage.writing import write_json

_SIDE_FILES = (RECORDING_INFO_NAME, "metadata.json", "*.labels.txt", "*.image.json", "LICEN[CS]E*", "CITATION*")
_SAMPLE = 8  # the episodes by which a rewritten dataset's size is estimated


class RldsTransfer(Transfer):
    """An RLDS dataset, or the first `episodes` of each of its splits, as it is or rewritten."""

    def __init__(self, reader: DatasetReader, episodes: int | None, rewrite: Rewrite | None) -> None:
        self._reader = reader
        self._rewrite = rewrite
        self._is_verbatim = episodes is None and rewrite is None
        self._info = read_json(reader.path / INFO_NAME)
        self._shards = {split["name"]: self._shard_parts(split, episodes) for split in self._info.get("splits", [])}
        names = [features.FILE_NAME] if rewrite is None else []
        names += [INFO_NAME] if self._is_verbatim else []
        files = [reader.path / name for name in names] + _side_files(reader.path)
        self.parts = [*itertools.chain(*self._shards.values()), *(Part(path.name, PinnedFile(path)) for path in files)]

    def describe(self, folder: Path, finished: Mapping[str, Path]) -> None:
        if self._rewrite:
            write_json(folder / features.FILE_NAME, self._features(self._rewrite.specs))
        if self._is_verbatim:
            return
        splits = []
        for split in self._info.get("splits", []):
            sizes = [
                [span.size for span in tfrecord.spans(finished[part.name])] for part in self._shards[split["name"]]
            ]
            kept = {key: value for key, value in split.items() if key not in ("statistics", "numShards")}
            splits.append(
                kept | {"shardLengths": [str(len(own)) for own in sizes], "numBytes": str(sum(map(sum, sizes)))}
            )
        write_json(folder / INFO_NAME, self._info | {"splits": splits, "fileFormat": "tfrecord"})

    def _shard_parts(self, split: Mapping[str, Any], episodes: int | None) -> list[Part]:
        shards = self._reader.splits[split["name"]]
        if self._is_verbatim:
            total = len(shards)
            format = str(self._info.get("fileFormat") or "tfrecord")
            names = [shard_name(self._info["name"], split, number, total, format) for number in range(total)]
            return [_verbatim(name, shard) for name, shard in zip(names, shards, strict=True) if shard.count]
        left = sum(shard.count for shard in shards) if episodes is None else episodes
        taken = []
        for shard in shards:
            if count := min(left, shard.count):
                taken.append((shard, count))
                left -= count
        rewriter = _Rewriter.of(self._reader.schema, self._rewrite) if self._rewrite else None
        return [
            _ShardPart(shard_name(self._info["name"], split, number, len(taken)), shard.file, shard, count, rewriter)
            for number, (shard, count) in enumerate(taken)
        ]

    def _features(self, specs: Mapping[str, LeafSpec]) -> dict[str, Any]:
        """The source's features.json with these specs. The rest is kept, since it says more than a `Schema` does."""
        content = read_json(self._reader.path / features.FILE_NAME)
        if "featuresDict" not in content:  # the form that TFDS wrote before 4.5
            content = features.schema_to_json(self._reader.schema)
        for key, spec in specs.items():
            node = content["featuresDict"]["features"]["steps"]["sequence"]["feature"]
            for name in key.split("/"):
                node = node["featuresDict"]["features"][name]
            node.clear()
            node.update(features.spec_to_json(spec))
        return content


@dataclass(frozen=True)
class _Rewriter:
    """Applies a `Rewrite` to a tf.Example. The features that it does not name are copied without being parsed."""

    schema: Schema
    rewrite: Rewrite

    @classmethod
    def of(cls, schema: Schema, rewrite: Rewrite) -> "_Rewriter":
        specs = flatten(schema.steps)
        # An episode needs one key of the steps to have a length.
        keys = list(rewrite.specs) or list(specs)[:1]
        return cls(Schema(nested({key: specs[key] for key in keys}, "/"), schema.metadata), rewrite)

    def __call__(self, data: bytes) -> list[bytes]:
        """The chunks of the new record. There are none if the episode is dropped."""
        values = self.rewrite(Record(data, 0, MemorySource(data), 0).episode(self.schema))
        if values is None:
            return []
        _, *chunks = example.rekeyed(data, {f"steps/{key}": None for key in values})
        for key, spec in self.rewrite.specs.items():
            for name, kind, body in encode_features(Column(f"steps/{key}", spec, (None,)), values[key]):
                chunks += [example.entry_head(name, kind, len(body)), body]
        size = sum(map(len, chunks))
        if size > example.MAX_BYTES - 16:
            raise DataError(f"an episode would take {size} bytes, past protobuf's 2 GB limit")
        return [example.tag(1, size), *chunks]


@dataclass(frozen=True)
class _ShardPart(Part):
    """The first `count` records of a shard."""

    shard: Shard
    count: int
    rewriter: _Rewriter | None

    @property
    def is_verbatim(self) -> bool:
        return self.rewriter is None and self._is_whole and not isinstance(self.shard, ArrayRecordShard)

    @property
    def fetched_bytes(self) -> int:
        return self.source.size * self.count // self.shard.count

    def chunks(self, on_bytes: OnBytes, threads: int) -> Chunks:
        stream = FileStream(self.source.path, self.source.size, on_bytes, read_ahead=self._is_whole)
        if self.rewriter:
            records = self._records(stream)
            rewritten = (
                in_order(self.rewriter, records, threads) if threads > 1 else (self.rewriter(r) for r in records)
            )
            with contextlib.closing(rewritten):
                for chunks in filter(None, rewritten):
                    yield from tfrecord.frame(sum(map(len, chunks)), chunks)
        elif isinstance(self.shard, ArrayRecordShard):
            for data in self._records(stream):
                yield from tfrecord.frame(len(data), [data])
        else:
            for _ in range(self.count):
                yield from tfrecord.stream_record(stream)
            if self._is_whole:
                yield from stream.rest()

    def growth(self) -> float:
        if self.rewriter is None:
            return 1.0
        stream = FileStream(self.source.path, self.source.size, lambda _: None, read_ahead=False)
        read = 0
        written = 0
        for data in itertools.islice(self._records(stream), _SAMPLE):
            read += len(data)
            written += sum(map(len, self.rewriter(data)))
        return written / max(1, read)

    @property
    def _is_whole(self) -> bool:
        return self.count == self.shard.count

    def _records(self, stream: FileStream) -> Iterator[bytes]:
        for number in range(self.count):
            if isinstance(self.shard, ArrayRecordShard):
                yield self.shard.record(number).data
            else:
                _, *payload, _ = tfrecord.stream_record(stream)
                yield b"".join(map(memoryview, payload))  # type: ignore[arg-type]


def _verbatim(name: str, shard: Shard) -> Part:
    if isinstance(shard, ArrayRecordShard):  # it has checksums of its own, which indexing verifies
        return Part(name, shard.file)
    return _ShardPart(name, shard.file, shard, shard.count, None)


def _side_files(folder: Location) -> list[Location]:
    """What else belongs to a dataset. Octo's cached statistics do not: they go by the folder's path."""
    try:
        listed = children(folder)
    except AccessRefused:  # a bucket may be read and not listed
        listed = []
    found = [path for path in listed if any(fnmatch.fnmatch(path.name, glob) for glob in _SIDE_FILES)]
    return found if listed or not (folder / RECORDING_INFO_NAME).exists() else [folder / RECORDING_INFO_NAME]
