"""The functions that a user may put into a pipeline, and the check that they can be called."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.images.augment import Augmentation

Transform: TypeAlias = Callable[[dict[str, Any], np.random.Generator], dict[str, Any]]
ImageFunction: TypeAlias = Callable[[NDArray[np.uint8], np.random.Generator], NDArray[np.uint8]]


def freeze_functions(owner: object, name: str, argument: str, *other_kinds: type) -> None:
    """Make the field a tuple of functions `f(argument, rng)`, or of objects of `other_kinds`. It may be one item."""
    given = getattr(owner, name)
    items = tuple(given) if isinstance(given, list | tuple) else (given,)
    where = f"{type(owner).__name__}.{name}"
    for item in items:
        if isinstance(item, type):
            raise ConfigError(f"{where} has the class {item.__name__}. Pass {item.__name__}().")
        if isinstance(item, other_kinds):
            continue
        if isinstance(item, Augmentation):
            raise ConfigError(f"{where} has {item}, which is for one camera. Put it in Camera(augment=).")
        if not callable(item):
            kinds = "".join(f"{kind.__name__} or " for kind in other_kinds)
            raise ConfigError(f"{where} is a list of {kinds}functions f({argument}, rng); found {given!r}.")
        try:
            with contextlib.suppress(ValueError):  # some built-in functions have no signature to check
                inspect.signature(item, follow_wrapped=False).bind(argument, "rng")
        except TypeError as error:
            raise ConfigError(f"{where} has {item!r}, which is called as f({argument}, rng): {error}.") from None
    object.__setattr__(owner, name, items)
