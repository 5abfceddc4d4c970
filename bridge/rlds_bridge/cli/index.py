"""Check datasets and build their indexes ahead of training."""

import argparse
import os

from rlds_bridge.cli.arguments import add_recipe_argument, find_recipe
from rlds_bridge.datasets import open_folders
from rlds_bridge.index.build import load_index
from rlds_bridge.index.layout import EMPTY, REJECTED
from rlds_bridge.oxe.infer import default_recipe
from rlds_bridge.oxe.mixes import MIXES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a dataset, or with --mix their parent folder")
    parser.add_argument("--mix", choices=list(MIXES), help="index every dataset of this mix under PATH")
    add_recipe_argument(parser)
    parser.add_argument("--skip-bad", action="store_true", help="leave damaged episodes out, and list them")
    parser.add_argument("--rebuild", action="store_true", help="build again even if nothing seems changed")


def run(options: argparse.Namespace) -> None:
    paths = options.paths
    if options.mix:
        paths = [os.path.join(parent, name) for parent in paths for name in MIXES[options.mix]]
    recipe = find_recipe(options.recipe) if options.recipe else None
    for folder in open_folders((path, options.skip_bad) for path in paths):
        index = load_index(folder, recipe or default_recipe(folder), skip_bad=options.skip_bad, rebuild=options.rebuild)
        status = index.episodes["status"]
        left_out = {
            "damaged": len(index.faults),
            "rejected by the recipe": (status == REJECTED).sum(),
            "empty": (status == EMPTY).sum(),
        }
        notes = "".join(f"; left out {count} {reason}" for reason, count in left_out.items() if count)
        print(f"{folder.name}: {len(index.extremes)} episodes, {len(index.steps)} steps{notes}")
        for fault in index.faults:
            print(f"  skipped {fault}")
        print(f"  index: {index.folder}")
