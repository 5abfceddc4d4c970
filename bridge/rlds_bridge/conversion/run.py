"""`convert`: plan, run the units that are not done yet, and assemble them in order."""

import contextlib
import textwrap
import zipfile
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tqdm import tqdm

from rlds_bridge.conversion.options import Options
from rlds_bridge.conversion.planning import Plan, make_plan
from rlds_bridge.conversion.units import Outcome, outcomes
from rlds_bridge.conversion.workers import run_units
from rlds_bridge.conversion.workspace import PROVENANCE, VERSION, Workspace
from rlds_bridge.cores import usable_cores
from rlds_bridge.episode import Episode
from rlds_bridge.errors import BridgeError, DataError, require
from rlds_bridge.lerobot.layouts import Limits
from rlds_bridge.lerobot.writer import LeRobotWriter
from rlds_bridge.oxe.recipe import Recipe
from rlds_bridge.rlds.folder import open_folder
from rlds_bridge.rlds.shard import SKIP_HINT
from rlds_bridge.storage.files import PathLike, atomic_write, local_path, write_json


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
    format: Literal["lerobot-v3.0", "lerobot-v2.1"] = "lerobot-v3.0",
    fps: float | None = None,
    recipe: Recipe | None = None,
    raw: bool = False,
    rename: Mapping[str, str | None] | None = None,
    task: str = "",
    split: str = "all",
    episodes: Iterable[int] | None = None,
    success_only: bool = False,
    keep: Callable[[Episode], bool] | None = None,
    cameras: Literal["av1", "h264", "images"] = "av1",
    data_file_mb: float = Limits.data_file_mb,
    video_file_mb: float = Limits.video_file_mb,
    files_per_chunk: int = Limits.files_per_chunk,
    skip_bad: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
    workers: int | None = None,
    ray: str | None = None,
) -> Conversion:
    """Turn an RLDS dataset into a LeRobot one. After an interruption, the same call resumes.

    Args:
        fps: By default the recording's rate, or the recipe's.
        raw: Keep every key as stored, instead of the recipe's `action` and `observation.state`.
        rename: New names by source key or by feature name. None drops the feature.
        task: For steps with no instruction.
        episodes: Positions within `split`, which is a TFDS expression.
        keep: Whether to convert an episode, as stored.
        overwrite: Replace a LeRobot dataset at `destination`, once the new one is whole.
        dry_run: Only work out the mapping.
        workers: Episodes encoded at a time; by default one per core. With `ray`, a cluster's address, its CPUs instead.
    """
    require(workers is None or workers >= 1, f"workers is 1 or more; found {workers}.")
    chosen = None if episodes is None else frozenset(map(int, episodes))
    options = Options(
        format,
        None if fps is None else float(fps),
        recipe,
        raw,
        dict(rename or {}),
        task,
        cameras,
        chosen,
        success_only,
        keep,
    )
    limits, folder = Limits(data_file_mb, video_file_mb, files_per_chunk), open_folder(source)
    try:
        plan = make_plan(folder, split, options, skip_bad)
        report = Conversion(str(plan), list(plan.job.mapping.notes))
        if not dry_run:
            workspace = Workspace(local_path(destination).resolve(), folder.path.resolve(), plan.key, overwrite)
            results = _results(plan, workspace, workers or usable_cores(), ray)
            with workspace.opened(), contextlib.closing(results):
                _assemble(plan, results, workspace, limits, report)
                workspace.publish()
    except DataError as error:
        raise DataError(f"{error} {'' if skip_bad else SKIP_HINT}".strip()) from None
    return report


def _results(plan: Plan, workspace: Workspace, workers: int, ray: str | None) -> Generator[Path, None, None]:
    """Each unit's result, in order, so that assembling goes on while later units are encoded."""
    pending = {number: unit for number, unit in enumerate(plan.units) if not workspace.unit(number).exists()}
    total, left = (sum(len(unit.records) for unit in units) for units in (plan.units, pending.values()))
    with (
        tqdm(total=total, initial=total - left, desc="Converting", unit=" episodes", smoothing=0) as progress,
        contextlib.closing(run_units(plan.job, pending, workers, ray)) as results,
    ):
        for wanted in map(workspace.unit, range(len(plan.units))):
            while not wanted.exists():
                number, result = next(results)
                atomic_write(workspace.unit(number), [result])
                progress.update(len(pending[number].records))
            yield wanted


def _assemble(plan: Plan, results: Iterable[Path], workspace: Workspace, limits: Limits, report: Conversion) -> None:
    job, root, trimmed = plan.job, workspace.draft, 0
    features = [route.feature for route in job.mapping.routes]
    metadata = {f"metadata/{key}": kind for key, kind in job.mapping.metadata.items()}
    writer = LeRobotWriter(root, job.reader.options.format, features, metadata, job.fps, limits)
    report.read = sum(len(unit.records) for unit in plan.units)
    with contextlib.closing(writer):
        for result, unit in zip(results, plan.units, strict=True):
            for outcome in _saved_outcomes(result):
                if outcome.damaged and not job.skip_bad:
                    raise DataError(outcome.skipped)
                if outcome.packed:
                    writer.add(outcome.packed, unit.split)
                else:
                    report.skipped.append(outcome.skipped)
                trimmed += outcome.lost_final_observation
        report.written, report.frames = writer.episodes, writer.frames
        require(report.written, f"Every episode was skipped, such as {report.skipped[:1]}.")
        if report.read != report.written + len(report.skipped):
            raise BridgeError(f"{workspace.folder} does not account for every episode. Remove it, and convert again.")
        if trimmed:
            report.notes.append(
                f"The final observation of {trimmed} episodes is left out: no action was taken from it."
            )
        _describe(root, plan, report)
        writer.finish(plan.robot)


def _saved_outcomes(path: Path) -> Iterable[Outcome]:
    try:
        yield from outcomes(path)
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        path.unlink()
        raise BridgeError(f"{path} was damaged ({error}), and is now removed. Run the same command again.") from None


def _describe(root: Path, plan: Plan, report: Conversion) -> None:
    about = {"version": VERSION, "key": plan.key, **plan.provenance, "notes": report.notes, "skipped": report.skipped}
    write_json(root / PROVENANCE, about)
    details = "\n".join([report.mapping, *report.notes[len(plan.job.mapping.notes) :]])
    card = f"""---
task_categories:
- robotics
tags:
- LeRobot
- rlds
configs:
- config_name: default
  data_files: data/*/*.parquet
---

A [LeRobot](https://github.com/huggingface/lerobot) dataset of {report.written} episodes and {report.frames} frames,
converted from RLDS by rlds-bridge. The source's licence and citation apply to it.
`{PROVENANCE}` records the source, the recipe and the {len(report.skipped)} episodes that were skipped.

{textwrap.indent(details, "    ")}
"""
    atomic_write(root / "README.md", [card.encode()])
