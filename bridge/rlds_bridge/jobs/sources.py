"""Step 1: open the sources."""

from typing import NamedTuple

from rlds_bridge.formats.exclusions import read_exclusions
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
    return [
        JobSource(reader, BadDataPolicy(job.skip_bad, excluded))
        for reader, excluded in zip(readers, exclusions, strict=True)
    ]
