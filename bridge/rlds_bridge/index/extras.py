"""The columns of an index that hold `Pipeline(extras=)`."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.frames import is_images, object_array
from rlds_bridge.core.tree import flatten

PREFIX = "extras/"
"""Starts the name of each such column. The rest is the key."""
_END_FLAGS = ("is_last", "is_terminal")


def extra_columns(
    keys: Collection[str], stored: Episode, stored_steps: NDArray[np.int64] | None, count: int, *, is_closed: bool
) -> dict[str, NDArray[Any]]:
    """By column, the stored values of these keys for `count` steps. `is_closed`: a closing step was dropped."""
    steps = flatten(stored.steps)
    metadata = flatten(stored.metadata)
    columns = {}
    for key in keys:
        if key not in steps:
            value = _as_array(
                key, object_array([metadata[key]]) if isinstance(metadata[key], bytes) else [metadata[key]]
            )
            columns[PREFIX + key] = value.repeat(count, axis=0)
            continue
        if stored_steps is None:
            raise ConfigError(
                f"its transform changes the number of steps, and leaves no way to tell which are left, so the extra "
                f"{key!r} cannot be matched to them. Make it cut every key of the steps alike."
            )
        columns[PREFIX + key] = values = _as_array(key, steps[key][stored_steps])
        if is_closed and key in _END_FLAGS and _reaches_the_end(stored_steps, len(stored)):
            values[-1] = steps[key][-1]  # only the closing step has these set, and they belong to the action before it
    return columns


def _reaches_the_end(stored_steps: NDArray[np.int64], length: int) -> bool:
    """Whether the step after these, at their stride, would be the closing one or beyond."""
    stride = stored_steps[-1] - stored_steps[-2] if len(stored_steps) > 1 else 1
    return bool(stored_steps[-1] + stride >= length - 1)


def _as_array(key: str, values: Any) -> NDArray[Any]:
    if is_images(values) or (isinstance(values, list) and is_images(values[0])):
        raise ConfigError(f"the extra {key!r} holds images. Name it in Recipe(cameras=), and load it with a Camera.")
    array = np.array(values)
    if array.dtype.kind not in "biuf" and not all(isinstance(item, bytes) for item in array.flat):
        raise ConfigError(f"the extra {key!r} must hold text, or numbers of one shape; its size varies.")
    return array
