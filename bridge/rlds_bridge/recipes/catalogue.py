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
from rlds_bridge.formats.provenance import (
    PROVENANCE,
    ColourOrder,
    named_folder,
    recorded_colour_order,
    unfinished_download,
)
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.formats.registry import is_dataset
from rlds_bridge.recipes.datasets_a_to_c import A_TO_C
from rlds_bridge.recipes.datasets_d_to_r import D_TO_R
from rlds_bridge.recipes.datasets_s_to_z import S_TO_Z
from rlds_bridge.recipes.entry import CatalogEntry
from rlds_bridge.recipes.publications import PUBLICATIONS, Publication
from rlds_bridge.recipes.recipe import Field, Recipe
from rlds_bridge.storage.files import Location, PathLike, location

Variant: TypeAlias = Literal["octo", "openvla"]
VARIANTS = ("octo", "openvla")
ENTRIES: Mapping[str, CatalogEntry] = {
    name: replace(entry, name=name) for name, entry in {**A_TO_C, **D_TO_R, **S_TO_Z}.items()
}
_BY_ANY_NAME = {name: entry for entry in ENTRIES.values() for name in (entry.name, *entry.aliases)}
RECIPES: Mapping[str, Recipe] = MappingProxyType(_BY_ANY_NAME)
"""The built-in recipes, by the names of their datasets."""

_INNER_NAMES = {inner: _BY_ANY_NAME[name].name for name, own in PUBLICATIONS.items() for inner in own.inner_names}
_BRIDGE_NAMES = ("bridge_dataset", "bridge_orig", "bridge", "bridge_oxe")
_PREPARED = ImageSpec((256, 256, 3), "uint8", "jpeg")  # what Octo's download script makes of every camera


def built_in(reader: DatasetReader, variant: Variant = "octo") -> CatalogEntry | None:
    """The catalogue's entry for a dataset, found by its own name or its folder's. None if there is none.

    It warns if the dataset goes by a name of the catalogue all the same.
    """
    entry = entry_of(reader)
    if entry is None:
        _warn_of_unused_name(reader)
        return None
    return entry.for_openvla() if variant == "openvla" else entry


def entry_of(reader: DatasetReader) -> CatalogEntry | None:
    """`built_in`, in Octo's variant and without a warning."""
    if reader.catalogue_name is None:
        return None
    if reader.catalogue_name in _BY_ANY_NAME:
        return _entry_named(reader.catalogue_name, reader)
    # These names are weaker evidence: anyone's data may lie in a folder that is called "kuka".
    entries = (_entry_named(name, reader) for name in _other_names(reader))
    return next((entry for entry in entries if not _missing_keys(entry, reader)), None)


def publication_of(name: str) -> Publication | None:
    """Where the dataset with this name or alias is published. None if that is not known."""
    if name not in _BY_ANY_NAME:
        return None
    return PUBLICATIONS.get(name) or PUBLICATIONS.get(_BY_ANY_NAME[name].name)


def _other_names(reader: DatasetReader) -> list[str]:
    """The catalogue's names that a dataset's folder, or the name inside a published copy, stands for."""
    names = [named_folder(reader.path).name, reader.name]
    return [_INNER_NAMES.get(name, name) for name in names if name in _BY_ANY_NAME or name in _INNER_NAMES]


def _entry_named(name: str, reader: DatasetReader) -> CatalogEntry:
    if name in _BRIDGE_NAMES:  # two schemas go by these names
        if isinstance(reader.schema.steps.get("action"), Mapping):
            name = "bridge"
        elif name != "bridge_orig":
            name = "bridge_dataset"
    return _BY_ANY_NAME[name]


def _missing_keys(entry: CatalogEntry, reader: DatasetReader) -> list[str]:
    keys = list(entry.cameras.values())
    if entry.transform is None:  # which could make the others
        keys += [part.key for part in (*entry.action, *entry.state) if isinstance(part, Field)]
    return sorted(set(keys) - flatten(reader.schema.steps).keys())


def _warn_of_unused_name(reader: DatasetReader) -> None:
    names = _other_names(reader)
    if not names or reader.is_recording:
        return
    if reader.catalogue_name is not None:
        reason = f"it has no {', '.join(_missing_keys(_entry_named(names[0], reader), reader))}"
    elif (reader.path / PROVENANCE).exists():
        return  # we converted it, and said then what became of its values
    else:
        reason = "that recipe is for the dataset as it was published in RLDS"
    warn(
        f"{reader.path} is named like the catalogue's {names[0]!r}, but {reason}. A recipe is inferred instead, so "
        "its episodes, action and gripper are as stored. Pass recipe= to choose one.",
        stacklevel=4,
    )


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
    entry = entry_of(reader)
    if entry is None:
        return reader.rate
    return reader.rate or entry.stored_rate or entry.rate


def folder_names(name: str) -> list[str]:
    """The names that the folder of a dataset may have, starting with this one."""
    if name not in _BY_ANY_NAME:
        return [name]
    entry = _BY_ANY_NAME[name]
    names = [name, entry.name, *entry.aliases]
    if name in _BRIDGE_NAMES:
        names += _BRIDGE_NAMES
    if publication := publication_of(name):
        names += publication.inner_names
    return list(dict.fromkeys(names))


def resolve_alias(path: PathLike) -> Location:
    """`path`, or if that is absent, the folder beside it that has another of the dataset's names.

    Where the catalogue's version is to be read and not the newest, it is that version's folder.
    """
    given = location(path)
    if publication := publication_of(given.name):
        version = given / publication.version
        if (publication.avoids_newer or str(version) == publication.address) and is_dataset(version):
            return version
    if given.name not in _BY_ANY_NAME or is_dataset(given) or unfinished_download(given):
        return given
    for name in folder_names(given.name)[1:]:
        other = given.parent / name
        if is_dataset(other):
            warn(f"{given} is absent, so {other} is read in its place.", stacklevel=2)
            return other
    return given


def bgr_keys(reader: DatasetReader, recipe: Recipe, asked: bool | None) -> frozenset[str]:
    """The cameras whose red and blue are to be swapped. `asked` is the user's `bgr=`; None leaves it to the recipe."""
    if asked is not None:
        return frozenset(recipe.bgr or recipe.cameras.values()) if asked else frozenset()
    if not recipe.bgr:
        return frozenset()
    order = colour_order(reader, recipe)
    return frozenset(key for key in recipe.bgr if order[key] == "bgr")


def colour_order(reader: DatasetReader, recipe: Recipe | None) -> ColourOrder:
    """How the cameras that were published as BGR are stored here: as we recorded it, or else by their size."""
    specs = flatten(reader.schema.steps)
    keys = recipe.bgr if recipe else ()
    guessed: ColourOrder = {key: "rgb" if specs.get(key) == _PREPARED else "bgr" for key in keys}
    return guessed | recorded_colour_order(reader.path)
