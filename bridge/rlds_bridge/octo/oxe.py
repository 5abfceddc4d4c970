"""Octo's keyword dicts for the datasets of the catalogue."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError, choices
from rlds_bridge.core.frames import object_array
from rlds_bridge.core.text import warn
from rlds_bridge.core.tree import Tree, take
from rlds_bridge.octo.specs import ModuleSpec, NormalizationType
from rlds_bridge.pipeline.views import OXE_VIEWS
from rlds_bridge.recipes.catalogue import RECIPES
from rlds_bridge.recipes.mixes import weights_of
from rlds_bridge.recipes.recipe import standardize
from rlds_bridge.storage.files import PathLike


def make_oxe_dataset_kwargs(
    name: str,
    data_dir: PathLike,
    load_camera_views: Sequence[str] = ("primary",),
    load_depth: bool = False,
    load_proprio: bool = False,
    load_language: bool = True,
    force_recompute_dataset_statistics: bool = False,
    action_proprio_normalization_type: str = NormalizationType.NORMAL,
) -> dict[str, Any]:
    """The `dataset_kwargs` of one OXE dataset."""
    if name not in RECIPES:
        raise ConfigError(f"There is no recipe for {name!r}. {choices(name, RECIPES)}")
    if isinstance(load_camera_views, str):
        raise ConfigError(f"load_camera_views is a list; found {load_camera_views!r}.")
    for view in load_camera_views:
        if view not in OXE_VIEWS:
            raise ConfigError(f"There is no view {view!r}. {choices(view, OXE_VIEWS)}")
    recipe = RECIPES[name]

    def keys(views: Mapping[str, str]) -> dict[str, str | None]:
        wanted = [view for view in OXE_VIEWS if view in load_camera_views]
        return {view: views.get(view, "").removeprefix("observation/") or None for view in wanted}

    optional = {
        "depth_obs_keys": load_depth and keys(recipe.depth),
        "proprio_obs_key": load_proprio and "proprio",
        "language_key": load_language and "language_instruction",
        "force_recompute_dataset_statistics": force_recompute_dataset_statistics,
    }
    return {
        "name": name,
        "data_dir": data_dir,
        "image_obs_keys": keys(recipe.cameras),
        "standardize_fn": ModuleSpec.create(standardize_oxe, name=name),
        "action_normalization_mask": [part.normalize for part in recipe.action for _ in part.names or ()],
        "action_proprio_normalization_type": action_proprio_normalization_type,
        **{key: value for key, value in optional.items() if value},
    }


def make_oxe_dataset_kwargs_and_weights(
    data_mix: str | Sequence[tuple[str, float]],
    data_dir: PathLike,
    load_camera_views: Sequence[str] = ("primary",),
    load_depth: bool = False,
    load_proprio: bool = False,
    load_language: bool = True,
    force_recompute_dataset_statistics: bool = False,
    action_proprio_normalization_type: str = NormalizationType.NORMAL,
) -> tuple[list[dict[str, Any]], list[float]]:
    """The arguments of `make_interleaved_dataset` for a named mix or for (name, weight) pairs."""
    if isinstance(data_mix, str):
        data_mix = list(weights_of(data_mix).items())
    weights: dict[str, float] = {}
    for name, weight in data_mix:
        if name in weights:
            warn(f"The mix lists {name} twice; its first weight counts.", stacklevel=2)
        weights.setdefault(name, weight)
    kwargs = [
        make_oxe_dataset_kwargs(
            name,
            data_dir,
            load_camera_views,
            load_depth,
            load_proprio,
            load_language,
            force_recompute_dataset_statistics,
            action_proprio_normalization_type,
        )
        for name in weights
    ]
    return kwargs, list(weights.values())


def standardize_oxe(trajectory: Tree, name: str) -> Tree:
    """A catalogue recipe as a `standardize_fn`, for users who wrap it in their own.

    Users' saved configs name it as `rlds_bridge.octo.oxe:standardize_oxe`, so it stays here.
    """
    steps = {key: value for key, value in trajectory.items() if key != "traj_metadata"}
    standard = standardize(RECIPES[name], Episode(steps))
    if standard is None:
        nothing = {"proprio": np.empty((0, 1))}
        return {**take(steps, slice(0)), "action": np.empty((0, 1)), "observation": nothing}
    action = standard.action.values
    state = standard.state.values
    proprio = state if state.size else np.zeros((len(action), 1), np.float32)
    return {
        **standard.steps,
        "action": action,
        "observation": {**standard.steps["observation"], "proprio": proprio},
        "language_instruction": object_array(next(iter(standard.language.values()), [b""] * len(action))),
    }
