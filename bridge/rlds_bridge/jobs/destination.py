"""What a job may replace at its destination: only what an earlier job wrote there, and nobody has changed since."""

from pathlib import Path

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.formats import registry
from rlds_bridge.formats.own_files import unchanged_files
from rlds_bridge.formats.provenance import PROVENANCE
from rlds_bridge.storage.files import children, read_json
from rlds_bridge.storage.trees import files_under
from rlds_bridge.storage.writer_lock import unsaved_journals

LINK_FILES = "link_files"
"""The key, in a link's provenance, of all the files that it is made of."""
_ELSEWHERE = "so it is never replaced. Choose another folder."


def is_vacant(path: Path) -> bool:
    """Whether nothing is at `path`, or a folder with no more than a new disk or repository has."""
    if not path.exists():
        return True
    return path.is_dir() and not unsaved_journals(path) and all(child.name == "lost+found" for child in children(path))


def replaceable_files(destination: Path, family: str, *, is_link: bool) -> set[str]:
    """The files of the dataset that an earlier job left. Raises if any of its data could not be made again."""
    if is_link:
        return _files_of_link(destination)
    marker = destination / registry.FORMATS[family].marker
    if journals := unsaved_journals(destination):
        raise ConfigError(f"{destination} holds a recording, with an episode in {journals[0]}, {_ELSEWHERE}")
    if not marker.exists():
        found = [f" It holds {child.name}." for child in children(destination)[:1]]
        title = registry.encoder_of(family).title
        raise ConfigError(f"{destination} exists and is not {title}, {_ELSEWHERE}{''.join(found)}")
    if not (destination / PROVENANCE).exists():
        raise ConfigError(
            f"{destination} holds a recording, or another dataset that may be the only copy: "
            f"{marker} was not written by `convert`, `merge` or `edit --output`, {_ELSEWHERE}"
        )
    names = _dataset_files(destination, marker)
    own = unchanged_files(destination, names)
    if others := [name for name in names if name not in own]:
        raise ConfigError(
            f"{destination / others[0]} was recorded or changed after rlds-bridge wrote {destination}, {_ELSEWHERE}"
        )
    return own


def _dataset_files(destination: Path, marker: Path) -> list[str]:
    """The files that the dataset is read from, with its metadata last."""
    try:
        reader = registry.open_reader(destination)
    except DataError:  # a damaged result is just what one overwrites
        return [marker.relative_to(destination).as_posix()]
    return sorted(reader.file_names(), key=lambda name: name.endswith(".json"))


def _files_of_link(destination: Path) -> set[str]:
    provenance = destination / PROVENANCE
    own = read_json(provenance).get(LINK_FILES) if provenance.is_file() else None
    if not isinstance(own, list):
        raise ConfigError(f"{destination} exists and is not a link, {_ELSEWHERE}")
    present = {name for name in files_under(destination) if not name.startswith(".rlds-")}
    if others := sorted(present.difference(own)):
        raise ConfigError(
            f"{destination} holds {others[0]}, which is no part of the link, so it is not replaced. "
            "Move what you have added, or choose another folder."
        )
    return present
