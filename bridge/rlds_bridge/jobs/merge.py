"""The job that joins datasets of one format."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.tree import flatten
from rlds_bridge.formats import registry
from rlds_bridge.formats.agreement import check_agreement
from rlds_bridge.formats.leftovers import leftover_notes
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.formats.vocabulary import Translation
from rlds_bridge.formats.writer import CopyInputs, Encoder, FileLimits, WriteOptions
from rlds_bridge.jobs.change import CopyEpisode, EncodeEpisode, Plan, resolve_target
from rlds_bridge.jobs.choose import ContentFilter, Unit
from rlds_bridge.jobs.engine import run_job
from rlds_bridge.jobs.filling import plan_filling
from rlds_bridge.jobs.job import ChangeOptions, Job, worker_count
from rlds_bridge.jobs.rekey import plan_rekeying
from rlds_bridge.jobs.sources import JobSource
from rlds_bridge.storage.files import PathLike, local_path


@dataclass
class MergeReport:
    """What `merge` did. `read` equals `written + len(skipped)`.

    Attributes:
        read: The number of episodes in the sources.
        written: The number of episodes in the new dataset.
        skipped: For each episode that was left out, its number and the reason.
        notes: What was left out or changed.
    """

    read: int
    written: int
    skipped: list[str]
    notes: list[str]


def merge(
    sources: Iterable[PathLike],
    output: PathLike,
    *,
    rename: Mapping[str, str | None] | None = None,
    drop: Iterable[str] = (),
    fill: Mapping[str, Any] | None = None,
    format: str | None = None,
    name: str | None = None,
    data_file_mb: float = FileLimits.data_file_mb,
    video_file_mb: float = FileLimits.video_file_mb,
    files_per_chunk: int = FileLimits.files_per_chunk,
    count_pixels: bool = False,
    exclude: PathLike | Sequence[PathLike] | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
) -> MergeReport:
    """Join datasets that are all LeRobot or all RLDS. No image is encoded again.

    Args:
        sources: The folders or URLs of the datasets, in order. They are never changed.
        output: A local folder, which appears once the new dataset is whole.
        rename: New names by key. None drops the key. A key that a source lacks is passed over there.
        drop: Keys to leave out.
        fill: By key, its value in the sources that lack it. One number fills a vector or an image, and None is zeros.
        format: For LeRobot, "lerobot-v3.0", which is the default, or "lerobot-v2.1".
        name: The name of an RLDS result. By default the first source's.
        data_file_mb: The size of a Parquet file, or of an RLDS shard.
        video_file_mb: The size of a video file.
        files_per_chunk: The number of files in one of LeRobot's chunk folders.
        count_pixels: Decode frames where that is the only way to exact statistics of the cameras.
        exclude: A list of bad episodes from `rlds-bridge verify`, a viewer's marks.json, or several such files.
        skip_bad: Leave damaged episodes out, and name each in the report.
        overwrite: Replace a dataset at `output`, once the new one is whole.
        workers: The number of threads. By default one for each core.
    """
    paths = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    if not paths:
        raise ConfigError("There is no source to merge.")
    dropped = dict.fromkeys([drop] if isinstance(drop, str) else drop)
    limits = FileLimits(data_file_mb, video_file_mb, files_per_chunk)
    destination = local_path(output).resolve()
    job = Job(
        sources=paths,
        exclude=exclude,
        skip_bad=skip_bad,
        changes=ChangeOptions({**(rename or {}), **dropped}, fill=dict(fill or {})),
        target=WriteOptions(destination, format, name, limits, worker_count(workers), count_pixels=count_pixels),
        overwrite=overwrite,
    )
    report = run_job(job, plan_merge)
    return MergeReport(report.read, report.written, report.skipped, report.notes)


def plan_merge(job: Job, sources: Sequence[JobSource], units: Sequence[Unit]) -> Plan:
    """Copy the episodes as they are stored, if the format can, and otherwise encode them again."""
    readers = [source.reader for source in sources]
    family = _shared_family(readers)
    target_family, encoder_type, options = resolve_target(job.target, family)
    if target_family != family:
        raise ConfigError(f"{family} sources give {family}. Convert the result to get {options.format}.")
    process: CopyEpisode | EncodeEpisode
    notes: list[str] = []
    kept: set[str] = set()
    if encoder_type.copier:
        policies = [source.policy for source in sources]
        filled = plan_filling(readers, job.changes.fill, job.changes.rename, notes)
        process = CopyEpisode(encoder_type.copier(CopyInputs(readers, policies, job.changes.rename, filled), options))
        kept = process.writer.kept
    elif job.changes.fill:
        raise ConfigError(f"Keys of {family} datasets cannot be filled. Convert them first.")
    else:
        process = _plan_encoding(job, readers, encoder_type, options, notes)
    for reader in {str(reader.path): reader for reader in readers}.values():
        notes += leftover_notes(reader.path, [name for name in encoder_type.leftovers(reader) if name not in kept])
    return Plan(
        verb="Merging",
        process=process,
        family=family,
        change_notes=notes,
        mapping="\n".join(reader.name for reader in readers),
        origin="merged by rlds-bridge from the datasets below, whose licences apply to it.",
        provenance={"merged": [str(reader.path) for reader in readers], "rename": job.changes.rename},
    )


def _shared_family(readers: Sequence[DatasetReader]) -> str:
    examples = {registry.family_at(reader.path): reader.path for reader in readers}
    if len(examples) > 1:
        found = ", ".join(f"{path} is {family}" for family, path in examples.items())
        raise ConfigError(f"The sources differ in format: {found}. Convert one kind first.")
    return next(iter(examples))


def _plan_encoding(
    job: Job, readers: Sequence[DatasetReader], encoder: type[Encoder[Any]], options: WriteOptions, notes: list[str]
) -> EncodeEpisode:
    planned = plan_rekeying(readers, [Translation.identity(reader) for reader in readers], job.changes, notes)
    changes = [change for change, _ in planned]
    contents = [own for _, own in planned]
    facts = [{"the rate": own.rate, **flatten(own.schema.metadata), **flatten(own.schema.steps)} for own in contents]
    shared = replace(contents[0], rate=check_agreement(readers, facts).get("the rate"))
    return EncodeEpisode(ContentFilter.of(job.selection, readers[0]), changes, encoder(shared, options))
