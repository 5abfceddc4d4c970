"""`convert`: plan, run the units that are not done yet, and assemble them in order."""

import contextlib
import zipfile
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from tqdm import tqdm

from rlds_bridge.core.cpus import usable_cores
from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import BridgeError, ConfigError, DataError
from rlds_bridge.core.parallel import run_units
from rlds_bridge.formats.exclusions import read_exclusions
from rlds_bridge.formats.lerobot.card import write_card
from rlds_bridge.formats.lerobot.features import EncodedEpisode
from rlds_bridge.formats.lerobot.layouts import Limits
from rlds_bridge.formats.lerobot.reader import LeRobotReader
from rlds_bridge.formats.policy import SKIP_HINT
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.formats.registry import open_checked
from rlds_bridge.index.fingerprint import fingerprint
from rlds_bridge.jobs.conversion.options import Options
from rlds_bridge.jobs.conversion.selection import make_units, success_key
from rlds_bridge.jobs.conversion.steps import Choice
from rlds_bridge.jobs.conversion.to_lerobot import ToLeRobot, plan_lerobot
from rlds_bridge.jobs.conversion.to_rlds import ToRlds, plan_rlds
from rlds_bridge.jobs.conversion.units import Job, Outcome, Unit, outcomes
from rlds_bridge.jobs.staging import PROVENANCE, Staging
from rlds_bridge.recipes.recipe import Recipe
from rlds_bridge.storage.cache import digest
from rlds_bridge.storage.files import PathLike, local_path
from rlds_bridge.storage.writing import atomic_write

_Target = ToLeRobot | ToRlds


@dataclass
class Conversion:
    """What `convert` did. `read` equals `written + len(skipped)`; in a dry run all are zero."""

    mapping: str
    notes: list[str]
    """What was left out or changed."""
    read: int = 0
    written: int = 0
    frames: int = 0
    skipped: list[str] = field(default_factory=list)


def convert(
    source: PathLike,
    destination: PathLike,
    *,
    format: Literal["lerobot-v3.0", "lerobot-v2.1", "rlds"] | None = None,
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
    data_file_mb: float = Limits.data_file_mb,
    video_file_mb: float = Limits.video_file_mb,
    files_per_chunk: int = Limits.files_per_chunk,
    exclude: PathLike | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
    workers: int | None = None,
    ray: str | None = None,
) -> Conversion:
    """Turn an RLDS dataset into a LeRobot one, or the reverse. After an interruption, the same call resumes.

    Args:
        format: By default LeRobot v3.0 from RLDS, and RLDS from LeRobot.
        fps: By default the recording's rate, or the recipe's.
        raw: Keep every key as stored, instead of the recipe's `action` and `observation.state`.
        bgr: Whether the cameras are stored as BGR. By default as the recipe and the schema tell.
        rename: New names by source key or by feature name. None drops the feature.
        task: For steps with no instruction.
        episodes: Positions within `split`, which is a TFDS expression.
        keep: Whether to convert an episode, as stored.
        name: Of an RLDS result; by default its folder's.
        exclude: The list of bad episodes that `rlds-bridge verify` wrote.
        overwrite: Replace a dataset at `destination`, once the new one is whole.
        dry_run: Only work out the mapping.
        workers: Episodes encoded at a time; by default one per core. With `ray`, a cluster's address, its CPUs instead.
    """
    if workers is not None and workers < 1:
        raise ConfigError(f"workers is 1 or more; found {workers}.")
    limits = Limits(data_file_mb, video_file_mb, files_per_chunk)
    folder = open_checked(source, skip_bad)
    wanted = format or ("lerobot-v3.0" if folder.format == "rlds" else "rlds")
    rate = None if fps is None else float(fps)
    options = Options(wanted, rate, recipe, raw, bgr, dict(rename or {}), task, cameras, name, success_only, keep)
    if (wanted == "rlds") == (folder.format == "rlds"):
        raise ConfigError(f"{folder.path} is {folder.format} already. `rlds-bridge merge` with one source rewrites it.")
    choice = Choice(options, success_key(folder) if success_only else None)
    (excluded,) = read_exclusions(exclude, [folder])
    units = make_units(folder, split, None if episodes is None else frozenset(map(int, episodes)))
    try:
        for unit in () if skip_bad else units:
            if records := [record for record in unit.records if unit.shard.first + record not in excluded]:
                unit.shard.check(records)
        target: _Target
        if isinstance(folder, LeRobotReader):
            target = plan_rlds(folder, local_path(destination).resolve(), choice, limits.data_file_bytes)
        else:
            target = plan_lerobot(folder, choice, limits, _episodes(folder, units, excluded, skip_bad))
        count = sum(len(unit.records) for unit in units)
        heading = f"{folder.name}: {count} episodes at {target.provenance['fps']} fps, to {wanted}"
        report = Conversion("\n".join([heading, *target.lines, *target.notes]), list(target.notes))
        if dry_run:
            return report
        work = [(unit.split, unit.records, unit.shard.signature(unit.records)) for unit in units]
        key = digest((fingerprint(target.settings), str(folder.path), folder.signature, work, sorted(excluded)))
        about = {"name": folder.name, "source": str(folder.path), "split": split}
        workspace = Staging(destination, wanted == "rlds", [folder.path], key, overwrite)
        job = Job(folder.schema, target.pack, excluded, skip_bad)
        with (
            workspace.opened(),
            contextlib.closing(_results(job, units, workspace, workers or usable_cores(), ray)) as results,
        ):
            packed = _accounted(results, units, skip_bad, report)
            target.write(workspace.draft, packed, lambda: _describe(workspace, about, target, report))
            workspace.publish()
    except DataError as error:
        raise DataError(f"{error} {'' if skip_bad else SKIP_HINT}".strip()) from None
    return report


def _episodes(
    folder: DatasetReader, units: list[Unit], excluded: frozenset[int], skip_bad: bool
) -> Iterator[tuple[Episode, str]]:
    for unit in units:
        for record in unit.records:
            with contextlib.suppress(*[DataError] * skip_bad):
                if unit.shard.first + record not in excluded:
                    yield unit.shard.read(record, folder.schema).episode, unit.shard.where(record)


def _results(
    job: Job, units: list[Unit], workspace: Staging, workers: int, ray: str | None
) -> Generator[Path, None, None]:
    """Each unit's result, in order, so that assembling goes on while later units are encoded."""
    pending = {number: unit for number, unit in enumerate(units) if not workspace.unit(number).exists()}
    total, left = (sum(len(unit.records) for unit in some) for some in (units, pending.values()))
    with (
        tqdm(total=total, initial=total - left, desc="Converting", unit=" episodes", smoothing=0) as progress,
        contextlib.closing(run_units(job, pending, workers, ray)) as results,
    ):
        for wanted in map(workspace.unit, range(len(units))):
            while not wanted.exists():
                number, result = next(results)
                atomic_write(workspace.unit(number), [result])
                progress.update(len(pending[number].records))
            yield wanted


def _accounted(
    results: Iterable[Path], units: list[Unit], skip_bad: bool, report: Conversion
) -> Iterator[tuple[EncodedEpisode, str]]:
    """The episodes to write, with their splits. `report` is complete when they end."""
    report.read = sum(len(unit.records) for unit in units)
    trimmed = 0
    for result, unit in zip(results, units, strict=True):
        for outcome in _saved_outcomes(result):
            if outcome.damaged and not skip_bad:
                raise DataError(outcome.skipped)
            if outcome.packed:
                report.written = report.written + 1
                report.frames = report.frames + len(outcome.packed.tasks)
                yield outcome.packed, unit.split
            else:
                report.skipped.append(outcome.skipped)
            trimmed += outcome.lost_final_observation
    if not report.written:
        raise ConfigError(f"Every episode was skipped, such as {report.skipped[:1]}.")
    if report.read != report.written + len(report.skipped):
        raise BridgeError(f"{result.parents[1]} does not account for every episode. Remove it, and convert again.")
    if trimmed:
        report.notes.append(f"The final observation of {trimmed} episodes is left out: no action was taken from it.")


def _saved_outcomes(path: Path) -> Iterable[Outcome]:
    try:
        yield from outcomes(path)
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        path.unlink()
        raise BridgeError(f"{path} was damaged ({error}), and is now removed. Run the same command again.") from None


def _describe(workspace: Staging, about: dict[str, Any], target: _Target, report: Conversion) -> None:
    workspace.describe({**about, **target.provenance, "notes": report.notes, "skipped": report.skipped})
    if isinstance(target, ToLeRobot):
        origin = (
            "converted from RLDS by rlds-bridge. The source's licence and citation apply to it.\n"
            f"`{PROVENANCE}` records the source, the recipe and the {len(report.skipped)} episodes that were skipped."
        )
        details = "\n".join([report.mapping, *report.notes[len(target.notes) :]])
        write_card(workspace.draft, report.written, report.frames, origin, details)
