"""Indexing one shard. Memory holds one episode at a time."""

import contextlib
import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.schema import Schema
from rlds_bridge.formats.reader import Shard, StoredEpisode
from rlds_bridge.index.layout import DAMAGED, EMPTY, EPISODE, EXCLUDED, FILES, REJECTED, USED, Layout
from rlds_bridge.index.rows import Rows, to_rows
from rlds_bridge.recipes.recipe import Recipe, recipe_errors, standardize
from rlds_bridge.storage.files import Location


class Job(NamedTuple):
    """What all shards of a dataset are indexed with."""

    schema: Schema
    recipe: Recipe
    videos: Mapping[Location, int]
    excluded: frozenset[int]
    skip_bad: bool


def part_file(stem: Path, name: str) -> Path:
    return stem.with_suffix(f".{name}")


def finished_part(stem: Path) -> dict[str, Any] | None:
    """The summary of a part that an earlier, interrupted build completed."""
    with contextlib.suppress(OSError, ValueError):
        summary = json.loads(part_file(stem, "json").read_bytes())
        if all(part_file(stem, name).stat().st_size == summary["bytes"][name] for name in FILES):
            return summary
    return None


def write_part(stem: Path, shard: Shard, job: Job, advance: Callable[[], None]) -> dict[str, Any]:
    """Write the part's files, then its summary, which is also returned."""
    layout: Layout | None = None
    faults = []
    with contextlib.ExitStack() as stack:
        files = {name: stack.enter_context(part_file(stem, name).open("wb")) for name in FILES}
        for number in range(shard.count):
            where = shard.where(number)
            entry = np.zeros((), EPISODE)
            try:
                entry["status"] = EXCLUDED
                rows = None
                if shard.first + number not in job.excluded:
                    stored = shard.read(number, job.schema)
                    entry["checksum"] = stored.checksum
                    entry["status"], rows = _apply(job, stored, where)
            except DataError as error:
                if not job.skip_bad:
                    raise
                faults.append(str(error))
                entry["status"] = DAMAGED
                rows = None
            if rows is not None:
                layout = agree(layout, rows.layout, where)
                entry["length"] = len(rows.steps)
                entry["kept"] = rows.kept
                entry["blob_bytes"] = len(rows.blobs)
                entry["has_text"] = rows.steps["sizes"][:, : len(layout.language)].any()
                files["steps"].write(rows.steps.tobytes())
                files["extremes"].write(rows.extremes.tobytes())
                files["blobs"].write(rows.blobs)
            files["episodes"].write(entry.tobytes())
            stored = rows = None  # type: ignore[assignment]  # free it before reading the next
            advance()
        sizes = {name: file.tell() for name, file in files.items()}
    summary = {"layout": layout and layout.to_json(), "faults": faults, "bytes": sizes}
    part_file(stem, "json").write_text(json.dumps(summary))
    return summary


def part_as_bytes(job: Job, shard: Shard) -> dict[str, bytes]:
    """A part's files, the summary last, for a machine that cannot write where they belong."""
    with tempfile.TemporaryDirectory() as scratch:
        write_part(stem := Path(scratch, "part"), shard, job, lambda: None)
        return {name: part_file(stem, name).read_bytes() for name in (*FILES, "json")}


def agree(known: Layout | None, found: Layout, where: str) -> Layout:
    if known is not None and known != found:
        raise ConfigError(
            f"{where}: the recipe gives {found}, but earlier episodes gave {known}. "
            "Make its transform return the same keys and shapes for every episode."
        )
    return found


def _apply(job: Job, stored: StoredEpisode, where: str) -> tuple[int, Rows | None]:
    recipe = job.recipe
    episode = stored.episode
    with recipe_errors(where):
        if recipe.keep is not None and len(episode) and not recipe.keep(episode):
            return REJECTED, None
        standard = standardize(recipe, episode)
        return (EMPTY, None) if standard is None else (USED, to_rows(standard, stored.locate, job.videos))
