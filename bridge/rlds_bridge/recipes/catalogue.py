"""Every built-in recipe, and which one a folder gets."""

import warnings
from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal, TypeAlias

from rlds_bridge.core.schema import ImageSpec
from rlds_bridge.core.tree import flatten
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.formats.registry import is_dataset
from rlds_bridge.recipes.entry import CatalogEntry
from rlds_bridge.recipes.magic_soup import SOUP
from rlds_bridge.recipes.octo_extra import OTHERS
from rlds_bridge.recipes.openvla import ADDED
from rlds_bridge.recipes.recipe import Recipe
from rlds_bridge.storage.files import Location, PathLike, location

Variant: TypeAlias = Literal["octo", "openvla"]
VARIANTS = ("octo", "openvla")
ENTRIES: Mapping[str, CatalogEntry] = {**SOUP, **OTHERS, **ADDED}
_BY_ANY_NAME = {name: entry for own, entry in ENTRIES.items() for name in (own, *entry.aliases)}
RECIPES: Mapping[str, Recipe] = MappingProxyType(_BY_ANY_NAME)

_BRIDGES = ("bridge_dataset", "bridge_orig", "bridge", "bridge_oxe")
_PREPARED = ImageSpec((256, 256, 3), "uint8", "jpeg")  # what Octo's download script makes of every camera


def built_in(folder: DatasetReader, variant: Variant = "octo") -> CatalogEntry | None:
    """By the dataset's name, unless we wrote it. Bridge has two schemas under its names, so there that decides."""
    if (name := folder.catalogue_name) is None or name not in _BY_ANY_NAME:
        return None
    if name in _BRIDGES:
        is_older = isinstance(folder.schema.steps.get("action"), Mapping)
        name = "bridge" if is_older else name if name == "bridge_orig" else "bridge_dataset"
    return _BY_ANY_NAME[name].for_openvla() if variant == "openvla" else _BY_ANY_NAME[name]


def stored_rate(folder: DatasetReader) -> float | None:
    """Steps per second, before any recipe's transform."""
    entry = built_in(folder)
    return folder.rate or (entry.stored_rate or entry.rate if entry else None)


def resolve_alias(path: PathLike) -> Location:
    """`path`, or if that is absent, the folder beside it that has another of the dataset's names."""
    given = location(path)
    if given.name not in _BY_ANY_NAME or is_dataset(given):
        return given
    entry = _BY_ANY_NAME[given.name]
    same = [name for name, other in _BY_ANY_NAME.items() if other is entry and entry.aliases]
    for name in [*same, *(_BRIDGES if given.name in _BRIDGES else ())]:
        if is_dataset(found := given.parent / name):
            warnings.warn(f"{given} is absent, so {found} is read in its place.", stacklevel=2)
            return found
    return given


def bgr_keys(folder: DatasetReader, recipe: Recipe, asked: bool | None) -> frozenset[str]:
    """The cameras whose red and blue are to be swapped."""
    if asked is not None:
        return frozenset((recipe.bgr or recipe.cameras.values()) if asked else ())
    specs = flatten(folder.schema.steps)
    return frozenset(key for key in recipe.bgr if specs.get(key) != _PREPARED)
