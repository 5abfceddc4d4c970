"""What a call of `reset` or `step` brings, before it is checked against the schema."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rlds_bridge.core.errors import DataError
from rlds_bridge.core.spec_inference import as_array


class Observation(NamedTuple):
    """An observation, and what is stored in the same RLDS step."""

    value: Any
    metadata: Mapping[str, Any]
    instruction: str | None
    timestamp: float


class Transition(NamedTuple):
    """An action and everything that followed it."""

    action: Any
    observation: Observation
    reward: np.float32
    discount: np.float32
    terminated: bool
    truncated: bool
    episode_metadata: Mapping[str, Any]

    @property
    def ends_episode(self) -> bool:
        return self.terminated or self.truncated


def as_number(value: Any, key: str, default: float = 0) -> np.float32:
    """A float32 from a Python or NumPy number, or an array or tensor of one element. None gives `default`."""
    try:
        item = as_array(value).item()
        if not isinstance(item, str | bytes):
            return np.float32(default if item is None else item)
    except (ValueError, TypeError):
        pass
    raise DataError(f"{key!r}: expected one number or None, found {value!r:.80}.")
