"""Which stored step each step of an episode is, after a recipe's transform has dropped or reordered some."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.frames import EncodedFrames
from rlds_bridge.core.tree import flatten, leaves
from rlds_bridge.recipes.recipe import transformed

_NUMBERS = "_stored_step"


class TracedEpisode(NamedTuple):
    """An episode after a recipe's transform."""

    episode: Episode
    stored_steps: NDArray[np.int64] | None
    """The stored step that each of its steps is. None if the transform left no way to tell."""


def trace(transform: Callable[[Episode], Episode] | None, stored: Episode, action_key: str) -> TracedEpisode:
    """Apply a transform. The steps' numbers go along under a key of their own, which most transforms carry through."""
    numbers = np.arange(len(stored))
    if transform is None or not len(stored):
        return TracedEpisode(stored, numbers)
    result = transformed(transform, Episode({**stored.steps, _NUMBERS: numbers}, stored.metadata))
    steps = dict(result.steps)
    carried = np.asarray(steps.pop(_NUMBERS, ()))
    episode = Episode(steps, result.metadata)
    count = len(flatten(steps).get(action_key, episode))
    if carried.shape == (count,) and np.isin(carried, numbers).all():
        return TracedEpisode(episode, carried.astype(np.int64))
    by_images = _steps_of_images(stored, episode, count)
    return TracedEpisode(episode, numbers if by_images is None and count == len(stored) else by_images)


def _steps_of_images(stored: Episode, changed: Episode, count: int) -> NDArray[np.int64] | None:
    """The stored steps of a camera that still points at its stored images."""
    originals = [leaf for _, leaf in leaves(stored.steps) if isinstance(leaf, EncodedFrames)]
    for _, camera in leaves(changed.steps):
        if not isinstance(camera, EncodedFrames) or len(camera) != count:
            continue
        for original in originals:
            step_at = {offset: step for step, offset in enumerate(original.offsets.tolist())}
            is_same_camera = original.source is camera.source and step_at.keys() >= set(camera.offsets.tolist())
            if is_same_camera and len(step_at) == len(original):
                return np.array([step_at[offset] for offset in camera.offsets.tolist()], np.int64)
    return None
