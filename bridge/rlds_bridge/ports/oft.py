"""OpenVLA-OFT's `RLDSDataset` as a `Pipeline`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from rlds_bridge.core.errors import ConfigError, choices
from rlds_bridge.core.tree import Tree
from rlds_bridge.images.augment import RandomBrightness, RandomContrast, RandomHue, RandomResizedCrop, RandomSaturation
from rlds_bridge.index.vector_statistics import Normalization
from rlds_bridge.pipeline.camera import Camera
from rlds_bridge.pipeline.config import Conventions, Filter, Pipeline
from rlds_bridge.pipeline.source_config import oxe_mix
from rlds_bridge.recipes.catalogue import ENTRIES
from rlds_bridge.recipes.droid import ChunkMoves
from rlds_bridge.recipes.fields import ALOHA_JOINTS, FRONT, INSTRUCTION, STATE
from rlds_bridge.recipes.mixes import OPENVLA_MIXES
from rlds_bridge.recipes.recipe import Field, Recipe
from rlds_bridge.storage.files import PathLike

_AUGMENTATIONS = (
    RandomResizedCrop(scale=(0.9, 0.9), ratio=(1, 1)),
    RandomBrightness(0.2),
    RandomContrast(0.8, 1.2),
    RandomSaturation(0.8, 1.2),
    RandomHue(0.05),
)


@dataclass(frozen=True)
class _Robot:
    """What OFT sets by the robot."""

    recipe: Recipe
    chunk: int
    normalization: Normalization = "bounds_q99"
    wrists: tuple[str, ...] = ("wrist",)


_ALOHA = Recipe(
    robot="ALOHA",
    cameras={**FRONT, "left_wrist": "observation/left_wrist_image", "right_wrist": "observation/right_wrist_image"},
    action=[Field("action", ALOHA_JOINTS, absolute=True)],
    state=[Field(STATE, ALOHA_JOINTS)],
    language=INSTRUCTION,
)
# Unlike OpenVLA, OFT does not pad a state. It has no constants for DROID, which therefore gets LIBERO's chunk.
_ROBOTS = {
    "libero": _Robot(ENTRIES["libero_spatial_no_noops"], chunk=8),
    "aloha": _Robot(_ALOHA, chunk=25, normalization="min_max", wrists=("left_wrist", "right_wrist")),
    "bridge": _Robot(ENTRIES["bridge_orig"], chunk=5),
    "droid": _Robot(ENTRIES["droid"].for_openvla(), chunk=8),
}


def openvla_oft(
    robot: Literal["libero", "aloha", "bridge", "droid"],
    data_dir: PathLike,
    mix: str | Mapping[str, float],
    *,
    chunk: int | None = None,
    image_size: tuple[int, int] = (224, 224),
    augment: bool = True,
    wrist: bool = True,
    batch_transform: Callable[[Tree], Tree] | None = None,
    **options: Any,
) -> Pipeline:
    """The pipeline that gives the samples of OpenVLA-OFT's `RLDSDataset`.

    Args:
        robot: Decides the recipe, the cameras, the chunk and the normalisation.
        data_dir: OFT's `data_root_dir`, which has a folder for each dataset.
        mix: OFT's `dataset_name`: a mix such as "libero_4_task_suites_no_noops", or the name of one folder. It may
            also be weights by folder.
        chunk: The actions in a sample, if you changed OFT's `NUM_ACTIONS_CHUNK`.
        image_size: OFT's `resize_resolution`, as (height, width).
        augment: OFT's `image_aug`.
        wrist: Whether to load the wrist cameras.
        batch_transform: OFT's `RLDSBatchTransform`. With it, samples are what that returns, for OFT's collator.
        options: Fields of `Source`, such as `statistics` or `skip_bad`. They override the port's.
    """
    if robot not in _ROBOTS:
        raise ConfigError(f"OpenVLA-OFT has no settings for the robot {robot!r}. {choices(robot, _ROBOTS)}")
    settings = _ROBOTS[robot]
    chunk = settings.chunk if chunk is None else chunk
    if not isinstance(chunk, int) or chunk < 1:
        raise ConfigError(f"chunk is a number of actions, 1 or more; found {chunk!r}.")
    recipe = settings.recipe
    if robot == "droid":
        recipe = replace(recipe, keep_steps=ChunkMoves(chunk))
    weights = OPENVLA_MIXES.get(mix, {mix: 1.0}) if isinstance(mix, str) else mix
    defaults = {"recipe": recipe, "normalization": settings.normalization, "split": "train"}
    views = ("primary", *settings.wrists) if wrist else ("primary",)
    return Pipeline(
        oxe_mix(weights, data_dir, **{**defaults, **options}),
        cameras=[Camera(view, image_size, _AUGMENTATIONS if augment else ()) for view in views],
        proprio=True,
        action_offsets=range(chunk),
        whole_chunks=True,
        filter=Filter(require_language=True),
        transforms=[] if batch_transform is None else [_ToBatchTransform(batch_transform)],
        conventions=Conventions(balance_by_all_splits=True, keep_closing_steps=True),
    )


@dataclass(frozen=True)
class _ToBatchTransform:
    """Hands a sample to OFT's `RLDSBatchTransform`, which expects text as TensorFlow gives it, in bytes."""

    batch_transform: Callable[[Tree], Tree]

    def __call__(self, sample: Tree, rng: np.random.Generator) -> Tree:
        task = {**sample["task"], "language_instruction": sample["task"]["language_instruction"].encode()}
        return self.batch_transform({**sample, "task": task, "dataset_name": sample["dataset_name"].encode()})
