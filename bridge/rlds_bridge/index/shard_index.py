"""Indexing one shard into a part, which is a small index of its own. Memory holds one episode at a time."""

import contextlib
import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.frames import ByteRange
from rlds_bridge.formats.policy import BadDataPolicy, Skipped
from rlds_bridge.formats.reader import EpisodeRef, Shard
from rlds_bridge.index.columns import Columns
from rlds_bridge.index.layout import EPISODE, FILES, Layout, common_layout
from rlds_bridge.index.rows import Rows, to_rows
from rlds_bridge.recipes.recipe import recipe_errors
from rlds_bridge.storage.pinned import PinnedFile

_SUMMARY = "part.json"


class Part(NamedTuple):
    """The rows of one shard: a range of each of the files in `folder`."""

    folder: Path
    ranges: dict[str, ByteRange]
    layout: Layout | None
    """None if no episode has rows."""
    faults: list[str]
    """Why each damaged episode was skipped."""


def wanted_records(shard: Shard, policy: BadDataPolicy) -> list[int] | None:
    """The records of a shard that are not excluded. None if that is all of them."""
    numbers = range(shard.first, shard.first + shard.count)
    if not policy.excluded or policy.excluded.isdisjoint(numbers):
        return None
    return [record for record, number in enumerate(numbers) if number not in policy.excluded]


def finished_part(folder: Path) -> Part | None:
    """The part in this folder, if it was written to the end."""
    with contextlib.suppress(OSError, ValueError):
        summary = json.loads((folder / _SUMMARY).read_bytes())
        sizes = {name: (folder / name).stat().st_size for name in FILES}
        if sizes == summary["bytes"]:
            layout = summary["layout"] and Layout.from_json(summary["layout"])
            return Part(folder, {name: (0, size) for name, size in sizes.items()}, layout, summary["faults"])
    return None


@dataclass(frozen=True)
class ShardIndexer:
    """Writes the part of any shard of one dataset. It can be sent to another machine."""

    columns: Columns
    policy: BadDataPolicy

    def write_part(self, episodes: list[EpisodeRef], folder: Path, on_episode: Callable[[], None]) -> None:
        """Index all the episodes of one shard into `folder`. The summary is written last."""
        shard = episodes[0].shard
        files = {file: number for number, file in enumerate(shard.files(wanted_records(shard, self.policy)))}
        layout = None
        faults = []
        folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            outputs = {name: stack.enter_context((folder / name).open("wb")) for name in FILES}
            for episode in episodes:
                result = self.policy.apply(lambda episode: self._index(episode, files), episode)
                if isinstance(result, Skipped):
                    entry, rows = _entry(cause=result.cause), None
                    if episode.number not in self.policy.excluded:
                        faults.append(result.reason)
                else:
                    entry, rows = result
                outputs["episodes"].write(entry.tobytes())
                if rows is not None:
                    layout = common_layout(layout, rows.layout, episode.where)
                    outputs["steps"].write(rows.steps.tobytes())
                    outputs["min_max"].write(rows.min_max.tobytes())
                    outputs["blobs"].write(rows.blobs)
                on_episode()
            sizes = {name: output.tell() for name, output in outputs.items()}
        summary = {"layout": layout and layout.to_json(), "faults": faults, "bytes": sizes}
        (folder / _SUMMARY).write_text(json.dumps(summary))

    def part_as_bytes(self, episodes: list[EpisodeRef]) -> dict[str, bytes]:
        """The files of a part, the summary last, for a machine that cannot write where they belong."""
        with tempfile.TemporaryDirectory() as scratch:
            self.write_part(episodes, Path(scratch), lambda: None)
            return {name: Path(scratch, name).read_bytes() for name in (*FILES, _SUMMARY)}

    def _index(self, episode: EpisodeRef, files: dict[PinnedFile, int]) -> tuple[NDArray[np.void], Rows | None]:
        stored = episode.read()
        with recipe_errors(episode.where):
            values, cause = self.columns.select(stored.episode)
            entry = _entry(checksum=stored.checksum, cause=cause or 0)
            if values is None:
                return entry, None
            rows = to_rows(values, files, stored.locate)
        entry["length"] = values.length
        entry["kept"] = len(values.kept)
        entry["blob_bytes"] = len(rows.blobs)
        entry["has_text"] = any(rows.steps["texts"][name]["size"].any() for name in rows.layout.instructions)
        return entry, rows


def _entry(*, cause: int, checksum: int = 0) -> NDArray[np.void]:
    entry = np.zeros((), EPISODE)
    entry["cause"] = cause
    entry["checksum"] = checksum
    return entry
