"""The description of a pipeline. It is plain data: nothing is read until a dataset is made from it."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from rlds_bridge.core.errors import ConfigError, choices
from rlds_bridge.core.validation import check_counts, check_probability, freeze_list
from rlds_bridge.images.augment import Augmentation
from rlds_bridge.images.resize import check_size
from rlds_bridge.index.statistics import METHODS, Normalization, Statistics
from rlds_bridge.recipes.catalogue import VARIANTS, Variant
from rlds_bridge.recipes.mixes import weights_of
from rlds_bridge.recipes.recipe import Recipe
from rlds_bridge.storage.files import PathLike


@dataclass(frozen=True)
class Source:
    """One dataset of a mixture."""

    path: PathLike
    _: KW_ONLY
    weight: float = 1.0
    recipe: Recipe | None = None
    """By default the built-in one for the dataset's name, or else one inferred from its schema."""
    variant: Variant = "octo"
    """Whose built-in recipe, where Octo's and OpenVLA's differ."""
    bgr: bool | None = None
    """Whether the cameras are stored as BGR. By default as the recipe and the schema tell."""
    name: str | None = None
    """What samples give as `dataset_name`. By default the dataset's own name."""
    split: str | None = None
    """By default as in Octo: "train" and "val" if there is a "val", else 95% and 5% of "train"."""
    validation_split: str | None = None
    normalization: Normalization | None = "normal"
    statistics: Statistics | PathLike | None = None
    """Statistics to use in place of the dataset's own, such as a checkpoint's."""
    action_mask: Sequence[bool] | None = None
    """Which action dimensions to normalise. By default the mask in `statistics`, or else the recipe's."""
    exclude: PathLike | None = None
    """The list of bad episodes that `rlds-bridge verify` wrote."""
    skip_bad: bool = False
    """Leave damaged episodes out, with a warning that counts them, instead of raising."""

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike):
            raise ConfigError(f"A source needs a path; found {self.path!r}.")
        if self.variant not in VARIANTS:
            raise ConfigError(f"There is no variant {self.variant!r}. {choices(self.variant, VARIANTS)}")
        if not 0 <= self.weight < math.inf:
            raise ConfigError(f"{self.path}: a weight is 0 or more; found {self.weight}.")
        if self.normalization is not None and self.normalization not in METHODS:
            raise ConfigError(
                f"There is no normalization {self.normalization!r}. {choices(self.normalization, METHODS)}"
            )
        if not isinstance(self.recipe, Recipe | None):
            raise ConfigError(f"{self.path}: expected a Recipe, such as RECIPES['kuka']; found {self.recipe!r}.")


def oxe_mix(mix: str | Mapping[str, float], data_dir: PathLike, **options: Any) -> list[Source]:
    """The sources of a named mix, or of weights by dataset name, in `data_dir`. `options` go to each."""
    weights = weights_of(mix, options.get("variant", "octo")) if isinstance(mix, str) else mix
    return [
        Source(os.path.join(data_dir, name), **{"name": name, "weight": w, **options}) for name, w in weights.items()
    ]


@dataclass(frozen=True)
class Camera:
    """One view, given as `image_<name>` or `depth_<name>`. It is zero and masked where a dataset lacks it."""

    name: str
    size: tuple[int, int] | None = None
    """(height, width). By default the stored size, which all datasets must then share."""
    augment: Sequence[Augmentation] = ()
    """Applied in this order, after resizing, in training only."""

    def __post_init__(self) -> None:
        if self.size is not None:
            check_size(self.size)
            object.__setattr__(self, "size", tuple(map(int, self.size)))
        freeze_list(self, "augment", Augmentation)


@dataclass(frozen=True, kw_only=True)
class Goal:
    """Add to `task` the observation of a step drawn uniformly from this one to the episode's last."""

    max_distance: int | None = None
    """The goal is fewer than this many steps ahead."""
    keep_image_probability: float | None = None
    """If set, a training sample with an instruction keeps either its goal images, this often, or that."""

    def __post_init__(self) -> None:
        check_counts(self, "max_distance")
        check_probability(self, "keep_image_probability")


@dataclass(frozen=True)
class Paraphrase:
    """This often, replace a training sample's instruction by a draw from itself and its `variants`."""

    variants: Mapping[str, Sequence[str]]
    probability: float = 0.5

    def __post_init__(self) -> None:
        check_probability(self, "probability")
        for text, others in self.variants.items():
            if isinstance(others, str) or not all(isinstance(item, str) for item in (text, *others)):
                raise ConfigError(f"Paraphrase.variants maps a str to a list of str; found {text!r}: {others!r}.")


@dataclass(frozen=True)
class ImageDropout:
    """Blank and mask each camera of a training sample this often. One always stays: `keep`, or any."""

    probability: float
    keep: str | None = None

    def __post_init__(self) -> None:
        check_probability(self, "probability")


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Episodes to leave out. Limits are on the absolute value after normalisation."""

    require_language: bool = False
    max_action: float | None = None
    max_proprio: float | None = None


@dataclass(frozen=True, kw_only=True)
class Blocks:
    """Shuffle inside a moving window of whole episodes, for stores where small reads at random are slow."""

    window: int = 1 << 16  # about 1,500 episodes of `oxe_magic_soup`, and 4 GB over all ranks
    """The steps that are open at a time, over all ranks."""
    lanes: int = 64
    """Independent parts of the window. Ranks fetch disjoint episodes if their number divides this."""

    def __post_init__(self) -> None:
        check_counts(self, "window", "lanes")


@dataclass(frozen=True)
class DiskCache:
    """Keep what was fetched from a remote store in this folder. The least recently used goes first."""

    path: PathLike
    gigabytes: float

    def __post_init__(self) -> None:
        if not 0 < self.gigabytes < 1000000000.0:
            raise ConfigError(f"DiskCache.gigabytes is above 0; found {self.gigabytes}.")


@dataclass(frozen=True)
class Pipeline:
    """What to read and what each sample holds. `sources` and `cameras` also take paths and names."""

    sources: Sequence[Source]
    _: KW_ONLY
    cameras: Sequence[Camera] = (Camera("primary"),)
    depth: Sequence[Camera] = ()
    proprio: bool = False
    language: bool = True
    window: int = 1
    """How many observations, ending with the sample's step."""
    horizon: int = 1
    """How many actions follow each of those observations."""
    future_actions: int | None = None
    """OpenVLA's form instead: one run of actions, the window's and then this many, neutral past the goal."""
    goal: Goal | None = None
    paraphrase: Paraphrase | None = None
    image_dropout: ImageDropout | None = None
    filter: Filter = Filter()
    subsample_length: int | None = None
    """At most this many steps of an episode in one training pass, so that long ones do not dominate."""
    balance_weights: bool = True  # as the named mixes assume
    """Multiply each weight by its dataset's steps, so that equal weights make all steps equally likely."""
    action_dim: int | None = None
    """Pad actions to this width. Needed when the datasets' widths differ."""
    proprio_dim: int | None = None
    seed: int = 0
    blocks: Blocks | None = None
    """By default the shuffle is global."""
    disk_cache: DiskCache | None = None

    def __post_init__(self) -> None:
        freeze_list(self, "sources", Source, (str, os.PathLike))
        if not self.sources:
            raise ConfigError("A pipeline needs at least one source.")
        for name in ("cameras", "depth"):
            freeze_list(self, name, Camera, (str,))
            views = [camera.name for camera in getattr(self, name)]
            if len(set(views)) != len(views):
                raise ConfigError(f"Pipeline.{name} names a view twice: {views}.")
        if any(camera.augment for camera in self.depth):
            raise ConfigError("Depth takes no augmentations.")
        check_counts(self, "window", "horizon", "subsample_length", "action_dim", "proprio_dim")
        if not isinstance(self.seed, int | np.integer):
            raise ConfigError(f"The seed is an integer; found {self.seed!r}.")
        object.__setattr__(self, "seed", int(self.seed))
        if self.future_actions is not None and (
            not (isinstance(self.future_actions, int) and self.future_actions >= 0 and (self.horizon == 1))
        ):
            raise ConfigError(
                f"future_actions is 0 or more, and replaces horizon; found {self.future_actions} and {self.horizon}."
            )
        kinds = {
            "goal": Goal,
            "paraphrase": Paraphrase,
            "image_dropout": ImageDropout,
            "blocks": Blocks,
            "disk_cache": DiskCache,
        }
        for name, kind in kinds.items():
            value = getattr(self, name)
            if value is not None and (not isinstance(value, kind)):
                raise ConfigError(f"{name} is a {kind.__name__}; found {value!r}.")
        if not isinstance(self.filter, Filter):
            raise ConfigError(f"filter is a Filter; found {self.filter!r}.")
        if not self.language and self.filter.require_language:
            raise ConfigError("require_language needs language=True.")
        if self.image_dropout and (keep := self.image_dropout.keep):
            views = [camera.name for camera in self.cameras]
            if keep not in views:
                raise ConfigError(f"ImageDropout keeps {keep!r}, which is not loaded. {choices(keep, views)}")
