"""`Source`, the description of one dataset of a mixture."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import numpy as np

from rlds_bridge.core.errors import ConfigError, choices
from rlds_bridge.core.validation import check_rate, check_type
from rlds_bridge.formats.exclusions import Exclusions
from rlds_bridge.index.statistics import Statistics
from rlds_bridge.index.vector_statistics import METHODS, Normalization
from rlds_bridge.pipeline.instructions import Instructions
from rlds_bridge.recipes.catalogue import VARIANTS, Variant
from rlds_bridge.recipes.mixes import weights_of
from rlds_bridge.recipes.recipe import Recipe
from rlds_bridge.storage.files import PathLike


@dataclass(frozen=True)
class RelativeActions:
    """Action chunks as differences from the current state. The statistics are taken of those differences."""

    dimensions: Sequence[int | str] | Mapping[int | str, int | str] | None = None
    """The action's dimensions to change, by number or name. Each is paired with the state's dimension of that number
    or name, or in a dict with the one given. By default the absolute ones but grippers, paired by name."""
    per_offset: bool = field(default=False, kw_only=True)
    """Take statistics for each place in the chunk, since later actions lie further away. By default they are pooled."""

    def __post_init__(self) -> None:
        given = self.dimensions
        if given is None:
            return
        if isinstance(given, str) or not isinstance(given, Iterable):
            raise ConfigError(f"RelativeActions takes a list or a dict of dimensions; found {given!r}.")
        pairs = dict(given) if isinstance(given, Mapping) else {dimension: dimension for dimension in given}
        for dimension in (*pairs, *pairs.values()):
            if isinstance(dimension, bool) or not isinstance(dimension, int | np.integer | str):
                raise ConfigError(
                    f"RelativeActions takes the numbers or names of dimensions, such as [0, 1, 2]; found {dimension!r}."
                )
        object.__setattr__(self, "dimensions", pairs)


@dataclass(frozen=True)
class Source:
    """One dataset of a mixture, and how to read it."""

    path: PathLike
    """The folder or URL of a dataset in any known format."""
    _: KW_ONLY
    weight: float = 1.0
    """Its share of an endless stream. A single pass takes every sample once, unless this is 0."""
    recipe: Recipe | None = None
    """By default the built-in one for the dataset's name, or else one inferred from its schema."""
    variant: Variant = "octo"
    """Whose form of a built-in recipe to use, "octo" or "openvla"."""
    bgr: bool | None = None
    """Whether the cameras are stored as BGR. By default as the recipe and the schema tell."""
    name: str | None = None
    """What samples give as `dataset_name`. By default the dataset's own name."""
    rate: float | None = None
    """Its steps per second, for `Pipeline(rate=)`. By default as the recipe or the dataset says."""
    split: str | None = None
    """The TFDS split expression to train on. By default "train" if there is a "val", and else "train[:95%]"."""
    validation_split: str | None = None
    """The one for `train=False`. By default "val", or else "train[95%:]"."""
    normalization: Normalization | None = "normal"
    """The method of `VectorStatistics.normalize`. None leaves actions and states as they are."""
    proprio_normalization: Normalization | Literal["same"] | None = "same"
    """Another method for the state."""
    statistics: Statistics | PathLike | None = None
    """Statistics to use in place of the dataset's own, such as a checkpoint's."""
    action_mask: Sequence[bool] | None = None
    """Which action dimensions to normalise. By default the mask in `statistics`, or else the recipe's."""
    absolute_actions: bool | Sequence[bool] | None = None
    """Whether all action dimensions, or each, are targets rather than changes. By default `Field.absolute` tells."""
    relative_actions: RelativeActions | None = None
    """Subtracts the current state from action chunks."""
    instructions: Instructions | None = None
    """A JSON file or a dict with instructions by episode, in place of the stored ones. It needs no new index."""
    exclude: Exclusions | None = None
    """The file that `rlds-bridge verify` wrote, a list of episodes of the training split, or such lists by split."""
    skip_bad: bool = False
    """Leave damaged episodes out and mask damaged images, with a warning, instead of raising."""

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike):
            raise ConfigError(f"A source needs a path; found {self.path!r}.")
        if self.variant not in VARIANTS:
            raise ConfigError(f"There is no variant {self.variant!r}. {choices(self.variant, VARIANTS)}")
        if not 0 <= self.weight < math.inf:
            raise ConfigError(f"{self.path}: a weight is 0 or more; found {self.weight}.")
        for method in (self.normalization, self.proprio_method):
            if method not in (None, *METHODS):
                raise ConfigError(f"There is no normalization {method!r}. {choices(method, METHODS)}")
        check_rate(self)
        check_type("relative_actions", self.relative_actions, RelativeActions)
        if not isinstance(self.recipe, Recipe | None):
            raise ConfigError(f"{self.path}: expected a Recipe, such as RECIPES['kuka']; found {self.recipe!r}.")

    @property
    def proprio_method(self) -> Normalization | None:
        """Internal: the state's normalisation."""
        return self.normalization if self.proprio_normalization == "same" else self.proprio_normalization


def oxe_mix(mix: str | Mapping[str, float], data_dir: PathLike, **options: Any) -> list[Source]:
    """The sources of a mixture of Open X-Embodiment datasets.

    Args:
        mix: The name of a built-in mix, or weights by dataset name.
        data_dir: The folder or URL that has a folder for each dataset.
        options: Fields of `Source`, given to each.
    """
    weights = weights_of(mix, options.get("variant", "octo")) if isinstance(mix, str) else mix
    return [
        Source(os.path.join(data_dir, name), **{"name": name, "weight": weight, **options})
        for name, weight in weights.items()
    ]
