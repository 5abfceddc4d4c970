"""Offsets in time from a sample's own step, and the stored steps that they stand for.

An offset counts ticks. A dataset's stride is its steps per tick, which is 1 unless the pipeline has a common rate.
"""

import enum
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlds_bridge.core.errors import ConfigError

_SLACK = 1e-9  # keeps a product that should be whole from being rounded the other way


class ActionForm(enum.Enum):
    """How a sample's actions are laid out."""

    CHUNK_PER_OBSERVATION = enum.auto()
    ONE_CHUNK = enum.auto()
    OPENVLA = enum.auto()
    """One chunk that stops at the goal, after which changes are zero."""


class Offsets(NamedTuple):
    """The ticks of a sample's observations and actions."""

    observations: NDArray[np.int64]
    actions: NDArray[np.int64]
    """From each observation, or from the sample's own step, as `form` says."""
    form: ActionForm

    def reach(self, stride: float) -> int:
        """How many steps a sample needs after its own."""
        observed = int(nearest_steps(self.observations.max(), stride))
        start = observed if self.form is ActionForm.CHUNK_PER_OBSERVATION else 0
        return max(0, observed, start + int(last_steps(self.actions.max(), stride)))


def as_offsets(given: object, where: str) -> tuple[int, ...]:
    """A user's list of offsets, checked."""
    offsets = list(given) if isinstance(given, Iterable) else []
    if not offsets or not all(isinstance(offset, int | np.integer) for offset in offsets):
        raise ConfigError(f"{where} lists whole steps, not seconds, such as [-1, 0] or range(8); found {given!r:.80}.")
    return tuple(map(int, offsets))


def nearest_steps(ticks: ArrayLike, stride: ArrayLike) -> NDArray[np.int64]:
    """The step that is nearest to the start of each tick. Of two, it is the earlier."""
    return np.ceil(np.multiply(ticks, stride) - 0.5 - _SLACK).astype(np.int64)


def last_steps(ticks: ArrayLike, stride: float) -> NDArray[np.int64]:
    """The step whose action is in force as each tick ends. One that has barely begun by then does not count."""
    return np.floor(np.add(ticks, 1) * stride - min(stride, 1) / 2 + _SLACK).astype(np.int64)


def overlaps(ticks: NDArray[np.int64], stride: float) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """The steps that each tick may overlap, and how much of each lies in it. Both have the shape (ticks, steps)."""
    start = ticks[:, None] * stride
    steps = np.floor(start + _SLACK).astype(np.int64) + np.arange(int(np.ceil(stride)) + (stride % 1 > 0))
    shares = np.minimum(start + stride, steps + 1) - np.maximum(start, steps)
    return steps, shares.clip(0).astype(np.float32)
