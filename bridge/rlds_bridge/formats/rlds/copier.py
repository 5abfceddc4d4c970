"""Merging RLDS: records are checked and copied. Renaming or dropping a key touches no value."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.schema import Schema, Spec
from rlds_bridge.core.tree import flatten, nested
from rlds_bridge.formats.agreement import check_agreement
from rlds_bridge.formats.reader import EpisodeRef
from rlds_bridge.formats.renaming import rename_keys
from rlds_bridge.formats.rlds import example
from rlds_bridge.formats.rlds.columns import columns
from rlds_bridge.formats.rlds.recording_info import RecordingInfo, read_recording_info
from rlds_bridge.formats.rlds.shard import TFRecordShard
from rlds_bridge.formats.rlds.writer import ShardWriter, check_identity, identity_of
from rlds_bridge.formats.vocabulary import Origin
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
        keys = [[_key(path) for path in _specs(reader.schema)] for reader in readers]
        self._names, self.notes = rename_keys([{key: key for key in own} for own in keys], inputs.rename)
        self._changed_features = []
        renamed_specs = []
        facts = []
        for reader, names in zip(readers, self._names, strict=True):
            specs = _specs(reader.schema)
            paths = {path: path.removesuffix(_key(path)) + names[_key(path)] for path in specs if _key(path) in names}
            self._changed_features.append(_changed_features(reader.schema, paths))
            renamed_specs.append({new: specs[old] for old, new in paths.items()})
            facts.append({_RATE: reader.rate and float(reader.rate)} | {_key(p): specs[o] for o, p in paths.items()})
        self._rate = check_agreement(readers, facts).get(_RATE)
        self._schema = _schema(renamed_specs[0]) if self._changed_features[0] else readers[0].schema

    def copy(self, source: int, episode: EpisodeRef) -> list[bytes]:
        assert isinstance(episode.shard, TFRecordShard)
        changed = self._changed_features[source]
        try:
            data = episode.shard.record(episode.record).data
            return example.rekeyed(data, changed) if changed else [data]
        except DataError as error:
            episode.shard.check()  # a missing file has a better message
            raise type(error)(f"{episode.where}: {error}. Download or restore the file again.") from None

    def write(self, folder: Path, episodes: Iterable[Encoded[list[bytes]]]) -> None:
        recovered: dict[str, list[int]] = {}
        with contextlib.closing(ShardWriter(folder, self._name, self.options.limits.data_file_bytes)) as shards:
            for encoded in episodes:
                split = encoded.episode.split
                info = self._infos[encoded.source]
                if info and encoded.episode.position in info.recovered.get(split, ()):
                    recovered.setdefault(split, []).append(shards.count(split))
                shards.add(encoded.value, split)
            shards.finish(self._schema, self._version, self._merged_info(recovered))

    def _merged_info(self, recovered: dict[str, list[int]]) -> RecordingInfo | None:
        first = next((info for info in self._infos if info), None)
        if first is None:
            return None
        origin = None
        if first.lerobot and all(info and info.lerobot for info in self._infos):
            origin = Origin.from_json(first.lerobot).moved(self._names[0])._asdict()
        return replace(first, rate=self._rate, recovered=recovered, lerobot=origin)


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
