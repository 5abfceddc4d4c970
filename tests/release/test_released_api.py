"""The release's names, parameters and flags. More may be added; none may go, move or change its default."""

import importlib
import json
import pkgutil

import pytest
import released_api as api
from released_files import unpacked  # noqa: F401
from released_values import SAVED

import rlds_bridge as rb

RELEASED = json.loads((SAVED / "api.json").read_text())
POSITIONAL = ("positional_only", "positional_or_keyword")
# "normal" gave wrong commands after any other method. The default is the recorded method, and without one "normal".
CORRECTED_DEFAULTS = {(f"The result of Statistics.action.{call}", "method") for call in ("normalize", "unnormalize")}


def assert_includes(found, saved, where):
    """Equal, except that a default which is a dataclass may have gained fields."""
    if isinstance(saved, dict) and isinstance(found, dict):
        for key in saved:
            assert_includes(found.get(key), saved[key], f"{where}.{key}")
    elif isinstance(saved, list) and isinstance(found, list) and len(found) == len(saved):
        for item, saved_item in zip(found, saved, strict=True):
            assert_includes(item, saved_item, where)
    else:
        assert found == saved, f"{where} is {found}; it was {saved}"


def assert_takes(function, saved, where):
    found = {name: rest for name, *rest in api.parameters(function)}
    for position, (name, kind, *default) in enumerate(saved):
        if kind.startswith("var_"):
            assert [kind] in found.values(), f"{where} has lost its {kind} parameter"
            continue
        assert name in found, f"{where} has lost its parameter {name}"
        assert found[name][0] in (kind, "positional_or_keyword"), f"{where}: {name} is {found[name][0]}"
        assert kind not in POSITIONAL or list(found).index(name) == position, f"{where}: {name} has moved"
        if default and (where, name) not in CORRECTED_DEFAULTS:
            assert_includes(found[name][1:], default, f"{where}: the default of {name}")
    for name in found.keys() - {name for name, *_ in saved}:
        kind, *default = found[name]
        assert default or kind.startswith("var_"), f"{where}: the new parameter {name} needs a default"


def assert_has(thing, saved, where):
    fields = saved.get("fields", [])
    assert [name for name in api.field_names(thing) if name in fields] == fields
    for name, parameters in saved.get("members", {}).items():
        assert hasattr(thing, name), f"{where} has lost {name}"
        if parameters is not None:
            assert_takes(getattr(thing, name), parameters, f"{where}.{name}")


@pytest.mark.parametrize("module", RELEASED["exports"])
def test_exports(module):
    assert set(RELEASED["exports"][module]) <= set(importlib.import_module(module).__all__)


@pytest.mark.parametrize("name", RELEASED["names"])
def test_a_public_name(name):
    if name.endswith("EnvLoggerBackend"):
        pytest.importorskip("envlogger")
    thing = pkgutil.resolve_name(name)
    saved = RELEASED["names"][name]
    if "parameters" in saved:
        assert_takes(thing, saved["parameters"], name)
    for base in saved.get("bases", ()):
        assert base in [parent.__name__ for parent in thing.__mro__]
    for key in saved.get("keys", ()):
        assert isinstance(thing[key], rb.Recipe)
    for member, value in saved.get("values", {}).items():
        assert thing[member].value == value
    for member, value in saved.get("constants", {}).items():
        assert getattr(thing, member) == value
    assert_has(thing, saved, name)


def test_what_public_calls_return(data, tmp_path):
    returned = api.returned_objects(data, tmp_path)
    for name, saved in RELEASED["returned"].items():
        assert_has(returned[name], saved, f"The result of {name}")


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_command(command):
    found = api.describe_command(*command.split())
    saved = RELEASED["commands"][command]
    assert found["positionals"] == saved["positionals"]
    assert set(found["required"]) <= set(saved["required"])
    for flag, about in saved["flags"].items():
        assert flag in found["flags"]
        assert found["flags"][flag]["takes_value"] == about["takes_value"], flag
        choices = found["flags"][flag]["choices"]
        assert not choices or set(about["choices"]) <= set(choices), flag
