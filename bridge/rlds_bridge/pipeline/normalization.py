"""The statistics that one source's actions and states are normalised with."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.text import warn
from rlds_bridge.index.statistics import Statistics
from rlds_bridge.index.table import Index
from rlds_bridge.index.vector_statistics import Normalization, VectorStatistics, flat_dimensions, scaled
from rlds_bridge.pipeline.actions import ActionReader
from rlds_bridge.pipeline.config import Conventions, Pipeline
from rlds_bridge.pipeline.sample_statistics import sample_statistics
from rlds_bridge.pipeline.source_plan import SourcePlan
from rlds_bridge.recipes.recipe import Dimension

# Octo's float32 sums drift on larger datasets, by an amount that depends on the order in which it happens to read.
_MOST_FLOAT32_STEPS = 10_000


class Normalizer:
    """Normalises one source's vectors, with the statistics that the user gave or else with the index's."""

    def __init__(
        self, plan: SourcePlan, index: Index, actions: ActionReader, pipeline: Pipeline, *, has_proprio: bool
    ) -> None:
        source = plan.source
        self._name = plan.name
        self._adapted_to_pi = pipeline.conventions.adapted_to_pi or None
        own = _own_statistics(index, pipeline.conventions)
        given = plan.statistics or own
        if source.statistics:
            self._check_relative(given.action, actions, len(pipeline.offsets.actions))
        elif relative := source.relative_actions:
            given = sample_statistics(index, actions, pipeline.offsets.actions, per_offset=relative.per_offset)
        elif actions.stride != 1:
            given = sample_statistics(index, actions, np.zeros(1, np.int64), per_offset=False)
        vectors = index.layout.vectors
        action = self._fitted(
            "action", given.action, vectors["action"].dimensions, source.normalization, source.action_mask
        )
        proprio = None
        if has_proprio and (given.proprio or source.proprio_method):
            proprio = self._fitted("proprio", given.proprio, vectors["state"].dimensions, source.proprio_method, None)
        self.statistics = Statistics(
            replace(action, relative_to=actions.relative_to),
            proprio,
            given.num_transitions or own.num_transitions,
            given.num_trajectories or own.num_trajectories,
            pipeline.rate,
        )
        if source.statistics and given.action.method and given.rate != pipeline.rate:
            warn(
                f"{plan.name}: the statistics given were taken with rate={given.rate}, and this pipeline has "
                f"rate={pipeline.rate}. Changes scale with the rate, so set the same, or leave statistics= out.",
                stacklevel=2,
            )

    def normalize(self, name: str, values: NDArray[np.float32]) -> NDArray[np.float32]:
        """Values of the "action" or the "state", normalised."""
        statistics = self.statistics.action if name == "action" else self.statistics.proprio
        if statistics is None or statistics.method is None:
            return values
        return scaled(statistics, values, statistics.method)

    def _check_relative(self, given: VectorStatistics, actions: ActionReader, chunk_length: int) -> None:
        """Refuse statistics that say they were taken of other actions. Other programs' files do not say."""
        taken_of, wanted = (None if r is None else r.tolist() for r in (given.relative_to, actions.relative_to))
        if (given.method or taken_of) and taken_of != wanted:
            raise ConfigError(
                f"{self._name}: the statistics given are of {_describe(taken_of)}, and the source has "
                f"{_describe(wanted)}. Set relative_actions as in training, or leave statistics= out."
            )
        if given.mean.ndim > 1 and not actions.stores_chunks and len(given.mean) != chunk_length:
            raise ConfigError(
                f"{self._name}: the statistics given are for chunks of {len(given.mean)} actions, not {chunk_length}."
            )

    def _fitted(
        self,
        what: str,
        given: VectorStatistics | None,
        dimensions: Sequence[Dimension],
        method: Normalization | None,
        mask: Sequence[bool] | None,
    ) -> VectorStatistics:
        """`given`, checked against the dimensions, with the method and the user's mask, its own or the recipe's."""
        width = len(dimensions)
        given = of_width(given, width, self._name, what)
        if method == "normal" and given.method not in (None, "none", "normal"):
            option = "normalization" if what == "action" else "proprio_normalization"
            warn(
                f"{self._name}: the statistics given were used with {given.method!r}, and this source has 'normal'. "
                f"To go on from their checkpoint, pass {option}={given.method!r}.",
                stacklevel=2,
            )
        if mask is None and given.mask is None and not all(dimension.normalize for dimension in dimensions):
            mask = [dimension.normalize for dimension in dimensions]
        if mask is not None:
            if len(mask) != width:
                raise ConfigError(f"{self._name} has {width} {what} dimensions; its mask has {len(mask)}.")
            given = replace(given, mask=np.array(mask, bool))
        if method:
            self._warn_of_flat_dimensions(what, given, method, dimensions)
        return replace(given, method=method or "none", adapted_to_pi=self._adapted_to_pi)

    def _warn_of_flat_dimensions(
        self, what: str, statistics: VectorStatistics, method: str, dimensions: Sequence[Dimension]
    ) -> None:
        is_flat = flat_dimensions(statistics, method).reshape(-1, len(dimensions))
        is_flat = np.logical_and.reduce(is_flat)  # over a chunk's steps
        if statistics.mask is not None:
            is_flat &= statistics.mask
        if names := [d.name for d, flat in zip(dimensions, is_flat, strict=True) if flat and not d.constant]:
            effect = "it is not scaled" if method == "normal" else "it has no range to be scaled by"
            warn(f"{self._name}: {what} {', '.join(names)} does not vary, so {effect}.", stacklevel=2)


def _describe(relative_to: list[int] | None) -> str:
    return "actions as stored" if relative_to is None else f"actions relative to the state's dimensions {relative_to}"


def of_width(given: VectorStatistics | None, width: int, name: str, what: str) -> VectorStatistics:
    """The statistics of a dataset's "action" or "proprio" without any padding. Raises unless they have this width."""
    given = given and _without_padding(given, width)
    found = 0 if given is None else given.mean.shape[-1]
    if given is None or found != width:
        raise ConfigError(f"{name} has {width} {what} dimensions, but the statistics given have {found}.")
    return given


def _without_padding(statistics: VectorStatistics, width: int) -> VectorStatistics:
    """openpi's checkpoints have statistics of vectors that were padded with zeros."""
    if statistics.mean[..., width:].any() or statistics.std[..., width:].any():
        return statistics
    arrays = {name: value for name, value in vars(statistics).items() if isinstance(value, np.ndarray)}
    cut: dict[str, Any] = {name: array[..., :width] for name, array in arrays.items()}
    return replace(statistics, **cut)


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
