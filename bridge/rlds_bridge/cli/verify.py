"""Read everything, and report damage and what spoils training. Exits with 1 on an error."""

import argparse
import json
import warnings

from rlds_bridge.cli.output import say
from rlds_bridge.core.errors import choices
from rlds_bridge.formats.bad_list import read_entries, write_bad_list
from rlds_bridge.review.checks import ERRORS, WARNINGS
from rlds_bridge.review.verification import VerificationReport, open_datasets, verify
from rlds_bridge.storage.files import local_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="a dataset, or a folder of them")
    add("--strict", action="store_true", help=f"count warnings as errors: {', '.join(WARNINGS)}")
    add("--ignore", type=_kind, action="append", default=[], metavar="KIND", help="leave these findings out")
    add("--bad-list", metavar="FILE", help="list the episodes with errors here, for --exclude and Source(exclude=)")
    add("--json", action="store_true", help="print JSON")


def run(options: argparse.Namespace) -> int:
    if options.bad_list and local_path(options.bad_list).exists():
        read_entries(local_path(options.bad_list))  # a file that is no such list is refused before the work
    reports = [VerificationReport(reader, options.strict) for reader in open_datasets(options.paths)]
    warnings.simplefilter("ignore")  # what reading warns of is a finding here
    for report in reports:
        for finding in verify(report.reader):
            if finding.kind in options.ignore:
                continue
            report.findings.append(finding)
            if not options.json:
                say(f"{report.severity(finding)}: {finding}")
        if not options.json:
            say(report.summary())
    if options.json:
        say(json.dumps({"datasets": [report.to_json() for report in reports]}, indent=2))
    if options.bad_list:
        write_bad_list(local_path(options.bad_list), {report.reader: report.bad_episodes for report in reports})
    return 1 if any(report.errors for report in reports) else 0


def _kind(text: str) -> str:
    kinds = (*ERRORS, *WARNINGS)
    if text not in kinds:
        raise argparse.ArgumentTypeError(f"{text!r} is not known. {choices(text, kinds)}")
    return text
