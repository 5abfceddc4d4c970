"""Declared shapes and types, from whichever library the user has, as our specs. No such library is imported."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.schema import ImageSpec, SequenceSpec, Spec, TensorSpec, TextSpec
from rlds_bridge.core.spec_inference import array_spec
from rlds_bridge.formats.rlds.features import spec_from_tfds


@dataclass(frozen=True)
class DeclaredSpecs:
    """What the user said of the schema. What is None or absent is inferred from the first values."""

    observation: Spec | None
    action: Spec | None
    step_metadata: Mapping[str, Spec]
    episode_metadata: Mapping[str, Spec]
    image_format: str | None
    envlogger_schema: bool


def declare_specs(
    observation: Any,
    action: Any,
    step_metadata: Mapping[str, Any] | None,
    episode_metadata: Mapping[str, Any] | None,
    image_format: str | None,
    envlogger_schema: bool,
) -> DeclaredSpecs:
    """Check and translate the arguments of `EpisodeLogger` that concern the schema."""
    if image_format not in (None, "jpeg", "png"):
        raise ConfigError(f"image_format is 'jpeg' or 'png'; found {image_format!r}.")

    def translate(declared: Any, key: str) -> Any:
        return None if declared is None else to_spec(declared, key, lossy=image_format != "png")

    return DeclaredSpecs(
        observation=translate(observation, "observation"),
        action=translate(action, "action"),
        step_metadata=translate(step_metadata or {}, "step_metadata"),
        episode_metadata=translate(episode_metadata or {}, "episode_metadata"),
        image_format=image_format,
        envlogger_schema=envlogger_schema,
    )


def to_spec(declared: Any, key: str, *, lossy: bool) -> Spec:
    """Our spec for a Gymnasium or Gym space, a dm_env spec, a TFDS feature, a dtype, or a dict or tuple of them.

    `key` names it in errors. With `lossy`, colour images are stored as JPEG.
    """
    if isinstance(declared, TensorSpec | ImageSpec | SequenceSpec):
        return declared
    if hasattr(declared, "to_proto") and hasattr(declared, "get_tensor_info"):
        return spec_from_tfds(declared)
    children = getattr(declared, "spaces", declared)
    if isinstance(children, tuple | list):
        children = tuple_as_dict(children)
    if isinstance(children, Mapping):
        return {str(name): to_spec(child, f"{key}/{name}", lossy=lossy) for name, child in children.items()}
    try:
        if isinstance(declared, type | np.dtype | str) or hasattr(declared, "as_numpy_dtype"):
            shape = ()
            dtype = np.dtype(getattr(declared, "as_numpy_dtype", declared))
        else:
            shape = declared.shape
            dtype = np.dtype(declared.dtype)
        # Gymnasium's Sequence and Graph have neither shape nor dtype, and are no text.
        if dtype.kind in "OUS" and type(declared).__name__ not in ("Sequence", "Graph"):
            return TensorSpec(shape, "string") if shape else TextSpec()
        return array_spec(tuple(map(int, shape)), dtype, lossy=lossy)
    except (AttributeError, TypeError):
        raise ConfigError(
            f"{key!r} is declared as {declared!r:.100}, which has no fixed shape and type. Expected a Gymnasium "
            "space, a dm_env spec, a TFDS feature, or a TensorSpec, ImageSpec or TextSpec."
        ) from None


def tuple_as_dict(items: tuple[Any, ...] | list[Any]) -> dict[str, Any]:
    """A tuple's items under their field names, or else under "0", "1" and so on. RLDS has no tuples."""
    names = getattr(items, "_fields", map(str, range(len(items))))
    return dict(zip(names, items, strict=True))
