"""The job that writes a link: LeRobot's metadata for a dataset whose images stay where they are."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.formats import links, registry
from rlds_bridge.formats.writer import FileLimits, WriteOptions
from rlds_bridge.jobs.change import Plan
from rlds_bridge.jobs.choose import Unit
from rlds_bridge.jobs.convert import plan_conversion
from rlds_bridge.jobs.engine import run_job
from rlds_bridge.jobs.job import ChangeOptions, Job, Report, Selection, worker_count
from rlds_bridge.jobs.publish import publish
from rlds_bridge.jobs.sources import JobSource, open_sources
from rlds_bridge.jobs.staging import Staging, open_staging
from rlds_bridge.recipes.recipe import Recipe
from rlds_bridge.storage.files import PathLike, local_path


def link(
    source: PathLike,
    destination: PathLike,
    *,
    fps: float | None = None,
    recipe: Recipe | None = None,
    raw: bool = False,
    bgr: bool | None = None,
    rename: Mapping[str, str | None] | None = None,
    task: str = "",
    split: str = "all",
    episodes: Iterable[int] | None = None,
    success_only: bool = False,
    keep: Callable[[Episode], bool] | None = None,
    exclude: PathLike | Sequence[PathLike] | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
    workers: int | None = None,
    ray: str | None = None,
) -> Report:
    """Write a small folder through which LeRobot trains on a dataset, whose images stay where they are.

    LeRobot reads it once `rlds_bridge.lerobot_plugin` is imported. A link to an RLDS dataset has the items and the
    statistics of `convert(..., cameras="images")`, and takes that function's options. A link to a LeRobot v3.0
    dataset has that dataset's, and takes none that would change them.

    Args:
        source: The folder or URL of the dataset. It is never changed, and may be read-only.
        destination: A local folder, which appears once the link is whole.
        overwrite: Replace a link at `destination`. Nothing else is ever replaced.
    """
    positions = None if episodes is None else frozenset(map(int, episodes))
    folder = local_path(destination).resolve()
    job = Job(
        sources=[source],
        exclude=exclude,
        skip_bad=skip_bad,
        selection=Selection(split, positions, success_only, keep),
        changes=ChangeOptions(dict(rename or {}), recipe, raw, bgr, task, None if fps is None else float(fps)),
        dry_run=dry_run,
        target=WriteOptions(folder, "lerobot-v3.0", None, FileLimits(), worker_count(workers), "images"),
        ray=ray,
        overwrite=overwrite,
        is_link=True,
    )
    if registry.family_at(registry.open_reader(source).path) == links.FAMILY:
        return _link_metadata(job)
    return run_job(job, _plan_link)


def _plan_link(job: Job, sources: Sequence[JobSource], units: Sequence[Unit]) -> Plan:
    return plan_conversion(job, sources, units, functools.partial(links.LinkEncoder, source=sources[0].reader))


def _link_metadata(job: Job) -> Report:
    """Link a dataset that is LeRobot's already, for which no episode is read."""
    if job.selection != Selection() or job.changes != ChangeOptions({}) or job.exclude or job.skip_bad:
        raise ConfigError(
            f"{job.sources[0]} is a LeRobot dataset, which is linked whole and as it is. Leave out the options that "
            "choose or change episodes: lerobot-train has --dataset.episodes, --dataset.exclude_episodes and "
            "--rename_map."
        )
    sources = open_sources(job)
    reader = sources[0].reader
    links.check_linkable(reader)
    count = reader.episode_count
    mapping = f"{reader.name}: {count} episodes at {reader.rate} fps, as they are, to a link for LeRobot"
    if job.dry_run:
        return Report(mapping, [])
    with open_staging(Staging(job.target.destination, links.FAMILY, job.overwrite, is_link=True), [reader]) as staging:
        links.write_metadata_link(reader, staging.draft, staging.destination)
        staging.write_provenance({"name": reader.name, "source": str(reader.path)})
        publish(staging)
    frames = sum(episode.length for episode in reader.listed_episodes() or ())
    return Report(mapping, [], read=count, written=count, frames=frames)
