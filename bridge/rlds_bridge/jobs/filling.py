"""`merge(fill=)`: giving a key to the sources that lack it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError, choices
from rlds_bridge.core.schema import ImageSpec, Schema, Spec, TensorSpec
from rlds_bridge.core.tree import flatten, nested
from rlds_bridge.formats.reader import DatasetReader, EpisodeRef
from rlds_bridge.formats.renaming import Renames
from rlds_bridge.formats.writer import EpisodeChanges
from rlds_bridge.jobs.new_values import blank_for, find_key, for_each_step, value_for

_STEPS = "steps/"


@dataclass(frozen=True)
class _Fill:
    values: Mapping[str, NDArray[Any]]
    """By path, which starts with "steps/" unless it is in the metadata."""

    def __call__(self, stored: EpisodeRef) -> Episode:
        episode = stored.read().episode
        steps = flatten(episode.steps)
        metadata = flatten(episode.metadata)
        for path, value in self.values.items():
            if path.startswith(_STEPS):
                steps[path.removeprefix(_STEPS)] = for_each_step(value, len(episode))
            else:
                metadata[path] = value[()]
        return Episode(steps, metadata)


def plan_filling(
    readers: Sequence[DatasetReader], fill: Mapping[str, Any], rename: Renames, notes: list[str]
) -> dict[int, EpisodeChanges]:
    """By position, the changes of each source that lacks a key. A value of None is zeros, or empty text."""
    specs = [flatten({**reader.schema.metadata, "steps": reader.schema.steps}) for reader in readers]
    filled: list[dict[str, NDArray[Any]]] = [{} for _ in readers]
    for key, value in fill.items():
        names = [key, *(old for old, new in rename.items() if new == key)]
        paths = [next(filter(None, (_find(name, own) for name in names)), None) for own in specs]
        known = [(path, own[path]) for path, own in zip(paths, specs, strict=True) if path]
        if not known:
            offered = {path.removeprefix(_STEPS) for own in specs for path in own}
            raise ConfigError(f"No source has the key {key!r} to fill. {choices(key, offered)}")
        path, spec = known[0]
        is_blank = value is None and isinstance(spec, TensorSpec | ImageSpec)
        array = blank_for(spec) if is_blank else value_for(key, value, spec)
        for source in (source for source, own in enumerate(paths) if own is None):
            specs[source][path] = spec
            filled[source][path] = array
            notes.append(f"{key} is filled with {'zeros' if value is None else value} in {readers[source].path}.")
    return {
        source: EpisodeChanges(schema=_schema(specs[source]), apply=_Fill(values))
        for source, values in enumerate(filled)
        if values
    }


def _find(key: str, specs: Mapping[str, Spec]) -> str | None:
    return find_key(_STEPS + key, specs) or find_key(f"steps.{key}", specs) or find_key(key, specs)


def _schema(specs: Mapping[str, Spec]) -> Schema:
    tree = nested(specs, "/")
    return Schema(tree.pop("steps"), tree)
