"""The recipe for a dataset whose user gave none."""

from collections.abc import Mapping

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.language import instruction_key
from rlds_bridge.core.schema import ImageSpec, TensorSpec
from rlds_bridge.core.tree import flatten
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.recipes.catalogue import Variant, built_in
from rlds_bridge.recipes.recipe import Field, Recipe
from rlds_bridge.recipes.transforms import drop_final_observation


def default_recipe(reader: DatasetReader, variant: Variant = "octo") -> Recipe:
    """The catalogue's recipe for a dataset, or else the inferred one."""
    return built_in(reader, variant) or inferred_recipe(reader)


def inferred_recipe(reader: DatasetReader) -> Recipe:
    """A recipe made from the schema alone: the numbers under `action`, and what `observation` holds."""
    specs = dict(sorted(flatten(reader.schema.steps).items()))
    action = [key for key, spec in _under("action", specs).items() if _is_vector(spec)]
    if not action:
        raise ConfigError(
            f"{reader.path} has no built-in recipe, and no numbers under 'action' to make one from. Its steps "
            f"hold {', '.join(specs)}. Pass recipe=Recipe(action=[Field(...)], ...)."
        )
    observed = _under("observation", specs)
    state = [key for key, spec in observed.items() if _is_vector(spec) and "embedding" not in key]
    if reader.state_key in observed:
        state = [key for key in state if key == reader.state_key]
    images = {key: spec for key, spec in observed.items() if isinstance(spec, ImageSpec)}
    depth = [key for key, spec in images.items() if spec.dtype != "uint8" or "depth" in key]
    depth += [key for key, spec in observed.items() if "depth" in key and len(getattr(spec, "shape", ())) == 2]
    texts = [key for key, spec in specs.items() if isinstance(spec, TensorSpec) and spec.dtype == "string"]
    return Recipe(
        transform=drop_final_observation if reader.ends_with_observation else None,
        rate=reader.rate,
        robot=reader.robot,
        action=[Field(key) for key in action],
        state=[Field(key) for key in state],
        cameras=_views([key for key in images if key not in depth]),
        depth=_views(depth),
        language=instruction_key(texts),
    )


def _under(root: str, specs: Mapping[str, object]) -> dict[str, object]:
    return {key: spec for key, spec in specs.items() if key.partition("/")[0] == root}


def _is_vector(spec: object) -> bool:
    return isinstance(spec, TensorSpec) and spec.dtype != "string" and len(spec.shape) < 2 and all(spec.shape)


def _views(keys: list[str]) -> dict[str, str]:
    """Every camera under the names that OXE mixes ask for, and under its own."""
    on_arm = [key for key in keys if any(word in key.lower() for word in ("wrist", "hand", "gripper"))]
    fixed = sorted(set(keys) - set(on_arm), key=lambda key: ("primary" not in key, "secondary" not in key, key))
    views = dict(zip(("primary", "secondary"), fixed, strict=False))
    if on_arm:
        views["wrist"] = on_arm[0]
    for key in keys:
        views[key.removeprefix("observation/").removeprefix("images/").replace("/", "_")] = key
    return views
