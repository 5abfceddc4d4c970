"""Merging RLDS: records are checked and copied. Renaming or dropping a key touches no value."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.schema import Schema
from rlds_bridge.core.tree import flatten, nested
from rlds_bridge.formats.rlds import example
from rlds_bridge.formats.rlds.columns import Column, columns
from rlds_bridge.formats.rlds.recording_info import RecordingInfo, read_recording_info
from rlds_bridge.formats.rlds.shard import TFRecordShard
from rlds_bridge.formats.rlds.writer import RldsWriter, check_identity
from rlds_bridge.jobs.merging.inputs import Inputs, Place

_STEPS = "steps/"


class RecordMerge:
    """Keys are paths into the steps, or into the episode's metadata."""

    def __init__(self, inputs: Inputs, name: str | None, version: str, shard_bytes: int) -> None:
        self._inputs = inputs
        self._version = version
        self._shard_bytes = shard_bytes
        self._name = name or inputs.folders[0].name
        check_identity(self._name, version)
        specs = [_specs(folder.schema) for folder in inputs.folders]
        names = inputs.new_names([[_short(key) for key in own] for own in specs])
        self._keys = [
            {key: key.removesuffix(_short(key)) + new[_short(key)] for key in own if _short(key) in new}
            for own, new in zip(specs, names, strict=True)
        ]
        self._notes = [read_recording_info(folder.path) for folder in inputs.folders]
        renamed = [{new: own[key] for key, new in keys.items()} for own, keys in zip(specs, self._keys, strict=True)]
        facts = [
            {"the rate": f.rate and float(f.rate), **{_short(k): v for k, v in own.items()}}
            for f, own in zip(inputs.folders, renamed, strict=True)
        ]
        self._rate = inputs.agree(facts).get("the rate")
        self._schema = inputs.folders[0].schema
        if renamed[0] != specs[0]:
            steps = {_short(key): spec for key, spec in renamed[0].items() if key.startswith(_STEPS)}
            metadata = {key: spec for key, spec in renamed[0].items() if not key.startswith(_STEPS)}
            if not steps:
                raise ConfigError("That would drop every key of the steps.")
            self._schema = Schema(nested(steps, "/"), nested(metadata, "/"))
        self._stored = [_stored_keys(f.schema, keys) for f, keys in zip(inputs.folders, self._keys, strict=True)]

    def write(self, root: Path) -> None:
        recovered: dict[str, list[int]] = {}
        with contextlib.closing(RldsWriter(root, self._name, self._shard_bytes)) as writer:
            for place, chunks in self._inputs.results(self._record):
                if (notes := self._notes[place.source]) and place.episode in notes.recovered.get(place.split, ()):
                    recovered.setdefault(place.split, []).append(writer.count(place.split))
                writer.add(chunks, place.split)
            writer.finish(self._schema, self._version, self._merged_notes(recovered))

    def _record(self, place: Place) -> list[bytes]:
        assert isinstance(place.shard, TFRecordShard)
        place.shard.check()
        try:
            data = place.shard.record(place.number).data
            keys = self._stored[place.source]
            return example.rekeyed(data, keys) if keys else [data]
        except DataError as error:
            raise DataError(
                f"{place.shard.where(place.number)}: {error}. Download or restore the file again."
            ) from None

    def _merged_notes(self, recovered: dict[str, list[int]]) -> RecordingInfo | None:
        if not (known := [notes for notes in self._notes if notes]):
            return None
        merged = replace(known[0], rate=self._rate, recovered=recovered, lerobot=None)
        if len(known) == len(self._notes) and all(notes.lerobot for notes in known):
            origin = known[0].lerobot or {}
            keys = {_short(old): _short(new) for old, new in self._keys[0].items()}
            features = {keys[key]: about for key, about in origin.get("features", {}).items() if key in keys}
            merged = replace(
                merged, lerobot={**origin, "features": features, "task": keys.get(str(origin.get("task")))}
            )
        return merged


def _specs(schema: Schema) -> dict[str, Any]:
    return flatten({**schema.metadata, "steps": schema.steps})


def _short(key: str) -> str:
    return key.removeprefix(_STEPS)


def _stored_keys(schema: Schema, keys: Mapping[str, str]) -> dict[str, str | None]:
    """The features of a record that change, with their new keys."""

    def features(column: Column) -> list[str]:
        return [key for stem in column.stems for key in (column.values_key(stem), *column.row_keys(stem))]

    changes: dict[str, str | None] = {}
    for column in columns(schema):
        old = max((key for key in _specs(schema) if f"{column.key}/".startswith(f"{key}/")), key=len)
        if (new := keys.get(old)) != old:
            changes |= {key: new and new + key.removeprefix(old) for key in features(column)}
    return changes
