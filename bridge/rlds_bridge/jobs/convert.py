"""The job that writes a dataset in another format."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.text import snake_case
from rlds_bridge.formats import registry
from rlds_bridge.formats.leftovers import leftover_notes
from rlds_bridge.formats.writer import Contents, Encoder, FileLimits, WriteOptions
from rlds_bridge.index.fingerprint import Fingerprint, fingerprint
from rlds_bridge.jobs import checkpoints
from rlds_bridge.jobs.append import run_append
from rlds_bridge.jobs.change import Change, EncodeEpisode, Plan, resolve_target
from rlds_bridge.jobs.choose import ContentFilter, Unit
from rlds_bridge.jobs.describing import described
from rlds_bridge.jobs.destination import is_vacant
from rlds_bridge.jobs.engine import run_job
from rlds_bridge.jobs.job import ChangeOptions, Job, Report, Selection, worker_count
from rlds_bridge.jobs.oxe_export import OXE, export_folder, plan_export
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
    robot: str | None = None,
    names: Mapping[str, Sequence[str]] | None = None,
    action_keys: Sequence[str] = (),
    state_keys: Sequence[str] = (),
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
    append: bool = False,
    dry_run: bool = False,
    workers: int | None = None,
    ray: str | None = None,
) -> Report:
    """Turn RLDS into LeRobot, LeRobot into RLDS, or HDF5 into either. After an interruption, the same call resumes.

    Args:
        source: The folder or URL of the dataset. It is never changed.
        destination: A local folder, which appears once the new dataset is whole.
        format: "lerobot-v3.0", "lerobot-v2.1", "rlds" or "oxe". By default LeRobot v3.0 from RLDS, and else RLDS.
            "oxe" is RLDS as Octo's and OpenVLA's own loaders need it, and makes `destination` their `data_dir`.
        fps: Steps per second. By default the source's rate, or the recipe's.
        recipe: What makes LeRobot's `action` and `observation.state`. By default the built-in or inferred one.
        raw: Keep every key as stored, instead of the recipe's `action` and `observation.state`.
        bgr: Whether the cameras are stored as BGR. By default as the recipe and the schema tell.
        rename: New names by source key or by feature name. None drops the feature.
        task: The task of steps that have no instruction.
        robot: The robot's type. By default the source's.
        names: By key, the names of its dimensions. "action" and "observation.state" stand for the whole vectors.
        action_keys: The keys that make up the action, in order. By default the source's, or the recipe's.
        state_keys: The same for the state.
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
        append: Add only the episodes that an earlier conversion at `destination` lacks. The report is of those.
        dry_run: Only work out the mapping.
        workers: The number of episodes that are encoded at a time. By default one for each core.
        ray: The address of a Ray cluster, whose CPUs are then the workers.
    """
    positions = None if episodes is None else frozenset(map(int, episodes))
    limits = FileLimits(data_file_mb, video_file_mb, files_per_chunk)
    folder = local_path(destination).resolve()
    if format == OXE:
        if name and name != snake_case(name):
            raise ConfigError(f"TFDS finds a dataset only by a name such as {snake_case(name)!r}; found {name!r}.")
        folder = export_folder(folder, name or snake_case(registry.open_reader(source).name))
    if append and overwrite:
        raise ConfigError("append adds to a dataset, and overwrite replaces it. Give one of them.")
    job = Job(
        sources=[source],
        exclude=exclude,
        skip_bad=skip_bad,
        selection=Selection(split, positions, success_only, keep),
        changes=ChangeOptions(
            dict(rename or {}),
            recipe,
            raw,
            bgr,
            task,
            None if fps is None else float(fps),
            robot,
            dict(names or {}),
            action_keys,
            state_keys,
        ),
        dry_run=dry_run,
        target=WriteOptions(folder, format, name, limits, worker_count(workers), cameras),
        ray=ray,
        overwrite=overwrite,
    )
    run = run_append if append and not is_vacant(folder) else run_job
    return run(job, plan_conversion)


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
    is_export = job.target.format == OXE
    asked = replace(job.target, format="rlds") if is_export else job.target
    target_family, encoder_type, options = resolve_target(asked, default_family)
    if target_family == family and not is_export:
        raise ConfigError(f"{reader.path} is {reader.format} already. `rlds-bridge merge` with one source rewrites it.")
    translation = registry.translate(reader)
    filter = ContentFilter.of(job.selection, reader)
    change: Change
    notes = list(reader.notes)
    if is_export:
        standardize, contents, provenance = plan_standardizing(
            source, units, filter, None, job.changes, notes, needs_rate=False
        )
        change, contents = plan_export(standardize, contents, notes)
        recipe = standardize.recipe
        lines = [f"for Octo and OpenVLA, recipe: {provenance['recipe']}"]
    elif encoder_type.standardized:
        change, contents, provenance = plan_standardizing(source, units, filter, translation.origin, job.changes, notes)
        recipe = change.recipe
        lines = [f"{provenance['values']} values, recipe: {provenance['recipe']}"]
    elif job.changes.recipe is None:
        ((change, contents),) = plan_rekeying(
            [described(reader, job.changes, standardizes=False)], [translation], job.changes, notes
        )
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
    settings = [f"to {target} at {rate} fps", *lines, *encoder.mapping(), *_other_settings(job, contents)]
    about = {"name": reader.name, "source": str(reader.path), "split": job.selection.split, "settings": settings}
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


def _other_settings(job: Job, contents: Contents) -> list[str]:
    """Beside the mapping, all that must be the same for the episodes of two conversions to be alike."""
    changes = job.changes
    recipe = changes.recipe and fingerprint(changes.recipe).digest[:12]
    settings = {
        "task": changes.task,
        "bgr": changes.bgr,
        "robot": contents.robot,
        "recipe": recipe,
        "name": job.target.name,
    }
    return [f"{name}: {value}" for name, value in settings.items() if value not in (None, "")]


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
