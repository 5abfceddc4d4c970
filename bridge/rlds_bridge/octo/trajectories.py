"""Users' functions of Octo's trajectory dicts, as functions of episodes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlds_bridge.core import codecs
from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.frames import Frames, is_images, object_array
from rlds_bridge.core.schema import Schema, TensorSpec
from rlds_bridge.core.stable_ids import stable_id
from rlds_bridge.core.tree import Tree, map_leaves

_Images = list[tuple[Frames, dict[bytes, int]]]
"""Each camera that was given to TensorFlow as bytes, with the step of each of its images."""


@stable_id("octo: function of a trajectory")
@dataclass(frozen=True)
class TrajectoryFunction:
    """A user's function of Octo's trajectory dict."""

    function: Callable[[Tree], Any]
    schema: Schema | None
    """Given if the function is written with TensorFlow. It then gets tensors, as it would in Octo."""

    def __call__(self, episode: Episode, images: _Images) -> Any:
        return self.function(_as_tensors(episode, self.schema, images) if self.schema else _trajectory(episode))


@stable_id("octo: standardize_fn")
@dataclass(frozen=True)
class StandardizeFn:
    """A `standardize_fn` as a recipe's transform."""

    function: TrajectoryFunction

    def __call__(self, episode: Episode) -> Episode:
        images: _Images = []
        result = self.function(episode, images)
        if not isinstance(result, Mapping):
            raise ConfigError(f"standardize_fn must return the trajectory; found {result!r:.60}.")
        return Episode(map_leaves(lambda leaf: _from_tensor(leaf, images), result), episode.metadata)


@stable_id("octo: filter_functions")
@dataclass(frozen=True)
class AllOf:
    """`filter_functions` as a recipe's `keep`."""

    functions: tuple[TrajectoryFunction, ...]

    def __call__(self, episode: Episode) -> bool:
        return all(function(episode, []) for function in self.functions)


def _trajectory(episode: Episode) -> Tree:
    """The steps, with the episode's metadata repeated for each."""
    count = len(episode)

    def repeated(value: Any) -> Any:
        if isinstance(value, bytes) or is_images(value):
            return object_array([value] * count)
        return np.broadcast_to(value, (count, *np.shape(value)))

    return {
        **map_leaves(lambda leaf: leaf, episode.steps),
        "traj_metadata": map_leaves(repeated, episode.metadata),
        "_len": np.full(count, count, np.int32),
        "_frame_index": np.arange(count, dtype=np.int32),
    }


def _as_tensors(episode: Episode, schema: Schema, images: _Images) -> Tree:
    """Images and compressed tensors are strings of their stored bytes. `images` learns where each came from."""
    import tensorflow as tf

    def convert(value: Any, spec: Any) -> Any:
        if isinstance(value, Mapping):
            return {
                key: convert(child, spec.get(key) if isinstance(spec, Mapping) else None)
                for key, child in value.items()
            }
        if is_images(value):
            stored = value.all_encoded()
            images.append((value, {data: t for t, data in enumerate(stored)}))
            value = object_array(stored)
        elif isinstance(spec, TensorSpec) and spec.encoding != "none":
            value = object_array([codecs.encode(spec, step) for step in value])
        elif value.dtype == object and not isinstance(value.flat[0] if value.size else b"", bytes):
            return value  # of varying size
        return tf.constant(np.asarray(value), tf.string if value.dtype == object else None)

    with tf.device("CPU"):
        return convert(_trajectory(episode), schema.steps)


def _from_tensor(leaf: Any, images: _Images) -> Any:
    """Images that are as they were stored become `Frames` again, so that the index need not copy them."""
    if not hasattr(leaf, "numpy"):
        return leaf
    array = np.asarray(leaf.numpy())
    if array.dtype == object and array.ndim == 1 and len(array):
        for frames, steps in images:
            if all(data in steps for data in array):
                return frames[[steps[data] for data in array]]
    return array
