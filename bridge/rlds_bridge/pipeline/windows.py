"""Which steps make up a sample: its history, its action chunks and its goal."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.pipeline.order import IntArray


class Chunks(NamedTuple):
    history: IntArray  # (samples, window); before the episode's start, its first step
    history_is_real: NDArray[np.bool_]
    actions: IntArray  # (samples, window, horizon); past the episode's end, its last step
    completed: NDArray[np.bool_]
    action_is_real: NDArray[np.bool_]


def uniform_goals(step: IntArray, length: IntArray, max_distance: int | None, draw: NDArray[np.float64]) -> IntArray:
    """A step from this one on, each as likely, and fewer than `max_distance` steps ahead."""
    choices = length - step if max_distance is None else np.minimum(length - step, max_distance)
    return step + (draw * choices).astype(np.int64)


def chunk(step: IntArray, length: IntArray, goal: IntArray, window: int, horizon: int, *, like_octo: bool) -> Chunks:
    """The task is completed from the goal's step on, and actions are real up to and including it."""
    unclamped = step[:, None] + np.arange(1 - window, 1)
    history = np.maximum(unclamped, 0)
    when = history[..., None] + np.arange(horizon)
    goal = goal[:, None, None]
    if like_octo:
        # Octo notices the goal two steps late, and its checkpoints were trained that way.
        completed = unclamped[..., None] + np.arange(horizon) >= goal + 2
        real = ~completed
    else:
        completed = when >= goal
        real = when <= goal
    return Chunks(history, unclamped >= 0, np.minimum(when, length[:, None, None] - 1), completed, real)


def action_window(
    step: IntArray, goal: IntArray, window: int, future: int
) -> tuple[IntArray, NDArray[np.bool_], NDArray[np.bool_]]:
    """OpenVLA's one run of actions: their steps, which are real, and which are past the goal."""
    unclamped = step[:, None] + np.arange(1 - window, 1 + future)
    past_goal = unclamped > goal[:, None]
    return unclamped.clip(0, goal[:, None]), (unclamped >= 0) & ~past_goal, past_goal
