"""Packed episodes in, a LeRobot dataset out. Memory holds one episode, and the distinct tasks."""

import os
import warnings
from collections.abc import Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from rlds_bridge.lerobot.features import BOOKKEEPING, Feature, Packed, plain_rate
from rlds_bridge.lerobot.layouts import LAYOUTS, Limits
from rlds_bridge.lerobot.statistics import QUANTILES, PixelCounts, describe
from rlds_bridge.lerobot.tables import nested_type, rows_table
from rlds_bridge.storage.files import sync_folder, write_json
from rlds_bridge.summary import Summary, summarize

_TOLERANCE = 1e-4  # LeRobot's default for how far a row's timestamp may be from its frame's


class LeRobotWriter:
    """`metadata` gives the dtype and rank of each key of the episodes' metadata."""

    def __init__(
        self,
        root: Path,
        format: str,
        features: Sequence[Feature],
        metadata: Mapping[str, tuple[str, int]],
        fps: Fraction,
        limits: Limits,
    ) -> None:
        self._root, self._fps, self._limits = root, fps, limits
        (root / "meta").mkdir(parents=True)
        self._features = [*features, *BOOKKEEPING]
        self._videos = [feature.name for feature in features if feature.dtype == "video"]
        types = {key: nested_type(*kind) for key, kind in metadata.items()}
        self._layout = LAYOUTS[format](root, self._videos, fps, limits, types)
        self._pixels = {feature: PixelCounts(feature) for feature in features if feature.is_camera}
        numeric = [feature for feature in self._features if not feature.is_camera and feature.dtype != "string"]
        self._numbers = {feature: Summary(feature.shape[-1], root) for feature in numeric}
        self._tasks: dict[str, int] = {}
        self._splits: dict[str, tuple[int, int]] = {}
        self.episodes = self.frames = 0

    def add(self, episode: Packed, split: str) -> None:
        """The episodes of a split must come together."""
        count = len(episode.tasks)
        steps = np.arange(count)
        seconds = steps * self._fps.denominator / self._fps.numerator
        if self._videos and np.abs(seconds.astype(np.float32) - seconds).max() > _TOLERANCE:
            message = (
                f"Episode {self.episodes} is too long for LeRobot's float32 timestamps: open it with tolerance_s=1e-3."
            )
            warnings.warn(message, stacklevel=2)
        columns = {
            **episode.columns,
            "timestamp": seconds.astype(np.float32),
            "frame_index": steps,
            "episode_index": np.full(count, self.episodes),
            "index": self.frames + steps,
            "task_index": np.array([self._tasks.setdefault(task, len(self._tasks)) for task in episode.tasks]),
        }
        statistics = {}
        for feature, total in self._pixels.items():
            own = PixelCounts(feature)
            for counts in (own, total):
                counts.add_packed(episode.pixels[feature.name])
            statistics[feature.name] = describe(own.table(), count, feature)
        for feature, summary in self._numbers.items():
            summary.add(rows := columns[feature.name].reshape(-1, feature.shape[-1]))
            statistics[feature.name] = describe(summarize(rows, QUANTILES), count, feature)
        entry = {"episode_index": self.episodes, "tasks": list(dict.fromkeys(episode.tasks)), "length": count}
        videos = {name: columns[name] for name in self._videos}
        self._layout.add({**entry, **episode.metadata}, rows_table(self._features, columns), videos, statistics)
        self._splits[split] = self._splits.get(split, (self.episodes,))[0], self.episodes + 1
        self.episodes, self.frames = self.episodes + 1, self.frames + count

    def finish(self, robot: str | None) -> None:
        """Write meta/info.json, which makes the folder a dataset, once all else is on disk."""
        particular = self._layout.finish(list(self._tasks))
        tables = {feature: counts.table() for feature, counts in self._pixels.items()}
        tables |= {feature: summary.result(QUANTILES) for feature, summary in self._numbers.items()}
        write_json(
            self._root / "meta/stats.json", {f.name: describe(table, self.frames, f) for f, table in tables.items()}
        )
        for folder, _, names in os.walk(self._root):
            for path in (*(Path(folder, name) for name in names), Path(folder)):
                sync_folder(path)  # it serves for a file too
        info: dict[str, Any] = {
            "robot_type": robot,
            "fps": plain_rate(self._fps),
            "total_episodes": self.episodes,
            "total_frames": self.frames,
            "total_tasks": len(self._tasks),
            "chunks_size": self._limits.files_per_chunk,
            "splits": {split: f"{start}:{stop}" for split, (start, stop) in self._splits.items()},
            "features": {feature.name: feature.describe(self._fps) for feature in self._features},
        }
        write_json(self._root / "meta/info.json", {**particular, **info})

    def close(self) -> None:
        self._layout.close()
