"""Step 1: open the sources."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from rlds_bridge.core.errors import DataError
from rlds_bridge.core.text import warn
from rlds_bridge.formats.exclusions import read_exclusions
from rlds_bridge.formats.marks import MARKS_NAME, marks_of_each
from rlds_bridge.formats.policy import BadDataPolicy
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.formats.registry import open_all
from rlds_bridge.jobs.job import Job


class JobSource(NamedTuple):
    """A dataset that a job reads, and how its faults are treated."""

    reader: DatasetReader
    policy: BadDataPolicy


def open_sources(job: Job) -> list[JobSource]:
    """Open every source, and read its list of bad episodes. One error names all that do not open."""
    readers = open_all(((path, job.skip_bad) for path in job.sources), job.changes.bgr)
    exclusions = read_exclusions(job.exclude, readers)
    for reader, excluded in zip(readers, exclusions, strict=True):
        _warn_of_bad_marks(reader, excluded)
    return [
        JobSource(reader, BadDataPolicy(job.skip_bad, excluded))
        for reader, excluded in zip(readers, exclusions, strict=True)
    ]


def _warn_of_bad_marks(reader: DatasetReader, excluded: frozenset[int]) -> None:
    """Tell of takes that an operator has marked in the viewer, and that would go into the result as they are."""
    path = reader.path / MARKS_NAME
    if not (isinstance(path, Path) and path.is_file()):
        return
    with contextlib.suppress(DataError):  # it is some other file of that name
        (marks,) = marks_of_each(path, [reader])
        if waiting := [mark for number, mark in marks.items() if number not in excluded]:
            warn(
                f"{len(waiting)} episodes of {reader.path} have marks that are not applied, "
                f"{sum(mark.bad for mark in waiting)} of them as bad. `rlds-bridge edit --marks` applies them.",
                stacklevel=5,
            )
