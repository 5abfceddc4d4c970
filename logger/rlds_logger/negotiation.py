"""Settling a recording's schema from what the user declares, what is first logged, and what the folder holds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlds_bridge.core.errors import DataError
from rlds_bridge.core.language import LANGUAGE_KEYS
from rlds_bridge.core.schema import ImageSpec, LeafSpec, Schema, Shape, Spec, TensorSpec, TextSpec
from rlds_bridge.core.spec_inference import as_encoded_image, infer_spec
from rlds_bridge.formats.rlds.columns import columns
from rlds_bridge.formats.rlds.writer import writable_columns
from rlds_logger.checking import is_camera
from rlds_logger.episode import OpenEpisode
from rlds_logger.images import ImageOptions
from rlds_logger.layout import FLAG_KEYS, METADATA_GROUP, RLDS_STEP_KEYS, TIMESTAMP_SPEC, RecordingLayout
from rlds_logger.specs import DeclaredSpecs
from rlds_logger.steps import Observation, Transition

_FLAG_SPEC = TensorSpec((), "bool")
_STANDARD_SPECS = {"reward": TensorSpec(), "discount": TensorSpec(), **dict.fromkeys(FLAG_KEYS, _FLAG_SPEC)}


class SchemaNegotiator:
    """Finds the layout of one logger, and checks its calls until the first accepted step has fixed that.

    `stored` is the schema of the dataset in `folder`, if there is one. It can gain a key of the episodes' metadata.
    Any other spec or value that disagrees with it raises `DataError` with the difference.
    """

    def __init__(self, declared: DeclaredSpecs, images: ImageOptions, stored: Schema | None, folder: Path) -> None:
        self._declared = declared
        self._images = images
        self._stored_layout = self._layout_of(stored) if stored else None
        self._folder = folder
        self.layout: RecordingLayout | None = None
        """The fixed layout. The logger sets it when it accepts its first step."""
        self._declared_layout: RecordingLayout | None = None
        if declared.observation is not None and declared.action is not None:
            self._declared_layout = self._negotiate(None, None, {}, {})

    def layout_for_step(self, episode: OpenEpisode, transition: Transition) -> RecordingLayout:
        """The fixed layout, or the one that this step would fix."""
        return self.layout or self._negotiate(
            _with_first_images(episode.first_observation.value, transition.observation.value),
            transition.action,
            {**transition.observation.metadata, **episode.first_observation.metadata},
            {**episode.first_episode_metadata, **transition.episode_metadata},
        )

    def check_start(self, observation: Observation, episode_metadata: Mapping[str, Any]) -> None:
        """Raise now whatever the first step would raise about the start of its episode."""
        placeholder_action = 0.0
        layout = self.layout or self._negotiate(
            observation.value, placeholder_action, observation.metadata, episode_metadata, ignore=("steps/action",)
        )
        layout.check_observation(observation.value)
        layout.check_step_metadata(observation)
        layout.check_episode_metadata(episode_metadata)

    def check_action(self, action: Any) -> None:
        """Raise if the layout is fixed or declared, and the action does not fit it."""
        if layout := self.layout or self._declared_layout:
            layout.check_outcome(action, reward=0, discount=0)

    def accepts_episode_metadata(self, key: str) -> bool:
        layout = self.layout or self._stored_layout
        is_declared = self.layout is None and key in self._declared.episode_metadata
        return layout is None or layout.has_episode_metadata(key) or is_declared

    def _negotiate(
        self,
        observation: Any,
        action: Any,
        step_metadata: Mapping[str, Any],
        episode_metadata: Mapping[str, Any],
        ignore: tuple[str, ...] = (),
    ) -> RecordingLayout:
        """The layout that these first values give. Keys that start with one of `ignore` may differ from the folder."""
        stored_observation = self._stored_layout and self._stored_layout.schema.steps.get("observation")
        if self._declared.observation is None:
            observation = _with_frames(observation, stored_observation, "observation")
        schema = _new_schema(self._declared, observation, action, step_metadata, episode_metadata)
        if self._stored_layout is None:
            writable_columns(schema)  # raises if TFDS could not read it back
            return self._layout_of(schema)
        stored = _with_new_metadata(self._stored_layout.schema, schema)
        if differences := _differences(stored, schema, self._declared, ignore):
            lines = "".join(f"\n  {line}" for line in differences)
            raise DataError(f"{self._folder} has a different schema:{lines}\nRecord into another folder, or match it.")
        return self._stored_layout if stored is self._stored_layout.schema else self._layout_of(stored)

    def _layout_of(self, schema: Schema) -> RecordingLayout:
        return RecordingLayout(schema, self._images, envlogger_schema=self._declared.envlogger_schema)


def _with_first_images(first: Any, second: Any) -> Any:
    """The first observation, with the second's image where a camera gave empty bytes, which would pass for text."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return {name: _with_first_images(child, second.get(name)) for name, child in first.items()}
    return second if isinstance(first, bytes) and not first and as_encoded_image(second) else first


def _with_frames(value: Any, stored: Any, key: str) -> Any:
    """An observation with something of the folder's size in place of each missing frame."""
    if isinstance(value, Mapping):
        specs = stored if isinstance(stored, Mapping) else {}
        return {name: _with_frames(child, specs.get(name), f"{key}/{name}") for name, child in value.items()}
    if value is not None:
        return value
    if not is_camera(stored):
        raise DataError(
            f"{key!r} is None. That stands for a missing frame only once the camera's size is known: "
            "wait for its first frame, or declare it in observation_spec."
        )
    return np.zeros([size or 1 for size in stored.shape], stored.dtype)


def _with_new_metadata(stored: Schema, wanted: Schema) -> Schema:
    """The folder's schema with the single numbers and texts that `wanted` adds, which its episodes so far may lack."""
    group = stored.metadata.get(METADATA_GROUP)
    if not isinstance(group, Mapping):
        return stored
    known = {*group, *stored.metadata, "success", "recovered"}
    added = {
        key: TensorSpec((), "float32" if spec.dtype == "float64" else spec.dtype, optional=True)
        for key, spec in wanted.metadata.get(METADATA_GROUP, {}).items()
        if key not in known and isinstance(spec, TensorSpec) and not spec.shape
    }
    return Schema(stored.steps, {**stored.metadata, METADATA_GROUP: {**group, **added}}) if added else stored


def _new_schema(
    declared: DeclaredSpecs,
    observation: Any,
    action: Any,
    step_metadata: Mapping[str, Any],
    episode_metadata: Mapping[str, Any],
) -> Schema:
    """The schema for an empty folder. Values stand in for whatever was not declared."""

    def spec_of(spec: Spec | None, value: Any, key: str) -> Spec:
        return infer_spec(value, key, lossy=declared.image_format != "png") if spec is None else spec

    def specs_of(specs: Mapping[str, Spec], values: Mapping[str, Any]) -> dict[str, Spec]:
        return {key: spec_of(specs.get(key), values.get(key), key) for key in [*specs, *values]}

    steps = specs_of(declared.step_metadata, step_metadata)
    if reserved := steps.keys() & RLDS_STEP_KEYS:
        raise DataError(f"{reserved.pop()!r} is one of RLDS's own keys, and cannot be step metadata. Rename it.")
    steps["observation"] = spec_of(declared.observation, observation, "observation")
    steps["action"] = spec_of(declared.action, action, "action")
    steps.update(_STANDARD_SPECS)
    metadata = specs_of(declared.episode_metadata, episode_metadata)
    if declared.envlogger_schema:
        return Schema(steps, metadata)
    metadata["success"] = declared.episode_metadata.get("success", _FLAG_SPEC)
    metadata["recovered"] = _FLAG_SPEC
    steps = {"timestamp": TIMESTAMP_SPEC, "language_instruction": TextSpec(), **steps}
    return Schema(steps, {METADATA_GROUP: metadata})


def _differences(stored: Schema, wanted: Schema, declared: DeclaredSpecs, ignore: tuple[str, ...]) -> list[str]:
    """A line for each key where a new recording differs from the folder in a way that would lose or invent data."""
    stored_specs = _leaf_specs(stored)
    wanted_specs = _leaf_specs(wanted)
    # Keys that the logger fills in by itself need not be on both sides.
    automatic = {"success", "recovered", *(f"steps/{key}" for key in (*LANGUAGE_KEYS, *_STANDARD_SPECS))}
    if TIMESTAMP_SPEC in (stored_specs.get("steps/timestamp"), wanted_specs.get("steps/timestamp")):
        automatic.add("steps/timestamp")
    lines = []
    for key in sorted((stored_specs.keys() | wanted_specs.keys()) - automatic):
        old = stored_specs.get(key)
        new = wanted_specs.get(key)
        if not key.startswith(ignore) and not _is_compatible(key, old, new, declared):
            name = key.removeprefix("steps/")
            lines.append(f"{name}: the folder has {old or 'nothing'}, this recording {new or 'nothing'}")
    return lines


def _is_compatible(key: str, old: LeafSpec | None, new: LeafSpec | None, declared: DeclaredSpecs) -> bool:
    """Whether a recording that wants `new` under `key` can be stored in a folder that has `old` there."""
    if old is None:
        return False
    wants_lossless = declared.image_format == "png" and not declared.envlogger_schema
    if wants_lossless and isinstance(old, ImageSpec) and old.format == "jpeg" and getattr(new, "format", "") != "jpeg":
        return False
    if old == TextSpec() and isinstance(new, ImageSpec) and declared.observation is None:
        return True  # the first release took a JPEG's bytes for text
    root = "/".join(key.split("/")[:2])
    declared_roots = {"steps/observation": declared.observation, "steps/action": declared.action}
    is_required = root in declared_roots or declared.envlogger_schema
    if new is None:
        return not is_required  # metadata may first be given later
    if _comparable_shape(old, new) != _comparable_shape(new, old):
        return False
    # An inferred dtype may differ, since the values themselves are checked as they come.
    is_inferred = key.startswith(tuple(name for name, spec in declared_roots.items() if spec is None))
    return is_inferred or not is_required or old.dtype == new.dtype


def _comparable_shape(spec: LeafSpec, other: LeafSpec) -> Shape:
    """The shape of `spec` without an image's single channel, and with None for each size that `other` leaves open."""
    shape = spec.shape[:2] if isinstance(spec, ImageSpec) and spec.shape[2] == 1 else spec.shape
    open_axes = {axis for axis, size in enumerate(other.shape) if size is None}
    return tuple(None if axis in open_axes else size for axis, size in enumerate(shape))


def _leaf_specs(schema: Schema) -> dict[str, LeafSpec]:
    return {column.key.removeprefix(f"{METADATA_GROUP}/"): column.spec for column in columns(schema)}
