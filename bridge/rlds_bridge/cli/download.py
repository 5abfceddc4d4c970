"""Fetch a public dataset, a mix or a Hub repository into a data_dir. The same command resumes."""

import argparse

from rlds_bridge.cli.output import say
from rlds_bridge.recipes.catalogue import VARIANTS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags, each of which is a keyword of `download`."""
    add = parser.add_argument
    add("name", metavar="NAME", help="a dataset, NAME:VERSION, a mix, or owner/name on the Hub")
    add("destination", metavar="DST", help="the data_dir")
    add("--from", dest="source", metavar="ROOT", help="a mirror or a local copy, which holds the datasets' folders")
    add("--episodes", type=int, metavar="N", help="only the first N of each split")
    add("--resize", type=int, metavar="SIDE", help="store cameras as RGB JPEGs; 256 makes Octo's copy")
    add("--variant", choices=VARIANTS, default="octo", help="whose mixes and recipes (default: octo)")
    add("--no-index", dest="index", action="store_false", help="do not build the index afterwards")
    add("--overwrite", action="store_true", help="replace an earlier download that had other options")
    add("--dry-run", action="store_true", help="print addresses, versions and sizes, and write nothing")
    add("--workers", type=int, metavar="N", help="the cores to resize on (default: all)")
    add("--ray", metavar="ADDRESS", help="run on this Ray cluster, whose nodes must see DST at the same path")


def run(options: argparse.Namespace) -> None:
    """Download, and print the report."""
    from rlds_bridge.jobs.download.run import download

    report = download(**vars(options))
    if options.dry_run:
        say(report.plan)
    say(*report.notes, *(f"{name}: {report.episodes[name]} episodes in {path}" for name, path in report.paths.items()))
