"""The job that writes a dataset in another format."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.formats import registry
from rlds_bridge.formats.leftovers import leftover_notes
from rlds_bridge.formats.writer import Contents, Encoder, FileLimits, WriteOptions
from rlds_bridge.index.fingerprint import Fingerprint, fingerprint
from rlds_bridge.jobs import checkpoints
from rlds_bridge.jobs.change import Change, EncodeEpisode, Plan, resolve_target
from rlds_bridge.jobs.choose import ContentFilter, Unit
from rlds_bridge.jobs.engine import run_job
from rlds_bridge.jobs.job import ChangeOptions, Job, Report, Selection, worker_count
from rlds_bridge.jobs.rekey import plan_rekeying
from rlds_bridge.jobs.sources import JobSource
from rlds_bridge.jobs.standardize import plan_standardizing
from rlds_bridge.recipes.recipe import Recipe
from rlds_bridge.storage.cache import digest
from rlds_bridge.storage.files import PathLike, local_path


def convert(
    source: PathLike,
    destination: PathLike,
    *,
    format: str | None = None,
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
    cameras: Literal["av1", "h264", "images", "jpeg", "png"] | None = None,
    name: str | None = None,
    data_file_mb: float = FileLimits.data_file_mb,
    video_file_mb: float = FileLimits.video_file_mb,
    files_per_chunk: int = FileLimits.files_per_chunk,
    exclude: PathLike | Sequence[PathLike] | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
    workers: int | None = None,
    ray: str | None = None,
) -> Report:
    """Turn an RLDS dataset into a LeRobot one, or the reverse. After an interruption, the same call resumes.

    Args:
        source: The folder or URL of the dataset. It is never changed.
        destination: A local folder, which appears once the new dataset is whole.
        format: "lerobot-v3.0", "lerobot-v2.1" or "rlds". By default LeRobot v3.0 from RLDS, and else RLDS.
        fps: Steps per second. By default the source's rate, or the recipe's.
        recipe: What makes LeRobot's `action` and `observation.state`. By default the built-in or inferred one.
        raw: Keep every key as stored, instead of the recipe's `action` and `observation.state`.
        bgr: Whether the cameras are stored as BGR. By default as the recipe and the schema tell.
        rename: New names by source key or by feature name. None drops the feature.
        task: The task of steps that have no instruction.
        split: A TFDS expression such as "train[:10%]".
        episodes: The only episodes to convert, by position within `split`.
        success_only: Convert only episodes whose metadata marks a success.
        keep: A function that says whether to convert an episode, as stored.
        cameras: How colour images are stored: "av1", "h264" or "images" in LeRobot, and "jpeg" or "png" in RLDS.
        name: The name of an RLDS result. By default its folder's.
        data_file_mb: The size of a Parquet file, or of an RLDS shard.
        video_file_mb: The size of a video file.
        files_per_chunk: The number of files in one of LeRobot's chunk folders.
        exclude: A list of bad episodes from `rlds-bridge verify`, a viewer's marks.json, or several such files.
        skip_bad: Leave damaged episodes out, and name each in the report.
        overwrite: Replace a dataset at `destination` once the new one is whole, and discard other unfinished work.
        dry_run: Only work out the mapping.
        workers: The number of episodes that are encoded at a time. By default one for each core.
        ray: The address of a Ray cluster, whose CPUs are then the workers.
    """
    positions = None if episodes is None else frozenset(map(int, episodes))
    limits = FileLimits(data_file_mb, video_file_mb, files_per_chunk)
    job = Job(
        sources=[source],
        exclude=exclude,
        skip_bad=skip_bad,
        selection=Selection(split, positions, success_only, keep),
        changes=ChangeOptions(dict(rename or {}), recipe, raw, bgr, task, None if fps is None else float(fps)),
        dry_run=dry_run,
        target=WriteOptions(local_path(destination).resolve(), format, name, limits, worker_count(workers), cameras),
        ray=ray,
        overwrite=overwrite,
    )
    return run_job(job, plan_conversion)


def plan_conversion(
    job: Job,
    sources: Sequence[JobSource],
    units: Sequence[Unit],
    new_encoder: Callable[[Contents, WriteOptions], Encoder[Any]] | None = None,
) -> Plan:
    """Translate the source to the common vocabulary, standardise it if the target needs that, and encode it.

    `new_encoder` makes an encoder in place of the target format's usual one.
    """
    (source,) = sources
    reader = source.reader
    family = registry.family_at(reader.path)
    default_family = next(other for other in registry.FORMATS if other != family)
    target_family, encoder_type, options = resolve_target(job.target, default_family)
    if target_family == family:
        raise ConfigError(f"{reader.path} is {reader.format} already. `rlds-bridge merge` with one source rewrites it.")
    translation = registry.translate(reader)
    filter = ContentFilter.of(job.selection, reader)
    change: Change
    notes: list[str] = []
    if encoder_type.standardized:
        change, contents, provenance = plan_standardizing(source, units, filter, translation.origin, job.changes, notes)
        recipe = change.recipe
        lines = [f"{provenance['values']} values, recipe: {provenance['recipe']}"]
    elif job.changes.recipe is None:
        ((change, contents),) = plan_rekeying([reader], [translation], job.changes, notes)
        provenance = {"keys": change.paths}
        recipe = None
        lines = []
    else:
        raise ConfigError(f"A recipe has no part in converting to {options.format}. Give it to the loader instead.")
    if not job.is_link and family in registry.writable_formats().values():
        notes += leftover_notes(reader.path, registry.encoder_of(family).leftovers(reader))
    encoder = (new_encoder or encoder_type)(contents, options)
    rate = encoder.provenance["fps"]
    count = sum(len(unit.episodes) for unit in units)
    target = "a link for LeRobot" if job.is_link else options.format
    heading = f"{reader.name}: {count} episodes{f' at {rate} fps' if rate else ''}, to {target}"
    mapping = [heading, *(f"  {line}" for line in lines + encoder.mapping())]
    about = {"name": reader.name, "source": str(reader.path), "split": job.selection.split}
    return Plan(
        verb="Linking" if job.is_link else "Converting",
        process=EncodeEpisode(filter, [change], encoder),
        family=target_family,
        change_notes=notes,
        mapping="\n".join([*mapping, *encoder.notes, *notes]),
        origin=f"converted from {reader.format} by rlds-bridge. The source's licence and citation apply to it.",
        provenance=about | provenance | encoder.provenance,
        fingerprint=_fingerprint(job, source, units, recipe, mapping),
    )


def _fingerprint(
    job: Job, source: JobSource, units: Sequence[Unit], recipe: Recipe | None, mapping: Sequence[str]
) -> Fingerprint:
    """Hash the user's code, and plain values. No name of this package's own classes or functions is among them."""
    code = {"the recipe": fingerprint(recipe), "keep=": fingerprint(job.selection.keep)}
    reader = source.reader
    values = {
        "version": checkpoints.VERSION,
        "code": [own.digest for own in code.values()],
        "mapping": mapping,  # it has the format, the rate, and every key's name and storage
        "options": [job.changes.bgr, job.changes.task, job.selection.success_only],
        "source": [str(reader.path), reader.signature, reader.ends_with_observation, sorted(source.policy.excluded)],
        "units": [[unit.episodes[0].split, unit.records, unit.shard.signature(unit.records)] for unit in units],
    }
    blind_spots = tuple(f"in {name}, {spot}" for name, own in code.items() for spot in own.blind_spots)
    return Fingerprint(digest(values), blind_spots)
