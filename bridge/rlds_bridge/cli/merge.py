"""Merge LeRobot datasets, or merge and reshard RLDS ones. Nothing is encoded again."""

import argparse

from rlds_bridge.cli.arguments import add_output_arguments, given
from rlds_bridge.cli.output import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="SRC")
    add("--output", "-o", required=True, metavar="DST")
    add("--format", choices=["lerobot-v3.0", "lerobot-v2.1"], help="of a LeRobot result (default: lerobot-v3.0)")
    add("--count-pixels", action="store_true", help="decode frames where exact camera statistics need it")
    add_output_arguments(parser)


def run(options: argparse.Namespace) -> None:
    from rlds_bridge.jobs.merging.run import merge

    report = merge(**given(options))
    say(*report.notes, *(f"Skipped {reason}" for reason in report.skipped))
    say(f"Read {report.read} episodes: wrote {report.written} to {options.output}, skipped {len(report.skipped)}.")
