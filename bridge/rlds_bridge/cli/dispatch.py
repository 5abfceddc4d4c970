"""Running one subcommand, with a message instead of a traceback for a user's mistake."""

import argparse
import importlib.metadata
import re
import sys
import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from rlds_bridge.cli.output import say
from rlds_bridge.core.errors import BridgeError, choices


class _Parser(argparse.ArgumentParser):
    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            raise argparse.ArgumentError(action, f"{value!r} is not known. {choices(value, action.choices)}")


def dispatch(program: str, about: str, commands: Sequence[ModuleType], arguments: Sequence[str] | None) -> int:
    parser = _Parser(prog=program, description=about)
    parser.add_argument("--version", action="version", version=importlib.metadata.version("rlds-bridge"))
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in commands:
        name = command.__name__.rpartition(".")[2]
        subparser = subparsers.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.set_defaults(run=(command.run, subparser))
    options, unknown = parser.parse_known_args(arguments)
    run, subparser = options.run
    if unknown:
        flags = re.findall(r"--[\w-]+", subparser.format_help())
        subparser.error(f"{unknown[0]} is not known. {choices(unknown[0].partition('=')[0], set(flags))}")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: say(f"warning: {message}", file=sys.stderr)
        try:
            return run(options) or 0
        except (BridgeError, OSError) as error:
            say(f"{program}: {error}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print(f"{program}: interrupted", file=sys.stderr)
            return 130
