"""The recipe for a dataset whose user gave none."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.schema import ImageSpec, TensorSpec
from rlds_bridge.core.tree import flatten, take
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.recipes.catalogue import Variant, built_in
from rlds_bridge.recipes.recipe import Field, Recipe

LANGUAGE_KEYS = ("language_instruction", "natural_language_instruction", "language_text", "instruction", "task")


def default_recipe(folder: DatasetReader, variant: Variant = "octo") -> Recipe:
    """The catalogue's, or else one that takes the schema at its word."""
    return built_in(folder, variant) or inferred_recipe(folder)


def drop_final_observation(episode: Episode) -> Episode:
    """Recorders keep the final observation in a last step whose action is zeros, which nobody took."""
    steps = episode.steps
    # envlogger does not set `is_last` on an episode that a reset cut short, but does zero the discount.
    if not np.all(steps.get("is_last", [False])[-1]) and np.any(steps.get("discount", [1])[-1]):
        return episode
    actions = [leaf for leaf in _under("action", flatten(steps)).values() if isinstance(leaf, np.ndarray)]
    if not actions or any(np.any(leaf[-1]) for leaf in actions if leaf.dtype.kind in "biuf"):
        return episode
    return Episode(take(steps, slice(-1)), episode.metadata)


def inferred_recipe(folder: DatasetReader) -> Recipe:
    specs = dict(sorted(flatten(folder.schema.steps).items()))
    observed = _under("observation", specs)
    if folder.state_key in observed:  # LeRobot says what its state is
        observed = {key: spec for key, spec in observed.items() if key == folder.state_key or not _is_vector(spec)}
    action = [Field(key) for key, spec in _under("action", specs).items() if _is_vector(spec)]
    if not action:
        raise ConfigError(
            f"{folder.path} has no built-in recipe, and no numbers under 'action' to make one from. Its steps "
            f"hold {', '.join(specs)}. Pass recipe=Recipe(action=[Field(...)], ...)."
        )
    images = {key: spec for key, spec in observed.items() if isinstance(spec, ImageSpec)}
    depth = [key for key, spec in images.items() if spec.dtype != "uint8" or "depth" in key]
    depth += [key for key, spec in observed.items() if "depth" in key and len(getattr(spec, "shape", ())) == 2]
    texts = [key for key, spec in specs.items() if isinstance(spec, TensorSpec) and spec.dtype == "string"]
    return Recipe(
        transform=drop_final_observation if folder.ends_with_observation else None,
        rate=folder.rate,
        robot=folder.robot,
        action=action,
        state=[Field(key) for key, spec in observed.items() if _is_vector(spec) and "embedding" not in key],
        cameras=_views([key for key in images if key not in depth]),
        depth=_views(depth),
        language=next((key for name in LANGUAGE_KEYS for key in texts if _last(key) == name), None),
    )


def instructions(episode: Episode) -> Any:
    """Each step's, under the first of the usual keys. None if it has none of them."""
    steps = flatten(episode.steps)
    texts = (values for name in LANGUAGE_KEYS for key, values in steps.items() if _last(key) == name)
    return next(
        (v for v in texts if isinstance(v, np.ndarray) and v.ndim == 1 and all(isinstance(t, bytes) for t in v)), None
    )


def _under(root: str, specs: Mapping[str, Any]) -> dict[str, Any]:
    return {key: spec for key, spec in specs.items() if key.partition("/")[0] == root}


def _last(key: str) -> str:
    return key.rpartition("/")[2]


def _is_vector(spec: Any) -> bool:
    return isinstance(spec, TensorSpec) and spec.dtype != "string" and len(spec.shape) < 2 and all(spec.shape)


def _views(keys: list[str]) -> dict[str, str]:
    """Every camera under its own name, and under the names that OXE mixes ask for."""
    on_arm = [key for key in keys if any(word in key.lower() for word in ("wrist", "hand", "gripper"))]
    fixed = sorted(set(keys) - set(on_arm), key=lambda key: ("primary" not in key, "secondary" not in key, key))
    views = dict(zip(("primary", "secondary"), fixed, strict=False))
    views.update(zip(("wrist",), on_arm, strict=False))
    return views | {key.removeprefix("observation/").removeprefix("images/").replace("/", "_"): key for key in keys}
