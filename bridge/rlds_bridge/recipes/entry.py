"""A recipe of the catalogue, with what else is known of its dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rlds_bridge.recipes.recipe import Constant, Field, Recipe

_OPENVLA_STATE = 8


@dataclass(frozen=True, kw_only=True)
class CatalogEntry(Recipe):
    """A built-in recipe. The fields that it adds describe the dataset, and change no sample."""

    name: str = field(default="", repr=False, compare=False)
    """Its name in the catalogue, by which a changed copy is traced to its original."""
    notes: str = field(default="", repr=False)
    """Known defects and surprises."""
    stored_rate: float | None = None
    """Steps per second before the transform, where that lowers the rate."""
    aliases: Sequence[str] = field(default=(), repr=False)
    """Other names that the same data goes by."""
    openvla: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The fields that OpenVLA sets otherwise, beyond its general rules."""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "action", tuple(map(_marked_if_delta, self.action)))

    def for_openvla(self) -> "CatalogEntry":
        """This entry as OpenVLA has it: every instruction is kept, and the state is padded to eight dimensions."""
        general = {"language": self.language or "*language_instruction", "state": _padded(self.state)}
        return replace(self, **{**general, **self.openvla})


def _marked_if_delta(part: Field | Constant) -> Field | Constant:
    """The catalogue names every change `delta_...`, so its tables need not also say that it is not absolute."""
    if isinstance(part, Constant) or part.absolute is not None or not part.names:
        return part
    return replace(part, absolute=False) if all(name.startswith("delta_") for name in part.names) else part


def padding(count: int) -> Constant:
    """Dimensions of zeros."""
    return Constant(("padding",) * count)


def _padded(state: Sequence[Field | Constant]) -> tuple[Field | Constant, ...]:
    """The state with zeros added up to OpenVLA's width. A gripper at its end stays last."""
    missing = _OPENVLA_STATE - sum(len(part.names or ()) for part in state)
    if missing <= 0:
        return tuple(state)
    last = state[-1] if state else None
    if not (isinstance(last, Field) and last.names and last.names[-1].startswith("gripper")):
        return (*state, padding(missing))
    *arm_columns, gripper_column = _column_numbers(last.columns, len(last.names))
    arm = [replace(last, names=last.names[:-1], columns=tuple(arm_columns))] if arm_columns else []
    gripper = replace(last, names=last.names[-1:], columns=gripper_column)
    return (*state[:-1], *arm, padding(missing), gripper)


def _column_numbers(columns: int | slice | Sequence[int] | None, count: int) -> Sequence[int]:
    if columns is None:
        return range(count)
    if isinstance(columns, slice):
        start = columns.start or 0
        return range(start, start + count)
    return [columns] if isinstance(columns, int) else columns
