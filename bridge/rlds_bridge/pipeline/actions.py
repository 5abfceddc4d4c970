"""One source's action chunks: at the common rate, and relative to the state if that is asked for."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.text import warn
from rlds_bridge.index.table import Index
from rlds_bridge.index.vector_statistics import NOT_RELATIVE
from rlds_bridge.pipeline.config import Pipeline
from rlds_bridge.pipeline.offsets import last_steps, overlaps
from rlds_bridge.pipeline.order import IntArray
from rlds_bridge.pipeline.source_config import Source
from rlds_bridge.recipes.recipe import Field, Recipe, parts_by_dimension

_STEPS_COMPARED = 2000
_HOW_TO_SAY = "Say so with Source(absolute_actions=) or Field(absolute=): True for targets, False for changes."


class ActionReader:
    """Reads chunks of actions from an index. They are not yet normalised."""

    def __init__(self, name: str, index: Index, recipe: Recipe, source: Source, stride: float) -> None:
        self._name = name
        self._index = index
        column = index.layout.vectors["action"]
        self._names = [dimension.name for dimension in column.dimensions]
        self._is_constant = np.array([dimension.constant for dimension in column.dimensions])
        self._absolute = self._known_absolute(recipe, source.absolute_actions)
        self.stores_chunks = len(column.shape) > 1
        self.stride = stride
        """Its steps per tick of the pipeline."""
        self.is_as_indexed = stride == 1 and not source.relative_actions
        """Whether the index's statistics describe the chunks."""
        self.relative_to: IntArray | None = None
        """The dimension of the state that is subtracted from each dimension, if any is."""
        if self.stores_chunks and (stride != 1 or source.relative_actions):
            raise ConfigError(
                f"{name} stores chunks of actions, so it takes neither another rate nor relative_actions."
            )
        if stride != 1:
            self._require_known("to change its rate")
        if source.relative_actions:
            self.relative_to = self._pair(source.relative_actions.dimensions, bool(recipe.state))
        self.is_absolute = np.array([flag is True for flag in self._absolute])
        if self.relative_to is not None:
            self.is_absolute |= (self.relative_to != NOT_RELATIVE) & [flag is None for flag in self._absolute]

    def chunks(self, episodes: IntArray, starts: IntArray, offsets: IntArray, last: IntArray) -> NDArray[np.float32]:
        """The actions at these offsets from each of `starts`, of shape (*starts.shape, offsets, dimensions).

        The first axis of `starts` goes with `episodes`, and with `last`, the step that no chunk goes beyond.
        """
        if self.stores_chunks:  # whole, since their statistics are
            return self._stored("action", episodes, starts)
        last = last.reshape(-1, *[1] * starts.ndim)
        chunks = self._stored("action", episodes, (starts[..., None] + last_steps(offsets, self.stride)).clip(0, last))
        if self.stride != 1:
            is_summed = ~self.is_absolute & ~self._is_constant
            chunks[..., is_summed] = self._changes(episodes, starts, offsets, last)[..., is_summed]
        if self.relative_to is not None:
            state = self._stored("state", episodes, starts)[..., None, self.relative_to]
            chunks -= np.where(self.relative_to == NOT_RELATIVE, np.float32(0), state)
        return chunks

    def pairs(self) -> dict[int, str]:
        """By relative dimension, its name and that of the state's which is subtracted from it."""
        states = self._index.layout.vectors["state"].dimensions
        numbers = enumerate([] if self.relative_to is None else self.relative_to.tolist())
        return {own: f"{self._names[own]} - {states[other].name}" for own, other in numbers if other != NOT_RELATIVE}

    def warn_of_unlikely_pairs(self) -> None:
        """A target is near the state that it moves, so their difference varies less than the target does."""
        if self.relative_to is None:
            return
        vectors = self._index.steps["vectors"][:: len(self._index.steps) // _STEPS_COMPARED + 1]
        actions = vectors["action"]
        is_unlikely = (actions - vectors["state"][:, self.relative_to]).std(axis=0) > actions.std(axis=0)
        if unlikely := [pair for dimension, pair in self.pairs().items() if is_unlikely[dimension]]:
            warn(
                f"{self._name}: {', '.join(unlikely)} vary more than those actions alone. Check that the actions are "
                "targets and not changes, and that RelativeActions pairs each with its own dimension of the state.",
                stacklevel=2,
            )

    def _stored(self, vector: str, episodes: IntArray, steps: IntArray) -> NDArray[np.float32]:
        return self._index.steps["vectors"][vector][self._index.rows(episodes, steps)]

    def _changes(self, episodes: IntArray, starts: IntArray, offsets: IntArray, last: IntArray) -> NDArray[np.float32]:
        """The sum of the actions over each tick. Nothing moves outside the episode."""
        total = np.zeros((*starts.shape, len(offsets), len(self._names)), np.float32)
        steps_ahead, shares = overlaps(offsets, self.stride)
        for ahead, share in zip(steps_ahead.T, shares.T, strict=True):
            unclamped = starts[..., None] + ahead
            steps = unclamped.clip(0, last)
            total += self._stored("action", episodes, steps) * (share * (steps == unclamped))[..., None]
        return total

    def _known_absolute(self, recipe: Recipe, given: bool | Sequence[bool] | None) -> list[bool | None]:
        if given is None:
            parts = parts_by_dimension(recipe.action, self._index.layout.vectors["action"].dimensions)
            return [part.absolute if isinstance(part, Field) else None for part in parts]
        flags = np.asarray(given)
        if flags.dtype != bool or flags.shape not in ((), (len(self._names),)):
            raise ConfigError(
                f"{self._name}: absolute_actions is True, False, or one of those for each of {self._names}; "
                f"found {given!r}."
            )
        return np.broadcast_to(flags, len(self._names)).tolist()

    def _require_known(self, purpose: str) -> None:
        flags = zip(self._names, self._absolute, self._is_constant, strict=True)
        if unknown := [name for name, absolute, is_constant in flags if absolute is None and not is_constant]:
            raise ConfigError(
                f"{self._name}: {purpose}, it must be known whether {', '.join(unknown)} are absolute. {_HOW_TO_SAY}"
            )

    def _pair(
        self, pairs: Sequence[int | str] | Mapping[int | str, int | str] | None, has_state: bool
    ) -> IntArray | None:
        """`relative_to`. It is None for a dataset that has only changes and grippers."""
        if not isinstance(pairs, Mapping):
            self._require_known("unless RelativeActions lists its dimensions")
            flags = zip(self._names, self._absolute, strict=True)
            pairs = {name: name for name, absolute in flags if absolute and "gripper" not in name.lower()}
        if not pairs:
            return None
        if not has_state:
            raise ConfigError(f"{self._name}: relative_actions needs a state, and its recipe has none.")
        state_names = [dimension.name for dimension in self._index.layout.vectors["state"].dimensions]
        relative_to = np.full(len(self._names), NOT_RELATIVE)
        for in_action, in_state in pairs.items():
            dimension = self._number(in_action, self._names, "action")
            relative_to[dimension] = self._number(in_state, state_names, "state")
        return relative_to

    def _number(self, dimension: int | str, names: list[str], vector: str) -> int:
        if isinstance(dimension, str) and names.count(dimension) == 1:
            return names.index(dimension)
        if not isinstance(dimension, str) and 0 <= dimension < len(names):
            return int(dimension)
        raise ConfigError(
            f"{self._name}: for relative actions, {dimension!r} is not one dimension of its {vector}, which has "
            f"{names}. Give RelativeActions a dict from the action's dimensions to the state's, by number or name."
        )


def stride_of(name: str, own_rate: float | None, pipeline: Pipeline) -> float:
    """A dataset's steps per tick of the pipeline."""
    if pipeline.rate is None:
        return 1
    if own_rate is None:
        raise ConfigError(f"{name} does not say its rate, which Pipeline(rate=) needs. Pass Source(rate=).")
    return own_rate / pipeline.rate
