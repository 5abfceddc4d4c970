"""`dataset_kwargs` as a `Source` with a `Recipe`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rlds_bridge.core.schema import Schema
from rlds_bridge.formats.registry import open_checked
from rlds_bridge.index.build import load_index
from rlds_bridge.index.statistics import Statistics
from rlds_bridge.octo.oxe import standardize_oxe
from rlds_bridge.octo.specs import ModuleSpec
from rlds_bridge.octo.trajectories import AllOf, Standardize, uses_tensorflow
from rlds_bridge.pipeline.config import Source
from rlds_bridge.recipes.catalogue import RECIPES, resolve_alias
from rlds_bridge.recipes.recipe import Constant, Field, Recipe
from rlds_bridge.storage.files import PathLike


class Request(NamedTuple):
    """A source, and what is asked of it."""

    source: Source
    cameras: list[str]
    depth: list[str]
    proprio: bool
    language: bool
    shuffle: bool


def to_request(
    name: str,
    data_dir: PathLike,
    standardize_fn: Any = None,
    shuffle: bool = True,
    image_obs_keys: Mapping[str, str | None] | None = None,
    depth_obs_keys: Mapping[str, str | None] | None = None,
    proprio_obs_key: str | None = None,
    language_key: str | None = None,
    action_proprio_normalization_type: Any = "normal",
    dataset_statistics: Mapping[str, Any] | PathLike | None = None,
    force_recompute_dataset_statistics: bool = False,
    action_normalization_mask: Sequence[bool] | None = None,
    filter_functions: Sequence[Any] = (),
    skip_norm: bool = False,
    ignore_errors: bool = False,
    num_parallel_reads: int | None = None,
    num_parallel_calls: int | None = None,
) -> Request:
    image_obs_keys = image_obs_keys or {}
    depth_obs_keys = depth_obs_keys or {}
    path = os.path.join(data_dir, *name.split(":"))
    recipe = _recipe(standardize_fn, proprio_obs_key, language_key, path)
    filters = tuple(map(ModuleSpec.instantiate, filter_functions))
    recipe = replace(
        recipe,
        keep=AllOf(filters, _schema_for(filters, path)) if filters else None,
        cameras=_views(recipe.cameras, image_obs_keys),
        depth=_views(recipe.depth, depth_obs_keys),
    )
    statistics = dataset_statistics
    if isinstance(dataset_statistics, str | os.PathLike):
        statistics = Statistics.load(dataset_statistics, name).to_dict()
    given = Statistics.from_dict(statistics) if isinstance(statistics, Mapping) else None
    if action_normalization_mask is None and (given is None or given.action.mask is None):
        # Octo then normalises every dimension, whatever the recipe says of its gripper.
        action_normalization_mask = [True for part in recipe.action for _ in part.names or ()] or None
    if force_recompute_dataset_statistics and given is None:
        load_index(open_checked(resolve_alias(path), ignore_errors), recipe, skip_bad=ignore_errors, rebuild=True)
    method = getattr(action_proprio_normalization_type, "value", action_proprio_normalization_type)
    source = Source(
        path,
        name=name,
        recipe=recipe,
        normalization=None if skip_norm else method,
        statistics=given,
        action_mask=action_normalization_mask,
        bgr=False,
        skip_bad=ignore_errors,
    )
    wants = proprio_obs_key is not None, language_key is not None
    return Request(source, list(image_obs_keys), list(depth_obs_keys), *wants, shuffle)


def _recipe(function: Any, proprio: str | None, language: str | None, path: str) -> Recipe:
    name = function.get("kwargs", {}).get("name") if isinstance(function, Mapping) else None
    built_in = name in RECIPES and {**function, "args": ()} == ModuleSpec.create(standardize_oxe, name=name)
    if built_in and proprio in (None, "proprio") and language in (None, "language_instruction"):
        # The catalogue's own recipe, which shares its index with the typed API and `rlds-bridge index`.
        recipe = RECIPES[str(name)]
        return replace(recipe, state=[Constant("none")]) if proprio and not recipe.state else recipe
    function = function and ModuleSpec.instantiate(function)
    return Recipe(
        transform=function and Standardize(function, _schema_for([function], path)),
        state=[] if proprio is None else [Field(f"observation/{proprio}")],
        language=language,
    )


def _schema_for(functions: Sequence[Any], path: str) -> Schema | None:
    return open_checked(resolve_alias(path)).schema if any(map(uses_tensorflow, functions)) else None


def _views(known: Mapping[str, str], asked: Mapping[str, str | None]) -> dict[str, str]:
    """The views asked for. The recipe's own stay under other names, so that the index stays the same."""
    kept = {f"_{view}": key for view, key in known.items()}
    return kept | {view: f"observation/{key}" for view, key in asked.items() if key is not None}
