"""The hash that decides whether an index or a conversion belongs to a recipe."""

import argparse
import collections
import dataclasses
import enum
import functools
import importlib
import operator
import os
import re
import sys
import threading
import types

import numpy as np
import pytest
import torch

import rlds_bridge as rb
from rlds_bridge.index.fingerprint import fingerprint, uses_library
from support.toy_data import python


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, x):
        return x * self.factor


@dataclasses.dataclass(slots=True)
class Slotted:
    factor: int


class PicklesWithoutItsTable:
    def __init__(self, table):
        self.table = table

    def __getstate__(self):
        return {}


def linear(n):
    layer = torch.nn.Linear(2, 2, bias=False)
    layer.weight.data = torch.eye(2) * n
    return layer


def with_attribute(n):
    def function(x):
        return x * function.factor

    function.factor = n
    return function


def with_special_method(n):
    class Labels:
        def __contains__(self, item):
            return item < n

    return Labels()


def holding(value):
    return lambda x: value


CAPTURES = {
    "closure": lambda n: lambda x: x * n,
    "default": lambda n: lambda x, factor=n: x * factor,
    "partial": lambda n: functools.partial(np.multiply, np.full(2000, n)),
    "object": lambda n: Scale({"deep": [n]}),
    "slots": Slotted,
    "field that pickling drops": PicklesWithoutItsTable,
    "method": lambda n: Scale(n).__call__,
    "cache": lambda n: functools.cache(lambda x: x * n),
    "field": lambda n: rb.Field("action", columns=slice(n)),
    "keys": lambda n: dict.fromkeys(range(n)).keys(),
    "dict.get": lambda n: dict.fromkeys(range(n)).get,
    "deque": lambda n: collections.deque(range(n)),
    "defaultdict": lambda n: collections.defaultdict(lambda: n),
    "torch module": linear,
    "polynomial": lambda n: np.polynomial.Polynomial([0, n]),
    "vectorize": lambda n: np.vectorize(lambda x: x * n),
    "masked array": lambda n: np.ma.masked_less(np.arange(5), n),
    "long pattern": lambda n: re.compile("a" * 300 + str(n)),
    "itemgetter": operator.itemgetter,
    "namespace": lambda n: argparse.Namespace(n=n),
    "enum": lambda n: enum.Enum("Mode", {"A": n}).A,
    "function attribute": with_attribute,
    "special method": with_special_method,
    "generator's seed": np.random.default_rng,
}


@pytest.mark.parametrize("kind", CAPTURES)
def test_the_hash_follows_what_a_function_captures(kind):
    first, again, other = (fingerprint(holding(CAPTURES[kind](n))) for n in (2, 2, 3))
    assert first == again
    assert first.digest != other.digest
    assert not first.blind_spots


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Writes the package `mine` into a folder that looks like site-packages, and imports it anew."""
    package = tmp_path / "site-packages/mine"
    package.mkdir(parents=True)
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] == "mine"]:
            del sys.modules[name]

    def load(main, units=""):
        (package / "__init__.py").write_text(main)
        (package / "units.py").write_text(units)
        forget()
        importlib.invalidate_caches()
        return importlib.import_module("mine")

    yield load
    forget()


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize(
    "main",
    [
        "from mine.units import scale\ndef f(x): return scale(x)",
        "import mine.units\ndef f(x): return mine.units.scale(x)",
        "def f(x):\n    from mine.units import scale\n    return scale(x)",
        "def f(x):\n    from . import units\n    return units.scale(x)",
        "def f(x):\n    import mine.units as u\n    return [u.scale(y) for y in x]",
        "from . import units\ndef f(x): return getattr(units, 'sca' + 'le')(x)",
        "from . import units\nTOOLS = {'u': units}\ndef f(x): return TOOLS['u'].scale(x)",
    ],
)
def test_the_hash_follows_imports(load, main, portable):
    def hashed(factor, unrelated):
        units = f"FACTOR = {factor}\ndef scale(x): return x * FACTOR\n"
        return fingerprint(
            load(f"{main}\nUNRELATED = {unrelated}\n" if "getattr" not in main else main, units).f, portable=portable
        )

    assert hashed(2, 0) == hashed(2, 1) != hashed(300, 0)


def test_a_portable_hash_tells_apart_lambdas_on_one_line_and_a_file_edited_since(load, tmp_path):
    module = load("f, g = lambda x: x * 2, lambda x: x * 3\n")
    assert fingerprint(module.f, portable=True) != fingerprint(module.g, portable=True)
    old = load("def f(x): return x * 2\n").f
    new = load("def f(x): return x * 300\n").f
    assert fingerprint(old, portable=True) != fingerprint(new, portable=True)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda e: np.load("labels.npy"), "uses `load`"),
        (lambda e: os.environ["MODE"], "uses `environ`"),
        (lambda e: importlib.import_module("units"), "uses `import_module`"),
        (holding(os.environ), "uses `environ`"),
        (holding(np.load), "uses `load`"),
        (lambda e, read_setting=os.getenv: read_setting("MODE"), "uses `getenv`"),
        (lambda e: e.folder.is_dir(), "uses `is_dir`"),
        (holding(threading.Lock()), "holds a lock"),
        (holding(n for n in range(3)), "holds a generator"),
        (holding(np.frompyfunc(lambda x: x, 1, 1)), "holds a ufunc"),
    ],
)
def test_what_cannot_be_seen_is_named_unless_the_user_vouches(function, words):
    (blind_spot,) = fingerprint(rb.Recipe(keep=function)).blind_spots
    assert words in blind_spot
    one, two = (fingerprint(rb.Recipe(keep=function, version=version)) for version in (1, 2))
    assert one.blind_spots == () and one.digest != two.digest


def test_vouching_for_an_object_that_refuses_pickling_still_sees_its_code_and_values(load):
    def hashed(operator, limit):
        source = (
            f"class Keep:\n  def __reduce__(self): raise TypeError\n  def __call__(self, e): return e {operator} self.n"
        )
        keep = load(source).Keep()
        keep.n = limit
        return fingerprint(rb.Recipe(keep=keep, version=1))

    assert hashed("<", 2) == hashed("<", 2)
    assert len({hashed("<", 2), hashed(">=", 2), hashed("<", 3)}) == 3


def test_hashes_are_alike_in_every_process():
    code = (
        "import torch, rlds_bridge as rb, rlds_bridge.index.fingerprint as f\n"
        "torch.manual_seed(0); layer = torch.nn.Linear(2, 2)\n"
        "print(f.fingerprint([rb.RECIPES, lambda x: layer(x) if x in {'a', 'b', 'c'} else None]))"
    )
    assert len({python(code, env={**os.environ, "PYTHONHASHSEED": seed}) for seed in "12"}) == 1


def test_a_library_is_found_wherever_a_helper_lives(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", types.ModuleType("jax"))
    units = "import jax\ndef helper(x): return jax.numpy.abs(x)\ndef plain(x): return x\n"
    main = "from . import units\ndef f(x): return units.helper(x)\ndef g(x): return units.plain(x)\n"
    module = load(main + "def h(x):\n    import jax.numpy\n", units)
    assert [uses_library(function, "jax") for function in (module.f, module.g, module.h)] == [True, False, True]
