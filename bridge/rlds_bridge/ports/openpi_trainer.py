"""Meeting openpi's trainer without importing it: reading its `DataConfig`, and laying samples out for its model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.tree import Tree
from rlds_bridge.index.statistics import Statistics
from rlds_bridge.recipes.recipe import Field, Recipe


class TransformGroup(Protocol):
    """What is read of openpi's `Group`."""

    @property
    def inputs(self) -> Sequence[Callable[[Tree], Tree]]: ...


class DataConfig(Protocol):
    """What is read of openpi's `DataConfig`."""

    @property
    def norm_stats(self) -> Mapping[str, Any] | None: ...
    @property
    def use_quantile_norm(self) -> bool: ...
    @property
    def prompt_from_task(self) -> bool: ...
    @property
    def action_space(self) -> Any: ...
    @property
    def data_transforms(self) -> TransformGroup: ...
    @property
    def model_transforms(self) -> TransformGroup: ...


@dataclass(frozen=True)
class ToModelTransforms:
    """Gives a sample the keys that openpi's `Normalize` leaves, and hands it to openpi's `model_transforms`."""

    slots: Mapping[str, str | None]
    is_fast: bool
    """FAST attends to black images too, so they are not masked."""
    model_transforms: Sequence[Callable[[Tree], Tree]]

    def __call__(self, sample: Tree, rng: np.random.Generator) -> Tree:
        observation = sample["observation"]
        inputs = {"image": {}, "image_mask": {}, "state": observation["proprio"][-1], "actions": sample["action"]}
        for slot, view in self.slots.items():
            key = f"image_{view}"
            if view is not None and key in observation:
                inputs["image"][slot] = observation[key][-1]
                inputs["image_mask"][slot] = observation["pad_mask_dict"][key][-1]
            else:
                inputs["image"][slot] = np.zeros_like(observation["image_primary"][-1])
                inputs["image_mask"][slot] = np.bool_(self.is_fast)
        if "language_instruction" in sample["task"]:
            inputs["prompt"] = sample["task"]["language_instruction"]
        for transform in self.model_transforms:
            inputs = transform(inputs)
        return inputs


def statistics_of(data_config: DataConfig) -> Statistics:
    """The statistics that openpi will save with the checkpoint."""
    if data_config.norm_stats is None:
        raise ConfigError(
            "data_config has no norm_stats, so the checkpoint could not undo the normalisation. Write norm_stats.json "
            'into its assets, with openpi\'s compute_norm_stats.py or Statistics.save(path, format="openpi").'
        )
    content = {"action": vars(data_config.norm_stats["actions"]), "proprio": vars(data_config.norm_stats["state"])}
    return Statistics.from_dict(content)


def check_agreement(
    data_config: DataConfig, recipe: Recipe, delta_dimensions: Sequence[int], *, adapt_to_pi: bool, is_fast: bool
) -> None:
    """Raise unless the pipeline does what `data_transforms` do, since inference runs those and their inverses."""
    inputs = next(iter(data_config.data_transforms.inputs), None)
    if type(inputs).__name__ not in ("LiberoInputs", "AlohaInputs", "DroidInputs"):
        raise _unknown_transform(inputs)
    theirs: list[int] = []
    for transform in data_config.data_transforms.inputs[1:]:
        if type(transform).__name__ != "DeltaActions":
            raise _unknown_transform(transform)
        theirs += np.flatnonzero(getattr(transform, "mask", ())).tolist()
    if theirs != list(delta_dimensions):
        raise ConfigError(
            f"data_config makes the action dimensions {theirs} relative to the state, and this port "
            f"{list(delta_dimensions)}. Pass delta_actions={bool(theirs)}, or name the config that yours was made from."
        )
    if getattr(inputs, "adapt_to_pi", False) != adapt_to_pi:
        raise ConfigError(
            f"data_config has adapt_to_pi={not adapt_to_pi}, and this port {adapt_to_pi}. Pass the same value, or name "
            "the config that yours was made from."
        )
    model_type = getattr(inputs, "model_type", None)
    if model_type is not None and (model_type.name == "PI0_FAST") != is_fast:
        raise ConfigError(
            f"data_config is for {model_type.name}, whose images are laid out otherwise. Name a config of that model."
        )
    if data_config.action_space is not None:
        space = data_config.action_space.name.lower()
        if not any(isinstance(part, Field) and part.key.endswith(space) for part in recipe.action):
            raise ConfigError(f"data_config trains on {space}. Pass recipe=droid_recipe({space!r}, ranges=...).")


def _unknown_transform(transform: object) -> ConfigError:
    return ConfigError(
        f"data_config.data_transforms has {transform!r:.80}, which this port would leave out in training while openpi "
        "runs it in inference. Give raw samples to openpi's transform_dataset instead, as docs/openpi.md shows."
    )
