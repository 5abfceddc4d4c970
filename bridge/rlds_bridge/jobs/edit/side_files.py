"""Our files beside a dataset, which an edit brings up to date: the marks, and the record of how it was made."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlds_bridge.formats import registry
from rlds_bridge.formats.identity import Identities
from rlds_bridge.formats.marks import MARKS_NAME, Mark, write_marks
from rlds_bridge.formats.provenance import COLOUR_ORDER
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.jobs.edit.planning import EditPlan
from rlds_bridge.recipes.catalogue import colour_order, entry_of


def carry_marks(marks: Mapping[int, Mark], plan: EditPlan, draft: Path) -> list[str]:
    """Give the result the marks that were not applied, under its own numbers and ids. Returns notes for the user."""
    if not marks:
        return []
    identities = Identities(registry.open_reader(draft))
    carried = {}
    notes = []
    for number, kept in enumerate(plan.dataset.episodes):
        mark = marks.get(kept.episode.number)
        if mark and kept.episode.number in plan.cut and (mark.start or mark.stop):
            notes.append(f"The trim points that were marked in {kept.episode.label} no longer hold, and are removed.")
            mark = replace(mark, start=None, stop=None)
        if mark:
            carried[identities.listed_as(number)] = mark
    write_marks(draft / MARKS_NAME, carried)
    return notes


def colour_order_after(reader: DatasetReader, plan: EditPlan) -> dict[str, Any]:
    """What the provenance says of cameras that were published as BGR. After resizing, nothing else could tell."""
    rename = plan.dataset.rename
    order = {rename.get(key, key): own for key, own in colour_order(reader, entry_of(reader)).items()}
    order.pop(None, None)
    return {COLOUR_ORDER: order} if order else {}
