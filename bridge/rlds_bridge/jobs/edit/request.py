"""What the user asks of an edit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from rlds_bridge.core.episode import Episode
from rlds_bridge.formats.renaming import Renames
from rlds_bridge.jobs.edit.selectors import Episodes

Size: TypeAlias = int | tuple[int, int]
"""A square's side, or a height and a width."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `edit` that say what is to change, unchecked."""

    function: Callable[[Episode], Episode] | None
    delete: Episodes
    keep: Callable[[Episode], bool] | None
    task: Mapping[int | str, str] | None
    success: Mapping[int | str, bool] | None
    metadata: Mapping[int | str, Mapping[str, Any]] | None
    trim: Mapping[int | str, slice | tuple[int | None, int | None]] | None
    trim_idle: bool
    move: Mapping[int | str, str] | None
    validation: float | None
    seed: int
    rename: Renames
    add: Mapping[str, Any]
    names: Mapping[str, Sequence[str]]
    robot: str | None
    resize: Size | Mapping[str, Size] | None
