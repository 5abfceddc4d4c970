"""Running one subcommand, with a message instead of a traceback for a user's mistake."""

import argparse
import importlib.metadata
import re
import sys
import warnings
from collections.abc import Sequence
from types import ModuleType

from rlds_bridge.cli.output import say
from rlds_bridge.core.errors import BridgeError, choices


def dispatch(program: str, about: str, commands: Sequence[ModuleType], arguments: Sequence[str] | None) -> int:
    """Run the subcommand that `arguments` name, and return the exit code.

    A command is a module that is named for it, with `add_arguments(parser)` and `run(options)`. Its docstring is its
    help. `arguments=None` stands for the process's own.
    """
    options, command = _parse(program, about, commands, sys.argv[1:] if arguments is None else arguments)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: say(f"warning: {message}", file=sys.stderr)
        try:
            return command.run(options) or 0
        except (BridgeError, OSError) as error:
            say(f"{program}: {error}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print(f"{program}: interrupted", file=sys.stderr)
            return 130


def _parse(
    program: str, about: str, commands: Sequence[ModuleType], arguments: Sequence[str]
) -> tuple[argparse.Namespace, ModuleType]:
    parser = argparse.ArgumentParser(prog=program, description=about)
    parser.add_argument("--version", action="version", version=importlib.metadata.version("rlds-bridge"))
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")
    by_name = {command.__name__.rpartition(".")[2]: command for command in commands}
    for name, command in by_name.items():
        command.add_arguments(subparsers.add_parser(name, help=command.__doc__, description=command.__doc__))

    if arguments and not arguments[0].startswith("-") and arguments[0] not in by_name:
        parser.error(f"{arguments[0]!r} is not a command. {choices(arguments[0], by_name)}")
    options, unknown = parser.parse_known_args(arguments)
    name = vars(options).pop("command")
    if unknown:
        subparser = subparsers.choices[name]
        flags = set(re.findall(r"--[\w-]+", subparser.format_help()))
        subparser.error(f"{unknown[0]} is not known. {choices(unknown[0].partition('=')[0], flags)}")
    return options, by_name[name]
