"""The recipe for a dataset whose user gave none."""

from collections.abc import Mapping

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.language import instruction_key
from rlds_bridge.core.schema import ImageSpec, TensorSpec
from rlds_bridge.core.tree import flatten
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.recipes.catalogue import Variant, built_in
from rlds_bridge.recipes.naming import is_vector
from rlds_bridge.recipes.recipe import Field, Recipe
from rlds_bridge.recipes.transforms import drop_final_observation

_STATE_ROOTS = (("state",), ("states",), ("proprio",), ("joint_position", "gripper_position"))


def default_recipe(reader: DatasetReader, variant: Variant = "octo") -> Recipe:
    """The catalogue's recipe for a dataset, or else the inferred one."""
    return built_in(reader, variant) or inferred_recipe(reader)


def inferred_recipe(reader: DatasetReader) -> Recipe:
    """A recipe made from the schema alone: the numbers under `action`, and what `observation` holds.

    Where those are missing, it looks where openpi, GR00T and InternVLA keep theirs.
    """
    specs = dict(sorted(flatten(reader.schema.steps).items()))
    action = list(reader.action_keys) or _vectors("action", specs) or _vectors("actions", specs)
    if not action:
        raise ConfigError(
            f"{reader.path} has no built-in recipe, and no numbers under 'action' or 'actions' to make one from. Its "
            f"steps hold {', '.join(specs)}. Pass recipe=Recipe(action=[Field(...)], ...), "
            "or to `convert` --action-keys."
        )
    observed = _under("observation", specs)
    state = _vectors("observation", specs) or _state_elsewhere(specs)
    if reader.state_key in observed:
        state = [key for key in state if key == reader.state_key]
    state = list(reader.state_keys) or state
    cameras, depth = _cameras(observed)
    if not cameras and not depth:
        cameras, depth = _cameras({key: spec for key, spec in specs.items() if "goal" not in key})
    texts = [key for key, spec in specs.items() if isinstance(spec, TensorSpec) and spec.dtype == "string"]
    return Recipe(
        transform=drop_final_observation if reader.ends_with_observation else None,
        rate=reader.rate,
        robot=reader.robot,
        action=[Field(key) for key in action],
        state=[Field(key) for key in state],
        cameras=_views(cameras, specs),
        depth=_views(depth, specs),
        language=instruction_key(texts),
    )


def camera_keys(specs: Mapping[str, object]) -> list[str]:
    """Of a step's keys, those of colour images, and then those of depth."""
    colour, depth = _cameras(specs)
    return colour + depth


def _under(root: str, specs: Mapping[str, object]) -> dict[str, object]:
    return {key: spec for key, spec in specs.items() if key.partition("/")[0] == root}


def _vectors(root: str, specs: Mapping[str, object]) -> list[str]:
    keys = [key for key, spec in _under(root, specs).items() if is_vector(spec)]
    return keys if root.startswith("action") else [key for key in keys if "embedding" not in key]


def _state_elsewhere(specs: Mapping[str, object]) -> list[str]:
    for roots in _STATE_ROOTS:
        if keys := [key for root in roots for key in _vectors(root, specs)]:
            return keys
    return []


def _cameras(specs: Mapping[str, object]) -> tuple[list[str], list[str]]:
    """The keys of colour images and of depth images, whether they are stored as images or as tensors."""
    colour: list[str] = []
    depth: list[str] = []
    for key, spec in specs.items():
        if isinstance(spec, ImageSpec):
            (depth if spec.dtype != "uint8" or "depth" in key else colour).append(key)
        elif not isinstance(spec, TensorSpec) or len(spec.shape) < 2:
            continue
        elif "depth" in key and spec.shape[2:] in ((), (1,)):
            depth.append(key)
        elif spec.dtype == "uint8" and spec.shape[2:] == (3,):
            colour.append(key)
    return colour, depth


def _views(keys: list[str], specs: Mapping[str, object]) -> dict[str, str]:
    """Every camera under the names that OXE mixes ask for, and under its own. Images come before tensors."""

    def rank(key: str) -> int:
        spec = specs[key]
        return 0 if isinstance(spec, ImageSpec) else len(getattr(spec, "shape", ())) - 1

    keys = sorted(keys, key=rank)
    on_arm = [key for key in keys if any(word in key.lower() for word in ("wrist", "hand", "gripper"))]
    fixed = sorted(
        set(keys) - set(on_arm), key=lambda key: (rank(key) > 1, "primary" not in key, "secondary" not in key, key)
    )
    views = dict(zip(("primary", "secondary"), fixed, strict=False))
    if on_arm:
        views["wrist"] = on_arm[0]
    for key in keys:
        name = key.removeprefix("observation/").removeprefix("images/")
        views[(name if key.startswith("observation/") else name.removeprefix("video/")).replace("/", "_")] = key
    return views
