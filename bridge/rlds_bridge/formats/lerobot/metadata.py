"""What the meta folder of a LeRobot dataset says, taken at its word."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from rlds_bridge.core.errors import DataError
from rlds_bridge.formats.lerobot.features import Feature, exact_rate
from rlds_bridge.formats.lerobot.parquet import opened
from rlds_bridge.storage.files import Location, names_in, parse_json, read_json, read_whole, subfolders
from rlds_bridge.storage.templates import file_name

INFO_NAME = "meta/info.json"
VERSIONS = ("v2.0", "v2.1", "v3.0")
_OWN = ("episode_index", "tasks", "length", "dataset_from_index", "dataset_to_index")
_OWN_GROUPS = ("data/", "videos/", "stats/", "meta/episodes/")


class EpisodeRow(NamedTuple):
    """One episode's line in the table of episodes."""

    index: int  # type: ignore[assignment]
    length: int
    fields: Mapping[str, Any]

    @property
    def tasks(self) -> list[str]:
        """The texts of the tasks that it lists."""
        listed = self.fields.get("tasks")
        return [str(task) for task in listed] if isinstance(listed, list) else []

    @property
    def extras(self) -> dict[str, Any]:
        """What LeRobot itself has no use for."""
        return {key: value for key, value in self.fields.items() if key not in _OWN and not key.startswith(_OWN_GROUPS)}


@dataclass(frozen=True, eq=False)
class Description:
    """All that is said of the whole dataset."""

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
        return [name for name, feature in self.features.items() if feature.dtype == "video"]

    def file(self, entry: EpisodeRow, camera: str | None = None) -> str:
        """The name of the file with an episode's rows, or with one of its videos."""
        template, more = (self.info["video_path"], {"video_key": camera}) if camera else (self.info["data_path"], {})
        if self.version != "v3.0":
            chunk = entry.index // self.info.get("chunks_size", 1000)
            return file_name(template, episode_chunk=chunk, episode_index=entry.index, **more)
        group = f"videos/{camera}" if camera else "data"
        return file_name(
            template, **{key: entry.fields[f"{group}/{key}"] for key in ("chunk_index", "file_index")}, **more
        )


def read_description(root: Location) -> Description:
    info = read_json(root / INFO_NAME)
    if (version := info.get("codebase_version")) not in VERSIONS:
        raise DataError(
            f"{root / INFO_NAME} has codebase_version {version!r}; {', '.join(VERSIONS)} are read. "
            "Convert the dataset with LeRobot's own script."
        )
    if not (isinstance(fps := info.get("fps"), int | float) and 0.001 <= fps <= 10_000):
        raise DataError(f"{root / INFO_NAME} needs an fps from 0.001 to 10000; found {fps!r}. Mend it.")
    features = {name: Feature.from_entry(name, entry) for name, entry in info["features"].items()}
    if version == "v3.0":
        with opened(root / "meta/tasks.parquet") as file:
            table = file.read()
        # The text is pandas' index, which has no name in files of the first releases.
        texts = table[
            next(name for name in ("task", *table.column_names) if name in set(table.column_names) - {"task_index"})
        ]
        pairs = list(zip(table["task_index"].to_pylist(), texts.cast("large_binary").to_pylist(), strict=True))
        tasks = {number: (text or b"").decode(errors="replace") for number, text in pairs}
    else:
        tasks = {int(line["task_index"]): str(line["task"]) for line in _lines(root / "meta/tasks.jsonl")}
    return Description(root, info, exact_rate(info["fps"]), features, dict(sorted(tasks.items())))


def read_entries(description: Description) -> list[EpisodeRow]:
    if description.version == "v3.0":
        lines = _episode_rows(description.root, lambda name: not name.startswith("stats/"))
    else:
        lines = _lines(description.root / "meta/episodes.jsonl")
    entries = [EpisodeRow(int(line["episode_index"]), int(line["length"]), line) for line in lines]
    return sorted(entries, key=lambda entry: entry.index)


def read_camera_statistics(description: Description) -> dict[int, dict[str, Any]]:
    """By episode, then by camera. Version 2.0 has none."""
    root = description.root
    cameras = [name for name, feature in description.features.items() if feature.is_camera]
    if description.version != "v3.0":
        path = root / "meta/episodes_stats.jsonl"
        lines = _lines(path) if path.exists() else ()
        return {line["episode_index"]: {name: line["stats"].get(name, {}) for name in cameras} for line in lines}
    found: dict[int, dict[str, Any]] = {}
    prefixes = ("episode_index", *(f"stats/{name}/" for name in cameras))
    for row in _episode_rows(root, lambda name: name.startswith(prefixes)):
        tables: dict[str, Any] = {name: {} for name in cameras}
        found[row.pop("episode_index")] = tables
        for key, value in row.items():
            camera, _, statistic = key.removeprefix("stats/").rpartition("/")
            tables.get(camera, {})[statistic] = value
    return found


def _episode_rows(root: Location, wanted: Any) -> Iterator[dict[str, Any]]:
    for chunk in subfolders(root / "meta/episodes"):
        for name in names_in(chunk):
            if name.endswith(".parquet"):
                with opened(chunk / name) as file:
                    rows = file.read(list(filter(wanted, file.schema_arrow.names)), use_threads=False).to_pylist()
                yield from rows


def _lines(path: Location) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(read_whole(path).splitlines(), 1):
        if line.strip():
            yield parse_json(line, f"{path}, line {number},")
