"""The `rlds-logger` command."""

from collections.abc import Sequence

from rlds_bridge.cli.dispatch import dispatch
from rlds_logger.cli import recover


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with `arguments`, by default the process's own, and return its exit status."""
    return dispatch("rlds-logger", "Look after folders that were recorded into.", [recover], arguments)
