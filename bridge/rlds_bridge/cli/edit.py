"""Delete, relabel, trim, split or resize episodes, in place or into a copy. An edit in place can be undone."""

import argparse
import re
import shlex
from pathlib import Path
from typing import Any

from rlds_bridge.cli.arguments import add_naming_arguments, add_renaming_arguments, key_and_value, pair
from rlds_bridge.cli.output import say
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.formats.history import revisions
from rlds_bridge.formats.registry import find_root
from rlds_bridge.jobs.new_values import Typed

_AS_GIVEN = (
    *("output", "delete", "trim_idle", "validation", "seed", "drop", "robot", "marks"),
    *("undo", "purge", "count_pixels", "skip_bad", "overwrite", "dry_run", "workers"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags, most of which are keywords of `edit`."""
    parser.epilog = "EPISODES are numbered as before the edit, and as `verify` shows them: 1,3 or 0-9 or val:2 or all."
    add = parser.add_argument

    def add_many(flag: str, metavar: Any, help: str, **options: Any) -> None:
        add(flag, action="append", default=[], metavar=metavar, help=help, **options)

    add("path", metavar="PATH")
    add_many("--delete", "EPISODES", "delete these")
    add_many("--task", "EPISODES=TEXT", "set the instruction", type=_task)
    add_many("--success", "EPISODES", "label these as successes")
    add_many("--failure", "EPISODES", "label these as failures")
    add_many("--metadata", ("EPISODES", "KEY=VALUE"), "set a value of the episodes' metadata", nargs=2)
    add_many("--trim", "EPISODES=START:STOP", "keep only these steps, such as 4: or :-10", type=_trim)
    add("--trim-idle", action="store_true", help="cut the ends in which the robot stands still")
    add_many("--move", "EPISODES=SPLIT", "move these to a split, such as val", type=pair)
    add("--validation", type=float, metavar="SHARE", help="move random episodes to val until it has this share")
    add("--seed", type=int, default=0, help="of that draw (default: 0)")
    add_renaming_arguments(parser)
    add_many("--add", "KEY=VALUE", "add a key that has this value at every step", type=key_and_value)
    add_naming_arguments(parser)
    add_many("--resize", "[CAMERA=]SIZE", "such as 224, or 240x320 for a height and a width", type=_size)
    add("--marks", nargs="?", const=True, default=False, metavar="FILE", help="apply the marks of `view --serve`")
    add("--output", "-o", metavar="DST", help="write the result here, and leave PATH as it is")
    add("--overwrite", action="store_true", help="replace an earlier result at DST")
    add("--dry-run", action="store_true", help="print what would change, and write nothing")
    add("--history", action="store_true", help="list the edits that can be undone")
    add("--undo", action="store_true", help="bring back the dataset from before the last edit")
    add("--purge", action="store_true", help="delete, for good, what edits have removed")
    add("--count-pixels", action="store_true", help="in LeRobot, decode all frames for exact camera statistics")
    add("--skip-bad", action="store_true", help="believe the files where the metadata disagrees")
    add("--workers", type=int, metavar="N", help="default: one per core")


def run(options: argparse.Namespace) -> None:
    """Edit, and print the report."""
    from rlds_bridge.jobs.edit.run import edit

    keywords = _keywords(options)
    if options.history and any(keywords.values()):
        raise ConfigError("--history only lists edits. Give it alone.")
    if options.history:
        _print_history(options.path)
        return
    report = edit(options.path, **keywords)
    say(*report.changes, *report.notes)
    if options.dry_run:
        say(f"Nothing was written. The result would have {report.episodes} episodes.")
    elif options.output:
        say(f"Wrote {report.episodes} episodes to {options.output}.")
    elif not report.changes:
        say("There was nothing to change. `rlds-bridge edit --help` lists what can be.")
    else:
        can_undo = not (options.undo or options.purge)
        hint = (
            f" `rlds-bridge edit {shlex.quote(options.path)} --undo` brings the old dataset back." if can_undo else ""
        )
        say(f"{options.path} has {report.episodes} episodes.{hint}")


def _keywords(options: argparse.Namespace) -> dict[str, Any]:
    keywords = {name: getattr(options, name) for name in _AS_GIVEN}
    keywords |= {name: dict(getattr(options, name)) for name in ("task", "trim", "move", "rename", "add", "names")}
    keywords["success"] = dict.fromkeys(options.success, True) | dict.fromkeys(options.failure, False)
    keywords["metadata"] = {}
    for episodes, text in options.metadata:
        key, is_pair, value = text.partition("=")
        if not is_pair:
            raise ConfigError(f"--metadata takes EPISODES and KEY=VALUE; found {text!r}.")
        keywords["metadata"].setdefault(episodes, {})[key.strip()] = Typed(value)
    sizes = dict(options.resize)
    if "" in sizes and len(sizes) > 1:
        raise ConfigError("--resize takes one size for all cameras, or one for each that is named, but not both.")
    keywords["resize"] = sizes.get("", sizes or None)
    return keywords


def _print_history(path: str) -> None:
    root = find_root(path)
    found = revisions(root) if isinstance(root, Path) else []
    for revision in found:
        say(
            f"{revision.time}, with the dataset before it in {revision.folder}:",
            *(f"  {line}" for line in revision.changes),
        )
    say(f"{len(found)} edits can be undone.")


def _task(text: str) -> tuple[str, str]:
    if "=" not in text:
        raise argparse.ArgumentTypeError(f"expected episodes and a text, such as {f'2={text}'!r} or {f'all={text}'!r}")
    return pair(text)


def _trim(text: str) -> tuple[str, tuple[int | None, int | None]]:
    match = re.fullmatch(r"([^=]+)=\s*(-?\d+)?\s*:\s*(-?\d+)?\s*", text)
    if not match:
        raise argparse.ArgumentTypeError(f"expected the steps to keep, such as 3=4: or 3=10:200; found {text!r}")
    start, stop = (None if end is None else int(end) for end in match.groups()[1:])
    return match[1], (start, stop)


def _size(text: str) -> tuple[str, tuple[int, int]]:
    match = re.fullmatch(r"(?:(.+)=)?\s*(\d+)(?:\s*[xX]\s*(\d+))?\s*", text)
    if not match:
        raise argparse.ArgumentTypeError(f"expected such as 224, 240x320 or wrist=128; found {text!r}")
    return (match[1] or "").strip(), (int(match[2]), int(match[3] or match[2]))
