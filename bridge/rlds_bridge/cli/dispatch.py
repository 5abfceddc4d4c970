"""Running one subcommand, with a message instead of a traceback for a user's mistake."""

import argparse
import importlib.metadata
import sys
import warnings
from collections.abc import Sequence
from types import ModuleType

from rlds_bridge.errors import BridgeError


def dispatch(program: str, about: str, commands: Sequence[ModuleType], arguments: Sequence[str] | None) -> int:
    parser = argparse.ArgumentParser(prog=program, description=about)
    parser.add_argument("--version", action="version", version=importlib.metadata.version("rlds-bridge"))
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in commands:
        name = command.__name__.rpartition(".")[2]
        subparser = subparsers.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    options = parser.parse_args(arguments)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
        try:
            options.run(options)
        except (BridgeError, OSError) as error:
            print(f"{program}: {error}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print(f"{program}: interrupted", file=sys.stderr)
            return 130
    return 0
