"""Cutting an episode's ends, by a range or where the robot stands still."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.tree import flatten, take
from rlds_bridge.recipes.recipe import Recipe, standardize

_LAST_STEP = ("is_last", "next/done")
_OUTCOME = ("is_terminal", "next/terminated", "next/success")
_REWARDS = ("reward", "next/reward")
_STILL = 0.02  # of a dimension's range in the episode
_LEAST_MOTION = 1e-4
_MARGIN_SECONDS = 0.2  # kept of each idle end, since a motion starts gently


class Trim(NamedTuple):
    """The steps to keep, as in a slice."""

    start: int | None
    stop: int | None
    keeps_outcome: bool = False
    """Whether nothing happened in the steps that are cut, so that the episode ends as it did."""


def trimmed(episode: Episode, trim: Trim) -> Episode:
    """The episode with only those steps. Its first and last are flagged as such."""
    rows = slice(trim.start, trim.stop)
    if not range(len(episode))[rows]:
        asked = ":".join("" if end is None else str(end) for end in trim[:2])
        raise ConfigError(f"it has {len(episode)} steps, so {asked} leaves none. Delete it instead.")
    steps = flatten(episode.steps)
    part = take(steps, rows)
    for key in steps.keys() & set(_REWARDS if trim.keeps_outcome and trim.stop else ()):
        if not np.any(part[key]):  # a sparse reward for success is often given once the robot stands still
            part[key] = np.array(part[key])
            part[key][-1] = np.max(steps[key][trim.stop :], axis=0)
    return with_flags_of(episode, Episode(part, episode.metadata), trim.keeps_outcome)


def with_flags_of(whole: Episode, part: Episode, keeps_outcome: bool = False) -> Episode:
    """`part`, whose first and last steps have the flags that those of `whole` had."""
    before = flatten(whole.steps)
    steps = flatten(part.steps)
    ends = {"is_first": 0, **dict.fromkeys((*_LAST_STEP, *(_OUTCOME if keeps_outcome else ())), -1)}
    for key, end in ends.items():
        if key in steps and key in before:
            steps[key] = np.array(steps[key])
            steps[key][end] = before[key][end]
    return Episode(steps, part.metadata)


def idle_trim(episode: Episode, recipe: Recipe, rate: float | None) -> Trim | None:
    """What is left without the idle ends. None if there are none, or nothing else."""
    standard = standardize(recipe, episode)
    if standard is None:
        return None
    count = len(standard.action.values)
    action = standard.action.values.reshape(count, -1)
    state = standard.state.values.reshape(count, -1)
    first = _idle_steps(action, state)
    last = _idle_steps(action[::-1], state[::-1])
    if count in (first, last):
        return None
    margin = math.ceil(_MARGIN_SECONDS * (rate or 10))
    start = max(first - margin, 0)
    stop = count - last + margin
    if start >= stop or (start == 0 and stop >= count):
        return None
    return Trim(start, stop if stop < count else None, keeps_outcome=True)


def _idle_steps(action: NDArray[Any], state: NDArray[Any]) -> int:
    """For how many steps all stays as it is at first."""
    still = _as_at_first(action)
    if state.size:
        still &= _as_at_first(state)
    else:  # a steady command may be a velocity, so only zeros tell of rest. An arm's gripper may stay open.
        still &= ~(action[:, :-1] if action.shape[1] > 3 else action).any(axis=1)
    return len(still) if still.all() else int(still.argmin())


def _as_at_first(rows: NDArray[Any]) -> NDArray[np.bool_]:
    ranges = np.ptp(rows, axis=0)
    tolerances = np.maximum(_STILL * ranges, _LEAST_MOTION)
    if len(rows) > 2:  # a joint that stays put still jitters, by all of its tiny range
        jitters = np.abs(np.diff(rows, 2, axis=0)).mean(axis=0) > np.abs(np.diff(rows, axis=0)).mean(axis=0)
        tolerances[jitters & (ranges < _STILL * ranges.max())] = np.inf
    return (np.abs(rows - rows[0]) <= tolerances).all(axis=1)
