"""The change that lays episodes out as Octo's and OpenVLA's own loaders need them.

Those read each camera directly under `observation`, one float32 vector as the action, and every step as a real one.
They skip TFDS's decoding, so a vector must be stored as a plain list.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.frames import is_images
from rlds_bridge.core.schema import ImageSpec, LeafSpec, Schema, TensorSpec, TextSpec
from rlds_bridge.core.spec_inference import infer_spec
from rlds_bridge.core.tree import flatten, map_leaves, nested
from rlds_bridge.formats.policy import Skipped
from rlds_bridge.formats.provenance import named_folder
from rlds_bridge.formats.renaming import camera_path, rename_keys
from rlds_bridge.formats.vocabulary import ACTION, DONE, FLAGS, STATE, TASK, TERMINATED
from rlds_bridge.formats.writer import Contents
from rlds_bridge.jobs.change import ChangedEpisode
from rlds_bridge.jobs.standardize import Standardize

OXE = "oxe"
"""The `format` that asks for this."""
_STATE = "observation/state"
_PATHS = {ACTION: "action", STATE: _STATE, TASK: "language_instruction", TERMINATED: "is_terminal"}
_TIME = "timestamp"


@dataclass(frozen=True)
class OxeExport:
    """Standardises an episode, and moves its keys."""

    standardize: Standardize
    paths: Mapping[str, str]

    def __call__(self, stored: Episode) -> ChangedEpisode | Skipped:
        standard = self.standardize(stored)
        if isinstance(standard, Skipped):
            return standard
        steps = {new: standard.episode.steps[old] for old, new in self.paths.items()}
        if _TIME in self.paths and np.ndim(times := steps[self.paths[_TIME]]) == 1:
            steps[self.paths[_TIME]] = times - times[0]  # float32 would round Unix seconds to minutes
        return ChangedEpisode(Episode(steps, stored.metadata), standard.trimmed)


def plan_export(standardize: Standardize, contents: Contents, notes: list[str]) -> tuple[OxeExport, Contents]:
    """The change and what it gives, from those of `plan_standardizing`. What is left out is added to `notes`."""
    standard = contents.standardization
    assert standard is not None
    if ACTION not in standard.first.steps:
        raise ConfigError(f"--format {OXE} needs one action vector. Leave out --raw.")
    cameras = {*standard.cameras, *standard.depth}
    stored = flatten(contents.schema.steps)
    specs = {}
    for key, values in standard.first.steps.items():
        if key in (DONE, *FLAGS, *standard.redundant) or (key == STATE and not values.size):
            continue
        if key.startswith("<") or key in cameras or isinstance(stored.get(key), TensorSpec | ImageSpec):
            specs[key] = _spec(key, values, stored.get(key), key in standard.cameras)
        else:
            notes.append(f"{key} is left out: Octo's loader cannot take a list in each step.")
    defaults = {key: _path(key, key in cameras) for key in specs}
    (paths,), renaming_notes = rename_keys([defaults], standard.rename)
    notes += renaming_notes
    paths = {key: camera_path(defaults[key], path) if key in cameras else path for key, path in paths.items()}
    names = {paths[key]: own for key, own in standard.dimension_names.items() if key in paths}
    exported = replace(
        contents,
        schema=Schema(
            nested({paths[key]: specs[key] for key in paths}, "/"), map_leaves(_required, contents.schema.metadata)
        ),
        source_names={path: key for key, path in paths.items()},
        standardization=None,
        dimension_names=names,
        action_keys=[paths[ACTION]] if ACTION in paths else [],
        state_keys=[paths[STATE]] if STATE in paths else [],
        ends_with_observation=False,
    )
    return OxeExport(standardize, paths), exported


def export_folder(destination: Path, name: str) -> Path:
    """Where TFDS looks for the dataset of this name in a `data_dir`, unless `destination` is such a place already."""
    if named_folder(destination) != destination:
        return destination
    return destination / name / "1.0.0"


def _required(spec: object) -> object:
    """The TFDS that Octo pins knows no optional value."""
    return replace(spec, optional=False) if isinstance(spec, TensorSpec) else spec


def _path(key: str, is_camera: bool) -> str:
    if key in _PATHS:
        return _PATHS[key]
    if is_camera:
        name = key.removeprefix("observation").removeprefix("/").removeprefix("images/")
        return "observation/" + (name.replace("/", "_") or "image")
    is_taken = key == "observation" or f"{key}/".startswith(tuple(f"{path}/" for path in _PATHS.values()))
    return f"extra/{key}" if is_taken else key


def _spec(key: str, values: Any, stored: object, is_colour: bool) -> LeafSpec:
    if key == TASK:
        return TextSpec()
    if is_images(values):
        return values.spec
    first = np.asarray(values[0])
    if is_colour and first.dtype == np.uint8:
        return ImageSpec(first.shape, format="jpeg")
    spec = stored if isinstance(stored, TensorSpec) else infer_spec(first, key)
    return replace(spec, dtype="float32", encoding="none") if spec.dtype == "float64" else spec
