"""A recipe of the catalogue, with what else is known of its dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rlds_bridge.recipes.recipe import Constant, Field, Part, Recipe

_OPENVLA_STATE = 8


@dataclass(frozen=True, kw_only=True)
class CatalogEntry(Recipe):
    notes: str = field(default="", repr=False)
    """Known defects and surprises."""
    stored_rate: float | None = None
    """Where the transform lowers the rate."""
    aliases: Sequence[str] = field(default=(), repr=False)
    """Other names that the same data goes by."""
    openvla: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """What OpenVLA does otherwise, beyond its general rules."""

    def for_openvla(self) -> "CatalogEntry":
        """OpenVLA keeps every instruction, and pads the state to eight dimensions with the gripper last."""
        general = {"language": self.language or "*language_instruction", "state": _padded(self.state)}
        return replace(self, **{**general, **self.openvla})


def padding(count: int) -> Constant:
    return Constant(("padding",) * count)


def _padded(state: Sequence[Part]) -> tuple[Part, ...]:
    if (missing := _OPENVLA_STATE - sum(len(part.names or ()) for part in state)) <= 0:
        return tuple(state)
    last = state[-1] if state else None
    if not (isinstance(last, Field) and last.names and last.names[-1].startswith("gripper")):
        return (*state, padding(missing))
    columns: Any = last.columns
    if columns is None or isinstance(columns, slice):
        columns = [((columns and columns.start) or 0) + at for at in range(len(last.names))]
    *others, gripper = [columns] if isinstance(columns, int) else columns
    arm = [replace(last, names=last.names[:-1], columns=tuple(others))] if others else []
    return (*state[:-1], *arm, padding(missing), replace(last, names=last.names[-1:], columns=gripper))
