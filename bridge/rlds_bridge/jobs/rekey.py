"""The change that moves a source's values to new keys, and leaves them as they are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.frames import object_array
from rlds_bridge.core.schema import ImageSpec, Schema, Spec, TensorSpec, TextSpec, schema_leaves
from rlds_bridge.core.tree import flatten, nested
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.formats.renaming import camera_path, rename_keys
from rlds_bridge.formats.vocabulary import Translation
from rlds_bridge.formats.writer import Contents
from rlds_bridge.jobs.change import ChangedEpisode
from rlds_bridge.jobs.job import ChangeOptions

_INSTRUCTION = "language_instruction"


@dataclass(frozen=True)
class Rekey:
    """Gives one source's keys their paths in the result."""

    paths: Mapping[str, str]
    """By the stored path of each array, the new one. Dropped keys are absent."""
    translation: Translation
    default_task: bytes

    def __call__(self, episode: Episode) -> ChangedEpisode:
        stored = flatten(episode.steps)
        task = self.translation.task
        if task:
            stored[task] = object_array([text or self.default_task for text in stored[task]])
        elif self.default_task and _INSTRUCTION not in stored:
            stored[_INSTRUCTION] = object_array([self.default_task] * len(episode))
        steps = {new: stored[old] for old, new in self.paths.items()}
        if self.translation.terminal:
            steps["is_terminal"] = np.zeros(len(episode), bool)
            steps["is_terminal"][-1] = np.any(stored[self.translation.terminal][-1])
        return ChangedEpisode(Episode(steps, episode.metadata))


def plan_rekeying(
    readers: Sequence[DatasetReader], translations: Sequence[Translation], changes: ChangeOptions, notes: list[str]
) -> list[tuple[Rekey, Contents]]:
    """For each source, its change and what that gives. What is left out is added to `notes`."""
    renamed = rename_keys([translation.common_paths for translation in translations], changes.rename)
    notes += renamed.notes
    return [
        _plan_source(reader, translation, names, changes, notes)
        for reader, translation, names in zip(readers, translations, renamed.names, strict=True)
    ]


def _plan_source(
    reader: DatasetReader,
    translation: Translation,
    new_paths: Mapping[str, str],
    changes: ChangeOptions,
    notes: list[str],
) -> tuple[Rekey, Contents]:
    stored_specs = flatten(reader.schema.steps)
    paths = {}
    source_names = {}
    for name, path in new_paths.items():
        if path in translation.reserved:
            notes.append(f"{name} is left out: the flag {path} is set from the episode itself.")
        else:
            if isinstance(stored_specs[translation.stored_paths[name]], ImageSpec):
                path = camera_path(translation.common_paths[name], path)
            paths[translation.stored_paths[name]] = path
            source_names[path] = name
    if not paths:
        raise ConfigError("That would drop every key of the steps.")
    specs = {new: stored_specs[old] for old, new in paths.items()}
    if changes.task and not translation.task and _INSTRUCTION not in (*stored_specs, *specs):
        paths[_INSTRUCTION] = _INSTRUCTION
        stored_specs[_INSTRUCTION] = specs[_INSTRUCTION] = TextSpec()
    if translation.terminal:
        specs["is_terminal"] = TensorSpec((), "bool")
    contents = Contents(
        reader.name,
        Schema(nested(specs, "/"), reader.schema.metadata),
        changes.fps or reader.rate,
        reader.robot,
        translation.origin.moved(paths) if translation.origin else None,
        source_names,
        dimension_names={paths[path]: names for path, names in reader.dimension_names.items() if path in paths},
        action_keys=[paths[path] for path in reader.action_keys if path in paths],
        state_keys=[paths[path] for path in reader.state_keys if path in paths],
        ends_with_observation=reader.ends_with_observation,
    )
    default_task = changes.task.encode(errors="surrogateescape")
    return Rekey(_array_paths(paths, stored_specs), translation, default_task), contents


def _array_paths(paths: Mapping[str, str], specs: Mapping[str, Spec]) -> dict[str, str]:
    """`paths` for every array of the steps. A list of dicts is one key of a schema, but a dict of lists once read."""
    arrays = {}
    for old, new in paths.items():
        for leaf in schema_leaves(Schema({old: specs[old]})):
            path = leaf.key.removeprefix("steps/")
            arrays[path] = new + path.removeprefix(old)
    return arrays
