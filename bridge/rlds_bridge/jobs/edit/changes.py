"""What an edit does to the values of each episode, and the schema that results."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.typing import NDArray

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import BridgeError, ConfigError, DataError
from rlds_bridge.core.frames import is_images, object_array
from rlds_bridge.core.schema import ImageSpec, LeafSpec, Schema, Spec, TensorSpec
from rlds_bridge.core.spec_inference import as_array, infer_spec
from rlds_bridge.core.tree import flatten, nested
from rlds_bridge.formats.reader import EpisodeRef
from rlds_bridge.jobs.edit.resizing import resized
from rlds_bridge.jobs.edit.trimming import Trim, trimmed, with_flags_of
from rlds_bridge.jobs.new_values import for_each_step


@dataclass(kw_only=True)
class Changes:
    """Checked changes, in the order in which they are made. Episodes go by their numbers, and keys by their paths."""

    trims: dict[int, Trim] = field(default_factory=dict)
    new_steps: dict[str, NDArray[Any]] = field(default_factory=dict)
    """New keys, with the value that each has at every step."""
    new_metadata: dict[str, NDArray[Any]] = field(default_factory=dict)
    """New keys, with the value that each has unless `metadata` gives another."""
    task_key: str = ""
    tasks: dict[int, str] = field(default_factory=dict)
    metadata: dict[int, dict[str, NDArray[Any]]] = field(default_factory=dict)
    resized: dict[str, LeafSpec] = field(default_factory=dict)
    function: Callable[[Episode], Episode] | None = None

    @property
    def touches_all(self) -> bool:
        return bool(self.new_steps or self.new_metadata or self.resized or self.function)

    @property
    def is_only_labels(self) -> bool:
        return not (self.trims or self.new_steps or self.resized or self.function)

    def touches(self, number: int) -> bool:
        return self.touches_all or number in self.trims or number in self.tasks or number in self.metadata

    def __call__(self, stored: EpisodeRef) -> Episode | None:
        """The changed episode, or None if it stays as it is."""
        if not self.touches(stored.number):
            return None
        episode = stored.read().episode
        try:
            if stored.number in self.trims:
                episode = trimmed(episode, self.trims[stored.number])
        except ConfigError as error:
            raise ConfigError(f"{stored.label} cannot be trimmed: {error}") from None
        steps = flatten(episode.steps)
        steps |= {key: for_each_step(value, len(episode)) for key, value in self.new_steps.items()}
        if stored.number in self.tasks:
            text = self.tasks[stored.number].encode(errors="surrogateescape")
            steps[self.task_key] = object_array([text] * len(episode))
        steps |= {key: resized(key, steps[key], spec) for key, spec in self.resized.items()}
        given = self.new_metadata | self.metadata.get(stored.number, {})
        metadata = flatten(episode.metadata) | {key: value[()] for key, value in given.items()}
        episode = Episode(nested(steps, "/"), nested(metadata, "/"))
        return _through(self.function, episode, stored.label) if self.function else episode


def schema_of(episode: Episode, before: Schema) -> Schema:
    """The schema of a function's result. A key keeps its spec as long as its values suit that."""
    if not len(episode):
        raise ConfigError("The function's first result has no steps. Leave episodes out with keep=.")
    steps = {key: values if is_images(values) else values[0] for key, values in flatten(episode.steps).items()}
    return Schema(_specs(steps, flatten(before.steps)), _specs(flatten(episode.metadata), flatten(before.metadata)))


def _specs(values: Mapping[str, Any], before: Mapping[str, Spec]) -> dict[str, Any]:
    lists = [key for key, spec in before.items() if not isinstance(spec, TensorSpec | ImageSpec)]
    specs = {}
    for key, value in values.items():
        if owner := next((own for own in lists if f"{key}/".startswith(f"{own}/")), None):
            specs[owner] = before[owner]
        else:
            specs[key] = _spec(key, value, before.get(key))
    return nested(specs, "/")


def _spec(key: str, value: Any, old: Spec | None) -> Spec:
    if is_images(value):
        return value.spec
    array = as_array(value)
    if isinstance(old, ImageSpec) and array.dtype == old.dtype and array.shape[2:] == old.shape[2:]:
        return old if None in old.shape else replace(old, shape=array.shape)
    if isinstance(old, TensorSpec) and array.ndim == len(old.shape):
        dtype = "string" if array.dtype == object else array.dtype.name
        if dtype == old.dtype or (dtype, old.dtype) == ("float64", "float32"):  # NumPy widens unasked
            shape = tuple(size and new for size, new in zip(old.shape, array.shape, strict=True))
            return old if shape == old.shape else replace(old, shape=shape)
    return infer_spec(value, key)


def _through(function: Callable[[Episode], Episode], episode: Episode, label: str) -> Episode:
    before = Episode(flatten(episode.steps))  # the function may change its argument's dicts
    try:
        result = function(episode)
    except (BridgeError, OSError, MemoryError):
        raise
    except Exception as error:
        raise ConfigError(f"The function raised {error!r} on {label}, so nothing was changed.") from error
    if not isinstance(result, Episode):
        raise ConfigError(f"The function must return an Episode; for {label} it gave {result!r:.80}.")
    lengths = {key: len(values) if hasattr(values, "__len__") else 0 for key, values in flatten(result.steps).items()}
    if len(set(lengths.values())) != 1 or not len(result):
        raise DataError(f"For {label}, the function must give one or more steps, as many of each key; found {lengths}.")
    result = Episode(result.steps, result.metadata or episode.metadata)
    return result if len(result) == len(before) else with_flags_of(before, result)
