"""`dataset_kwargs` as a `Source` with a `Recipe`."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rlds_bridge.datasets import open_folder
from rlds_bridge.episode import Episode
from rlds_bridge.errors import require
from rlds_bridge.frames import Frames, object_array
from rlds_bridge.index.build import load_index
from rlds_bridge.loader.pipeline import Source
from rlds_bridge.octo.oxe import standardize_oxe
from rlds_bridge.octo.specs import ModuleSpec
from rlds_bridge.oxe.catalogue import RECIPES
from rlds_bridge.oxe.recipe import Constant, Field, Recipe
from rlds_bridge.sampling.statistics import Statistics
from rlds_bridge.storage.files import PathLike
from rlds_bridge.tree import Tree, map_leaves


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
    image_obs_keys, depth_obs_keys = image_obs_keys or {}, depth_obs_keys or {}
    recipe = _recipe(standardize_fn, proprio_obs_key, language_key)
    filters = tuple(map(ModuleSpec.instantiate, filter_functions))
    recipe = replace(
        recipe,
        keep=_AllOf(filters) if filters else None,
        cameras=_views(recipe.cameras, image_obs_keys),
        depth=_views(recipe.depth, depth_obs_keys),
    )
    path = os.path.join(data_dir, *name.split(":"))
    statistics = dataset_statistics
    if isinstance(dataset_statistics, str | os.PathLike):
        statistics = Statistics.load(dataset_statistics, name).to_dict()
    given = Statistics.from_dict(statistics) if isinstance(statistics, Mapping) else None
    if action_normalization_mask is None and (given is None or given.action.mask is None):
        # Octo then normalises every dimension, whatever the recipe says of its gripper.
        action_normalization_mask = [True for part in recipe.action for _ in part.names or ()] or None
    if force_recompute_dataset_statistics and given is None:
        load_index(open_folder(path), recipe, skip_bad=ignore_errors, rebuild=True)
    method = getattr(action_proprio_normalization_type, "value", action_proprio_normalization_type)
    source = Source(
        path,
        name=name,
        recipe=recipe,
        normalization=None if skip_norm else method,
        statistics=given,
        action_mask=action_normalization_mask,
        skip_bad=ignore_errors,
    )
    wants = proprio_obs_key is not None, language_key is not None
    return Request(source, list(image_obs_keys), list(depth_obs_keys), *wants, shuffle)


def _recipe(function: Any, proprio: str | None, language: str | None) -> Recipe:
    name = function.get("kwargs", {}).get("name") if isinstance(function, Mapping) else None
    built_in = name in RECIPES and {**function, "args": ()} == ModuleSpec.create(standardize_oxe, name=name)
    if built_in and proprio in (None, "proprio") and language in (None, "language_instruction"):
        # The catalogue's own recipe, which shares its index with the typed API and `rlds-bridge index`.
        recipe = RECIPES[str(name)]
        return replace(recipe, state=[Constant("none")]) if proprio and not recipe.state else recipe
    return Recipe(
        transform=None if function is None else _Standardize(ModuleSpec.instantiate(function)),
        state=[] if proprio is None else [Field(f"observation/{proprio}")],
        language=language,
    )


def _views(known: Mapping[str, str], asked: Mapping[str, str | None]) -> dict[str, str]:
    """The views asked for. The recipe's own stay under other names, so that the index stays the same."""
    kept = {f"_{view}": key for view, key in known.items()}
    return kept | {view: f"observation/{key}" for view, key in asked.items() if key is not None}


def _trajectory(episode: Episode) -> Tree:
    """The dict that Octo's functions get: the steps, with the episode's metadata repeated for each."""
    count = len(episode)

    def repeated(value: Any) -> Any:
        if isinstance(value, bytes | Frames):
            return object_array([value] * count)
        return np.broadcast_to(value, (count, *np.shape(value)))

    return {
        **map_leaves(lambda leaf: leaf, episode.steps),
        "traj_metadata": map_leaves(repeated, episode.metadata),
        "_len": np.full(count, count, np.int32),
        "_frame_index": np.arange(count, dtype=np.int32),
    }


@dataclass(frozen=True)
class _Standardize:
    function: Callable[[Tree], Tree]

    def __call__(self, episode: Episode) -> Episode:
        result = self.function(_trajectory(episode))
        require(isinstance(result, Mapping), f"standardize_fn must return the trajectory; found {result!r:.60}.")
        return Episode(dict(result), episode.metadata)


@dataclass(frozen=True)
class _AllOf:
    functions: tuple[Callable[[Tree], Any], ...]

    def __call__(self, episode: Episode) -> bool:
        return all(function(_trajectory(episode)) for function in self.functions)
