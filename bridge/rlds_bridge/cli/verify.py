"""Read everything, and report damage and what spoils training. Exits with 1 on an error."""

import argparse
import json
import warnings

from rlds_bridge.cli.output import say
from rlds_bridge.formats.exclusions import write_exclusions
from rlds_bridge.formats.registry import datasets_under, is_dataset, open_reader
from rlds_bridge.review.checks import ERRORS, WARNINGS
from rlds_bridge.review.verification import verify
from rlds_bridge.storage.files import local_path, location


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="a dataset, or a folder of them")
    add("--strict", action="store_true", help=f"count warnings as errors: {', '.join(WARNINGS)}")
    add(
        "--ignore",
        action="append",
        default=[],
        choices=[*ERRORS, *WARNINGS],
        metavar="KIND",
        help="leave these findings out",
    )
    add("--bad-list", metavar="FILE", help="write the episodes with errors here, for --exclude and Source(exclude=)")
    add("--json", action="store_true", help="print JSON")


def run(options: argparse.Namespace) -> int:
    given = list(map(location, options.paths))
    paths = [found for path in given for found in ([] if is_dataset(path) else datasets_under(path)) or [path]]
    bad = {open_reader(path): set[int]() for path in paths}
    reports = []
    warnings.simplefilter("ignore")  # what reading warns of is a finding here
    for folder, numbers in bad.items():
        findings = []
        for finding in (finding for finding in verify(folder) if finding.kind not in options.ignore):
            severity = "error" if options.strict or finding.kind in ERRORS else "warning"
            findings.append({"severity": severity, **finding._asdict()})
            if severity == "error" and finding.episode is not None and finding.kind != "metadata":
                numbers.add(folder.spans[str(finding.split)][finding.episode])
            if not options.json:
                say(f"{severity}: {finding}")
        errors = sum(finding["severity"] == "error" for finding in findings)
        total = folder.episode_count
        reports.append({"path": str(folder.path), "episodes": total, "errors": errors, "findings": findings})
        if not options.json:
            counts = f"{errors} errors, {len(findings) - errors} warnings"
            say(f"{folder.path}: {total} episodes, {len(numbers)} bad; {counts}.")
    if options.json:
        say(json.dumps({"datasets": reports}, indent=2))
    if options.bad_list:
        write_exclusions(local_path(options.bad_list), bad)
    return int(any(report["errors"] for report in reports))
