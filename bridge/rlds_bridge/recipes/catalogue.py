"""Every built-in recipe, and which one a dataset gets.

An entry gives Octo's values, and so leaves out an instruction that Octo finds uninformative. For a dataset that Octo
lacks it gives OpenVLA's, but for the padding of the state. `CatalogEntry.for_openvla` gives OpenVLA's throughout.
"""

from collections.abc import Mapping
from dataclasses import fields, replace
from types import MappingProxyType
from typing import Literal, TypeAlias

from rlds_bridge.core.schema import ImageSpec
from rlds_bridge.core.text import warn
from rlds_bridge.core.tree import flatten
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.formats.registry import is_dataset
from rlds_bridge.recipes.datasets_a_to_c import A_TO_C
from rlds_bridge.recipes.datasets_d_to_r import D_TO_R
from rlds_bridge.recipes.datasets_s_to_z import S_TO_Z
from rlds_bridge.recipes.entry import CatalogEntry
from rlds_bridge.recipes.recipe import Recipe
from rlds_bridge.storage.files import Location, PathLike, location

Variant: TypeAlias = Literal["octo", "openvla"]
VARIANTS = ("octo", "openvla")
ENTRIES: Mapping[str, CatalogEntry] = {
    name: replace(entry, name=name) for name, entry in {**A_TO_C, **D_TO_R, **S_TO_Z}.items()
}
_BY_ANY_NAME = {name: entry for entry in ENTRIES.values() for name in (entry.name, *entry.aliases)}
RECIPES: Mapping[str, Recipe] = MappingProxyType(_BY_ANY_NAME)
"""The built-in recipes, by the names of their datasets."""

_BRIDGE_NAMES = ("bridge_dataset", "bridge_orig", "bridge", "bridge_oxe")
_PREPARED = ImageSpec((256, 256, 3), "uint8", "jpeg")  # what Octo's download script makes of every camera


def built_in(reader: DatasetReader, variant: Variant = "octo") -> CatalogEntry | None:
    """The catalogue's entry for a dataset, found by the dataset's name. None if there is none."""
    name = reader.catalogue_name
    if name is None or name not in _BY_ANY_NAME:
        return None
    if name in _BRIDGE_NAMES:  # two schemas go by these names
        if isinstance(reader.schema.steps.get("action"), Mapping):
            name = "bridge"
        elif name != "bridge_orig":
            name = "bridge_dataset"
    entry = _BY_ANY_NAME[name]
    return entry.for_openvla() if variant == "openvla" else entry


def in_variant(recipe: Recipe, variant: Variant) -> Recipe:
    """A catalogue's recipe in the form that `variant` asks for. Any other recipe is returned as it is.

    Fields that differ from the catalogue's are the user's choice, and stay.
    """
    if variant != "openvla" or not isinstance(recipe, CatalogEntry):
        return recipe
    original = ENTRIES[recipe.name]
    wanted = original.for_openvla()
    names = [field.name for field in fields(Recipe)]
    untouched = [name for name in names if getattr(recipe, name) == getattr(original, name) != getattr(wanted, name)]
    return replace(recipe, **{name: getattr(wanted, name) for name in untouched})


def stored_rate(reader: DatasetReader) -> float | None:
    """A dataset's steps per second, before any recipe's transform. None if unknown."""
    entry = built_in(reader)
    if entry is None:
        return reader.rate
    return reader.rate or entry.stored_rate or entry.rate


def resolve_alias(path: PathLike) -> Location:
    """`path`, or if that is absent, the folder beside it that has another of the dataset's names."""
    given = location(path)
    if given.name not in _BY_ANY_NAME or is_dataset(given):
        return given
    entry = _BY_ANY_NAME[given.name]
    names = [entry.name, *entry.aliases]
    if given.name in _BRIDGE_NAMES:
        names += _BRIDGE_NAMES
    for name in names:
        other = given.parent / name
        if name != given.name and is_dataset(other):
            warn(f"{given} is absent, so {other} is read in its place.", stacklevel=2)
            return other
    return given


def bgr_keys(reader: DatasetReader, recipe: Recipe, asked: bool | None) -> frozenset[str]:
    """The cameras whose red and blue are to be swapped. `asked` is the user's `bgr=`; None leaves it to the recipe."""
    if asked is None:
        specs = flatten(reader.schema.steps)
        return frozenset(key for key in recipe.bgr if specs.get(key) != _PREPARED)
    return frozenset(recipe.bgr or recipe.cameras.values()) if asked else frozenset()
