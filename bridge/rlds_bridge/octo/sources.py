"""Octo's `dataset_kwargs` as a `Source` with a `Recipe`."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from rlds_bridge.formats.policy import BadDataPolicy
from rlds_bridge.formats.registry import open_checked, open_reader
from rlds_bridge.index.build import load_index
from rlds_bridge.index.columns import NO_STATE, recipe_columns
from rlds_bridge.index.fingerprint import uses_library
from rlds_bridge.index.statistics import Statistics
from rlds_bridge.octo.oxe import standardize_oxe
from rlds_bridge.octo.specs import ModuleSpec
from rlds_bridge.octo.trajectories import AllOf, StandardizeFn, TrajectoryFunction
from rlds_bridge.pipeline.source_config import Source
from rlds_bridge.recipes.catalogue import RECIPES, resolve_alias
from rlds_bridge.recipes.recipe import Field, Recipe
from rlds_bridge.storage.files import PathLike

_FunctionSpec: TypeAlias = Mapping[str, Any] | Callable[..., Any]


class DatasetRequest(NamedTuple):
    """A source, and what its `dataset_kwargs` ask of it."""

    source: Source
    cameras: list[str]
    depth: list[str]
    proprio: bool
    language: bool
    shuffle: bool


def to_request(
    name: str,
    data_dir: PathLike,
    standardize_fn: _FunctionSpec | None = None,
    shuffle: bool = True,
    image_obs_keys: Mapping[str, str | None] | None = None,
    depth_obs_keys: Mapping[str, str | None] | None = None,
    proprio_obs_key: str | None = None,
    language_key: str | None = None,
    action_proprio_normalization_type: Any = "normal",
    dataset_statistics: Mapping[str, Any] | PathLike | None = None,
    force_recompute_dataset_statistics: bool = False,
    action_normalization_mask: Sequence[bool] | None = None,
    filter_functions: Sequence[_FunctionSpec] = (),
    skip_norm: bool = False,
    ignore_errors: bool = False,
    num_parallel_reads: int | None = None,
    num_parallel_calls: int | None = None,
    version: int | str | None = None,
) -> DatasetRequest:
    """The request that one dict of `dataset_kwargs` stands for. `version` is ours: see `Recipe.version`."""
    path = os.path.join(data_dir, *name.split(":"))
    cameras = image_obs_keys or {}
    depth = depth_obs_keys or {}
    recipe = _with_views(_recipe(standardize_fn, proprio_obs_key, language_key, path), cameras, depth)
    if filter_functions:
        recipe = replace(recipe, keep=AllOf(tuple(_function(spec, path) for spec in filter_functions)))
    recipe = replace(recipe, version=version)
    statistics = None
    if isinstance(dataset_statistics, Mapping):
        statistics = Statistics.from_dict(dataset_statistics)
    elif isinstance(dataset_statistics, str | os.PathLike):
        statistics = Statistics.load(dataset_statistics, name)
    elif force_recompute_dataset_statistics:
        reader = open_checked(resolve_alias(path), ignore_errors)
        load_index(reader, recipe_columns(reader, recipe, as_octo=True), BadDataPolicy(ignore_errors), rebuild=True)
    if action_normalization_mask is None and (statistics is None or statistics.action.mask is None):
        # Octo then normalises every dimension, whatever the recipe says of its gripper.
        action_normalization_mask = [True for part in recipe.action for _ in part.names or ()] or None
    method = getattr(action_proprio_normalization_type, "value", action_proprio_normalization_type)
    source = Source(
        path,
        name=name,
        recipe=recipe,
        normalization=None if skip_norm else method,
        statistics=statistics,
        action_mask=action_normalization_mask,
        bgr=False,
        skip_bad=ignore_errors,
    )
    return DatasetRequest(
        source, list(cameras), list(depth), proprio_obs_key is not None, language_key is not None, shuffle
    )


def _recipe(function: _FunctionSpec | None, proprio: str | None, language: str | None, path: str) -> Recipe:
    built_in = _built_in_recipe(function)
    if built_in and proprio in (None, "proprio") and language in (None, "language_instruction"):
        # The catalogue's own recipe shares its index with the typed API and `rlds-bridge index`.
        return replace(built_in, state=NO_STATE) if proprio and not built_in.state else built_in
    return Recipe(
        transform=StandardizeFn(_function(function, path)) if function else None,
        state=[] if proprio is None else [Field(f"observation/{proprio}")],
        language=language,
    )


def _built_in_recipe(function: _FunctionSpec | None) -> Recipe | None:
    """The recipe that a `standardize_fn` from `make_oxe_dataset_kwargs` stands for."""
    if not isinstance(function, Mapping):
        return None
    name = function.get("kwargs", {}).get("name")
    is_ours = name in RECIPES and {**function, "args": ()} == ModuleSpec.create(standardize_oxe, name=name)
    return RECIPES[name] if is_ours else None


def _function(spec: _FunctionSpec, path: str) -> TrajectoryFunction:
    function = ModuleSpec.instantiate(spec)
    schema = open_reader(resolve_alias(path)).schema if uses_library(function, "tensorflow") else None
    return TrajectoryFunction(function, schema)


def _with_views(recipe: Recipe, cameras: Mapping[str, str | None], depth: Mapping[str, str | None]) -> Recipe:
    """The recipe with the views that are asked for. Its own stay under other names, to keep its index the same."""

    def views(own: Mapping[str, str], asked: Mapping[str, str | None]) -> dict[str, str]:
        hidden = {f"_{view}": key for view, key in own.items()}
        return hidden | {view: f"observation/{key}" for view, key in asked.items() if key is not None}

    swap = [view if cameras.get(view) else f"_{view}" for view in recipe.swap]
    return replace(recipe, cameras=views(recipe.cameras, cameras), depth=views(recipe.depth, depth), swap=swap)
