"""The files, columns and fields of a LeRobot dataset that its reader passes over."""

import contextlib

from rlds_bridge.core.errors import DataError
from rlds_bridge.formats.leftovers import other_files
from rlds_bridge.formats.lerobot.features import INDEX_COLUMNS
from rlds_bridge.formats.lerobot.metadata import META_FILES
from rlds_bridge.formats.lerobot.parquet import open_parquet
from rlds_bridge.formats.lerobot.reader import LeRobotReader
from rlds_bridge.formats.provenance import PROVENANCE
from rlds_bridge.storage.files import status

_FOLDERS = ("meta", "data", "videos")
_INFO_KEYS = (
    *("codebase_version", "robot_type", "fps", "splits", "features", "data_path", "video_path"),
    *("total_episodes", "total_frames", "total_tasks", "total_videos", "total_chunks"),
    *("chunks_size", "data_files_size_in_mb", "video_files_size_in_mb"),
)


def leftovers(reader: LeRobotReader) -> list[str]:
    """Their names, for a note."""
    root = reader.path
    description = reader.description
    own_card = ["README.md"] if status(root / PROVENANCE) else []
    fields = [key for key, value in description.info.items() if key not in _INFO_KEYS and value is not None]
    return [
        *other_files(root, [*_FOLDERS, *own_card]),
        *other_files(root, [f"meta/{name}" for name in (*META_FILES, "episodes")], "meta"),
        *(f"{key} in meta/info.json" for key in fields),
        *unread_parts(reader),
    ]


def unread_parts(reader: LeRobotReader) -> list[str]:
    """Those that are inside the data files and the videos."""
    description = reader.description
    audio = [name for name in description.videos if description.features[name].video_info.get("has_audio")]
    return [
        *(f"the column {name} (which meta/info.json does not list)" for name in _unlisted_columns(reader)),
        *(f"the sound of {name}" for name in audio),
    ]


def _unlisted_columns(reader: LeRobotReader) -> list[str]:
    """Those of the first and the last data file of each split. Asking every file would cost a request each."""
    listed = {*reader.description.features, *(feature.name for feature in INDEX_COLUMNS)}
    names: list[str] = []
    for file in dict.fromkeys(shard.file for shards in reader.splits.values() for shard in shards[:1] + shards[-1:]):
        with contextlib.suppress(DataError), open_parquet(file) as parquet:  # damage is reported with its episodes
            names += parquet.schema_arrow.names
    return [name for name in dict.fromkeys(names) if name not in listed]
