"""What a conversion was asked to do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError, choices
from rlds_bridge.formats.lerobot.layouts import LAYOUTS
from rlds_bridge.formats.lerobot.video import CODECS
from rlds_bridge.recipes.recipe import Recipe

FORMATS = (*LAYOUTS, "rlds")


@dataclass(frozen=True)
class Options:
    """The arguments of `convert` that decide what an episode turns into."""

    format: str
    fps: float | None
    recipe: Recipe | None
    raw: bool
    bgr: bool | None
    rename: Mapping[str, str | None]
    task: str
    cameras: str | None
    name: str | None
    success_only: bool
    keep: Callable[[Episode], bool] | None

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise ConfigError(f"There is no format {self.format!r}. {choices(self.format, FORMATS)}")
        storage = ("jpeg", "png") if self.format == "rlds" else (*CODECS, "images")
        if self.cameras not in (None, *storage):
            raise ConfigError(
                f"In {self.format}, cameras cannot be stored as {self.cameras!r}. {choices(self.cameras, storage)}"
            )
        if self.fps is not None and (not 0.001 <= self.fps <= 10000):
            raise ConfigError(f"fps is from 0.001 to 10000; found {self.fps}.")
        if not isinstance(self.recipe, Recipe | None):
            raise ConfigError(f"Expected a Recipe; found {self.recipe!r}.")
