"""Convert an RLDS dataset to LeRobot. After an interruption, the same command resumes."""

import argparse
import re
from fractions import Fraction

from rlds_bridge.cli.recipes import add_recipe_argument, find_recipe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SRC")
    add("destination", metavar="DST")
    add("--format", choices=["lerobot-v3.0", "lerobot-v2.1"], help="default: lerobot-v3.0")
    add("--fps", type=_rate, help="such as 30, 3.75 or 30000/1001 (default: the recording's or the recipe's)")
    add_recipe_argument(parser)
    add("--raw", action="store_true", help="keep every key as stored, without the recipe's action and state")
    add("--rename", type=_pair, action="append", default=[], metavar="OLD=NEW", help="OLD is a key or a feature")
    add("--drop", action="append", default=[], metavar="NAME", help="leave a key or a feature out")
    add("--task", help="the task of steps that have no instruction")
    add("--split", help="a TFDS expression such as 'train[:10%%]' (default: all)")
    add("--episodes", type=_numbers, metavar="0-9,15", help="positions within the split")
    add("--success-only", action="store_true", help="only episodes whose metadata marks a success")
    add("--cameras", choices=["av1", "h264", "images"], help="how colour images are stored (default: av1)")
    add("--data-file-mb", type=float, metavar="MB", help="default: 100")
    add("--video-file-mb", type=float, metavar="MB", help="default: 200")
    add("--files-per-chunk", type=int, metavar="N", help="default: 1000")
    add("--skip-bad", action="store_true", help="leave damaged episodes out, and list them")
    add("--overwrite", action="store_true", help="replace a LeRobot dataset at DST, once the new one is whole")
    add("--dry-run", action="store_true", help="print the mapping and write nothing")
    add("--workers", type=int, metavar="N", help="default: one per core")
    add("--ray", metavar="ADDRESS", help="run on this Ray cluster, whose nodes must see SRC at the same path")


def run(options: argparse.Namespace) -> None:
    from rlds_bridge.conversion.run import convert

    given = {name: value for name, value in vars(options).items() if value is not None and name != "run"}
    given["rename"] = {**dict(options.rename), **dict.fromkeys(given.pop("drop"))}
    given["recipe"] = find_recipe(options.recipe) if options.recipe else None
    report = convert(**given)
    if options.dry_run:
        print(report.mapping)
        return
    for line in (*report.notes, *(f"Skipped {reason}" for reason in report.skipped)):
        print(line)
    print(
        f"Read {report.read} episodes: wrote {report.written} ({report.frames} frames) to {options.destination}, "
        f"skipped {len(report.skipped)}."
    )


def _rate(text: str) -> float:
    try:
        return float(Fraction(text))
    except (ValueError, ZeroDivisionError):
        raise argparse.ArgumentTypeError(f"expected a number such as 30, 3.75 or 30000/1001; found {text!r}") from None


def _pair(text: str) -> tuple[str, str]:
    old, _, new = text.partition("=")
    if not (old.strip() and new.strip()):
        raise argparse.ArgumentTypeError(f"expected OLD=NEW; found {text!r}")
    return old.strip(), new.strip()


def _numbers(text: str) -> list[int]:
    numbers: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,8})(?:\s*-\s*(\d{1,8}))?\s*", part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise argparse.ArgumentTypeError(f"expected numbers and rising ranges such as 0-9,15; found {part!r}")
        numbers += range(int(match[1]), int(match[2] or match[1]) + 1)
    return numbers
