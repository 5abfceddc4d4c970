"""Leaving episodes out of a source, and counting why."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.text import warn
from rlds_bridge.formats.policy import SKIP_HINT, Cause
from rlds_bridge.index.layout import REASONS
from rlds_bridge.index.table import Index
from rlds_bridge.pipeline.actions import ActionReader
from rlds_bridge.pipeline.config import Pipeline
from rlds_bridge.pipeline.normalization import Normalizer
from rlds_bridge.pipeline.order import IntArray


class EpisodeFilter:
    """Some episodes of an index, from which each method drops more."""

    def __init__(self, index: Index, episodes: IntArray) -> None:
        self.episodes = episodes
        self.dropped: dict[str, int] = {}
        self._index = index
        self._kept = index.episodes["kept"].astype(np.int64)
        self._not_finite: tuple[int, str] | None = None  # the first such episode, and which of its vectors

    @property
    def kept(self) -> IntArray:
        """How many steps of each of `episodes` may be a sample's own. They are the first that the recipe keeps."""
        return self._kept[self.episodes]

    def drop_unusable(self, pipeline: Pipeline, instructions: Mapping[int, Sequence[bytes]]) -> None:
        """Drop what the index marks as left out, and episodes without an instruction if one is required."""
        table = self._index.episodes
        causes = table["cause"]
        if pipeline.conventions.use_rejected_episodes:
            causes = np.where(table["length"] > 0, 0, causes)
        for cause, reason in REASONS.items():
            self._drop(reason, causes[self.episodes] == cause)
        self._drop("with no step that the recipe keeps", table["kept"][self.episodes] == 0)
        if pipeline.filter.require_language:
            has_text = table["has_text"].copy()
            has_text[list(instructions)] = list(map(bool, instructions.values()))
            self._drop("without language", ~has_text[self.episodes])

    def drop_extreme(
        self, pipeline: Pipeline, normalizer: Normalizer, actions: ActionReader, *, has_proprio: bool
    ) -> None:
        """Drop episodes whose action or state is past the filter's limit, or is not finite."""
        limits = {"action": pipeline.filter.max_action, "state": pipeline.filter.max_proprio if has_proprio else None}
        if limits["action"] is not None and not actions.is_as_indexed:
            raise ConfigError(
                "Filter(max_action=) is for actions as stored, not relative ones or those at another rate."
            )
        rows = np.cumsum(self._index.episodes["length"] > 0) - 1
        uses_state = has_proprio or actions.relative_to is not None
        for name in ("action", "state") if uses_state else ("action",):
            min_max = self._index.min_max[name]
            if (limit := limits[name]) is not None:
                is_within = np.abs(normalizer.normalize(name, min_max[rows[self.episodes]])) <= limit
                self._drop(f"{name} beyond {limit}", _any_in_row(~is_within))
            is_broken = _any_in_row(~np.isfinite(min_max[rows[self.episodes]]))
            if is_broken.any():
                self._not_finite = self._not_finite or (int(self.episodes[is_broken][0]), name)
                self._drop(REASONS[Cause.DAMAGED], is_broken)

    def drop_last_steps(self, count: int) -> None:
        """Keep only the steps that have `count` more after them, and the episodes that have such a step."""
        lengths = self._index.episodes["length"]
        before = self.kept
        is_thinned = before < lengths[self.episodes]
        self._kept[self.episodes] = (lengths[self.episodes] - count).clip(0)
        for episode, kept in zip(self.episodes[is_thinned].tolist(), before[is_thinned].tolist(), strict=True):
            steps = self._index.steps["kept_step"][self._index.first_rows[episode] :][:kept]
            self._kept[episode] = steps.searchsorted(lengths[episode] - count)
        if steps_dropped := int((before - self.kept)[self.kept > 0].sum()):
            self.dropped["steps without a whole chunk"] = steps_dropped
        self._drop("shorter than a chunk", self.kept == 0)

    def finish(self, name: str, where: Callable[[int], str], *, skip_bad: bool) -> None:
        """Count the steps that the recipe leaves out, and raise or warn if any episode was damaged."""
        used = self._index.episodes[self.episodes]
        if steps := int((used["length"] - used["kept"]).sum()):
            self.dropped["steps that the recipe leaves out"] = steps
        faults = list(self._index.faults)
        if self._not_finite:
            episode, vector = self._not_finite
            faults.append(f"{where(episode)}: its {vector} holds NaN or infinity.")
            if not skip_bad:
                raise DataError(f"{faults[-1]} Fix the episode. {SKIP_HINT}")
        if count := self.dropped.get(REASONS[Cause.DAMAGED]):
            warn(f"{name}: skipped {count} damaged episodes, such as {faults[0]}", stacklevel=2)

    def _drop(self, reason: str, is_unwanted: NDArray[np.bool_]) -> None:
        if is_unwanted.any():
            self.dropped[reason] = self.dropped.get(reason, 0) + int(is_unwanted.sum())
        self.episodes = self.episodes[~is_unwanted]


def _any_in_row(flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.asarray(flags.any(axis=tuple(range(1, flags.ndim))))
