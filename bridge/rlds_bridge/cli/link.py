"""Write a small folder through which lerobot-train reads an RLDS or LeRobot dataset, whose images stay in place."""

import argparse
import shlex
from pathlib import Path

from rlds_bridge.cli.arguments import add_conversion_arguments, add_leniency_arguments, add_renaming_arguments, given
from rlds_bridge.cli.output import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags, each of which is a keyword of `link`."""
    add = parser.add_argument
    add("source", metavar="SRC")
    add("destination", metavar="DST")
    add_conversion_arguments(parser)
    add_renaming_arguments(parser)
    add_leniency_arguments(parser)
    add("--overwrite", action="store_true", help="replace a link at DST; nothing else is ever replaced")
    add("--workers", type=int, metavar="N", help="default: one per core")
    add("--dry-run", action="store_true", help="print the mapping and write nothing")
    add("--ray", metavar="ADDRESS", help="run on this Ray cluster, whose nodes must see SRC at the same path")


def run(options: argparse.Namespace) -> None:
    """Write the link, and print the report and how to train on it."""
    from rlds_bridge.jobs.link import link

    report = link(**given(options))
    if options.dry_run:
        say(report.mapping)
        return
    say(*report.notes, *(f"Skipped {reason}" for reason in report.skipped))
    flags = [
        "--dataset.discover_packages_path=rlds_bridge.lerobot_plugin",
        f"--dataset.repo_id=local/{Path(options.destination).resolve().name}",
        f"--dataset.root={options.destination}",
    ]
    say(
        f"Linked {report.written} episodes ({report.frames} frames) in {options.destination}, "
        f"skipped {len(report.skipped)}. To train on them, give lerobot-train:",
        f"  {shlex.join(flags)}",
    )
