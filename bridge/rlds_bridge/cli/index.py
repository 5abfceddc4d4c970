"""Check datasets and build their indexes ahead of training."""

import argparse

import numpy as np

from rlds_bridge.cli.arguments import (
    add_leniency_arguments,
    add_recipe_argument,
    add_source_arguments,
    find_recipe,
    source_paths,
)
from rlds_bridge.cli.output import say
from rlds_bridge.formats.exclusions import read_exclusions
from rlds_bridge.formats.policy import BadDataPolicy
from rlds_bridge.formats.registry import open_all
from rlds_bridge.index.build import load_index
from rlds_bridge.index.columns import recipe_columns
from rlds_bridge.index.layout import REASONS
from rlds_bridge.index.published import publish
from rlds_bridge.index.table import Index
from rlds_bridge.recipes.catalogue import in_variant
from rlds_bridge.recipes.infer import default_recipe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser)
    add_recipe_argument(parser)
    add_leniency_arguments(parser)
    parser.add_argument(
        "--extra", action="append", default=[], metavar="KEY", help="also hold this key, for Pipeline(extras=)"
    )
    parser.add_argument("--ray", metavar="ADDRESS", help="read the shards on this Ray cluster")
    parser.add_argument(
        "--publish", action="store_true", help="copy the index beside the data, or to $RLDS_BRIDGE_INDEXES"
    )
    parser.add_argument("--rebuild", action="store_true", help="build again even if nothing seems changed")


def run(options: argparse.Namespace) -> None:
    recipe = in_variant(find_recipe(options.recipe), options.variant) if options.recipe else None
    readers = open_all((path, options.skip_bad) for path in source_paths(options))
    for reader, excluded in zip(readers, read_exclusions(options.exclude, readers), strict=True):
        columns = recipe_columns(reader, recipe or default_recipe(reader, options.variant), options.extra)
        policy = BadDataPolicy(options.skip_bad, excluded)
        index = load_index(reader, columns, policy, rebuild=options.rebuild, ray=options.ray)
        say(f"{reader.name}: {_summary(index)}")
        say(*(f"  skipped {fault}" for fault in index.faults))
        say(f"  index: {index.folder}")
        if options.publish:
            say(f"  published: {publish(index, reader, columns, policy)}")


def _summary(index: Index) -> str:
    statistics = index.statistics["accepted"]
    counts = {reason: np.count_nonzero(index.episodes["cause"] == cause) for cause, reason in REASONS.items()}
    left_out = "".join(f"; left out {count} {reason}" for reason, count in counts.items() if count)
    return f"{statistics.num_trajectories} episodes, {statistics.num_transitions} steps{left_out}"
