"""Convert RLDS to LeRobot, LeRobot to RLDS, or HDF5 to either. After an interruption, the same command resumes."""

import argparse

from rlds_bridge.cli.arguments import add_conversion_arguments, add_naming_arguments, add_output_arguments, given, words
from rlds_bridge.cli.output import say
from rlds_bridge.formats.registry import writable_formats


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags, each of which is a keyword of `convert`."""
    add = parser.add_argument
    add("source", metavar="SRC")
    add("destination", metavar="DST")
    add(
        "--format",
        choices=[*writable_formats(), "oxe"],
        help="default: lerobot-v3.0 from RLDS, and else rlds. oxe is RLDS for Octo's and OpenVLA's own loaders",
    )
    add_conversion_arguments(parser)
    add_naming_arguments(parser)
    add("--action-keys", type=words, metavar="A,B", help="the keys that make up the action, in order")
    add("--state-keys", type=words, metavar="A,B", help="the keys that make up the state, in order")
    add(
        "--cameras",
        choices=["av1", "h264", "images", "jpeg", "png"],
        help="how colour images are stored (default: av1 in LeRobot; in RLDS, jpeg for video and else as they are)",
    )
    add_output_arguments(parser)
    add("--append", action="store_true", help="add only the episodes that an earlier conversion at DST lacks")
    add("--dry-run", action="store_true", help="print the mapping and write nothing")
    add("--ray", metavar="ADDRESS", help="run on this Ray cluster, whose nodes must see SRC at the same path")


def run(options: argparse.Namespace) -> None:
    """Convert, and print the report."""
    from rlds_bridge.jobs.convert import convert

    report = convert(**given(options))
    if options.dry_run:
        say(report.mapping)
        return
    if options.append and not report.read:
        say(f"{options.destination} has every episode already.")
        return
    say(*report.notes, *(f"Skipped {reason}" for reason in report.skipped))
    say(
        f"Read {report.read} episodes: wrote {report.written} ({report.frames} frames) to {options.destination}, "
        f"skipped {len(report.skipped)}."
    )
