"""Where info.json disagrees with the table of episodes and with the files, and what holds instead."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from rlds_bridge.core.errors import DataError
from rlds_bridge.formats.lerobot.features import INDEX_COLUMNS
from rlds_bridge.formats.lerobot.layouts import V21, V30
from rlds_bridge.formats.lerobot.metadata import REQUIRED_FEATURES, Description, EpisodeRow
from rlds_bridge.formats.lerobot.parquet import open_parquet
from rlds_bridge.formats.reader import Problem
from rlds_bridge.storage.pinned import PinnedFile


class MetadataCheck:
    """The comparison of a dataset's metadata with itself and with its files.

    `problems` lists each disagreement. `description` and `splits` are the stated ones, corrected to fit the files.
    `wanted` are the numbers of the only episodes whose files need be there. One data file's footer is read.
    """

    def __init__(self, description: Description, entries: Sequence[EpisodeRow], wanted: Sequence[int] | None) -> None:
        self.description = description
        self._entries = entries
        self._wanted = [entries[number] for number in wanted or () if 0 <= number < len(entries)] or entries
        self.problems: list[Problem] = []
        self._check_totals()
        self._check_indices()
        self._check_row_pointers()
        self.splits = self._splits()
        if entries:
            self._check_templates()
            self._check_cameras()
            self._check_columns()

    def _check_totals(self) -> None:
        count = len(self._entries)
        self._compare("total_episodes", count, harmless=False)
        self._compare("total_frames", sum(entry.length for entry in self._entries), harmless=False)
        self._compare("total_tasks", len(self.description.tasks), harmless=True)
        if self.description.version != "v3.0":
            self._compare("total_chunks", math.ceil(count / self.description.episodes_per_chunk), harmless=True)

    def _check_indices(self) -> None:
        for place, entry in enumerate(self._entries):
            if entry.index != place:
                self.problems.append(Problem(f"the table of episodes has episode_index {entry.index} in place {place}"))
                return

    def _check_row_pointers(self) -> None:
        start = 0
        for entry in self._entries:
            stop = start + entry.length
            stated_start = entry.fields.get("dataset_from_index", start)
            stated_stop = entry.fields.get("dataset_to_index", stop)
            if stated_start != start or stated_stop != stop:
                text = f"episode {entry.index} points to rows {stated_start} to {stated_stop}"
                self.problems.append(Problem(f"{text}, but the lengths make that {start} to {stop}"))
                return
            start = stop

    def _compare(self, key: str, found: int, harmless: bool) -> None:
        stated = self.description.info.get(key, found)
        if stated != found:
            self.problems.append(Problem(f"{key} is {stated}, but there are {found}", harmless))

    def _splits(self) -> dict[str, range]:
        """The stated splits if they cover every episode once, and otherwise one split of all."""
        count = len(self._entries)
        stated = self.description.info.get("splits") or {}
        matches = {name: re.fullmatch(r"(\d{1,12}):(\d{1,12})", str(span)) for name, span in stated.items()}
        spans = {name: range(int(match[1]), int(match[2])) for name, match in matches.items() if match}
        spans = dict(sorted(spans.items(), key=lambda item: (item[1].start, item[1].stop)))
        starts = [span.start for span in spans.values()]
        stops = [span.stop for span in spans.values()]
        if spans and [*starts, count] == [0, *stops] and stops == sorted(stops):
            return spans
        if stated:
            self.problems.append(
                Problem(f"splits is {stated}, but there are {count} episodes; all count as train", harmless=True)
            )
        return {"train": range(count)}

    def _check_templates(self) -> None:
        layout = V30 if self.description.version == "v3.0" else V21
        self._check_template("data_path", layout.DATA, [None])
        self._check_template("video_path", layout.VIDEO, self.description.videos)

    def _check_template(self, key: str, usual: str, cameras: Sequence[str | None]) -> None:
        """Take LeRobot's usual template if it finds more files than the stated one."""
        stated = self.description.info.get(key)
        if not cameras or stated == usual:
            return
        corrected = replace(self.description, info={**self.description.info, key: usual})
        found = self._count_files(self.description, cameras)
        better = self._count_files(corrected, cameras)
        if found < better:
            text = f"{key} is {stated!r}, which finds {found} files; LeRobot's usual {usual!r} finds {better}"
            self.problems.append(Problem(text))
            self.description = corrected

    def _count_files(self, description: Description, cameras: Sequence[str | None]) -> int:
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
            path = description.root / description.file(self._wanted[0])
            with open_parquet(PinnedFile(path)) as parquet:
                stored = set(parquet.schema_arrow.names)
        except DataError:
            return  # reading the episode tells of it
        for name, feature in description.features.items():
            if feature.dtype != "video" and name not in stored and name not in REQUIRED_FEATURES:
                self._drop(name, f"the feature {name!r} has no column in {path.name}")
        unlisted = stored - description.features.keys() - {feature.name for feature in INDEX_COLUMNS}
        if unlisted := {name for name in unlisted if not name.startswith("__index_level")}:
            self.problems.append(
                Problem(f"the columns {sorted(unlisted)} are not among the features, and are not read", harmless=True)
            )

    def _drop(self, name: str, reason: str) -> None:
        self.problems.append(Problem(reason))
        features = {key: feature for key, feature in self.description.features.items() if key != name}
        self.description = replace(self.description, features=features)
