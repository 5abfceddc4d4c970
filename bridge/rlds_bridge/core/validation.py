"""Checks that option dataclasses run on their own fields."""

import math
from numbers import Real
from typing import Any

import numpy as np

from rlds_bridge.core.errors import ConfigError


def freeze_list(owner: Any, name: str, kind: type, shorthand: tuple[type, ...] = ()) -> None:
    """Make the field a tuple of `kind`. It may be one item, and an item may be `kind`'s first argument."""
    given = getattr(owner, name)
    items = given if isinstance(given, list | tuple) else [given]
    items = tuple(kind(item) if isinstance(item, shorthand) else item for item in items)
    if not all(isinstance(item, kind) for item in items):
        raise ConfigError(f"{type(owner).__name__}.{name} is a list of {kind.__name__}; found {given!r}.")
    object.__setattr__(owner, name, items)


def check_counts(owner: Any, *names: str) -> None:
    """Refuse any of these fields that is neither None nor a whole number from 1 up."""
    for name in names:
        value = getattr(owner, name)
        if value is not None and (not isinstance(value, int | np.integer) or value < 1):
            raise ConfigError(f"{type(owner).__name__}.{name} is a whole number from 1 up; found {value!r}.")


def check_probability(owner: Any, name: str) -> None:
    """Refuse the field if it is neither None nor from 0 to 1."""
    value = getattr(owner, name)
    if value is not None and not 0 <= value <= 1:
        raise ConfigError(f"{type(owner).__name__}.{name} is from 0 to 1; found {value!r}.")


def check_rate(owner: Any) -> None:
    """Refuse the field `rate` if it is neither None nor a number above 0."""
    if owner.rate is not None and not (isinstance(owner.rate, Real) and 0 < float(owner.rate) < math.inf):
        raise ConfigError(f"{type(owner).__name__}.rate is in Hz, and above 0; found {owner.rate!r}.")


def check_type(name: str, value: object, kind: type) -> None:
    """Refuse an option's value if it is neither None nor of this type."""
    if value is not None and not isinstance(value, kind):
        raise ConfigError(f"{name} is a {kind.__name__}; found {value!r}.")
