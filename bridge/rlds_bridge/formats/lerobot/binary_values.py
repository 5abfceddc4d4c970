"""Raw bytes in a new dataset. LeRobot can make no item of a binary column, so they are stored as Base64 text."""

import base64
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.frames import object_array
from rlds_bridge.core.text import is_utf8


def is_binary(values: Iterable[object]) -> bool:
    """Whether any of these is bytes that are not UTF-8."""
    return any(isinstance(value, bytes) and not is_utf8(value) for value in values)


def as_base64(values: Any) -> NDArray[np.object_]:
    array = np.asarray(values, object)
    return object_array([base64.b64encode(value) for value in array.flat]).reshape(array.shape)


def base64_note(name: str) -> str:
    return f"{name} is stored as Base64 text: it holds raw bytes, which LeRobot cannot read."
