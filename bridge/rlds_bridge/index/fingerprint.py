"""A hash of what a recipe does, so that editing it rebuilds the index and restarting Python does not.

Functions are hashed by their code, their defaults and closures, and the globals they name, followed
through the user's modules and this package. Installed libraries count by name. Files that a function
opens are not seen.
"""

import dataclasses
import functools
import hashlib
import inspect
import re
import site
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

_PLAIN = (type(None), bool, int, float, complex, str, bytes, slice, range, PurePath, re.Pattern, np.generic)


class _Seen(dict[int, tuple[Any, str]]):
    by_source = False


def fingerprint(value: Any, *, by_source: bool = False) -> str:
    """`by_source` is the same in every version of Python, but believes the files over the code that is loaded."""
    seen = _Seen()
    seen.by_source = by_source
    return _digest(value, seen)


def _digest(value: Any, seen: _Seen) -> str:
    if isinstance(value, _PLAIN):
        return repr(value.item() if isinstance(value, np.generic) else value)
    if id(value) not in seen:
        seen[id(value)] = value, "cycle"  # holding the value keeps its id from being reused
        parts = [type(value).__qualname__, *(_digest(part, seen) for part in _parts(value, seen))]
        seen[id(value)] = value, hashlib.sha256(repr(parts).encode()).hexdigest()
    return seen[id(value)][1]


def _parts(value: Any, seen: _Seen) -> Iterator[Any]:
    if isinstance(value, types.FunctionType):
        yield from _function_parts(value)
    elif isinstance(value, types.CodeType):
        source = _source(value) if seen.by_source else None
        yield from [source] if source else (value.co_code, value.co_names, value.co_consts)
    elif isinstance(value, types.MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, functools.partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, property):
        yield value.fget
    elif isinstance(value, np.ndarray):
        content = value.tolist() if value.dtype.hasobject else hashlib.sha256(value.tobytes()).hexdigest()
        yield from (str(value.dtype), value.shape, content)
    elif isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, list | tuple):
        yield from value
    elif isinstance(value, set | frozenset):
        yield from sorted(_digest(item, seen) for item in value)
    elif isinstance(value, type):
        yield value.__qualname__
        if _is_followed(value.__module__):
            yield value.__bases__
            own = ("__call__",) if dataclasses.is_dataclass(value) else ("__call__", "__init__")  # not generated code
            yield {k: v for k, v in vars(value).items() if k in own or k[:2] != "__"}
    elif isinstance(value, types.ModuleType | types.BuiltinFunctionType | np.ufunc):
        yield value.__name__
    elif dataclasses.is_dataclass(value):
        yield type(value)
        yield from (getattr(value, field.name) for field in dataclasses.fields(value))
    else:
        yield from _object_parts(value)


def _source(code: types.CodeType) -> str | None:
    try:
        return inspect.getsource(code)
    except (OSError, TypeError):
        return None


def _object_parts(value: Any) -> Iterator[Any]:
    yield type(value)
    if hasattr(value, "__wrapped__"):  # lru_cache, staticmethod and other decorators
        yield value.__wrapped__
    elif _is_followed(type(value).__module__) or isinstance(value, types.SimpleNamespace):
        slots = getattr(type(value), "__slots__", ())
        yield from (getattr(value, "__dict__", None), [getattr(value, slot, None) for slot in slots])
    elif hasattr(type(value), "__array__"):
        yield np.asarray(value)
    elif type(value).__module__ in ("argparse", "operator", "datetime", "fractions", "decimal"):
        yield repr(value)


def _function_parts(function: types.FunctionType) -> Iterator[Any]:
    if not _is_followed(function.__globals__.get("__name__", "")):
        yield from (function.__module__, function.__qualname__, getattr(function, "__wrapped__", None))
        return
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    names = sorted(names_in_code(function.__code__))
    reached = [function.__globals__[name] for name in names if name in function.__globals__]
    for cell in function.__closure__ or ():
        try:
            reached.append(cell.cell_contents)
        except ValueError:  # not assigned yet
            continue
    modules = set()
    for value in reached:  # grows, to follow `package.module.function`
        yield value
        if isinstance(value, types.ModuleType) and value not in modules and _is_followed(value.__name__):
            modules.add(value)
            reached += [vars(value)[name] for name in names if name in vars(value)]


def names_in_code(code: types.CodeType) -> set[str]:
    inner = [names_in_code(const) for const in code.co_consts if isinstance(const, types.CodeType)]
    return set(code.co_names).union(*inner)


@functools.cache
def _is_followed(module: str) -> bool:
    if module.partition(".")[0] in ("rlds_bridge", "__main__") or module not in sys.modules:
        return True
    file = getattr(sys.modules[module], "__file__", None)
    installed = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    return not file.startswith(installed) if file else module.partition(".")[0] not in sys.stdlib_module_names
