"""The one flow of every job: sources -> choose episodes -> change them -> write to a staging folder -> publish."""

from rlds_bridge.jobs.change import Planner
from rlds_bridge.jobs.choose import choose_episodes
from rlds_bridge.jobs.colour_order import with_colour_order
from rlds_bridge.jobs.job import Job, Report
from rlds_bridge.jobs.publish import publish
from rlds_bridge.jobs.sources import open_sources
from rlds_bridge.jobs.staging import Staging, open_staging
from rlds_bridge.jobs.write import write_draft


def run_job(job: Job, plan_changes: Planner) -> Report:
    """Make a new dataset. Nothing is written until the plan stands, and nothing shows until the dataset is whole."""
    sources = open_sources(job)
    units = choose_episodes(sources, job.selection)
    plan = with_colour_order(plan_changes(job, sources, units), job, sources)
    if job.dry_run:
        return Report(plan.mapping, plan.notes)
    staging = Staging(job.target.destination, plan.family, job.overwrite, plan.fingerprint, job.is_link)
    with open_staging(staging, [source.reader for source in sources]):
        report = write_draft(job, sources, units, plan, staging)
        report.notes += publish(staging)
    return report
