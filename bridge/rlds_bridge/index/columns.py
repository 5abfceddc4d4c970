"""The two choices of what an index holds: the values that a recipe gives, or the values as they are stored."""

import functools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.frames import Frames, object_array
from rlds_bridge.core.schema import TensorSpec
from rlds_bridge.core.tree import flatten, take
from rlds_bridge.formats.policy import Cause
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.index.extras import extra_columns
from rlds_bridge.index.fingerprint import Fingerprint, fingerprint
from rlds_bridge.index.rows import StepValues
from rlds_bridge.recipes.catalogue import RECIPES
from rlds_bridge.recipes.entry import CatalogEntry
from rlds_bridge.recipes.recipe import Constant, Recipe, StandardizedEpisode, action_key, standardize
from rlds_bridge.recipes.tracing import trace
from rlds_bridge.recipes.transforms import drop_final_observation, has_action, has_closing_step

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
    drops_closing_step: bool = False
    """Whether a last step that only holds the final observation is left out, if the recipe's transform keeps it."""
    extras: tuple[str, ...] = ()
    """Keys of the steps or the metadata to hold as they are stored."""

    def fingerprint(self, *, portable: bool = False) -> Fingerprint:
        options = (self.drops_closing_step, self.extras) if self.drops_closing_step or self.extras else ()
        return fingerprint((self._indexed, self._indexes_rejected, *options), portable=portable)

    def select(self, episode: Episode) -> tuple[StepValues | None, Cause | None]:
        recipe = self._indexed
        cause = None
        if recipe.keep is not None and len(episode) and not recipe.keep(episode):
            cause = Cause.REJECTED
            if not self._indexes_rejected:
                return None, cause
        may_be_closed = self.drops_closing_step or recipe.transform is drop_final_observation
        is_closed = may_be_closed and len(episode) > 0 and has_closing_step(episode)
        if self.extras or (is_closed and self.drops_closing_step):
            standard, stored_steps = _standardize_traced(recipe, episode, is_closed)
        else:
            standard, stored_steps = standardize(recipe, episode), None
        if standard is None:
            return None, cause or Cause.EMPTY
        if standard.action.values.ndim > 3:
            found = standard.action.values.shape[1:]
            raise ConfigError(f"an action is a vector or a chunk of vectors; found shape {found}.")
        if standard.state.values.ndim != 2:
            raise ConfigError(f"the state must be a vector; found shape {standard.state.values.shape[1:]}.")
        count = len(standard.action.values)
        extras = extra_columns(self.extras, episode, stored_steps, count, is_closed=is_closed)
        texts = {key: object_array(texts) for key, texts in standard.language.items()}
        values = StepValues(
            length=count,
            kept=standard.kept,
            vectors={"action": standard.action, "state": standard.state},
            arrays={name: column for name, column in extras.items() if column.dtype != object},
            texts=texts | {name: column for name, column in extras.items() if column.dtype == object},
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


def recipe_columns(
    reader: DatasetReader,
    recipe: Recipe,
    extras: Iterable[str] = (),
    *,
    as_octo: bool = False,
    shown: Collection[str] = (),
) -> RecipeColumns:
    """The columns of a dataset's index, with those of `extras` that it stores.

    On data that others recorded, a catalogue's recipe and Octo's API treat the last step as Octo does.
    A camera that is a tensor of varying size would be copied into the index, so it is held only if it is in `shown`.
    """
    specs = flatten(reader.schema.steps).items()
    unwanted = {key for key, spec in specs if isinstance(spec, TensorSpec) and None in spec.shape} - set(shown)
    cameras, depth = (
        {view: key for view, key in views.items() if key not in unwanted} for views in (recipe.cameras, recipe.depth)
    )
    recipe = replace(recipe, cameras=cameras, depth=depth)
    follows_octo = (as_octo or isinstance(recipe, CatalogEntry)) and not reader.is_recording
    drops = reader.ends_with_observation and not follows_octo and recipe.transform is not drop_final_observation
    return RecipeColumns(recipe, drops, tuple(sorted(stored_keys(reader) & set(extras))))


def stored_keys(reader: DatasetReader) -> set[str]:
    """The paths of a dataset's steps and of its episodes' metadata."""
    return {*flatten(reader.schema.steps), *flatten(reader.schema.metadata)}


def _standardize_traced(
    recipe: Recipe, stored: Episode, is_closed: bool
) -> tuple[StandardizedEpisode | None, NDArray[np.int64] | None]:
    """The standardised episode without any closing step, and the stored step that each of its steps is."""
    changed, stored_steps = trace(recipe.transform, stored, action_key(recipe))
    standard = standardize(replace(recipe, transform=None), changed)
    if standard is None or not is_closed:
        return standard, stored_steps
    count = _steps_before_closing(flatten(changed.steps)[action_key(recipe)], stored, stored_steps)
    return _first_steps(standard, count), None if stored_steps is None else stored_steps[:count]


def _steps_before_closing(actions: Any, stored: Episode, stored_steps: NDArray[np.int64] | None) -> int:
    """How many of a transform's steps come before the closing step, and before that step's action of zeros."""
    count = len(actions)
    if stored_steps is None:
        return count if np.any(actions[-1]) else count - 1
    closing = len(stored) - 1
    if stored_steps[-1] == closing:
        count -= 1
    # A transform that pairs each observation with the next action has moved those zeros one step forward.
    if count and stored_steps[count - 1] == closing - 1 and not np.any(actions[count - 1]):
        count -= has_action(stored, closing - 1)
    return count


def _first_steps(standard: StandardizedEpisode, count: int) -> StandardizedEpisode | None:
    if not count:
        return None
    return standard._replace(
        action=standard.action._replace(values=standard.action.values[:count]),
        state=standard.state._replace(values=standard.state.values[:count]),
        language=take(standard.language, slice(count)),
        images=take(standard.images, slice(count)),
        kept=standard.kept[standard.kept < count],
    )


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
