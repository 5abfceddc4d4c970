"""The options that several commands have."""

import argparse
import os
import pkgutil
import re
import sys
from fractions import Fraction
from pathlib import Path
from typing import Any

from rlds_bridge.core.errors import ConfigError, choices
from rlds_bridge.jobs.new_values import Typed
from rlds_bridge.recipes.catalogue import RECIPES, VARIANTS, resolve_alias
from rlds_bridge.recipes.mixes import weights_of
from rlds_bridge.recipes.recipe import Recipe


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the paths, and `--mix` and `--variant`, all of which `source_paths` takes."""
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a dataset, or with --mix their parent folder")
    parser.add_argument("--mix", help="take every dataset of this mix under PATH")
    parser.add_argument("--variant", choices=VARIANTS, default="octo", help="whose mixes and recipes (default: octo)")


def source_paths(options: argparse.Namespace) -> dict[str, float]:
    """The datasets that the user named, each with its weight."""
    if not options.mix:
        return dict.fromkeys(options.paths, 1.0)
    weights = weights_of(options.mix, options.variant)
    paths = {os.path.join(parent, name): weights[name] for parent in options.paths for name in weights}
    return {str(resolve_alias(path)): weight for path, weight in paths.items()}


def add_recipe_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--recipe`, whose value `find_recipe` takes."""
    parser.add_argument("--recipe", help="a built-in recipe's name, or your own as module:NAME")


def add_conversion_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that say which episodes are converted, and what becomes of their values."""
    add = parser.add_argument
    add("--fps", type=_rate, help="such as 30, 3.75 or 30000/1001 (default: the recording's or the recipe's)")
    add_recipe_argument(parser)
    add("--raw", action="store_true", help="keep every key as stored, without the recipe's action and state")
    add("--bgr", action=argparse.BooleanOptionalAction, help="whether to swap red and blue (default: by the recipe)")
    add("--task", help="the task of steps that have no instruction")
    add("--split", help="a TFDS expression such as 'train[:10%%]' (default: all)")
    add("--episodes", type=numbers, metavar="0-9,15", help="positions within the split")
    add("--success-only", action="store_true", help="only episodes whose metadata marks a success")


def add_renaming_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--rename` and `--drop`."""
    add = parser.add_argument
    add("--rename", type=pair, action="append", default=[], metavar="OLD=NEW", help="give a key another name")
    add("--drop", action="append", default=[], metavar="KEY", help="leave a key out")


def add_naming_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--names` and `--robot`."""
    add = parser.add_argument
    add("--names", type=_names, action="append", default=[], metavar="KEY=A,B,C", help="name a vector's dimensions")
    add("--robot", metavar="TYPE", help="the robot's type, such as so101_follower")


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of a command that writes a dataset."""
    add = parser.add_argument
    add_renaming_arguments(parser)
    add("--name", help="of an RLDS result")
    add("--data-file-mb", type=float, metavar="MB", help="the size of a Parquet file or an RLDS shard (default: 100)")
    add("--video-file-mb", type=float, metavar="MB", help="default: 200")
    add("--files-per-chunk", type=int, metavar="N", help="default: 1000")
    add_leniency_arguments(parser)
    add("--overwrite", action="store_true", help="replace a dataset at DST, once the new one is whole")
    add("--workers", type=int, metavar="N", help="default: one per core")


def add_leniency_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that say what happens to bad episodes."""
    parser.add_argument(
        "--exclude",
        action="append",
        metavar="FILE",
        help="leave out the bad episodes of this list from `verify --bad-list`, or of a viewer's marks.json",
    )
    parser.add_argument("--skip-bad", action="store_true", help="leave damaged episodes out, and list them")


def given(options: argparse.Namespace) -> dict[str, Any]:
    """The options that the user gave, as the keywords of `convert`, `link` or `merge`."""
    keywords = {name: value for name, value in vars(options).items() if value is not None}
    dropped = dict.fromkeys(keywords.pop("drop"))  # a key that is renamed to None is left out
    keywords["rename"] = dict(options.rename) | dropped
    keywords.update({name: dict(keywords[name]) for name in ("names", "fill") if name in keywords})
    if "recipe" in keywords:
        keywords["recipe"] = find_recipe(options.recipe)
    return keywords


def find_recipe(name: str) -> Recipe:
    """The built-in recipe of that name, or for `module:NAME` the user's own, imported from the current folder."""
    if ":" not in name:
        if name not in RECIPES:
            raise ConfigError(f"There is no built-in recipe {name!r}. {choices(name, RECIPES)}")
        return RECIPES[name]
    sys.path.insert(0, str(Path.cwd()))
    try:
        recipe = pkgutil.resolve_name(name.replace(".py:", ":"))
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"{name} cannot be imported from {Path.cwd()} ({error}). Expected module:NAME.") from None
    if not isinstance(recipe, Recipe):
        raise ConfigError(f"{name} is a {type(recipe).__name__}; expected a Recipe.")
    return recipe


def _rate(text: str) -> float:
    try:
        return float(Fraction(text))
    except (ValueError, ZeroDivisionError):
        raise argparse.ArgumentTypeError(f"expected a number such as 30, 3.75 or 30000/1001; found {text!r}") from None


def key_and_value(text: str) -> tuple[str, Typed]:
    """The argument type of KEY=VALUE, whose value may be empty."""
    key, is_pair, value = text.partition("=")
    if not (key.strip() and is_pair):
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE; found {text!r}")
    return key.strip(), Typed(value)


def words(text: str) -> list[str]:
    """The argument type of a list with commas."""
    return [word.strip() for word in text.split(",")]


def _names(text: str) -> tuple[str, list[str]]:
    key, names = pair(text)
    return key, words(names)


def pair(text: str) -> tuple[str, str]:
    """The argument type of two texts around "="."""
    old, _, new = text.partition("=")
    if not (old.strip() and new.strip()):
        raise argparse.ArgumentTypeError(f"expected something on each side of =; found {text!r}")
    return old.strip(), new.strip()


def numbers(text: str) -> list[int]:
    """The argument type of a list of episodes, such as `0-9,15`."""
    found: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,8})(?:\s*-\s*(\d{1,8}))?\s*", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not span:
            raise argparse.ArgumentTypeError(f"expected numbers and rising ranges such as 0-9,15; found {part!r}")
        found += span
    return found
