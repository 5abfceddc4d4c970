"""The two choices of what an index holds: the values that a recipe gives, or the values as they are stored."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.frames import Frames, object_array
from rlds_bridge.core.tree import flatten
from rlds_bridge.formats.policy import Cause
from rlds_bridge.index.fingerprint import Fingerprint, fingerprint
from rlds_bridge.index.rows import StepValues
from rlds_bridge.recipes.catalogue import RECIPES
from rlds_bridge.recipes.recipe import Constant, Recipe, standardize

NO_STATE = (Constant("none"),)
"""The one zero that Octo gives as the state of a dataset that has none."""


class Columns(Protocol):
    """Chooses the values of an episode that go into an index."""

    def fingerprint(self, *, portable: bool = False) -> Fingerprint:
        """A hash of all that `select` depends on."""

    def select(self, episode: Episode) -> tuple[StepValues | None, Cause | None]:
        """The episode's values if it gets rows, and why it is left out if it is."""


@dataclass(frozen=True)
class RecipeColumns:
    """The action, state, instructions and cameras that a recipe gives."""

    recipe: Recipe

    def fingerprint(self, *, portable: bool = False) -> Fingerprint:
        return fingerprint((self._indexed, self._indexes_rejected), portable=portable)

    def select(self, episode: Episode) -> tuple[StepValues | None, Cause | None]:
        recipe = self._indexed
        cause = None
        if recipe.keep is not None and len(episode) and not recipe.keep(episode):
            cause = Cause.REJECTED
            if not self._indexes_rejected:
                return None, cause
        standard = standardize(recipe, episode)
        if standard is None:
            return None, cause or Cause.EMPTY
        if standard.action.values.ndim > 3:
            found = standard.action.values.shape[1:]
            raise ConfigError(f"an action is a vector or a chunk of vectors; found shape {found}.")
        if standard.state.values.ndim != 2:
            raise ConfigError(f"the state must be a vector; found shape {standard.state.values.shape[1:]}.")
        values = StepValues(
            length=len(standard.action.values),
            kept=standard.kept,
            vectors={"action": standard.action, "state": standard.state},
            arrays={},
            texts={key: object_array(texts) for key, texts in standard.language.items()},
            images=standard.images,
        )
        return values, cause

    @functools.cached_property
    def _indexed(self) -> Recipe:
        return _indexed_part(self.recipe)

    @functools.cached_property
    def _indexes_rejected(self) -> bool:
        """Octo trains on the episodes that the catalogue rejects, so these get rows and one index serves both.

        Not so with any other recipe, whose transform or fields may count on `keep` to spare them such episodes.
        """
        candidates = (entry for entry in RECIPES.values() if entry.keep and entry.keep is self.recipe.keep)
        own = replace(self._indexed, cameras={}, version=None)
        return any(replace(_indexed_part(entry), cameras={}, version=None) == own for entry in candidates)


@dataclass(frozen=True)
class StoredColumns:
    """Values as the dataset stores them."""

    keys: Mapping[str, str]
    """By the name of each column, its path in the steps."""

    def fingerprint(self, *, portable: bool = False) -> Fingerprint:
        return fingerprint(dict(self.keys))

    def select(self, episode: Episode) -> tuple[StepValues | None, Cause | None]:
        if not len(episode):
            return None, Cause.EMPTY
        steps = flatten(episode.steps)
        values = StepValues(len(episode), np.arange(len(episode)), {}, {}, {}, {})
        for name, key in self.keys.items():
            if isinstance(steps[key], Frames):
                values.images[name] = steps[key]
            elif steps[key].dtype == object:
                values.texts[name] = steps[key]
            else:
                values.arrays[name] = steps[key]
        return values, None


def _indexed_part(recipe: Recipe) -> Recipe:
    """A recipe without what only matters when sampling, such as the names of its views."""
    image_keys = sorted({*recipe.cameras.values(), *recipe.depth.values()})
    return Recipe(
        keep=recipe.keep,
        transform=recipe.transform,
        keep_steps=recipe.keep_steps,
        action=recipe.action,
        state=recipe.state or NO_STATE,
        language=recipe.language,
        cameras={key: key for key in image_keys},
        version=recipe.version,
    )
