"""The `rlds-bridge` command. Each subcommand is a module with `add_arguments` and `run`."""

from collections.abc import Sequence

from rlds_bridge.cli import bench, convert, demo, download, edit, index, inspect, link, merge, verify, view
from rlds_bridge.cli.dispatch import dispatch


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `rlds-bridge` with these arguments, or the process's own, and return the exit code."""
    return dispatch(
        "rlds-bridge",
        "Work with RLDS and LeRobot datasets.",
        [download, inspect, verify, view, edit, convert, link, merge, index, bench, demo],
        arguments,
    )
