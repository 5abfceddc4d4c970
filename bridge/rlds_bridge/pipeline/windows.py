"""Which steps make up a sample: its history, its action chunks and its goal."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.pipeline.order import IntArray


class Window(NamedTuple):
    """The steps of some samples' observations and action chunks, with their masks."""

    history: IntArray
    """Of shape (samples, window). Before the episode's start, its first step repeats."""
    history_is_real: NDArray[np.bool_]
    actions: IntArray
    """Of shape (samples, window, horizon). Past the episode's end, its last step repeats."""
    action_is_real: NDArray[np.bool_]
    task_completed: NDArray[np.bool_]


class ActionRun(NamedTuple):
    """OpenVLA's one run of actions, of shape (samples, window + future)."""

    steps: IntArray
    is_real: NDArray[np.bool_]
    is_past_goal: NDArray[np.bool_]


def uniform_goals(step: IntArray, length: IntArray, max_distance: int | None, draw: NDArray[np.float64]) -> IntArray:
    """A step from this one on, each as likely, and fewer than `max_distance` steps ahead."""
    choices = length - step if max_distance is None else np.minimum(length - step, max_distance)
    return step + (draw * choices).astype(np.int64)


def window_steps(
    step: IntArray, length: IntArray, goal: IntArray, window: int, horizon: int, *, late_goal: bool
) -> Window:
    """The task is completed from the goal's step on, and actions are real up to and including it."""
    unclamped = step[:, None] + np.arange(1 - window, 1)
    history = np.maximum(unclamped, 0)
    action_steps = history[..., None] + np.arange(horizon)
    goal = goal[:, None, None]
    if late_goal:
        completed = unclamped[..., None] + np.arange(horizon) >= goal + 2
        is_real = ~completed
    else:
        completed = action_steps >= goal
        is_real = action_steps <= goal
    return Window(history, unclamped >= 0, np.minimum(action_steps, length[:, None, None] - 1), is_real, completed)


def action_run(step: IntArray, goal: IntArray, window: int, future: int) -> ActionRun:
    """The actions of the window and `future` more, which stop at the goal."""
    unclamped = step[:, None] + np.arange(1 - window, 1 + future)
    is_past_goal = unclamped > goal[:, None]
    return ActionRun(unclamped.clip(0, goal[:, None]), (unclamped >= 0) & ~is_past_goal, is_past_goal)
