"""From the name that a user asks for to the folders of its datasets."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from rlds_bridge.core.errors import ConfigError, did_you_mean, listing
from rlds_bridge.formats import registry
from rlds_bridge.formats.provenance import named_folder
from rlds_bridge.recipes.catalogue import RECIPES, Variant, folder_names, publication_of
from rlds_bridge.recipes.mixes import MIXES, OPENVLA_MIXES, weights_of
from rlds_bridge.recipes.publications import Publication
from rlds_bridge.storage.files import Location, location

_NAME = re.compile(r"(\w[\w.-]*)(?::(\d+\.\d+\.\d+))?")
_REPOSITORY = re.compile(r"(?:hf://datasets/)?(\w[\w.-]*/\w[\w.-]*)(@[\w.-]+)?")


@dataclass(frozen=True)
class Wanted:
    """A dataset that was asked for by its name, and perhaps its version."""

    name: str
    version: str | None = None

    @property
    def publication(self) -> Publication | None:
        return publication_of(self.name)


@dataclass(frozen=True)
class Origin:
    """A dataset that was found."""

    name: str
    """Its path within the `data_dir`."""
    folder: Location
    note: str | None = None


def is_repository(name: str) -> bool:
    return bool(_REPOSITORY.fullmatch(name))


def wanted_datasets(name: str, variant: Variant, has_mirror: bool) -> list[Wanted]:
    """The members of a mix, or the one dataset of that name. Without a mirror, all must have a public address."""
    match = _NAME.fullmatch(name)
    if not match:
        raise ConfigError(
            f"Expected a dataset, NAME:VERSION, a mix, or a Hub repository as owner/name; found {name!r}. "
            "For a page on the Hub, give its owner/name. "
            "For another folder or URL, give its last part as the name, and the rest as --from."
        )
    mixes = [*MIXES, *OPENVLA_MIXES]
    if name in mixes:
        wanted = [Wanted(member) for member in weights_of(name, variant)]
    elif match[1] in RECIPES or has_mirror:
        wanted = [Wanted(match[1], match[2])]
    else:
        longer = [known for known in [*RECIPES, *mixes] if known.startswith(name)]
        hint = listing(longer) if longer else did_you_mean(name, [*RECIPES, *mixes]) or "docs/catalogue.md lists them."
        raise ConfigError(f"The catalogue has no dataset or mix {name!r}. {hint} For any other dataset, pass --from.")
    if not has_mirror and (unknown := [own.name for own in wanted if own.publication is None]):
        others = " Download the mix's other datasets by their names." if len(wanted) > len(unknown) else ""
        raise ConfigError(f"No public address is known for {', '.join(unknown)}. Pass --from with a copy.{others}")
    return wanted


def find_dataset(wanted: Wanted, mirror: Location | None) -> Origin:
    """A dataset's folder, at its public address or in a mirror."""
    publication = wanted.publication
    version = wanted.version or (publication.version if publication else None)
    if mirror is None:
        assert publication is not None
        folders = [_open_to_all(publication.root) / publication.folder]
    else:
        # Some names that share a recipe stand for other files, as `droid_100` and the two Bridges do.
        names = [name for name in folder_names(wanted.name) if publication_of(name) in (publication, None)]
        names += [publication.folder] if publication else []
        folders = [mirror / name for name in dict.fromkeys(names)]
    for folder in folders:
        if version and registry.is_dataset(folder / version):
            return Origin(wanted.name, folder / version)
    for folder in folders if mirror and not wanted.version else ():
        if registry.is_dataset(folder):
            note = f"{folder} has no folder {version}, which is the catalogue's version, so what it has is taken."
            return Origin(wanted.name, folder, note if version else None)
    tried = ", ".join(str(folder / version if version else folder) for folder in folders)
    advice = "--from is the folder that holds the datasets' folders." if mirror else "Pass --from with a copy."
    raise ConfigError(f"There is no dataset at {tried}. {advice}")


def find_repository(name: str, mirror: Location | None) -> list[Origin]:
    """The dataset that a Hub repository is, or those that it holds."""
    match = _REPOSITORY.fullmatch(name)
    assert match is not None
    if mirror and match[2]:
        raise ConfigError(f"A copy under --from has no revisions. Leave {match[2]} out.")
    root = mirror / match[1] if mirror else location(f"hf://datasets/{match[1]}{match[2] or ''}")
    if registry.is_dataset(root):
        return [Origin(match[1], root)]
    if found := registry.datasets_under(root):
        return [Origin(str(folder).removeprefix(f"{root}/"), folder) for folder in found]
    raise ConfigError(f"{root} is no RLDS or LeRobot dataset, and holds none. Check its name.")


def destination_of(data_dir: Path, name: str, source: Location, version: str | None) -> Path:
    """Where a dataset goes. With a `version`, which only TFDS's datasets have, that is where TFDS looks for it."""
    if version is None:
        return data_dir / name
    folder = data_dir / name.rpartition("/")[2]
    if (folder / registry.FORMATS["rlds"].marker).exists():
        return folder  # someone's copy that has no version folder, and that a version beside it would not complete
    return folder / (version if named_folder(source) == source else source.name)


def _open_to_all(root: str) -> Location:
    """A public bucket by its web address, which needs no client of Google's, and so never looks for credentials."""
    if not root.startswith("gs://"):
        return location(root)
    host = os.environ.get("STORAGE_EMULATOR_HOST") or "https://storage.googleapis.com"
    return location(f"{host if '://' in host else f'http://{host}'}/{root.removeprefix('gs://')}")
