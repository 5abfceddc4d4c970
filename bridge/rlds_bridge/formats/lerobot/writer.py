"""Encoded episodes in, a LeRobot folder out. Memory holds one episode, and the distinct tasks."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.quantiles import Summary, summarize
from rlds_bridge.core.text import warn
from rlds_bridge.formats.lerobot.features import INDEX_COLUMNS, Feature, plain_rate
from rlds_bridge.formats.lerobot.layouts import layout_of
from rlds_bridge.formats.lerobot.statistics import (
    COUNTS_NAME,
    COUNTS_VERSION,
    POOLED,
    QUANTILES,
    PixelCounts,
    PooledStatistics,
    Table,
    as_json,
)
from rlds_bridge.formats.lerobot.tables import nested_type, rows_table
from rlds_bridge.formats.mp4.clips import Clip
from rlds_bridge.formats.mp4.track import read_track
from rlds_bridge.formats.writer import Encoded, WriteOptions
from rlds_bridge.storage.writing import sync_path, write_json

TOLERANCE = 1e-4  # LeRobot's default for how far a row's timestamp may be from its frame's


class EncodedEpisode(TypedDict):
    """An episode in the form in which LeRobot stores it."""

    tasks: list[str]
    """One for each row."""
    columns: dict[str, Any]
    """By feature: an array, a list of strings, a list of encoded images, or a video's bytes or `Clip`."""
    pixels: dict[str, NDArray[np.float64]]
    """By camera, its packed `PixelCounts`."""
    known: dict[str, Table]
    """By feature, statistics that need not be worked out again. A camera has these or `pixels`."""
    metadata: dict[str, Any]
    """Its extra columns in the table of episodes."""


class FolderWriter:
    """Numbers the rows, episodes and tasks of a new dataset, gathers its statistics, and hands the rest to a layout.

    Args:
        metadata: The dtype and rank of each extra column of the table of episodes.
        tasks: Those that get the first numbers.
        counts_pixels: Whether every pixel will be counted. If not, the cameras get no quantiles.
        stand_ins: Columns that the rows have in place of the features of the same names.
    """

    def __init__(
        self,
        root: Path,
        features: Sequence[Feature],
        metadata: Mapping[str, tuple[str, int]],
        fps: Fraction,
        options: WriteOptions,
        *,
        tasks: Sequence[str] = (),
        counts_pixels: bool = True,
        stand_ins: Sequence[Feature] = (),
    ) -> None:
        (root / "meta").mkdir(parents=True, exist_ok=True)
        self._root = root
        self._fps = fps
        self._files_per_chunk = options.limits.files_per_chunk
        self._features = [*features, *INDEX_COLUMNS]
        self._columns = list({feature.name: feature for feature in [*self._features, *stand_ins]}.values())
        self._cameras = [feature for feature in features if feature.is_camera]
        self._videos = [feature.name for feature in features if feature.dtype == "video"]
        types = {key: nested_type(dtype, rank) for key, (dtype, rank) in metadata.items()}
        self._layout = layout_of(options)(root, self._videos, fps, options, types)
        self._pooled = {camera.name: PooledStatistics() for camera in self._cameras}
        self._pixels = {camera.name: PixelCounts(camera) for camera in self._cameras if counts_pixels}
        numeric = [feature for feature in self._features if feature.is_numeric]
        self._summaries = {feature: Summary(feature.shape[-1], root) for feature in numeric}
        self._task_numbers = {task: number for number, task in enumerate(dict.fromkeys(tasks))}
        self._splits: dict[str, range] = {}
        self._episodes = 0
        self._frames = 0

    def add(self, encoded: Encoded[EncodedEpisode]) -> None:
        """Append an episode. The episodes of a split must come together."""
        episode = encoded.value
        count = len(episode["tasks"])
        columns = self._all_columns(episode)
        statistics = {}
        for camera in self._cameras:
            statistics[camera.name] = as_json(self._add_camera_statistics(camera, episode), count, camera)
        for feature, summary in self._summaries.items():
            rows = columns[feature.name].reshape(-1, feature.shape[-1])
            summary.add(rows)
            table = episode["known"].get(feature.name)
            statistics[feature.name] = as_json(summarize(rows, QUANTILES) if table is None else table, count, feature)
        entry = {
            "episode_index": self._episodes,
            "tasks": list(dict.fromkeys(episode["tasks"])),
            "length": count,
            **episode["metadata"],
        }
        if entry.get("source/episode") is None:
            entry |= {"source/split": encoded.episode.split, "source/episode": encoded.episode.position}
        videos = {name: _as_clip(columns[name], count) for name in self._videos}
        self._layout.add(entry, rows_table(self._columns, columns), videos, statistics)
        first = self._splits[encoded.split].start if encoded.split in self._splits else self._episodes
        self._episodes += 1
        self._frames += count
        self._splits[encoded.split] = range(first, self._episodes)

    def add_pixel_counts(self, packed: Mapping[str, NDArray[np.float64]]) -> None:
        """Count, by camera, the pixels of episodes that came with `known` statistics."""
        for name in packed.keys() & self._pixels.keys():
            self._pixels[name].add_packed(packed[name])

    def finish(self, robot: str | None) -> None:
        """Write meta/info.json, which makes the folder a dataset, once all else is on disk."""
        with ThreadPoolExecutor(1) as pool:
            finishing = pool.submit(self._layout.finish, list(self._task_numbers))
            self._write_statistics()
        info = finishing.result() | {
            "robot_type": robot,
            "fps": plain_rate(self._fps),
            "total_episodes": self._episodes,
            "total_frames": self._frames,
            "total_tasks": len(self._task_numbers),
            "chunks_size": self._files_per_chunk,
            "splits": {split: f"{span.start}:{span.stop}" for split, span in self._splits.items()},
            "features": {feature.name: feature.describe(self._fps) for feature in self._features},
        }
        for path in [*self._root.rglob("*"), self._root]:
            if path.is_dir() or path.suffix not in (".mp4", ".json"):  # those were synced as they were written
                sync_path(path)
        write_json(self._root / "meta/info.json", info)

    def close(self) -> None:
        """Stop the layout's threads and close its files, whether or not the dataset is finished."""
        self._layout.close()

    def _all_columns(self, episode: EncodedEpisode) -> dict[str, Any]:
        """The episode's columns, and those that number its rows."""
        steps = np.arange(len(episode["tasks"]))
        seconds = steps * self._fps.denominator / self._fps.numerator
        if self._videos and np.abs(seconds.astype(np.float32) - seconds).max() > TOLERANCE:
            warn(
                f"Episode {self._episodes} is too long for LeRobot's float32 timestamps: "
                "open it with tolerance_s=1e-3.",
                stacklevel=3,
            )
        numbers = self._task_numbers
        return {
            "timestamp": seconds.astype(np.float32),
            **episode["columns"],
            "frame_index": steps,
            "episode_index": np.full(len(steps), self._episodes),
            "index": self._frames + steps,
            "task_index": np.array([numbers.setdefault(task, len(numbers)) for task in episode["tasks"]]),
        }

    def _add_camera_statistics(self, camera: Feature, episode: EncodedEpisode) -> Table:
        """Add an episode's statistics to the dataset's, and give them."""
        table = episode["known"].get(camera.name)
        if table is None:
            packed = episode["pixels"][camera.name]
            self.add_pixel_counts({camera.name: packed})
            counts = PixelCounts(camera)
            counts.add_packed(packed)
            table = counts.table()
        self._pooled[camera.name].add(table, len(episode["tasks"]))
        return table if self._pixels else table[:POOLED]

    def _write_statistics(self) -> None:
        if self._pixels:
            counts = {name: np.nan_to_num(counts.pack()).tolist() for name, counts in self._pixels.items()}
            content = {"version": COUNTS_VERSION, "frames": self._frames, "cameras": counts}
            write_json(self._root / COUNTS_NAME, content, indent=None)
        tables = {camera: (self._pixels or self._pooled)[camera.name].table() for camera in self._cameras}
        tables |= {feature: summary.result(QUANTILES) for feature, summary in self._summaries.items()}
        statistics = {feature.name: as_json(table, self._frames, feature) for feature, table in tables.items()}
        write_json(self._root / "meta/stats.json", statistics)


def _as_clip(video: Clip | bytes, count: int) -> Clip:
    return Clip.of(video, read_track(video), 0, count) if isinstance(video, bytes) else video
