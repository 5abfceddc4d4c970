"""Which steps make up a sample: its history, its action chunks and its goal."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.pipeline.drawn import Drawn
from rlds_bridge.pipeline.offsets import ActionForm, Offsets, nearest_steps
from rlds_bridge.pipeline.order import IntArray


class Window(NamedTuple):
    """The steps of some samples' observations, with their masks."""

    steps: IntArray
    """Of shape (samples, observations). Outside the episode, its first or last step repeats."""
    is_real: NDArray[np.bool_]
    action_is_real: NDArray[np.bool_]
    """Of the shape of the actions, without their dimensions."""
    task_completed: NDArray[np.bool_]


def uniform_goals(step: IntArray, length: IntArray, max_distance: int | None, draw: NDArray[np.float64]) -> IntArray:
    """A step from this one on, each as likely, and fewer than `max_distance` steps ahead."""
    choices = length - step if max_distance is None else np.minimum(length - step, max_distance)
    return step + (draw * choices).astype(np.int64)


def window_steps(drawn: Drawn, goal: IntArray, offsets: Offsets, *, late_goal: bool) -> Window:
    """The task is completed from the goal's step on, and actions are real up to and including it."""
    unclamped = drawn.steps_at(offsets.observations)
    steps = unclamped.clip(0, drawn.length[:, None] - 1)
    has_chunks = offsets.form is ActionForm.CHUNK_PER_OBSERVATION
    ahead = nearest_steps(offsets.actions if has_chunks else [0], drawn.stride[:, None, None])
    if late_goal:
        completed = unclamped[..., None] + ahead >= goal[:, None, None] + 2
        action_is_real = ~completed
    else:
        action_steps = np.maximum(unclamped, 0)[..., None] + ahead
        completed = action_steps >= goal[:, None, None]
        action_is_real = action_steps <= goal[:, None, None]
    if not has_chunks:
        action_steps = drawn.steps_at(offsets.actions)
        action_is_real = (action_steps >= 0) & (action_steps <= goal[:, None])
    return Window(steps, steps == unclamped, action_is_real, completed)
