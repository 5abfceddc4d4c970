"""What the meta folder of a LeRobot dataset says, taken at its word."""

import collections
import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import pyarrow as pa

from rlds_bridge.core.errors import DataError
from rlds_bridge.formats.lerobot.features import Feature, exact_rate
from rlds_bridge.formats.lerobot.parquet import open_parquet
from rlds_bridge.storage.cache import digest
from rlds_bridge.storage.files import Location, children, parse_json, read_json, read_whole, subfolders
from rlds_bridge.storage.pinned import PinnedFile
from rlds_bridge.storage.templates import file_name

INFO_NAME = "meta/info.json"
META_FILES = (
    *("info.json", "episodes.jsonl", "tasks.parquet", "tasks.jsonl"),
    *("stats.json", "episodes_stats.jsonl", "pixel_counts.json"),
)
"""What the meta folder may hold that follows from the episodes, beside v3.0's folder `episodes`."""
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
    data_file: str | None = None
    """The file that has its rows, if the line points to another."""
    fault: str | None = None
    """Why it cannot be read."""

    def integer(self, key: str) -> int | None:
        """A field that is a whole number, or else None."""
        value = self.fields.get(key)
        return value if type(value) is int and 0 <= value < 2**62 else as_integer(value)

    @property
    def tasks(self) -> list[str]:
        """The texts of the tasks that it lists."""
        listed = self.fields.get("tasks")
        if isinstance(listed, str):
            return [listed]
        return list(map(_task_text, listed)) if isinstance(listed, list) else []

    @property
    def extras(self) -> dict[str, Any]:
        """The fields that LeRobot itself has no use for, which are the episode's own metadata."""
        return {key: value for key, value in self.fields.items() if _is_extra(key)}


@dataclass(frozen=True, eq=False)
class Description:
    """What info.json and the table of tasks say of the whole dataset."""

    root: Location
    info: Mapping[str, Any]
    fps: Fraction
    features: Mapping[str, Feature]
    tasks: Mapping[int, str]
    version: str
    """The one of `VERSIONS` that it is read as."""
    task_rows: Sequence[str]
    """The tasks in the order of their file."""
    has_own_clock: bool = False
    """Whether it has videos, and rows or frames whose times are not their numbers over the rate."""

    @property
    def episodes_name(self) -> str:
        """Where the table of episodes is."""
        return "meta/episodes" if self.version == "v3.0" else "meta/episodes.jsonl"

    @property
    def videos(self) -> list[str]:
        """The names of the features that are stored as video."""
        return [name for name, feature in self.features.items() if feature.dtype == "video"]

    def missing_pointer(self, entry: EpisodeRow, camera: str | None = None) -> str | None:
        """The key that an episode's line lacks for naming the file with its rows, or with one of its videos."""
        if self.version != "v3.0":
            return None
        return next((key for key in _pointer_keys(camera).values() if entry.integer(key) is None), None)

    def file(self, entry: EpisodeRow, camera: str | None = None) -> str:
        """The name of the file with an episode's rows, or with one of its videos."""
        if entry.data_file and not camera:
            return entry.data_file
        if self.version != "v3.0":
            return self._file(entry, camera)
        place = (camera, *map(entry.integer, _pointer_keys(camera).values()))
        if place not in self._files:
            self._files[place] = self._file(entry, camera)
        return self._files[place]

    @functools.cached_property
    def _files(self) -> dict[tuple[object, ...], str]:
        """The names that thousands of episodes share."""
        return {}

    def _file(self, entry: EpisodeRow, camera: str | None) -> str:
        values: dict[str, object]
        if self.version == "v3.0":
            values = {name: entry.integer(key) for name, key in _pointer_keys(camera).items()}
            if None in values.values():
                key = self.missing_pointer(entry, camera)
                raise DataError(f"{self.root / self.episodes_name} has no {key} for episode {entry.index}. Fix it.")
        else:
            values = {"episode_chunk": entry.index // self.episodes_per_chunk, "episode_index": entry.index}
        if camera:
            values["video_key"] = camera
        key = "video_path" if camera else "data_path"
        template = self.info.get(key)
        try:
            if not isinstance(template, str):
                raise DataError(f"expected a template, found {template!r:.120}")
            return file_name(template, **values)
        except DataError as error:
            raise DataError(f"{self.root / INFO_NAME}, {key}: {error}. Fix it.") from None

    @property
    def episodes_per_chunk(self) -> int:
        """How many episodes share a folder, before version 3.0."""
        return as_integer(self.info.get("chunks_size")) or 1000

    def signature(self) -> str:
        """A digest of what every episode is read by. Totals, splits and tasks grow with the dataset, and are not."""
        features = [[name, feature.entry] for name, feature in self.features.items()]
        settings = [self.info.get(key) for key in ("codebase_version", "fps", "data_path", "video_path", "chunks_size")]
        # Only for these can an index of the first release have other frames.
        revision = ["one frame a row"] if self.has_own_clock else []
        return digest([features, settings, *revision])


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
    version = _version(info.get("codebase_version"))
    if version not in VERSIONS:
        raise DataError(
            f"{path} has codebase_version {info.get('codebase_version')!r}; {', '.join(VERSIONS)} are read. "
            "Convert the dataset with LeRobot's own script."
        )
    fps = info.get("fps")
    if isinstance(fps, bool) or not (isinstance(fps, int | float) and 0.001 <= fps <= 10_000):
        raise DataError(f"{path} needs an fps from 0.001 to 10000; found {fps!r}. Fix it.")
    entries = info.get("features")
    if not isinstance(entries, dict):
        raise DataError(f"{path} needs features, an object with an entry for each; found {entries!r:.120}. Fix it.")
    try:
        features = {name: Feature.from_entry(name, entry) for name, entry in entries.items()}
    except DataError as error:
        raise DataError(f"{path}: {error}. Fix it.") from None
    rows = _parquet_tasks(root / "meta/tasks.parquet") if version == "v3.0" else _json_tasks(root / "meta/tasks.jsonl")
    tasks = dict(sorted(dict(rows).items()))
    return Description(root, info, exact_rate(fps), features, tasks, version, [text for _, text in rows])


def read_entries(description: Description, faults: list[str] | None = None) -> list[EpisodeRow]:
    """The table of episodes, sorted by `episode_index`. What is said of lines that are passed over goes in `faults`."""
    faults = [] if faults is None else faults
    lines: Iterable[dict[str, Any]]
    if description.version == "v3.0":
        lines = episode_rows(description.root, lambda name: not name.startswith("stats/"))
    else:
        lines = json_lines(description.root / description.episodes_name, faults)
    entries = {}
    for place, line in enumerate(lines):
        index = as_integer(line.get("episode_index"))
        if index is None and description.version == "v3.0":
            index = place  # which is all that LeRobot goes by
        if index is None:
            faults.append(f"{description.episodes_name}: {line!r:.120} has no episode_index, and is passed over")
            continue
        if index in entries:
            faults.append(f"{description.episodes_name}: episode_index {index} is there twice; the last counts")
        entries[index] = EpisodeRow(index, as_integer(line.get("length")) or 0, line)
    return [entries[index] for index in sorted(entries)]


def as_integer(value: object) -> int | None:
    """A whole number from 0 up, or else None. pandas makes floats of a column that has a null."""
    if isinstance(value, str) and re.fullmatch("[0-9]{1,18}", value):
        return int(value)
    if isinstance(value, int | float) and 0 <= value < 2**62 and value == int(value):
        return int(value)
    return None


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
    for row in episode_rows(root, lambda name: name.startswith(prefixes)):
        by_camera: dict[str, Any] = {name: {} for name in cameras}
        for key, value in row.items():
            camera, _, statistic = key.removeprefix("stats/").rpartition("/")
            if camera in by_camera:
                by_camera[camera][statistic] = value
        found[row["episode_index"]] = by_camera
    return found


def _version(stated: object) -> str | None:
    """The version whose layout a dataset has. Like LeRobot, this takes "3.0" and a later minor version for v3.0."""
    match = re.fullmatch(r"v?(\d)(?:\.(\d+))?(?:\.\d+)?", str(stated))
    if not match:
        return None
    return "v3.0" if match[1] == "3" else f"v{match[1]}.{match[2] or 0}"


@functools.lru_cache(1024)
def _is_extra(key: str) -> bool:
    return key not in _STANDARD_FIELDS and not key.startswith(_STANDARD_GROUPS)


@functools.cache
def _pointer_keys(camera: str | None) -> dict[str, str]:
    """By the placeholder of a template, the column of the table of episodes that fills it."""
    group = f"videos/{camera}" if camera else "data"
    return {name: f"{group}/{name}" for name in ("chunk_index", "file_index")}


def _task_text(stated: object) -> str:
    if isinstance(stated, bytes):
        return stated.decode(errors="replace")
    return "" if stated is None or stated != stated else str(stated)  # pandas writes NaN for none


def _json_tasks(path: Location) -> list[tuple[int, str]]:
    tasks = []
    for line in json_lines(path):
        index = as_integer(line.get("task_index"))
        if index is None or "task" not in line:
            raise DataError(f"{path} needs a task_index and a task on each line; found {line!r:.120}. Fix it.")
        tasks.append((index, _task_text(line["task"])))
    return tasks


def _parquet_tasks(path: Location) -> list[tuple[int, str]]:
    with open_parquet(PinnedFile(path)) as parquet:
        table = parquet.read()
        # The text is pandas' index, which has no name in files of the first releases.
        others = [field.name for field in table.schema if not pa.types.is_integer(field.type)]
        names = [name for name in ("task", "__index_level_0__", *others) if name in others and name != "task_index"]
        if not names:
            raise DataError(f"{path} needs a column 'task' of text; found {table.column_names}. Fix it.")
        texts = list(map(_task_text, table[names[0]].cast("large_binary").to_pylist()))
        stated = table["task_index"].to_pylist() if "task_index" in table.column_names else []
    indices = [index for index in map(as_integer, stated) if index is not None]
    if len(set(indices)) < len(texts):
        return list(enumerate(texts))  # LeRobot goes by the row alone
    return list(zip(indices, texts, strict=True))


def episode_rows(root: Location, is_wanted: Callable[[str], bool]) -> Iterator[dict[str, Any]]:
    """The rows of version 3.0's table of episodes, with only the wanted columns."""
    for chunk in subfolders(root / "meta/episodes"):
        for path in children(chunk):
            if path.name.endswith(".parquet"):
                with open_parquet(PinnedFile(path)) as parquet:
                    names = list(filter(is_wanted, parquet.schema_arrow.names))
                    rows = parquet.read(names, use_threads=False).to_pylist()
                yield from rows


def json_lines(path: Location, faults: list[str] | None = None) -> Iterator[dict[str, Any]]:
    """The object on each line of a file. A line that has none raises, or is added to `faults` if that is given."""
    for number, line in enumerate(read_whole(path).splitlines(), 1):
        try:
            if line.strip():
                yield parse_json(line, f"{path}, line {number},")
        except DataError:
            if faults is None:
                raise
            faults.append(f"meta/{path.name}: line {number} is not a JSON object, and is passed over")
