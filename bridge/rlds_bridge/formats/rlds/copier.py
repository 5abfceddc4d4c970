"""Merging RLDS: records are checked and copied. Renaming or dropping a key touches no value."""

import contextlib
import functools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.schema import ImageSpec, Schema, Spec, TensorSpec, TextSpec
from rlds_bridge.core.tree import flatten, nested
from rlds_bridge.formats.agreement import check_agreement
from rlds_bridge.formats.reader import EpisodeRef
from rlds_bridge.formats.renaming import camera_path, rename_keys
from rlds_bridge.formats.rlds import example
from rlds_bridge.formats.rlds.columns import columns
from rlds_bridge.formats.rlds.recording_info import RecordingInfo, read_recording_info
from rlds_bridge.formats.rlds.serialize import serialize
from rlds_bridge.formats.rlds.shard import TFRecordShard
from rlds_bridge.formats.rlds.writer import ShardWriter, check_identity, identity_of
from rlds_bridge.formats.writer import Copier, CopyInputs, Encoded, WriteOptions

_STEPS = "steps/"
_RATE = "the rate"


class RldsCopier(Copier[list[bytes]]):
    """Copies an episode as the chunks of its tf.Example.

    The user names a key by its path within the steps or within the metadata. A full path has "steps/" before the first.
    """

    def __init__(self, inputs: CopyInputs, options: WriteOptions) -> None:
        super().__init__(inputs, options)
        readers = inputs.readers
        self._name = options.name or readers[0].name
        _, self._version = identity_of(options.destination)
        check_identity(self._name, self._version)
        self._infos = [read_recording_info(reader.path) for reader in readers]
        self._changes = inputs.changes
        schemas = [
            own.schema if (own := inputs.changes.get(at)) else reader.schema for at, reader in enumerate(readers)
        ]
        self._columns = [columns(schema) for schema in schemas]
        keys = [[_key(path) for path in _specs(schema)] for schema in schemas]
        cameras = {
            key for schema in schemas for key, spec in flatten(schema.steps).items() if isinstance(spec, ImageSpec)
        }
        rename = {old: camera_path(old, new) if new and old in cameras else new for old, new in inputs.rename.items()}
        self._names, self.notes = rename_keys([{key: key for key in own} for own in keys], rename)
        self._changed_features = []
        renamed_specs = []
        facts = []
        for reader, info, schema, names in zip(readers, self._infos, schemas, self._names, strict=True):
            specs = _specs(schema)
            paths = {path: path.removesuffix(_key(path)) + names[_key(path)] for path in specs if _key(path) in names}
            self._changed_features.append(_changed_features(schema, paths))
            renamed_specs.append({new: specs[old] for old, new in paths.items()})
            stated = {
                f"{names[key]}, dimension names": list(own)
                for key, own in ((info and info.names) or {}).items()
                if key in names
            }
            facts.append(
                {_RATE: reader.rate and float(reader.rate)}
                | {_key(p): _as_required(specs[o]) for o, p in paths.items()}
                | stated
            )
        unknown = {key: None for own in facts for key in own if key.endswith(", dimension names")}
        self._rate = check_agreement(readers, [unknown | own for own in facts]).get(_RATE)
        optional = {path: spec for own in renamed_specs for path, spec in own.items() if spec != _as_required(spec)}
        is_as_first = not self._changed_features[0] and optional.items() <= renamed_specs[0].items()
        self.schema = schemas[0] if is_as_first else _schema(renamed_specs[0] | optional)
        """That of the result."""

    def copy(self, source: int, episode: EpisodeRef) -> list[bytes]:
        assert isinstance(episode.shard, TFRecordShard)
        if source in self._changes and (changed := self._changes[source].apply(episode)) is not None:
            try:
                data = b"".join(serialize(changed, self._columns[source]))
            except DataError as error:
                raise error.at(f"{episode.label}, once changed") from None
        else:
            data = _stored_record(episode.shard, episode)
        renamed = self._changed_features[source]
        return example.rekeyed(data, renamed) if renamed else [data]

    def write(self, folder: Path, episodes: Iterable[Encoded[list[bytes]]]) -> None:
        written = []
        with contextlib.closing(ShardWriter(folder, self._name, self.options.limits.data_file_bytes)) as shards:
            for encoded in episodes:
                written.append((self._infos[encoded.source], encoded.episode, encoded.split))
                shards.add(encoded.value, encoded.split)
            info = self.recording_info()
            shards.finish(self.schema, self._version, info and info.renumbered(written))

    def recording_info(self) -> RecordingInfo | None:
        """The result's recording.json, yet to be `renumbered`. Where the sources differ, the first counts."""
        infos = []
        for source, stored in enumerate(self._infos):
            changes = self._changes.get(source)
            if changes and (changes.dimension_names or changes.robot):
                stored = (stored or RecordingInfo(is_recording=False)).named(changes.dimension_names, changes.robot)
            if stored:
                infos.append(stored.moved(self._names[source]))
        if not infos:
            return None
        is_from_lerobot = len(infos) == len(self._infos) and all(info.lerobot for info in infos)
        return replace(
            functools.reduce(RecordingInfo.completed_by, infos),
            rate=self._rate,
            lerobot=infos[0].lerobot if is_from_lerobot else None,
        )


def _stored_record(shard: TFRecordShard, episode: EpisodeRef) -> bytes:
    try:
        return shard.record(episode.record).data
    except DataError as error:
        shard.check()  # a missing file has a better message
        raise type(error)(f"{episode.where}: {error}. Download or restore the file again.") from None


def _as_required(spec: Spec) -> Spec:
    """A key that one source gained later is the same key."""
    if not (isinstance(spec, TensorSpec) and spec.optional):
        return spec
    return TextSpec() if (spec.shape, spec.dtype) == ((), "string") else replace(spec, optional=False)


def _specs(schema: Schema) -> dict[str, Spec]:
    """A schema's specs by full path."""
    return flatten({**schema.metadata, "steps": schema.steps})


def _schema(specs: Mapping[str, Spec]) -> Schema:
    """The inverse of `_specs`."""
    steps = {_key(path): spec for path, spec in specs.items() if path.startswith(_STEPS)}
    metadata = {path: spec for path, spec in specs.items() if not path.startswith(_STEPS)}
    if not steps:
        raise ConfigError("That would drop every key of the steps.")
    return Schema(nested(steps, "/"), nested(metadata, "/"))


def _key(full_path: str) -> str:
    return full_path.removeprefix(_STEPS)


def _changed_features(schema: Schema, new_paths: Mapping[str, str]) -> dict[str, str | None]:
    """The features of a tf.Example that are renamed, with their new keys, or dropped, with None."""
    changes: dict[str, str | None] = {}
    paths = list(_specs(schema))
    for column in columns(schema):
        old = max((path for path in paths if f"{column.key}/".startswith(f"{path}/")), key=len)
        new = new_paths.get(old)
        if new == old:
            continue
        for stem in column.stems:
            for key in (column.values_key(stem), *column.row_keys(stem)):
                changes[key] = None if new is None else new + key.removeprefix(old)
    return changes
