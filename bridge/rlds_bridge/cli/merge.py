"""Merge LeRobot datasets, or merge and reshard RLDS ones. Nothing is encoded again."""

import argparse

from rlds_bridge.cli.arguments import add_output_arguments, given, key_and_value
from rlds_bridge.cli.output import say
from rlds_bridge.formats.registry import writable_formats


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags, each of which is a keyword of `merge`."""
    add = parser.add_argument
    add("sources", nargs="+", metavar="SRC")
    add("--output", "-o", required=True, metavar="DST")
    add("--format", choices=list(writable_formats()), help="a version of the sources' format (default: the newest)")
    add("--count-pixels", action="store_true", help="decode frames where exact camera statistics need it")
    add(
        "--fill",
        type=_fill,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="give this key to the sources that lack it. KEY alone gives zeros, or empty text",
    )
    add_output_arguments(parser)


def run(options: argparse.Namespace) -> None:
    """Merge, and print the report."""
    from rlds_bridge.jobs.merge import merge

    report = merge(**given(options))
    say(*report.notes, *(f"Skipped {reason}" for reason in report.skipped))
    say(f"Read {report.read} episodes: wrote {report.written} to {options.output}, skipped {len(report.skipped)}.")


def _fill(text: str) -> tuple[str, object]:
    return key_and_value(text) if "=" in text else (text, None)
