"""Our files beside a dataset, which an edit brings up to date: the marks, and the record of how it was made."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlds_bridge.formats import registry
from rlds_bridge.formats.editor import EditedDataset, Editor
from rlds_bridge.formats.identity import Identities
from rlds_bridge.formats.marks import MARKS_NAME, Mark, write_marks
from rlds_bridge.formats.provenance import COLOUR_ORDER, EDITED_IDS, edited_ids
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


def provenance_after(plan: EditPlan, editor: Editor, draft: Path) -> dict[str, Any]:
    """What the result must record: the former ids of its episodes, and the colour order of cameras published as BGR."""
    reader = plan.dataset.reader
    rename = plan.dataset.rename
    order = {rename.get(key, key): own for key, own in colour_order(reader, entry_of(reader)).items()}
    order.pop(None, None)
    content = {COLOUR_ORDER: order, EDITED_IDS: _edited_ids(plan.dataset, editor, draft)}
    return {key: value for key, value in content.items() if value}


def _edited_ids(dataset: EditedDataset, editor: Editor, draft: Path) -> dict[str, str]:
    """The dataset's `edited_ids`, with this edit's. Lists of bad episodes and `convert --append` go by them."""
    earlier = edited_ids(dataset.reader.path)
    changes_ids = dataset.labels is None or editor.labels_change_ids
    changed = {
        number: kept.episode.number
        for number, kept in enumerate(dataset.episodes)
        if dataset.rename or (changes_ids and kept.episode.number in dataset.changed)
    }
    if not changed:
        return earlier
    before = Identities(dataset.reader)
    after = Identities(registry.open_reader(draft))
    pairs = ((before.listed_as(old).id, after.listed_as(new).id) for new, old in changed.items())
    now = {old: new for old, new in pairs if old and new and old != new}
    return {old: now.get(new, new) for old, new in earlier.items()} | now
