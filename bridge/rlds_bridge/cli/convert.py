"""Convert RLDS to LeRobot, or LeRobot to RLDS. After an interruption, the same command resumes."""

import argparse
from fractions import Fraction

from rlds_bridge.cli.arguments import add_output_arguments, add_recipe_argument, given, numbers
from rlds_bridge.cli.output import say
from rlds_bridge.formats.registry import writable_formats


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags, each of which is a keyword of `convert`."""
    add = parser.add_argument
    add("source", metavar="SRC")
    add("destination", metavar="DST")
    add(
        "--format",
        choices=list(writable_formats()),
        help="default: lerobot-v3.0 from RLDS, and rlds from LeRobot",
    )
    add("--fps", type=_rate, help="such as 30, 3.75 or 30000/1001 (default: the recording's or the recipe's)")
    add_recipe_argument(parser)
    add("--raw", action="store_true", help="keep every key as stored, without the recipe's action and state")
    add("--bgr", action=argparse.BooleanOptionalAction, help="whether to swap red and blue (default: by the recipe)")
    add("--task", help="the task of steps that have no instruction")
    add("--split", help="a TFDS expression such as 'train[:10%%]' (default: all)")
    add("--episodes", type=numbers, metavar="0-9,15", help="positions within the split")
    add("--success-only", action="store_true", help="only episodes whose metadata marks a success")
    add(
        "--cameras",
        choices=["av1", "h264", "images", "jpeg", "png"],
        help="how colour images are stored (default: av1 in LeRobot; in RLDS, jpeg for video and else as they are)",
    )
    add_output_arguments(parser)
    add("--dry-run", action="store_true", help="print the mapping and write nothing")
    add("--ray", metavar="ADDRESS", help="run on this Ray cluster, whose nodes must see SRC at the same path")


def run(options: argparse.Namespace) -> None:
    """Convert, and print the report."""
    from rlds_bridge.jobs.convert import convert

    report = convert(**given(options))
    if options.dry_run:
        say(report.mapping)
        return
    say(*report.notes, *(f"Skipped {reason}" for reason in report.skipped))
    say(
        f"Read {report.read} episodes: wrote {report.written} ({report.frames} frames) to {options.destination}, "
        f"skipped {len(report.skipped)}."
    )


def _rate(text: str) -> float:
    try:
        return float(Fraction(text))
    except (ValueError, ZeroDivisionError):
        raise argparse.ArgumentTypeError(f"expected a number such as 30, 3.75 or 30000/1001; found {text!r}") from None
