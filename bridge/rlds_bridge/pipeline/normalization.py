"""The statistics that one source's actions and states are normalised with."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.index.statistics import Statistics, VectorStatistics, flat_dimensions
from rlds_bridge.index.table import Index
from rlds_bridge.pipeline.config import Conventions, Pipeline, Source
from rlds_bridge.recipes.recipe import Dimension

# Octo's float32 sums drift on larger datasets, by an amount that depends on the order in which it happens to read.
_MOST_FLOAT32_STEPS = 10_000


class Normalizer:
    """Normalises one source's vectors, with the statistics that the user gave or else with the index's."""

    def __init__(self, name: str, index: Index, source: Source, pipeline: Pipeline, *, has_proprio: bool) -> None:
        self._name = name
        self._method = source.normalization
        self.vector_names = ("action", "state") if has_proprio else ("action",)
        own = _own_statistics(index, pipeline.conventions)
        given = source.statistics or own
        if not isinstance(given, Statistics):
            given = Statistics.load(given, name)
        vectors = index.layout.vectors
        proprio = None
        if has_proprio and (given.proprio or self._method):
            proprio = self._fitted("proprio", given.proprio, vectors["state"].dimensions, None)
        self.statistics = Statistics(
            self._fitted("action", given.action, vectors["action"].dimensions, source.action_mask),
            proprio,
            given.num_transitions or own.num_transitions,
            given.num_trajectories or own.num_trajectories,
        )

    def normalize(self, name: str, values: NDArray[np.float32]) -> NDArray[np.float32]:
        """Values of the "action" or the "state", normalised."""
        statistics = self.statistics.action if name == "action" else self.statistics.proprio
        if self._method is None or statistics is None:
            return values
        return statistics.normalize(values, self._method)

    def _fitted(
        self, what: str, given: VectorStatistics | None, dimensions: Sequence[Dimension], mask: Sequence[bool] | None
    ) -> VectorStatistics:
        """`given`, checked against the dimensions, with the user's mask, its own or else the recipe's."""
        width = 0 if given is None else given.mean.shape[-1]
        if given is None or width != len(dimensions):
            raise ConfigError(
                f"{self._name} has {len(dimensions)} {what} dimensions, but the statistics given have {width}."
            )
        if mask is None and given.mask is None and not all(dimension.normalize for dimension in dimensions):
            mask = [dimension.normalize for dimension in dimensions]
        if mask is not None:
            if len(mask) != width:
                raise ConfigError(f"{self._name} has {width} {what} dimensions; its mask has {len(mask)}.")
            given = replace(given, mask=np.array(mask, bool))
        if self._method:
            self._warn_of_flat_dimensions(what, flat_dimensions(given, self._method), given.mask, dimensions)
        return given

    def _warn_of_flat_dimensions(
        self, what: str, is_flat: NDArray[np.bool_], mask: NDArray[np.bool_] | None, dimensions: Sequence[Dimension]
    ) -> None:
        is_flat = np.logical_and.reduce(is_flat.reshape(-1, len(dimensions)))  # over a stored chunk's steps
        if mask is not None:
            is_flat &= mask
        if names := [d.name for d, flat in zip(dimensions, is_flat, strict=True) if flat and not d.constant]:
            effect = "it is not scaled" if self._method == "normal" else "it has no range to be scaled by"
            warnings.warn(f"{self._name}: {what} {', '.join(names)} does not vary, so {effect}.", stacklevel=2)


def _own_statistics(index: Index, conventions: Conventions) -> Statistics:
    exact = index.statistics["all" if conventions.use_rejected_episodes else "accepted"]
    if not conventions.float32_statistics or len(index.steps) > _MOST_FLOAT32_STEPS:
        return exact
    vectors = index.steps["vectors"]
    proprio = exact.proprio and _summed_in_float32(exact.proprio, vectors["state"])
    return replace(exact, action=_summed_in_float32(exact.action, vectors["action"]), proprio=proprio)


def _summed_in_float32(exact: VectorStatistics, values: NDArray[np.float32]) -> VectorStatistics:
    if not np.isfinite(values).all():
        return exact
    values = values.copy()  # contiguous, since NumPy's order of summing depends on the strides
    is_flat = flat_dimensions(exact, "normal")  # rounding must not give a constant a spread to be scaled by
    mean = np.where(is_flat, exact.mean, values.mean(axis=0))
    return replace(exact, mean=mean, std=np.where(is_flat, exact.std, values.std(axis=0)))
