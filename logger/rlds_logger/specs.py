"""Declared shapes and types, from whichever library the user has, as our specs. None is imported here."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.schema import ImageSpec, SequenceSpec, TensorSpec, TextSpec
from rlds_bridge.core.spec_inference import array_spec
from rlds_bridge.formats.rlds.features import spec_from_tfds


def to_spec(declared: Any, key: str, *, lossy: bool) -> Any:
    """From a Gymnasium or Gym space, a dm_env spec, a TFDS feature, a dtype, our spec, or dicts of them."""
    if isinstance(declared, TensorSpec | ImageSpec | SequenceSpec):
        return declared
    if hasattr(declared, "to_proto") and hasattr(declared, "get_tensor_info"):
        return spec_from_tfds(declared)
    children = getattr(declared, "spaces", declared)
    if isinstance(children, tuple | list):
        children = as_dict(children)
    if isinstance(children, Mapping):
        return {str(name): to_spec(child, f"{key}/{name}", lossy=lossy) for name, child in children.items()}
    try:
        if isinstance(declared, type | np.dtype | str) or hasattr(declared, "as_numpy_dtype"):
            shape = ()
            dtype = np.dtype(getattr(declared, "as_numpy_dtype", declared))
        else:
            shape = declared.shape
            dtype = np.dtype(declared.dtype)
        if dtype.kind in "OUS" and declared.__class__.__name__ not in ("Sequence", "Graph"):
            return TensorSpec(shape, "string") if shape else TextSpec()
        return array_spec(tuple(map(int, shape)), dtype, lossy=lossy)
    except (AttributeError, TypeError):
        raise ConfigError(
            f"{key!r} is declared as {declared!r:.100}, which has no fixed shape and type. Expected a Gymnasium "
            "space, a dm_env spec, a TFDS feature, or a TensorSpec, ImageSpec or TextSpec."
        ) from None


def as_dict(items: tuple[Any, ...] | list[Any]) -> dict[str, Any]:
    """RLDS has no tuples, so their items go under their names, or else under "0", "1" and so on."""
    return dict(zip(getattr(items, "_fields", map(str, range(len(items)))), items, strict=True))
