"""The `--recipe` option."""

import argparse
import pkgutil
import sys
from pathlib import Path

from rlds_bridge.errors import ConfigError, choices, require
from rlds_bridge.oxe.catalogue import RECIPES
from rlds_bridge.oxe.recipe import Recipe


def add_recipe_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--recipe", help="a built-in recipe's name, or your own as module:NAME")


def find_recipe(name: str) -> Recipe:
    if ":" not in name:
        require(name in RECIPES, f"There is no built-in recipe {name!r}. {choices(name, RECIPES)}")
        return RECIPES[name]
    sys.path.insert(0, str(Path.cwd()))
    try:
        recipe = pkgutil.resolve_name(name.replace(".py:", ":"))
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"{name} cannot be imported from {Path.cwd()} ({error}). Expected module:NAME.") from None
    require(isinstance(recipe, Recipe), f"{name} is a {type(recipe).__name__}; expected a Recipe.")
    return recipe
