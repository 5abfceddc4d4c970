"""What a conversion was asked to do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import choices, require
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
        require(self.format in FORMATS, f"There is no format {self.format!r}. {choices(self.format, FORMATS)}")
        storage = ("jpeg", "png") if self.format == "rlds" else (*CODECS, "images")
        require(
            self.cameras in (None, *storage),
            f"In {self.format}, cameras cannot be stored as {self.cameras!r}. {choices(self.cameras, storage)}",
        )
        require(self.fps is None or 0.001 <= self.fps <= 10_000, f"fps is from 0.001 to 10000; found {self.fps}.")
        require(isinstance(self.recipe, Recipe | None), f"Expected a Recipe; found {self.recipe!r}.")
