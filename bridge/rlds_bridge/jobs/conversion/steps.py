"""An episode's steps as they will be converted: chosen, standardised, and with the keys that we derive."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.language import find_instruction_key
from rlds_bridge.core.text import as_text
from rlds_bridge.core.tree import flatten
from rlds_bridge.jobs.conversion.options import Options
from rlds_bridge.recipes.recipe import Recipe, StandardizedEpisode, recipe_errors, standardize
from rlds_bridge.recipes.transforms import drop_final_observation

ACTION = "<action>"
STATE = "<state>"
DONE = "<last row>"
TERMINATED = "<is_terminal>"
"""Keys of derived values."""


class Steps(NamedTuple):
    values: dict[str, Any]
    tasks: list[str]
    task_key: str | None
    standard: StandardizedEpisode | None
    lost_final_observation: bool


@dataclass(frozen=True)
class Choice:
    options: Options
    success_key: str | None

    def refusal(self, episode: Episode) -> str | None:
        """Why this episode is not wanted, if it is not."""
        if not len(episode):
            return "it has no steps"
        if self.success_key and not np.all(flatten(episode.metadata)[self.success_key]):
            return "it is not a success"
        if self.options.keep and not self.options.keep(episode):
            return "keep= rejects it"
        return None


@dataclass(frozen=True)
class Reader:
    choice: Choice
    recipe: Recipe | None  # None for raw values
    trims: bool
    task_key: str | None
    bgr: frozenset[str]

    def read(self, episode: Episode, where: str) -> Steps | str:
        """The steps, or the reason to skip the episode."""
        with recipe_errors(where):
            if reason := self.choice.refusal(episode):
                return reason
            if self.recipe and self.recipe.keep and not self.recipe.keep(episode):
                return "the recipe rejects it"
            return self._steps(episode) or "no step of it has an action"

    def _steps(self, stored: Episode) -> Steps | None:
        episode = drop_final_observation(stored) if self.trims else stored
        standard = standardize(self.recipe, episode) if self.recipe and len(episode) else None
        if not len(episode) or (self.recipe and standard is None):
            return None
        values = flatten(episode.steps)
        count = len(episode)
        if standard:
            count = len(standard.action.values)
            values = {ACTION: standard.action.values, STATE: standard.state.values, **flatten(standard.steps)}
        values |= {key: _Swapped(values[key]) for key in self.bgr & values.keys()}
        values[DONE] = np.arange(count) == count - 1
        if np.shape(values.get("is_terminal", ())) == (count,) and "is_terminal" in stored.steps:
            # The flag of a last step that was dropped belongs to the action that led there.
            values[TERMINATED] = values["is_terminal"].astype(bool) | (
                values[DONE] & bool(stored.steps["is_terminal"][-1])
            )
        key = next(iter(standard.language), None) if standard else self.task_key
        key = key or find_instruction_key(values)
        tasks = [as_text(text) or self.choice.options.task for text in (values[key] if key else [""] * count)]
        return Steps(values, tasks, key, standard, len(episode) < len(stored))


@dataclass(frozen=True)
class _Swapped:
    """Images with red and blue swapped, decoded one at a time."""

    images: Any

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, t: int) -> Any:
        return self.images[t][..., ::-1]

    def __iter__(self) -> Iterator[Any]:
        return (image[..., ::-1] for image in self.images)
