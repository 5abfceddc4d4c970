"""The public names, parameters and flags, described as JSON."""

import contextlib
import dataclasses
import enum
import inspect
import io
import os
import re
import runpy
from unittest import mock

import rlds_bridge as rb
import rlds_logger
from rlds_bridge import octo

PROGRAMS = {"rlds-bridge": "rlds_bridge", "rlds-logger": "rlds_logger"}
PROTOCOLS = ("__len__", "__iter__", "__getitem__", "__enter__", "__exit__", "__array__", "__bool__")


def returned_objects(data, scratch):
    """What public calls return, of the types that have no public name."""
    statistics = rb.Statistics.load(data / "statistics.json", "arm")
    interleaved = octo.make_interleaved_dataset([{"name": "arm", "data_dir": data}], train=True)
    return {
        "open_dataset": rb.open_dataset(data / "arm"),
        "convert": rb.convert(data / "arm", scratch / "converted", fps=10, dry_run=True),
        "merge": rb.merge([data / "arm"], scratch / "merged"),
        "recover": rlds_logger.recover(scratch / "merged"),
        "Statistics.action": statistics.action,
        "make_interleaved_dataset": interleaved,
        "make_interleaved_dataset.take": interleaved.take(1),
        "make_single_dataset": octo.make_single_dataset({"name": "arm", "data_dir": data}, train=True),
        "make_dataset_from_rlds": octo.make_dataset_from_rlds("arm", data, train=True)[0],
        "GymRecorder": _closed_gym_recorder(scratch / "gym"),
    }


def _closed_gym_recorder(folder):
    import gymnasium

    with rlds_logger.GymRecorder(gymnasium.make("CartPole-v1"), folder) as recorder:
        return recorder


def describe_default(value):
    if dataclasses.is_dataclass(value):
        fields = {field.name: describe_default(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return {"class": type(value).__name__, **fields}
    if isinstance(value, list | tuple):
        return [describe_default(item) for item in value]
    return repr(value.value if isinstance(value, enum.Enum) else value)


def parameters(function):
    """Each parameter as [name, kind], and then its default if it has one."""
    fields = dataclasses.fields(function) if dataclasses.is_dataclass(function) else ()
    made = {field.name: field.default_factory() for field in fields if callable(field.default_factory)}
    described = []
    for name, parameter in inspect.signature(function).parameters.items():
        default = [] if parameter.default is parameter.empty else [describe_default(made.get(name, parameter.default))]
        described.append([name, parameter.kind.name.lower(), *default])
    return described


def field_names(thing):
    return [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []


def help_text(program, *arguments):
    output = io.StringIO()
    with (
        mock.patch("sys.argv", [program, *arguments, "--help"]),
        mock.patch.dict(os.environ, COLUMNS="10000", NO_COLOR="1"),
        contextlib.redirect_stdout(output),
        contextlib.suppress(SystemExit),
    ):
        runpy.run_module(PROGRAMS[program], run_name="__main__")
    return output.getvalue()


def describe_command(program, *arguments):
    """A command's positionals and flags, read from its usage line."""
    usage = help_text(program, *arguments).partition("\n")[0]
    prefix = " ".join(["usage:", program, *arguments, ""])
    assert usage.startswith(prefix), f"There is no command {prefix}"
    usage = usage.removeprefix(prefix)
    flag = r"(--?[a-z][\w-]*)(?: (\{.*?\}|[A-Z0-9][^\s\]]*))?"
    flags = {
        name: {"takes_value": bool(value), "choices": value[1:-1].split(",") if value.startswith("{") else []}
        for name, value in re.findall(flag, usage)
    }
    rest = re.sub(r"\[-[^\]]*\]", "", usage)
    required = [name for name, _ in re.findall(flag, rest)]
    positionals = re.findall(r"\[.*?\]|\S+", re.sub(flag, "", rest))
    return {"positionals": positionals, "required": required, "flags": flags}
