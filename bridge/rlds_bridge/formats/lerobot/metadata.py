"""What the meta folder of a LeRobot dataset says, taken at its word."""

import collections
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from rlds_bridge.core.errors import DataError
from rlds_bridge.formats.lerobot.features import Feature, exact_rate
from rlds_bridge.formats.lerobot.parquet import open_parquet
from rlds_bridge.storage.cache import digest
from rlds_bridge.storage.files import Location, children, parse_json, read_json, read_whole, subfolders
from rlds_bridge.storage.pinned import PinnedFile
from rlds_bridge.storage.templates import file_name

INFO_NAME = "meta/info.json"
VERSIONS = ("v2.0", "v2.1", "v3.0")
REQUIRED_FEATURES = ("episode_index", "task_index")
_STANDARD_FIELDS = ("episode_index", "tasks", "length", "dataset_from_index", "dataset_to_index")
_STANDARD_GROUPS = ("data/", "videos/", "stats/", "meta/episodes/")


class EpisodeRow(NamedTuple):
    """One episode's line in the table of episodes."""

    index: int  # type: ignore[assignment]
    length: int
    fields: Mapping[str, Any]
    """The whole line, without its statistics."""

    @property
    def tasks(self) -> list[str]:
        """The texts of the tasks that it lists."""
        listed = self.fields.get("tasks")
        return [str(task) for task in listed] if isinstance(listed, list) else []

    @property
    def extras(self) -> dict[str, Any]:
        """The fields that LeRobot itself has no use for, which are the episode's own metadata."""
        return {
            key: value
            for key, value in self.fields.items()
            if key not in _STANDARD_FIELDS and not key.startswith(_STANDARD_GROUPS)
        }


@dataclass(frozen=True, eq=False)
class Description:
    """What info.json and the table of tasks say of the whole dataset."""

    root: Location
    info: Mapping[str, Any]
    fps: Fraction
    features: Mapping[str, Feature]
    tasks: Mapping[int, str]

    @property
    def version(self) -> str:
        return self.info["codebase_version"]

    @property
    def videos(self) -> list[str]:
        """The names of the features that are stored as video."""
        return [name for name, feature in self.features.items() if feature.dtype == "video"]

    def file(self, entry: EpisodeRow, camera: str | None = None) -> str:
        """The name of the file with an episode's rows, or with one of its videos."""
        template = self.info["video_path" if camera else "data_path"]
        values: dict[str, object]
        if self.version == "v3.0":
            group = f"videos/{camera}" if camera else "data"
            values = {key: entry.fields[f"{group}/{key}"] for key in ("chunk_index", "file_index")}
        else:
            values = {"episode_chunk": entry.index // self.episodes_per_chunk, "episode_index": entry.index}
        if camera:
            values["video_key"] = camera
        try:
            return file_name(template, **values)
        except DataError as error:
            raise DataError(f"{self.root / INFO_NAME}: {error}. Fix it.") from None

    @property
    def episodes_per_chunk(self) -> int:
        """How many episodes share a folder, before version 3.0."""
        return self.info.get("chunks_size", 1000)

    def signature(self) -> str:
        """A digest of what every episode is read by. Totals, splits and tasks grow with the dataset, and are not."""
        features = [[name, feature.entry] for name, feature in self.features.items()]
        settings = [self.info.get(key) for key in ("codebase_version", "fps", "data_path", "video_path", "chunks_size")]
        return digest([features, settings])


@dataclass(frozen=True, eq=False)
class TaskUsage:
    """Which entries of the table of tasks an episode's rows may point to, told without reading the rows."""

    tasks: Mapping[int, str]
    entries: Sequence[EpisodeRow]

    def signature(self, entries: Sequence[EpisodeRow]) -> list[object]:
        """JSON values that change with the tasks of these episodes, and not when new episodes bring new tasks."""
        if not all(entry.tasks for entry in entries):
            return [self._digest_of_all]
        texts = sorted({text for entry in entries for text in entry.tasks})
        return [self._digest_of_unlisted, *([text, self._indices.get(text)] for text in texts)]

    @functools.cached_property
    def _indices(self) -> dict[str, list[int]]:
        indices = collections.defaultdict(list)
        for index, text in self.tasks.items():
            indices[text].append(index)
        return indices

    @functools.cached_property
    def _digest_of_all(self) -> str:
        return digest(list(self.tasks.items()))

    @functools.cached_property
    def _digest_of_unlisted(self) -> str:
        """A task that no episode lists, as after its text was edited in the table of tasks alone, may be anyone's."""
        listed = {text for entry in self.entries for text in entry.tasks}
        return digest([[index, text] for index, text in self.tasks.items() if text not in listed])


def read_description(root: Location) -> Description:
    """info.json and the table of tasks of the dataset in `root`."""
    path = root / INFO_NAME
    info = read_json(path)
    version = info.get("codebase_version")
    if version not in VERSIONS:
        raise DataError(
            f"{path} has codebase_version {version!r}; {', '.join(VERSIONS)} are read. "
            "Convert the dataset with LeRobot's own script."
        )
    fps = info.get("fps")
    if not (isinstance(fps, int | float) and 0.001 <= fps <= 10_000):
        raise DataError(f"{path} needs an fps from 0.001 to 10000; found {fps!r}. Fix it.")
    try:
        features = {name: Feature.from_entry(name, entry) for name, entry in info["features"].items()}
    except DataError as error:
        raise DataError(f"{path}: {error}. Fix it.") from None
    for name in REQUIRED_FEATURES:
        if name not in features:
            raise DataError(f"{path} does not describe a LeRobot dataset: it has no feature {name!r}. Restore it.")
    if version == "v3.0":
        tasks = _parquet_tasks(root / "meta/tasks.parquet")
    else:
        tasks = {int(line["task_index"]): str(line["task"]) for line in json_lines(root / "meta/tasks.jsonl")}
    return Description(root, info, exact_rate(fps), features, dict(sorted(tasks.items())))


def read_entries(description: Description) -> list[EpisodeRow]:
    """The table of episodes, sorted by `episode_index`."""
    if description.version == "v3.0":
        lines = _episode_rows(description.root, lambda name: not name.startswith("stats/"))
    else:
        lines = json_lines(description.root / "meta/episodes.jsonl")
    entries = [EpisodeRow(int(line["episode_index"]), int(line["length"]), line) for line in lines]
    return sorted(entries, key=lambda entry: entry.index)


def read_camera_statistics(description: Description) -> dict[int, dict[str, Any]]:
    """The stored statistics of the cameras, by `episode_index` and then by camera. Version 2.0 has none."""
    root = description.root
    cameras = [name for name, feature in description.features.items() if feature.is_camera]
    if description.version != "v3.0":
        path = root / "meta/episodes_stats.jsonl"
        lines = json_lines(path) if path.exists() else ()
        return {line["episode_index"]: {name: line["stats"].get(name, {}) for name in cameras} for line in lines}
    found = {}
    prefixes = ("episode_index", *(f"stats/{name}/" for name in cameras))
    for row in _episode_rows(root, lambda name: name.startswith(prefixes)):
        by_camera: dict[str, Any] = {name: {} for name in cameras}
        for key, value in row.items():
            camera, _, statistic = key.removeprefix("stats/").rpartition("/")
            if camera in by_camera:
                by_camera[camera][statistic] = value
        found[row["episode_index"]] = by_camera
    return found


def _parquet_tasks(path: Location) -> dict[int, str]:
    with open_parquet(PinnedFile(path)) as parquet:
        table = parquet.read()
    # The text is pandas' index, which has no name in files of the first releases.
    others = [name for name in table.column_names if name != "task_index"]
    texts = table["task" if "task" in others else others[0]].cast("large_binary").to_pylist()
    indices = table["task_index"].to_pylist()
    return {index: (text or b"").decode(errors="replace") for index, text in zip(indices, texts, strict=True)}


def _episode_rows(root: Location, is_wanted: Callable[[str], bool]) -> Iterator[dict[str, Any]]:
    """The rows of version 3.0's table of episodes, with only the wanted columns."""
    for chunk in subfolders(root / "meta/episodes"):
        for path in children(chunk):
            if path.name.endswith(".parquet"):
                with open_parquet(PinnedFile(path)) as parquet:
                    names = list(filter(is_wanted, parquet.schema_arrow.names))
                    rows = parquet.read(names, use_threads=False).to_pylist()
                yield from rows


def json_lines(path: Location) -> Iterator[dict[str, Any]]:
    """The object on each line of a file."""
    for number, line in enumerate(read_whole(path).splitlines(), 1):
        if line.strip():
            yield parse_json(line, f"{path}, line {number},")
