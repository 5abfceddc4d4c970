"""Names under which this package's own functions enter the key of an index."""

from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")
ATTRIBUTE = "__stable_id__"
NOT_IN_KEY = "not_in_key"
"""In the metadata of a dataclass's field, says that it changes nothing that an index holds."""


def stable_id(name: str, version: int = 1) -> Callable[[_T], _T]:
    """Mark a function or dataclass that built-in recipes are made of, so that it is hashed by `name`, not by its code.

    It can then be renamed, moved or rewritten without any index being built again. Never change `name`.
    Raise `version` when, and only when, its results change.
    """

    def mark(target: _T) -> _T:
        setattr(target, ATTRIBUTE, f"{name}/{version}")
        return target

    return mark
