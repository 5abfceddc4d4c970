"""The common vocabulary, in which episodes pass from one format to another.

It is RLDS's: `observation/...`, `action`, `reward`, `language_instruction` and so on. Each format translates only
between it and its own names, so no format needs to know another.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.tree import flatten
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.formats.renaming import Renames

FLAGS = ("is_first", "is_last", "is_terminal")

# The keys that standardising adds to the steps. No stored key is named like them.
TASK = "<task>"
ACTION = "<action>"
STATE = "<state>"
DONE = "<last row>"
TERMINATED = "<is_terminal>"


def success_key(metadata_paths: Iterable[str]) -> str | None:
    """Of the paths in an episode's metadata, the one that says whether it is a success."""
    return next((path for path in metadata_paths if path.rpartition("/")[2] in ("success", "is_success")), None)


class Origin(NamedTuple):
    """What a dataset's keys were called in the format that it first came from, so that it can go back as it was."""

    features: Mapping[str, Mapping[str, Any]]
    """By path in the steps, the `name` of the feature and the `names` of its dimensions."""
    task: str | None
    """The path of each step's task."""
    tasks: Sequence[str]
    """All tasks, in the order of their numbers."""

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Origin":
        return cls(content.get("features", {}), content.get("task"), content.get("tasks", []))

    def moved(self, paths: Mapping[str, str]) -> "Origin":
        """The same for keys that move to these new paths. Those that `paths` lacks are dropped."""
        features = {paths[path]: about for path, about in self.features.items() if path in paths}
        return Origin(features, paths.get(str(self.task)), self.tasks)


@dataclass(frozen=True)
class Translation:
    """How one dataset's steps read in the common vocabulary."""

    stored_paths: Mapping[str, str]
    """By the format's own name for each key, its path in the steps that the reader gives."""
    common_paths: Mapping[str, str]
    """By the same names, the path in the common vocabulary."""
    task: str | None = None
    """The stored path of each step's task, in a format that has a fixed one."""
    terminal: str | None = None
    """The stored path whose last value tells whether the episode terminated, in a format without `FLAGS`."""
    reserved: Collection[str] = ()
    """Common paths that no stored key may take, since their values are worked out."""
    origin: Origin | None = None
    """By stored path."""

    @classmethod
    def identity(cls, reader: DatasetReader, origin: Origin | None = None) -> "Translation":
        """The translation that changes no name."""
        paths = {path: path for path in flatten(reader.schema.steps)}
        return cls(paths, paths, origin=origin)


@dataclass(frozen=True)
class Standardization:
    """Steps that went through a recipe. They have `TASK` and `DONE`, and unless they are raw, `ACTION` and `STATE`.

    No schema describes them, since a recipe's transform can change keys and shapes. The first episode does.
    """

    first: Episode
    cameras: Collection[str]
    """The paths that the recipe names as colour images, however they are stored."""
    depth: Collection[str]
    dimension_names: Mapping[str, tuple[str, ...]]
    """By key, where they are known. Those of `ACTION` and `STATE` always are."""
    redundant: Collection[str]
    """The paths whose every value is in `TASK`, `ACTION` or `STATE`, exactly."""
    task_source: str
    """Where the tasks come from, for people to read."""
    rename: Renames
    """The user's, which the encoder applies once it has named its features."""
