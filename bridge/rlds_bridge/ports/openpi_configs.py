"""What each of openpi's training configs says about data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from rlds_bridge.ports import openpi_recipes as recipes
from rlds_bridge.recipes.droid import droid_recipe
from rlds_bridge.recipes.recipe import Recipe


@dataclass(frozen=True)
class Robot:
    """What openpi does with one kind of dataset, whichever the model."""

    recipe: Recipe
    delta_dimensions: Sequence[int]
    """Those of the action that become relative to the state, in a config that asks for it."""
    slots: Mapping[str, str | None]
    """By the model's name for each of its images, the view that fills it. None is a black image."""
    is_aloha: bool = False
    is_rlds: bool = False


@dataclass(frozen=True)
class TrainingConfig:
    """The data settings of one `TrainConfig`."""

    robot: Robot
    action_horizon: int
    delta_actions: bool
    quantiles: bool = True
    """pi0 takes z-scores, and the later models quantiles."""
    is_fast: bool = False
    """pi0-FAST has its own layout of images, and pads neither actions nor states."""


_ONE_ARM = {"base_0_rgb": "primary", "left_wrist_0_rgb": "wrist", "right_wrist_0_rgb": None}
_TWO_ARMS = {"base_0_rgb": "primary", "left_wrist_0_rgb": "left_wrist", "right_wrist_0_rgb": "right_wrist"}
_ARM_JOINTS = [dimension for dimension in range(14) if dimension not in recipes.ALOHA_GRIPPERS]

_LIBERO = Robot(recipes.LIBERO, range(6), _ONE_ARM)
_ALOHA = Robot(recipes.ALOHA, _ARM_JOINTS, _TWO_ARMS, is_aloha=True)
_ALOHA_SIM = replace(_ALOHA, recipe=recipes.ALOHA_SIM)
_SMALL_DROID = Robot(recipes.DROID, range(7), _ONE_ARM)
_DROID = Robot(droid_recipe("joint_position"), range(7), _ONE_ARM, is_rlds=True)
_FAST_DROID = replace(_DROID, slots={"base_0_rgb": "primary", "base_1_rgb": None, "wrist_0_rgb": "wrist"})

# LIBERO's actions are changes already. openpi's older configs subtract the state from them all the same.
_PI0_LIBERO = TrainingConfig(_LIBERO, 50, delta_actions=True, quantiles=False)
_FAST_LIBERO = TrainingConfig(_LIBERO, 10, delta_actions=True, is_fast=True)
CONFIGS = {
    "pi0_libero": _PI0_LIBERO,
    "pi0_libero_low_mem_finetune": _PI0_LIBERO,
    "pi0_fast_libero": _FAST_LIBERO,
    "pi0_fast_libero_low_mem_finetune": _FAST_LIBERO,
    "pi05_libero": TrainingConfig(_LIBERO, 10, delta_actions=False),
    "pi0_aloha_pen_uncap": TrainingConfig(_ALOHA, 50, delta_actions=True, quantiles=False),
    "pi05_aloha_pen_uncap": TrainingConfig(_ALOHA, 50, delta_actions=True),
    "pi0_aloha_sim": TrainingConfig(_ALOHA_SIM, 50, delta_actions=False, quantiles=False),
    "pi0_fast_full_droid_finetune": TrainingConfig(_FAST_DROID, 16, delta_actions=True, is_fast=True),
    "pi05_full_droid_finetune": TrainingConfig(_DROID, 16, delta_actions=True),
    "pi05_droid_finetune": TrainingConfig(_SMALL_DROID, 16, delta_actions=False),
}
