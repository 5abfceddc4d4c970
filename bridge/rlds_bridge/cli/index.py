"""Check datasets and build their indexes ahead of training."""

import argparse
import os

from rlds_bridge.cli.arguments import add_leniency_arguments, add_recipe_argument, find_recipe
from rlds_bridge.cli.output import say
from rlds_bridge.formats.exclusions import read_exclusions
from rlds_bridge.formats.registry import open_all
from rlds_bridge.index.build import load_index, publish_index
from rlds_bridge.index.layout import EMPTY, REJECTED
from rlds_bridge.recipes.catalogue import VARIANTS, resolve_alias
from rlds_bridge.recipes.infer import default_recipe
from rlds_bridge.recipes.mixes import weights_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a dataset, or with --mix their parent folder")
    parser.add_argument("--mix", help="index every dataset of this mix under PATH")
    add_recipe_argument(parser)
    parser.add_argument("--variant", choices=VARIANTS, default="octo", help="whose mixes and recipes (default: octo)")
    add_leniency_arguments(parser)
    parser.add_argument("--ray", metavar="ADDRESS", help="read the shards on this Ray cluster")
    parser.add_argument(
        "--publish", action="store_true", help="copy the index beside the data, or to $RLDS_BRIDGE_INDEXES"
    )
    parser.add_argument("--rebuild", action="store_true", help="build again even if nothing seems changed")


def run(options: argparse.Namespace) -> None:
    paths = options.paths
    if options.mix:
        names = weights_of(options.mix, options.variant)
        paths = [resolve_alias(os.path.join(parent, name)) for parent in paths for name in names]
    given = find_recipe(options.recipe) if options.recipe else None
    folders = open_all((path, options.skip_bad) for path in paths)
    for folder, excluded in zip(folders, read_exclusions(options.exclude, folders), strict=True):
        recipe = given or default_recipe(folder, options.variant)
        index = load_index(
            folder, recipe, skip_bad=options.skip_bad, excluded=excluded, rebuild=options.rebuild, ray=options.ray
        )
        status = index.episodes["status"]
        left_out = {
            "damaged": len(index.faults),
            "rejected by the recipe": (status == REJECTED).sum(),
            "on the list": len(excluded),
            "empty": (status == EMPTY).sum(),
        }
        notes = "".join(f"; left out {count} {reason}" for reason, count in left_out.items() if count)
        say(f"{folder.name}: {len(index.extremes)} episodes, {len(index.steps)} steps{notes}")
        for fault in index.faults:
            say(f"  skipped {fault}")
        say(f"  index: {index.folder}")
        if options.publish:
            say(f"  published: {publish_index(index, folder, recipe, excluded)}")
