"""Where datasets keep their language instructions."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rlds_bridge.core.tree import flatten

LANGUAGE_KEYS = ("language_instruction", "natural_language_instruction", "language_text", "instruction", "task")
"""The usual names of an instruction, the likeliest first."""


def instruction_key(keys: Iterable[str]) -> str | None:
    """Of paths such as "observation/instruction", the one that ends in the likeliest name. None if none does."""
    keys = list(keys)
    return next((key for name in LANGUAGE_KEYS for key in keys if key.rpartition("/")[2] == name), None)


def find_instruction_key(values: Mapping[str, object]) -> str | None:
    """The key of the instruction in an episode's flattened steps. None if no usual name holds one string a step."""
    named = [key for key in values if instruction_key([key])]
    return instruction_key(key for key in named if _is_text_column(values[key]))


def find_instructions(steps: Mapping[str, Any]) -> list[bytes]:
    """Each step's instruction. Empty if the steps have none."""
    values = flatten(steps)
    key = find_instruction_key(values)
    return [] if key is None else list(values[key])


def _is_text_column(column: object) -> bool:
    return isinstance(column, np.ndarray | list) and all(isinstance(text, str | bytes) for text in column)
