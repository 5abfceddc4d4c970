"""Packed episodes in, a LeRobot dataset out. Memory holds one episode, and the distinct tasks."""

import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.quantiles import Summary, summarize
from rlds_bridge.formats.lerobot.features import INDEX_COLUMNS, EncodedEpisode, Feature, plain_rate
from rlds_bridge.formats.lerobot.layouts import LAYOUTS, Limits
from rlds_bridge.formats.lerobot.statistics import (
    COUNTS_NAME,
    COUNTS_VERSION,
    POOLED,
    QUANTILES,
    PixelCounts,
    Pooled,
    describe,
)
from rlds_bridge.formats.lerobot.tables import nested_type, rows_table
from rlds_bridge.formats.mp4.joining import Clip
from rlds_bridge.formats.mp4.track import read_track
from rlds_bridge.storage.writing import sync_tree, write_json

TOLERANCE = 1e-4  # LeRobot's default for how far a row's timestamp may be from its frame's


class LeRobotWriter:
    """`metadata` gives the dtype and rank of each key of the episodes' metadata.

    `tasks` get the first numbers. Without `counted`, cameras have no quantiles, and need no histograms.
    """

    def __init__(
        self,
        root: Path,
        format: str,
        features: Sequence[Feature],
        metadata: Mapping[str, tuple[str, int]],
        fps: Fraction,
        limits: Limits,
        *,
        tasks: Sequence[str] = (),
        counted: bool = True,
        workers: int = 1,
    ) -> None:
        self._root = root
        self._fps = fps
        self._limits = limits
        (root / "meta").mkdir(parents=True, exist_ok=True)
        self._features = [*features, *INDEX_COLUMNS]
        self._videos = [feature.name for feature in features if feature.dtype == "video"]
        types = {key: nested_type(*kind) for key, kind in metadata.items()}
        self._layout = LAYOUTS[format](root, self._videos, fps, limits, types, workers)
        self._cameras = [feature for feature in features if feature.is_camera]
        self._pooled = {feature.name: Pooled() for feature in self._cameras}
        self.pixels = {feature.name: PixelCounts(feature) for feature in self._cameras if counted}
        numeric = [feature for feature in self._features if feature.is_numeric]
        self._numbers = {feature: Summary(feature.shape[-1], root) for feature in numeric}
        self.tasks = {task: number for number, task in enumerate(dict.fromkeys(tasks))}
        self._splits: dict[str, tuple[int, int]] = {}
        self.episodes = self.frames = 0

    def add(self, episode: EncodedEpisode, split: str) -> None:
        """The episodes of a split must come together."""
        count = len(episode.tasks)
        steps = np.arange(count)
        seconds = steps * self._fps.denominator / self._fps.numerator
        if self._videos and np.abs(seconds.astype(np.float32) - seconds).max() > TOLERANCE:
            message = (
                f"Episode {self.episodes} is too long for LeRobot's float32 timestamps: open it with tolerance_s=1e-3."
            )
            warnings.warn(message, stacklevel=2)
        columns = {
            "timestamp": seconds.astype(np.float32),
            **episode.columns,
            "frame_index": steps,
            "episode_index": np.full(count, self.episodes),
            "index": self.frames + steps,
            "task_index": np.array([self.tasks.setdefault(task, len(self.tasks)) for task in episode.tasks]),
        }
        statistics = {f.name: describe(self._camera_table(f, episode), count, f) for f in self._cameras}
        for feature, summary in self._numbers.items():
            summary.add(rows := columns[feature.name].reshape(-1, feature.shape[-1]))
            table = episode.known[feature.name] if feature.name in episode.known else summarize(rows, QUANTILES)
            statistics[feature.name] = describe(table, count, feature)
        entry = {"episode_index": self.episodes, "tasks": list(dict.fromkeys(episode.tasks)), "length": count}
        videos = {name: _as_clip(columns[name], count) for name in self._videos}
        self._layout.add({**entry, **episode.metadata}, rows_table(self._features, columns), videos, statistics)
        self._splits[split] = self._splits.get(split, (self.episodes,))[0], self.episodes + 1
        self.episodes = self.episodes + 1
        self.frames = self.frames + count

    def finish(self, robot: str | None) -> None:
        """Write meta/info.json, which makes the folder a dataset, once all else is on disk."""
        with ThreadPoolExecutor(1) as pool:
            finishing = pool.submit(self._layout.finish, list(self.tasks))
            self._write_statistics()
        particular = finishing.result()
        sync_tree(self._root)
        info: dict[str, Any] = {
            "robot_type": robot,
            "fps": plain_rate(self._fps),
            "total_episodes": self.episodes,
            "total_frames": self.frames,
            "total_tasks": len(self.tasks),
            "chunks_size": self._limits.files_per_chunk,
            "splits": {split: f"{start}:{stop}" for split, (start, stop) in self._splits.items()},
            "features": {feature.name: feature.describe(self._fps) for feature in self._features},
        }
        write_json(self._root / "meta/info.json", {**particular, **info})

    def close(self) -> None:
        self._layout.close()

    def _write_statistics(self) -> None:
        tables = {feature: (self.pixels or self._pooled)[feature.name].table() for feature in self._cameras}
        if self.pixels:
            counts = {name: np.nan_to_num(counts.pack()).tolist() for name, counts in self.pixels.items()}
            write_json(
                self._root / COUNTS_NAME, {"version": COUNTS_VERSION, "frames": self.frames, "cameras": counts}, None
            )
        tables |= {feature: summary.result(QUANTILES) for feature, summary in self._numbers.items()}
        write_json(
            self._root / "meta/stats.json", {f.name: describe(table, self.frames, f) for f, table in tables.items()}
        )

    def _camera_table(self, feature: Feature, episode: EncodedEpisode) -> NDArray[np.float64]:
        if (table := episode.known.get(feature.name)) is None:
            own = PixelCounts(feature)
            own.add_packed(episode.pixels[feature.name])
            table = own.table()
            if self.pixels:
                self.pixels[feature.name].add_packed(episode.pixels[feature.name])
        self._pooled[feature.name].add(table, len(episode.tasks))
        return table if self.pixels else table[:POOLED]


def _as_clip(video: Clip | bytes, count: int) -> Clip:
    return Clip.of(video, read_track(video), 0, count) if isinstance(video, bytes) else video
