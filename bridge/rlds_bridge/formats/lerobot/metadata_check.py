"""Where info.json disagrees with the table of episodes and with the files, and what holds instead."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rlds_bridge.core.errors import DataError
from rlds_bridge.formats.lerobot.features import INDEX_COLUMNS
from rlds_bridge.formats.lerobot.layouts import V21, V30
from rlds_bridge.formats.lerobot.metadata import Description, EpisodeRow
from rlds_bridge.formats.lerobot.parquet import opened
from rlds_bridge.formats.reader import Problem


class MetadataCheck:
    """`description` and `splits` are mended. No file is read but the first of `wanted`, episodes by position."""

    def __init__(self, description: Description, entries: Sequence[EpisodeRow], wanted: Sequence[int] | None) -> None:
        self.description = description
        self._entries = entries
        self._wanted = [entries[at] for at in wanted or () if 0 <= at < len(entries)] or entries
        self.faults: list[Problem] = []
        self._check_totals()
        self.splits = self._splits()
        if entries:
            self._check_templates()
            self._check_cameras()
            self._check_columns()

    def _check_totals(self) -> None:
        description = self.description
        entries = self._entries
        info = self.description.info
        totals = {
            "total_episodes": len(entries),
            "total_frames": sum(entry.length for entry in entries),
            "total_tasks": len(description.tasks),
        }
        if description.version != "v3.0":
            totals["total_chunks"] = -(-len(entries) // info.get("chunks_size", 1000))
        for key, found in totals.items():
            self._compare(key, found, harmless=key in ("total_tasks", "total_chunks"))
        if odd := [(at, entry.index) for at, entry in enumerate(entries) if entry.index != at]:
            self.faults.append(Problem("the table of episodes has episode_index {1} in place {0}".format(*odd[0])))
        start = 0
        for entry in entries:
            pointers = (
                entry.fields.get("dataset_from_index", start),
                entry.fields.get("dataset_to_index", start + entry.length),
            )
            if pointers != (start, start := start + entry.length):
                text = f"episode {entry.index} points to rows {pointers[0]} to {pointers[1]}"
                self.faults.append(Problem(f"{text}, but the lengths make that {start - entry.length} to {start}"))
                break

    def _compare(self, key: str, found: int, harmless: bool) -> None:
        if (said := self.description.info.get(key, found)) != found:
            self.faults.append(Problem(f"{key} is {said}, but there are {found}", harmless))

    def _splits(self) -> dict[str, range]:
        count = len(self._entries)
        said = self.description.info.get("splits") or {}
        matches = {name: re.fullmatch(r"(\d{1,12}):(\d{1,12})", str(span)) for name, span in said.items()}
        spans = {name: range(int(match[1]), int(match[2])) for name, match in matches.items() if match}
        spans = dict(sorted(spans.items(), key=lambda item: (item[1].start, item[1].stop)))
        starts = [span.start for span in spans.values()]
        stops = [span.stop for span in spans.values()]
        if spans and [*starts, count] == [0, *stops] and stops == sorted(stops):
            return spans
        if said:
            self.faults.append(Problem(f"splits is {said}, but there are {count} episodes; all count as train", True))
        return {"train": range(count)}

    def _check_templates(self) -> None:
        layout = V30 if self.description.version == "v3.0" else V21
        kinds: list[tuple[str, str, Any]] = [
            ("data_path", layout.DATA, [None]),
            ("video_path", layout.VIDEO, self.description.videos),
        ]
        for key, usual, cameras in kinds:
            if cameras and (said := self.description.info.get(key)) != usual:
                other = replace(self.description, info={**self.description.info, key: usual})
                if (found := self._files(self.description, cameras)) < (better := self._files(other, cameras)):
                    text = f"{key} is {said!r}, which finds {found} files; LeRobot's usual {usual!r} finds {better}"
                    self.faults.append(Problem(text))
                    self.description = other

    def _files(self, description: Description, cameras: Sequence[str | None]) -> int:
        try:
            names = {description.file(entry, camera) for entry in self._entries for camera in cameras}
        except DataError:
            return 0
        return sum((description.root / name).exists() for name in names)

    def _check_cameras(self) -> None:
        description = self.description
        for camera in description.videos:
            names = dict.fromkeys(description.file(entry, camera) for entry in self._wanted)
            if not any((description.root / name).exists() for name in names):
                self._drop(camera, f"the camera {camera!r} has no video files, such as {next(iter(names))}")
        if description.version != "v3.0":
            self._compare("total_videos", len(self._entries) * len(self.description.videos), harmless=True)

    def _check_columns(self) -> None:
        description = self.description
        try:
            with opened(path := description.root / description.file(self._wanted[0])) as file:
                stored = set(file.schema_arrow.names)
        except DataError:
            return  # reading the episode tells of it
        for name, feature in description.features.items():
            if feature.dtype != "video" and name not in stored and name not in ("episode_index", "task_index"):
                self._drop(name, f"the feature {name!r} has no column in {path.name}")
        unlisted = stored - description.features.keys() - {feature.name for feature in INDEX_COLUMNS}
        if unlisted := {name for name in unlisted if not name.startswith("__index_level")}:
            self.faults.append(
                Problem(f"the columns {sorted(unlisted)} are not among the features, and are not read", True)
            )

    def _drop(self, name: str, reason: str) -> None:
        self.faults.append(Problem(reason))
        features = {key: feature for key, feature in self.description.features.items() if key != name}
        self.description = replace(self.description, features=features)
