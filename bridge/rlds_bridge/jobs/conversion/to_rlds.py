"""LeRobot to RLDS: which feature becomes which key, and an episode as a record."""

import contextlib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError, choices
from rlds_bridge.core.frames import object_array
from rlds_bridge.core.schema import ImageSpec, Schema, TensorSpec, TextSpec
from rlds_bridge.core.tree import flatten, nested
from rlds_bridge.formats.lerobot.features import INDEX_COLUMNS, EncodedEpisode, Feature
from rlds_bridge.formats.lerobot.naming import paths
from rlds_bridge.formats.lerobot.reader import LeRobotReader
from rlds_bridge.formats.rlds.columns import columns
from rlds_bridge.formats.rlds.recording_info import RecordingInfo
from rlds_bridge.formats.rlds.serialize import serialize
from rlds_bridge.formats.rlds.writer import RldsWriter, check_identity, identity_of, writable_columns
from rlds_bridge.jobs.conversion.options import Options
from rlds_bridge.jobs.conversion.steps import Choice
from rlds_bridge.jobs.conversion.units import Outcome
from rlds_bridge.recipes.recipe import recipe_errors

_FIXED = {"task": "language_instruction", "next.reward": "reward", "next.discount": "discount"}
_FLAGS = ("is_first", "is_last", "is_terminal")
_ENDINGS = ("next/terminated", "next/success", "next/done")  # the first that a dataset has tells termination


@dataclass(frozen=True)
class ToRlds:
    choice: Choice
    name: str
    version: str
    schema: Schema
    keys: dict[str, str]
    """By path in the source's steps, the path in the result's."""
    recorded: RecordingInfo
    lines: tuple[str, ...]
    notes: tuple[str, ...]
    shard_bytes: int

    @property
    def settings(self) -> object:
        """All that a packed episode depends on."""
        return self.choice, repr(self.schema), self.keys

    @property
    def provenance(self) -> dict[str, Any]:
        return {"fps": self.recorded.rate, "keys": self.keys}

    def pack(self, episode: Episode, where: str) -> Outcome:
        with recipe_errors(where):
            if reason := self.choice.refusal(episode):
                return Outcome(None, reason)
        source = flatten(episode.steps)
        count = len(episode)
        source["task"] = object_array([text or self.choice.options.task for text in source["task"]])
        is_last = np.arange(count) == count - 1
        ending = next((np.ravel(source[key][-1]).any() for key in _ENDINGS if key in source), False)
        steps = {"is_first": is_last[::-1], "is_last": is_last, "is_terminal": is_last & ending}
        steps |= {"reward": np.zeros(count, np.float32), "discount": np.ones(count, np.float32)}
        steps |= {key: source[path] for path, key in self.keys.items()}
        record = b"".join(serialize(Episode(steps, episode.metadata), columns(self.schema)))
        return Outcome(EncodedEpisode([""] * count, {"record": record}))

    def write(self, root: Path, episodes: Iterable[tuple[EncodedEpisode, str]], describe: Callable[[], None]) -> None:
        with contextlib.closing(RldsWriter(root, self.name, self.shard_bytes)) as writer:
            for packed, split in episodes:
                writer.add([packed.columns["record"]], split)
            describe()
            writer.finish(self.schema, self.version, self.recorded)


def plan_rlds(folder: LeRobotReader, destination: Path, choice: Choice, shard_bytes: int) -> ToRlds:
    options = choice.options
    features = {**folder.description.features, "task": Feature("task", "string")}
    if options.recipe is not None:
        raise ConfigError("A recipe has no part in converting to RLDS. Give it to the loader instead.")
    keys, notes = _keys(features, options)
    specs: dict[str, Any] = {flag: TensorSpec((), "bool") for flag in _FLAGS}
    specs |= {"reward": TensorSpec(), "discount": TensorSpec()}
    for name, key in keys.items():
        specs[key] = _spec(features[name], options)
    schema = Schema(nested(specs, "/"), folder.schema.metadata)
    writable_columns(schema)
    # LeRobot's own timestamps are frame numbers over the rate, in float32. Any others are data.
    kept = {name: name for name in keys if name not in {"task", *(feature.name for feature in INDEX_COLUMNS)}}
    if "timestamp" in keys and features["timestamp"].dtype != "float32":
        kept["timestamp"] = "extra.timestamp"
    origin = {
        "features": {keys[name]: {"name": new, "names": features[name].names} for name, new in kept.items()},
        "task": keys.get("task"),
        "tasks": list(folder.description.tasks.values()),
    }
    lines = [f"  {name} -> {key}: {_described(specs[key])}" for name, key in keys.items()]
    lines += [f"  {key} -> episode metadata" for key in flatten(schema.metadata)]
    stored = paths(features)
    (own_name, version) = identity_of(destination)
    check_identity(dataset_name := options.name or own_name, version)
    return ToRlds(
        choice,
        dataset_name,
        version,
        schema,
        {stored[name]: key for name, key in keys.items()},
        RecordingInfo(options.fps or folder.rate, {}, folder.robot, origin),
        tuple(lines),
        tuple(notes),
        shard_bytes,
    )


def _keys(features: dict[str, Feature], options: Options) -> tuple[dict[str, str], list[str]]:
    stored = paths(features)
    keys = {}
    notes = []
    for name, feature in features.items():
        key = _FIXED.get(name, stored[name])
        if feature.is_camera:  # Octo and OpenVLA look for cameras directly under the observation
            key = "observation/" + re.sub(r"^observation\.(images\.)?", "", name).replace(".", "_")
        keys[name] = stored[name] if key in {*stored.values()} - {stored[name]} else key
    known = {*keys, *keys.values()}
    for old in options.rename:
        if old not in known:
            raise ConfigError(f"There is no feature or key {old!r} to rename or drop. {choices(old, known)}")
    renamed: dict[str, str] = {}
    for name, key in keys.items():
        new = options.rename.get(name, options.rename.get(key, key))
        if new is None or new in _FLAGS:
            notes.append(f"{name} is left out{', as asked' if new is None else ': RLDS sets that flag itself'}.")
            continue
        if new in renamed.values():
            raise ConfigError(f"Two features would both become {new!r}. Rename {name!r}.")
        renamed[name] = new
    return renamed, notes


def _spec(feature: Feature, options: Options) -> Any:
    spec = feature.spec
    if isinstance(spec, ImageSpec) and spec.dtype == "uint8" and spec.shape[2] in (1, 3) and options.cameras:
        return replace(spec, format="jpeg" if options.cameras == "jpeg" else "png")
    return spec


def _described(spec: Any) -> str:
    return "text" if isinstance(spec, TextSpec) else f"{getattr(spec, 'format', spec.dtype)} {list(spec.shape)}"
