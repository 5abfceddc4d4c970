"""The change that passes episodes through a recipe, for a format whose every step has one action and one task."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.language import find_instruction_key
from rlds_bridge.core.text import as_text
from rlds_bridge.core.tree import flatten
from rlds_bridge.formats.policy import Cause, Skipped
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.formats.swapped_channels import SwappedChannels
from rlds_bridge.formats.vocabulary import ACTION, DONE, STATE, TASK, TERMINATED, Origin, Standardization
from rlds_bridge.formats.writer import Contents
from rlds_bridge.jobs.change import ChangedEpisode, read_and_change
from rlds_bridge.jobs.choose import ContentFilter, Unit
from rlds_bridge.jobs.describing import described, with_chosen_keys, with_whole_names
from rlds_bridge.jobs.job import ChangeOptions
from rlds_bridge.jobs.sources import JobSource
from rlds_bridge.recipes.catalogue import bgr_keys, built_in
from rlds_bridge.recipes.entry import CatalogEntry
from rlds_bridge.recipes.infer import inferred_recipe
from rlds_bridge.recipes.naming import dimension_names
from rlds_bridge.recipes.recipe import Field, Recipe, standardize
from rlds_bridge.recipes.transforms import drop_final_observation

_EXACT_IN_FLOAT32 = ("bool", "uint8", "int8", "uint16", "int16", "float16", "float32")
_NO_ACTION = Skipped(Cause.EMPTY, "no step of it has an action")


@dataclass(frozen=True)
class Standardized(ChangedEpisode):
    """A standardised episode, and where its new keys came from."""

    task_key: str | None = None
    dimension_names: dict[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)


@dataclass(frozen=True)
class Standardize:
    """Gives an episode the keys that `formats.vocabulary.Standardization` describes."""

    recipe: Recipe | None
    """None leaves the values raw."""
    trims: bool
    """Whether a last step that holds only the final observation is dropped."""
    bgr: frozenset[str]
    """The cameras whose red and blue are swapped."""
    task_key: str | None
    default_task: str
    stated_names: Mapping[str, Sequence[str]]
    """The source's names of dimensions, by path."""

    def __call__(self, stored: Episode) -> Standardized | Skipped:
        if self.recipe and self.recipe.keep and not self.recipe.keep(stored):
            return Skipped(Cause.REJECTED, "the recipe rejects it")
        episode = drop_final_observation(stored) if self.trims else stored
        count = len(episode)
        if not count:
            return _NO_ACTION
        steps = flatten(episode.steps)
        task_key = self.task_key
        names = {key: tuple(own) for key, own in self.stated_names.items()}
        if self.recipe:
            standard = standardize(self.recipe, episode)
            if standard is None:
                return _NO_ACTION
            count = len(standard.action.values)
            steps = {ACTION: standard.action.values, STATE: standard.state.values, **flatten(standard.steps)}
            task_key = next(iter(standard.language), None)
            names[ACTION] = dimension_names(self.recipe.action, standard.action.dimensions, self.stated_names)
            names[STATE] = dimension_names(self.recipe.state, standard.state.dimensions, self.stated_names)
        for key in self.bgr & steps.keys():
            steps[key] = SwappedChannels(steps[key])
        steps[DONE] = np.arange(count) == count - 1
        if np.shape(steps.get("is_terminal", ())) == (count,) and "is_terminal" in stored.steps:
            # The flag of a last step that was dropped belongs to the action that led there.
            steps[TERMINATED] = steps["is_terminal"].astype(bool)
            steps[TERMINATED][-1] |= bool(stored.steps["is_terminal"][-1])
        task_key = task_key or find_instruction_key(steps)
        instructions = steps[task_key] if task_key else [""] * count
        tasks = [as_text(text) or self.default_task for text in instructions]
        changed = Episode({TASK: tasks, **steps}, stored.metadata)
        return Standardized(changed, len(episode) < len(stored), task_key, names)


class StandardizePlan(NamedTuple):
    """The result of `plan_standardizing`."""

    change: Standardize
    contents: Contents
    provenance: dict[str, Any]


def plan_standardizing(
    source: JobSource,
    units: Sequence[Unit],
    filter: ContentFilter,
    origin: Origin | None,
    changes: ChangeOptions,
    notes: list[str],
    *,
    needs_rate: bool = True,
) -> StandardizePlan:
    """Choose the recipe and the rate, and try them on the first episode. What they change is added to `notes`."""
    has_keys = changes.action_keys or changes.state_keys
    if has_keys and changes.raw:
        raise ConfigError("--raw keeps every key apart, so it takes no --action-keys or --state-keys.")
    if changes.recipe or changes.raw or has_keys:
        origin = None
    is_raw = changes.raw or origin is not None  # what came from the target's format goes back as it was
    reader = described(source.reader, changes, standardizes=not is_raw)
    recipe, recipe_kind = _choose_recipe(reader, changes.recipe, is_raw)
    rate = _choose_rate(reader, recipe, changes, is_raw)
    if needs_rate and not rate:
        raise ConfigError(
            f"Neither {reader.path} nor its recipe says how many steps a second it has. Give --fps, or fps=."
        )
    applied = None if is_raw or recipe is None else with_chosen_keys(recipe, reader, changes)
    bgr: frozenset[str] = frozenset()
    if recipe and (applied or changes.bgr) and not reader.swaps_channels:
        bgr = bgr_keys(reader, recipe, changes.bgr)
    # A built-in recipe has its own way with the last step, which is Octo's.
    trims = reader.ends_with_observation and not isinstance(applied, CatalogEntry)
    change = Standardize(applied, trims, bgr, origin.task if origin else None, changes.task, reader.dimension_names)
    if bgr:
        notes.append(f"Red and blue are swapped in {', '.join(sorted(bgr))}, stored as BGR. --no-bgr leaves them.")
    if applied and applied.keep_steps:
        notes.append("The recipe's keep_steps is for sampling: all steps are kept.")

    first = _first_episode(source, units, filter, change)
    redundant = _keys_in_vectors(applied, first.episode) if applied else []
    standardization = Standardization(
        first.episode,
        cameras=list(recipe.cameras.values()) if recipe else [],
        depth=list(recipe.depth.values()) if recipe else [],
        dimension_names=with_whole_names(first.dimension_names, changes) if applied else first.dimension_names,
        redundant=[*redundant, first.task_key] if first.task_key else redundant,
        task_source=first.task_key or repr(changes.task),
        rename=changes.rename,
    )
    robot = changes.robot or (recipe.robot if recipe else None) or reader.robot
    contents = Contents(reader.name, reader.schema, rate, robot, origin, standardization=standardization)
    provenance = {
        "values": "raw" if is_raw else "standardised",
        "recipe": recipe_kind,
        "action": applied and [_describe(part) for part in applied.action],
        "state": applied and [_describe(part) for part in applied.state],
        "transform": applied and _describe(applied.transform),
    }
    return StandardizePlan(change, contents, provenance)


def _choose_recipe(reader: DatasetReader, given: Recipe | None, is_raw: bool) -> tuple[Recipe | None, str]:
    """The recipe, and a word for where it is from. Raw values need one only to tell cameras from depth."""
    recipe = given or built_in(reader)
    if recipe:
        return recipe, "built-in" if isinstance(recipe, CatalogEntry) else "given"
    try:
        # Its transform only drops the final observation, which `Standardize` does itself, and counts.
        return replace(inferred_recipe(reader), transform=None), "inferred"
    except ConfigError:
        if not is_raw:
            raise
        return None, "none"


def _choose_rate(reader: DatasetReader, recipe: Recipe | None, changes: ChangeOptions, is_raw: bool) -> float | None:
    candidates = [
        changes.fps,
        recipe.stored_rate if is_raw and isinstance(recipe, CatalogEntry) else None,
        changes.recipe.rate if changes.recipe else None,
        reader.rate,
        recipe.rate if recipe else None,
    ]
    return next(filter(None, candidates), None)


def _first_episode(
    source: JobSource, units: Sequence[Unit], filter: ContentFilter, change: Standardize
) -> Standardized:
    for unit in units:
        for episode in unit.episodes:
            first = source.policy.apply(lambda episode: read_and_change(filter, change, episode), episode)
            if not isinstance(first, Skipped):
                return first
            reason = first.reason
    raise ConfigError(f"Every episode of {source.reader.path} would be skipped, the last because {reason}.")


def _keys_in_vectors(recipe: Recipe, first: Episode) -> list[str]:
    """The keys whose every value is in the action or the state, exactly."""
    fields = [part for part in (*recipe.action, *recipe.state) if isinstance(part, Field)]
    whole = [field.key for field in fields if field.columns is None and field.convert is None]
    return [key for key in whole if np.asarray(first.steps[key]).dtype.name in _EXACT_IN_FLOAT32]


def _describe(part: object) -> object:
    """A part of a recipe as JSON values."""
    if callable(part):
        return getattr(part, "__qualname__", type(part).__qualname__)
    if dataclasses.is_dataclass(part):
        return {name: _describe(value) for name, value in vars(part).items() if value is not None}
    if isinstance(part, tuple):
        return list(part)
    return part if isinstance(part, str | int | float | None) else str(part)
