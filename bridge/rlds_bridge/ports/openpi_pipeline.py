"""openpi's data loading as a `Pipeline`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from rlds_bridge.core.errors import ConfigError, choices
from rlds_bridge.pipeline.camera import Camera
from rlds_bridge.pipeline.config import Conventions, Pipeline
from rlds_bridge.pipeline.source_config import RelativeActions, Source
from rlds_bridge.ports.openpi_configs import CONFIGS, Robot
from rlds_bridge.ports.openpi_recipes import adapted_to_pi
from rlds_bridge.ports.openpi_trainer import DataConfig, ToModelTransforms, check_agreement, statistics_of
from rlds_bridge.recipes.droid import droid_recipe
from rlds_bridge.recipes.recipe import Recipe
from rlds_bridge.storage.files import PathLike

_PADDED_WIDTH = 32


def openpi(
    config: str,
    path: PathLike,
    *,
    data_config: DataConfig | None = None,
    action_horizon: int | None = None,
    delta_actions: bool | None = None,
    adapt_to_pi: bool | None = None,
    prompt_from_task: bool | None = None,
    cameras: Mapping[str, str] | None = None,
    image_size: tuple[int, int] | None = (224, 224),
    ranges: PathLike | Literal[False] | None = None,
    **options: Any,
) -> Pipeline:
    """The pipeline that gives the samples of one of openpi's training configs. What is left at None is the config's.

    Args:
        config: Its name, such as "pi05_libero", "pi0_aloha_pen_uncap" or "pi05_full_droid_finetune". For a config of
            your own, the one that it was made from.
        path: The dataset: RLDS for the `full_droid` configs, and LeRobot for the rest.
        data_config: openpi's `DataConfig`. With it, samples are normalised by its `norm_stats` and pass through its
            `model_transforms`, ready for `Observation.from_dict`.
        action_horizon: The actions in a sample.
        delta_actions: Whether the arm's actions are relative to the state.
        adapt_to_pi: Whether ALOHA's joints and grippers are converted to those of pi0's pre-training.
        prompt_from_task: Whether samples hold the dataset's instruction. ALOHA's configs have a `default_prompt`
            instead, which their `model_transforms` add.
        cameras: The dataset's keys by view, if they are not openpi's. The views are "primary" and "wrist", or on ALOHA
            "primary", "left_wrist" and "right_wrist". One that is left out is black.
        image_size: What images are fitted into, with black bars. None keeps the stored size, for openpi to resize.
        ranges: The `full_droid` configs need openpi's file of the steps that are not idle, or False to keep all.
        options: Fields of `Source`, such as `statistics` or `skip_bad`. They override the port's.
    """
    if config not in CONFIGS:
        raise ConfigError(f"There is no port of the openpi config {config!r}. {choices(config, CONFIGS)}")
    settings = CONFIGS[config]
    robot = settings.robot
    adapt_to_pi = robot.is_aloha if adapt_to_pi is None else adapt_to_pi
    recipe = _recipe(robot, options.pop("recipe", None), cameras, ranges, adapt_to_pi=adapt_to_pi)
    is_relative = settings.delta_actions if delta_actions is None else delta_actions
    delta_dimensions = robot.delta_dimensions if is_relative else []
    quantiles = settings.quantiles if data_config is None else data_config.use_quantile_norm
    defaults = {
        "recipe": recipe,
        "split": "train" if robot.is_rlds else "all",
        "normalization": "quantiles" if quantiles else "z_score",
        # With no dimension too, since openpi always takes its statistics over chunks.
        "relative_actions": RelativeActions(delta_dimensions),
    }
    if prompt_from_task is None:
        prompt_from_task = not robot.is_aloha or (data_config is not None and data_config.prompt_from_task)
    if not prompt_from_task:
        defaults["recipe"] = replace(recipe, language=None)
    views = [view for view in robot.slots.values() if view is not None and view in recipe.cameras]
    pipeline = Pipeline(
        [Source(path, **{**defaults, **options})],
        cameras=[Camera(view, image_size, fit="pad" if image_size else "stretch") for view in views],
        proprio=True,
        language=prompt_from_task,
        action_offsets=range(settings.action_horizon if action_horizon is None else action_horizon),
        action_dim=None if settings.is_fast else _PADDED_WIDTH,
        proprio_dim=None if settings.is_fast else _PADDED_WIDTH,
        conventions=Conventions(
            draw_empty_instructions=True,
            keep_closing_steps=True,
            adapted_to_pi=adapt_to_pi,
            subtract_state_from_changes="libero" in config,
        ),
    )
    if data_config is None:
        return pipeline

    if decided := sorted(options.keys() & {"statistics", "normalization", "proprio_normalization", "relative_actions"}):
        raise ConfigError(f"{decided[0]} cannot go with data_config, which decides it for inference too. Set it there.")
    check_agreement(data_config, recipe, delta_dimensions, adapt_to_pi=adapt_to_pi, is_fast=settings.is_fast)
    model_transforms = tuple(data_config.model_transforms.inputs)
    return replace(
        pipeline,
        sources=[replace(pipeline.sources[0], statistics=statistics_of(data_config))],
        # The model transforms pad, but only after pi0.5 has written the state into its prompt.
        action_dim=None,
        proprio_dim=None,
        transforms=[ToModelTransforms(robot.slots, settings.is_fast, model_transforms)],
    )


def _recipe(
    robot: Robot,
    given: Recipe | None,
    cameras: Mapping[str, str] | None,
    ranges: PathLike | Literal[False] | None,
    *,
    adapt_to_pi: bool,
) -> Recipe:
    """The robot's recipe or the user's, with the user's changes."""
    recipe = given or robot.recipe
    if robot.is_rlds and given is None:
        if ranges is None:
            raise ConfigError(
                "openpi leaves DROID's idle steps out. Pass ranges= with a copy of "
                "gs://openpi-assets/droid/droid_sample_ranges_v1_0_1.json, or ranges=False to keep them."
            )
        recipe = droid_recipe("joint_position", ranges=ranges or None)
    elif ranges:
        raise ConfigError("ranges= is for the full_droid configs. With a recipe of your own, give it to droid_recipe.")
    if adapt_to_pi:
        if not robot.is_aloha:
            raise ConfigError("adapt_to_pi is for ALOHA's configs. Leave it out.")
        recipe = adapted_to_pi(recipe)
    if cameras is None:
        return recipe
    views = [view for view in robot.slots.values() if view is not None]
    if "primary" not in cameras or not cameras.keys() <= set(views):
        raise ConfigError(f"cameras needs 'primary', and may have any of {views}; found {list(cameras)}.")
    return replace(recipe, cameras=dict(cameras), swap=())
