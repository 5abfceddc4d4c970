"""What a job is asked to do, and its report of what it did."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rlds_bridge.core.cpus import usable_cores
from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.formats.renaming import Renames
from rlds_bridge.formats.writer import WriteOptions
from rlds_bridge.recipes.recipe import Recipe
from rlds_bridge.storage.files import PathLike


@dataclass(frozen=True)
class Selection:
    """Which episodes of each source are wanted. The fields are arguments of `convert`."""

    split: str = "all"
    episodes: frozenset[int] | None = None
    success_only: bool = False
    keep: Callable[[Episode], bool] | None = None


@dataclass(frozen=True)
class ChangeOptions:
    """What is to become of the episodes. The fields are arguments of `convert`."""

    rename: Renames
    recipe: Recipe | None = None
    raw: bool = False
    bgr: bool | None = None
    task: str = ""
    fps: float | None = None
    robot: str | None = None
    names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    action_keys: Sequence[str] = ()
    state_keys: Sequence[str] = ()
    fill: Mapping[str, Any] = field(default_factory=dict)
    """This one is an argument of `merge`."""

    def __post_init__(self) -> None:
        if self.fps is not None and not 0.001 <= self.fps <= 10_000:
            raise ConfigError(f"fps is from 0.001 to 10000; found {self.fps}.")
        if not isinstance(self.recipe, Recipe | None):
            raise ConfigError(f"Expected a Recipe; found {self.recipe!r}.")


@dataclass(frozen=True, kw_only=True)
class Job:
    """The arguments of `convert`, `link` or `merge`, in the order of the steps that they are for."""

    sources: Sequence[PathLike]
    exclude: PathLike | Sequence[PathLike] | None
    skip_bad: bool
    selection: Selection = Selection()
    changes: ChangeOptions
    dry_run: bool = False
    target: WriteOptions
    ray: str | None = None
    overwrite: bool
    is_link: bool = False
    """Whether the result is a link, which may replace nothing but another."""


@dataclass
class Report:
    """What `convert` or `link` did. `read` equals `written + len(skipped)`, and in a dry run all are zero.

    Attributes:
        mapping: Lines that say which key became which, and then the notes known before any work was done.
        notes: What was left out or changed.
        read: The number of episodes that were chosen.
        written: The number of episodes in the new dataset.
        frames: The number of steps that were encoded.
        skipped: For each episode that was left out, its number and the reason.
    """

    mapping: str
    notes: list[str]
    read: int = 0
    written: int = 0
    frames: int = 0
    skipped: list[str] = field(default_factory=list)


def worker_count(workers: int | None) -> int:
    """The user's `workers`, or one for each core."""
    if workers is None:
        return usable_cores()
    if workers < 1:
        raise ConfigError(f"workers is 1 or more; found {workers}.")
    return workers
