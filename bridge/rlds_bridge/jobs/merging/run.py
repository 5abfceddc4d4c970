"""`merge`."""

import os
from collections.abc import Iterable, Mapping
from typing import Literal

from rlds_bridge.core.cpus import usable_cores
from rlds_bridge.core.errors import ConfigError, choices
from rlds_bridge.formats.exclusions import read_exclusions
from rlds_bridge.formats.lerobot.layouts import LAYOUTS, Limits
from rlds_bridge.formats.registry import open_all
from rlds_bridge.formats.rlds.writer import identity_of
from rlds_bridge.jobs.merging.inputs import Inputs, Merge
from rlds_bridge.jobs.merging.lerobot import RowMerge
from rlds_bridge.jobs.merging.rlds import RecordMerge
from rlds_bridge.jobs.staging import Staging
from rlds_bridge.storage.files import PathLike


def merge(
    sources: Iterable[PathLike],
    output: PathLike,
    *,
    rename: Mapping[str, str | None] | None = None,
    drop: Iterable[str] = (),
    format: Literal["lerobot-v3.0", "lerobot-v2.1"] | None = None,
    name: str | None = None,
    data_file_mb: float = Limits.data_file_mb,
    video_file_mb: float = Limits.video_file_mb,
    files_per_chunk: int = Limits.files_per_chunk,
    count_pixels: bool = False,
    exclude: PathLike | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
) -> Merge:
    """Join datasets that are all LeRobot or all RLDS. No image is encoded again, and no source changed.

    Args:
        rename: New names by key. A key that a source lacks is passed over there.
        format: Of a LeRobot result; by default v3.0.
        name: Of an RLDS result; by default the first source's.
        data_file_mb: The size of a Parquet file, or of an RLDS shard.
        count_pixels: Decode frames where that is the only way to exact statistics of the cameras.
        exclude: The list of bad episodes that `rlds-bridge verify` wrote.
    """
    paths = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    if not paths:
        raise ConfigError("There is no source to merge.")
    if workers is not None and workers < 1:
        raise ConfigError(f"workers is 1 or more; found {workers}.")
    if format is not None and format not in LAYOUTS:
        raise ConfigError(f"There is no format {format!r}. {choices(format, LAYOUTS)}")
    limits = Limits(data_file_mb, video_file_mb, files_per_chunk)
    folders = open_all((p, skip_bad) for p in paths)
    rlds = [folder.path for folder in folders if folder.format == "rlds"]
    if len(rlds) not in (0, len(folders)):
        raise ConfigError(f"Some sources are LeRobot and some RLDS: {list(map(str, rlds))}. Convert one kind first.")
    if rlds and format:
        raise ConfigError("RLDS sources give RLDS. Convert the result for another format.")
    changes = {**(rename or {}), **dict.fromkeys([drop] if isinstance(drop, str) else drop)}
    inputs = Inputs(folders, changes, read_exclusions(exclude, folders), skip_bad, workers or usable_cores())
    workspace = Staging(output, bool(rlds), [folder.path for folder in folders], None, overwrite)
    job: RecordMerge | RowMerge
    if rlds:
        job = RecordMerge(inputs, name, identity_of(workspace.target)[1], limits.data_file_bytes)
    else:
        job = RowMerge(inputs, format or "lerobot-v3.0", limits, count_pixels)
    inputs.check_files()
    report = inputs.report
    with workspace.opened():
        job.write(workspace.draft)
        merged = [str(folder.path) for folder in folders]
        workspace.describe({"merged": merged, "rename": changes, "notes": report.notes, "skipped": report.skipped})
        workspace.publish()
    return report
