"""The two small types that appear in Octo's configuration dicts."""

import enum
import functools
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from rlds_bridge.core.errors import ConfigError, choices

_T = TypeVar("_T")


class NormalizationType(str, enum.Enum):
    """Octo's two normalisations. Their strings serve as well."""

    NORMAL = "normal"
    BOUNDS = "bounds"


class ModuleSpec:
    """A function and its arguments as a dict that JSON can hold. A plain callable serves as well."""

    @staticmethod
    def create(target: str | Callable[..., Any], *args: Any, **kwargs: Any) -> dict[str, Any]:
        """The dict for `target`, which is an importable function or its name as "module:function"."""
        path = target if isinstance(target, str) else f"{target.__module__}:{target.__qualname__}"
        if path.count(":") != 1:
            raise ConfigError(f"Expected a function or 'module:function'; found {target!r}.")
        module, name = path.split(":")
        return {"module": module, "name": name, "args": args, "kwargs": kwargs}

    @staticmethod
    def instantiate(spec: Mapping[str, Any] | Callable[..., Any]) -> Callable[..., Any]:
        """The function that a dict names, with its arguments bound."""
        if callable(spec):
            return spec
        try:
            function = pkgutil.resolve_name(f"{spec['module']}:{spec['name']}")
            return functools.partial(function, *spec["args"], **spec["kwargs"])
        except (KeyError, TypeError, ValueError, ImportError, AttributeError) as error:
            raise ConfigError(f"{spec!r} names no importable function ({error!r}). Pass the function.") from None


def call_with(function: Callable[..., _T], keywords: Mapping[str, Any] | None, where: str, **more: Any) -> _T:
    """Call `function` with a user's keyword dict, and say what is wrong with the dict if anything is."""
    keywords = keywords or {}
    signature = inspect.signature(function)
    known = signature.parameters.keys() - more.keys()
    for name in keywords:
        if name not in known:
            raise ConfigError(f"{where} has no option {name!r}. {choices(name, known)}")
    try:
        signature.bind(**keywords, **more)
    except TypeError as error:
        raise ConfigError(f"{where} is {error}.") from None
    return function(**keywords, **more)
