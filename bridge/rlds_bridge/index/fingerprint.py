"""A hash of what a recipe does, so that editing it builds a new index and restarting Python does not.

The user's functions count by their code and by everything that they capture, name or import. Other objects count
by the state that pickle would save. Libraries count by name, and this package's own code by its `stable_id`.
What the hash cannot see, such as a file that a function reads, is reported and never passed over.
"""

import copyreg
import dataclasses
import functools
import hashlib
import inspect
import os
import pickle
import re
import types
from collections.abc import Iterator, MappingView
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from rlds_bridge.core import stable_ids
from rlds_bridge.core.spec_inference import as_array
from rlds_bridge.index.code import closure_values, globals_used, is_library, modules_imported, names_used, source_of
from rlds_bridge.recipes.recipe import Recipe

_PLAIN = (type(None), bool, int, float, complex, str, bytes, slice, range, PurePath)
_OUTSIDE_INPUT = re.compile(
    r"open|load|loadtxt|loadmat|load_file|read|read_\w+|imread|fromfile|genfromtxt|memmap|File|GFile|connect|urlopen"
    r"|from_pretrained|exists|is_?file|is_?dir|stat|getsize|r?glob|listdir|iterdir|scandir|walk|check_output|Popen"
    r"|environ|getenv|argv|import_module|__import__|exec|globals|modules"
)
"""Names by which code usually reaches files, the environment or code that is chosen as it runs."""
_GENERATED_METHODS = {"__repr__", "__eq__", "__hash__", "__setattr__", "__delattr__", "__getnewargs__", "__replace__"}


class Fingerprint(NamedTuple):
    """The hash of a value."""

    digest: str
    blind_spots: tuple[str, ...]
    """Phrases that name what the value depends on and the digest does not cover."""


def fingerprint(value: object, *, portable: bool = False) -> Fingerprint:
    """Hash a recipe, a function or plain data. `portable` hashes source text, which every Python has alike."""
    hasher = _Hasher(portable)
    digests = [hasher.digest(value), *hasher.module_attributes()]
    return Fingerprint(_sha256(repr(digests).encode()), tuple(hasher.blind_spots))


def uses_library(value: object, library: str) -> bool:
    """Whether a function, or anything that it reaches, names the library or something from it."""
    hasher = _Hasher(portable=False)
    hasher.digest(value)
    hasher.module_attributes()
    return library in {name.partition(".")[0] for name in hasher.names | hasher.libraries}


class _Hasher:
    """One walk over the objects that a value refers to."""

    def __init__(self, portable: bool) -> None:
        self.blind_spots: dict[str, None] = {}
        self.names: set[str] = set()
        self.libraries: set[str] = set()
        self._portable = portable
        self._digests: dict[int, tuple[object, str]] = {}  # holding the object keeps its id from being reused
        self._modules: list[types.ModuleType] = []

    def digest(self, value: object) -> str:
        if isinstance(value, np.generic):
            return repr(value.item())
        if isinstance(value, _PLAIN):
            return repr(value)
        if id(value) not in self._digests:
            self._digests[id(value)] = (value, "cycle")
            parts = []
            try:
                for part in self._parts(value):
                    parts.append(self.digest(part))
            except Exception:  # each kind of object has its own way of refusing to be pickled
                self.blind_spots[f"it holds a {type(value).__name__}, whose content cannot be hashed"] = None
                parts.append(type(value).__name__)
            self._digests[id(value)] = (value, _sha256(repr(parts).encode()))
        return self._digests[id(value)][1]

    def module_attributes(self) -> list[str]:
        """The digests of those attributes of the user's modules that any code names. Each may lead to more."""
        found: dict[tuple[str, str], str] = {}
        while True:
            takes_any = bool(self.names & {"getattr", "vars", "__dict__"})
            pending = [
                (module, name)
                for module in self._modules
                for name in sorted(vars(module))
                if takes_any or name in self.names
                if not name.startswith("__") and (module.__name__, name) not in found
            ]
            if not pending:
                return list(found.values())
            for module, name in pending:
                found[module.__name__, name] = self.digest((name, vars(module)[name]))

    def _parts(self, value: Any) -> Iterator[object]:
        """The values whose digests make up this one's."""
        if type(value) in (list, tuple):
            yield from (type(value).__name__, *value)
        elif type(value) in (dict, types.MappingProxyType):
            yield from ("dict", *value.keys(), *value.values())
        elif isinstance(value, set | frozenset):
            yield from ("set", *sorted(map(self.digest, value)))
        elif isinstance(value, MappingView):
            yield from value  # type: ignore[misc]
        elif type(value) in (np.ndarray, np.memmap):
            content = value.tolist() if value.dtype.hasobject else _sha256(value.tobytes())
            yield from (str(value.dtype), value.shape, content)
        elif isinstance(value, types.FunctionType):
            yield from self._function_parts(value)
        elif isinstance(value, types.MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, property):
            yield value.fget
        elif isinstance(value, functools.cached_property):
            yield value.func
        elif isinstance(value, types.CodeType):
            source = source_of(value) if self._portable else None
            yield from source or (value.co_code, value.co_names, value.co_consts)
        elif isinstance(value, types.ModuleType):
            yield value.__name__
            if is_library(value.__name__):
                self.libraries.add(value.__name__)
            else:
                self._modules.append(value)
        elif isinstance(value, type):
            self.libraries.add(value.__module__)
            yield from _class_parts(value)
        elif dataclasses.is_dataclass(value) and type(value).__module__.startswith("rlds_bridge."):
            yield from self._own_dataclass_parts(value)
        else:
            yield from _object_parts(value)

    def _function_parts(self, function: types.FunctionType) -> Iterator[object]:
        module = function.__globals__.get("__name__", "")
        if is_library(module):
            self.libraries.add(module)
            yield _library_name(function, module)
            yield from closure_values(function) if "<locals>" in function.__qualname__ else ()
            yield getattr(function, "__wrapped__", None)  # a library's decorator may hold the user's function
            return
        names = sorted(names_used(function.__code__))
        self.names.update(names)
        captured = [*globals_used(function), *closure_values(function)]
        aliased = map(_original_name, [*captured, *(function.__defaults__ or ())])
        for name in filter(_OUTSIDE_INPUT.fullmatch, [*names, *aliased]):
            self.blind_spots[f"{function.__qualname__} uses `{name}`"] = None
        yield from (function.__code__, function.__defaults__, function.__kwdefaults__, vars(function))
        yield from captured
        yield from modules_imported(function)

    def _own_dataclass_parts(self, value: Any) -> Iterator[object]:
        kind = Recipe if isinstance(value, Recipe) else type(value)
        known_blind_spots = dict(self.blind_spots)
        yield kind
        for field in dataclasses.fields(kind):
            item = getattr(value, field.name)
            if field.metadata.get(stable_ids.NOT_IN_KEY):
                continue
            if hasattr(kind, stable_ids.ATTRIBUTE):
                yield item
            elif field.compare and (
                field.default is dataclasses.MISSING or self.digest(item) != self.digest(field.default)
            ):
                yield field.name, item  # without defaults, so that a later release can add fields
        if kind is Recipe and value.version is not None:
            self.blind_spots = known_blind_spots  # the user vouches for them


def _class_parts(kind: type) -> Iterator[object]:
    if is_library(kind.__module__):
        yield _library_name(kind, kind.__module__)
        return
    generated = _GENERATED_METHODS | {"__init__"} if dataclasses.is_dataclass(kind) else {"__repr__"}
    yield kind.__bases__
    for name, member in vars(kind).items():
        is_special = name.startswith(("__", "_abc_"))
        if not is_special or (isinstance(member, types.FunctionType) and name not in generated):
            yield name, member


def _object_parts(value: Any) -> Iterator[object]:
    kind = type(value)
    if value is os.environ:  # a blind spot already, and different on every rank
        return
    if _has_users_pickling(kind):
        yield from (kind, getattr(value, "__dict__", None))  # which may leave some of that out, or refuse
    if is_library(kind.__module__) and inspect.getattr_static(value, "__wrapped__", None) is not None:
        yield from (kind, value.__wrapped__)  # such as `functools.cache` or `tf.function`
    elif hasattr(kind, "detach") and hasattr(kind, "numpy"):
        yield as_array(value)  # torch pickles a tensor with its address
    else:
        reducer = copyreg.dispatch_table.get(kind)
        state = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(state, str):
            pickle.dumps(value)  # raises unless that name really leads to it
            yield state
        else:
            yield from (list(part) if isinstance(part, Iterator) else part for part in state)


def _has_users_pickling(kind: type) -> bool:
    methods = (getattr(kind, name, None) for name in ("__getstate__", "__reduce__", "__reduce_ex__"))
    return any(inspect.isfunction(method) and not is_library(method.__module__) for method in methods)


def _original_name(value: object) -> str:
    """What a library calls one of its functions, which the user may have imported under another name."""
    if value is os.environ:
        return "environ"
    is_library_function = inspect.isroutine(value) and is_library(getattr(value, "__module__", None) or "builtins")
    return getattr(value, "__name__", "") if is_library_function else ""


def _library_name(target: types.FunctionType | type, module: str) -> str:
    """A name that survives moves within the library, and for this package also renames."""
    return vars(target).get(stable_ids.ATTRIBUTE) or f"{module.partition('.')[0]}:{target.__qualname__}"


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
