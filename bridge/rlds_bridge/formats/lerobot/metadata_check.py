"""Where the metadata disagrees with itself and with the files, and what holds instead."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from rlds_bridge.core.errors import DataError
from rlds_bridge.formats.lerobot.episode_check import EpisodeCheck
from rlds_bridge.formats.lerobot.feature_check import FeatureCheck
from rlds_bridge.formats.lerobot.layouts import V21, V30
from rlds_bridge.formats.lerobot.metadata import INFO_NAME, Description, read_entries
from rlds_bridge.formats.reader import Problem

_MOST_BAD_LINES = 5


class MetadataCheck:
    """The comparison of a dataset's metadata with itself and with its files.

    `problems` lists each disagreement, which is harmless where the files leave no doubt. `description`, `entries` and
    `splits` are the stated ones, corrected to fit the files. `wanted` has the `episode_index` of the only episodes
    whose files need be there, and `linked` the cameras whose images are in another dataset.
    """

    def __init__(self, description: Description, wanted: Sequence[int] | None, linked: Iterable[str] = ()) -> None:
        self.description = description
        bad_lines: list[str] = []
        self.entries = read_entries(description, bad_lines)
        self.problems = [Problem(text, harmless=True) for text in bad_lines[:_MOST_BAD_LINES]]
        self._check_templates()

        chosen = None if wanted is None else set(wanted)
        episodes = EpisodeCheck(self.description, self.entries, chosen)
        self.entries = episodes.entries
        self.problems += episodes.problems
        if self.entries:
            needed = [entry for entry in self.entries if chosen and entry.index in chosen]
            features = FeatureCheck(self.description, needed or self.entries, linked)
            self.description = features.description
            self.problems += features.problems

        self._check_totals()
        self._check_indices()
        self._check_row_pointers()
        self._check_listed_tasks()
        self.splits = self._splits()

    def _check_totals(self) -> None:
        count = len(self.entries)
        self._compare("total_episodes", count, harmless=count > 0)
        self._compare("total_frames", sum(entry.length for entry in self.entries))
        self._compare("total_tasks", len(self.description.tasks))
        if self.description.version != "v3.0":
            self._compare("total_chunks", math.ceil(count / self.description.episodes_per_chunk))
            self._compare("total_videos", count * len(self.description.videos))

    def _check_indices(self) -> None:
        for place, entry in enumerate(self.entries):
            if entry.index != place:
                self._report(self.description.episodes_name, f"episode_index is {entry.index} in place {place}")
                return

    def _check_row_pointers(self) -> None:
        start = 0
        for entry in self.entries:
            stop = start + entry.length
            stated_start = entry.fields.get("dataset_from_index", start)
            stated_stop = entry.fields.get("dataset_to_index", stop)
            if stated_start != start or stated_stop != stop:
                self._report(
                    self.description.episodes_name,
                    f"dataset_from_index and dataset_to_index of episode {entry.index} are {stated_start} and "
                    f"{stated_stop}, but the lengths make them {start} and {stop}",
                )
                return
            start = stop

    def _check_listed_tasks(self) -> None:
        known = set(self.description.tasks.values())
        for entry in self.entries:
            if unknown := [text for text in entry.tasks if text not in known]:
                self._report(
                    self.description.episodes_name,
                    f"tasks of episode {entry.index} has {unknown[0]!r:.120}, which the table of tasks lacks; "
                    "each row's task_index counts",
                )
                return

    def _compare(self, key: str, found: int, harmless: bool = True) -> None:
        stated = self.description.info.get(key, found)
        if stated != found:
            self._report(INFO_NAME, f"{key} is {stated}, but there are {found}", harmless)

    def _report(self, file: str, text: str, harmless: bool = True) -> None:
        self.problems.append(Problem(f"{file}: {text}", harmless))

    def _splits(self) -> dict[str, range]:
        """The stated splits if they cover every episode once, and otherwise one split of all."""
        count = len(self.entries)
        stated = self.description.info.get("splits") or {}
        named = stated if isinstance(stated, dict) else {}
        matches = {name: re.fullmatch(r"(\d{1,12}):(\d{1,12})", str(span)) for name, span in named.items()}
        spans = {name: range(int(match[1]), int(match[2])) for name, match in matches.items() if match}
        spans = dict(sorted(spans.items(), key=lambda item: (item[1].start, item[1].stop)))
        starts = [span.start for span in spans.values()]
        stops = [span.stop for span in spans.values()]
        if spans and [*starts, count] == [0, *stops] and stops == sorted(stops):
            return spans
        if stated:
            self._report(INFO_NAME, f"splits is {stated}, but there are {count} episodes; all count as train")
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
        if stated is None:  # LeRobot's default
            self.description = corrected
            return
        found = self._count_files(self.description, cameras)
        better = self._count_files(corrected, cameras)
        if found < better:
            text = f"{key} is {stated!r}, which finds {found} files; LeRobot's usual {usual!r} finds {better}"
            self._report(INFO_NAME, text)
            self.description = corrected

    def _count_files(self, description: Description, cameras: Sequence[str | None]) -> int:
        pairs = [(entry, camera) for entry in self.entries for camera in cameras]
        try:
            names = {description.file(*pair) for pair in pairs if not description.missing_pointer(*pair)}
        except DataError:
            return 0
        return sum((description.root / name).exists() for name in names)
