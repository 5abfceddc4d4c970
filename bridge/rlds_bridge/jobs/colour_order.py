"""Carrying the cameras' colour order from a job's sources to its result, so that nobody has to guess it."""

from collections.abc import Sequence
from dataclasses import replace

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.formats.provenance import COLOUR_ORDER, ColourOrder
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.jobs.change import EncodeEpisode, Plan
from rlds_bridge.jobs.job import ChangeOptions, Job
from rlds_bridge.jobs.sources import JobSource
from rlds_bridge.jobs.standardize import Standardize
from rlds_bridge.recipes.catalogue import colour_order, entry_of


def with_colour_order(plan: Plan, job: Job, sources: Sequence[JobSource]) -> Plan:
    """The plan, with the result's colour order in its provenance. Raises if the sources differ in it."""
    changes = plan.process.changes if isinstance(plan.process, EncodeEpisode) else ()
    changes = [getattr(change, "standardize", change) for change in changes]
    swapped = {key for change in changes if isinstance(change, Standardize) for key in change.bgr}
    result: ColourOrder = {}
    for reader, _ in sources:
        for key, order in _after_changes(reader, job.changes, swapped).items():
            if result.setdefault(key, order) != order:
                raise ConfigError(
                    f"{key} is {order.upper()} in {reader.path}, and {result[key].upper()} in an earlier source. "
                    "Merge only copies that were prepared in the same way."
                )
    return replace(plan, provenance={**plan.provenance, COLOUR_ORDER: result}) if result else plan


def _after_changes(reader: DatasetReader, changes: ChangeOptions, swapped: set[str]) -> ColourOrder:
    order = colour_order(reader, changes.recipe or entry_of(reader))
    for key in order if changes.bgr is False else swapped:
        order[key] = "rgb"
    renamed = ((changes.rename.get(key, key), own) for key, own in order.items())
    return {key: own for key, own in renamed if key is not None}
