"""A TFDS dataset folder: its name, schema, splits and shards."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlds_bridge.core import limits
from rlds_bridge.core.errors import DataError
from rlds_bridge.formats.reader import DatasetReader, ReadOptions, Shard
from rlds_bridge.formats.rlds.array_shard import ArrayRecordShard
from rlds_bridge.formats.rlds.features import FILE_NAME, read_schema
from rlds_bridge.formats.rlds.recording_info import RECORDING_INFO_NAME, read_recording_info
from rlds_bridge.formats.rlds.shard import TFRecordShard
from rlds_bridge.storage.files import Location, read_json, subfolders
from rlds_bridge.storage.templates import file_name
from rlds_bridge.storage.writer_lock import unsaved_journals

INFO_NAME = "dataset_info.json"
GROWING_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_INDEX}"  # names no total, so shards can be added
_DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_SHARD_TYPES = {"tfrecord": TFRecordShard, "array_record": ArrayRecordShard}
MOST_SHARDS = 99_999  # of a split that grows: with one more, TFDS expects another digit in every shard's name
VERSION = re.compile(r"\d+\.\d+\.\d+")


class RldsReader(DatasetReader):
    """An opened RLDS dataset."""

    def unsaved_files(self) -> list[Location]:
        if not isinstance(self.path, Path):
            return []
        following = [  # oxe_envlogger lists a shard only once it is full
            self.path / shard_name(self.name, {"name": split, "filepathTemplate": GROWING_TEMPLATE}, len(own), len(own))
            for split, own in self.splits.items()
        ]
        return [*unsaved_journals(self.path), *(shard for shard in following if shard.exists())]

    def metadata_files(self) -> list[Location]:
        return [self.path / name for name in (INFO_NAME, FILE_NAME, RECORDING_INFO_NAME)]


def newest_version(folder: Location) -> Location | None:
    """The version folder that TFDS would choose."""
    versions = [child for child in subfolders(folder) if VERSION.fullmatch(child.name) and (child / INFO_NAME).exists()]
    return max(versions, key=lambda child: [int(number) for number in child.name.split(".")], default=None)


def open_reader(folder: Location, options: ReadOptions = ReadOptions()) -> DatasetReader:  # noqa: B008
    """The dataset in this version folder. RLDS metadata has nothing that `options` would change."""
    info = read_json(folder / INFO_NAME)
    file_format = str(info.get("fileFormat") or "tfrecord")
    if file_format not in _SHARD_TYPES:
        raise DataError(
            f"{folder} is stored as {file_format}, and only {' and '.join(_SHARD_TYPES)} are read. Convert it with "
            "`tfds convert_format --out_file_format=tfrecord`."
        )
    try:
        name = str(info["name"])
        splits = _splits(folder, info, file_format)
    except (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        raise DataError(f"{folder / INFO_NAME} is not a TFDS description ({error!r}). Restore it.") from None
    schema = read_schema(folder)
    recording = read_recording_info(folder)
    if recording is None:
        return RldsReader(folder, name, "rlds", schema, splits, catalogue_name=name)
    names = {path: about["names"] for path, about in (recording.lerobot or {}).get("features", {}).items()}
    has_closing_step = recording.closing_step is not False and not recording.lerobot
    return RldsReader(
        folder,
        name,
        "rlds",
        schema,
        splits,
        rate=recording.rate,
        robot=recording.robot,
        ends_with_observation=has_closing_step,
        is_recording=has_closing_step and recording.is_recording is not False,
        catalogue_name=name if recording.is_recording is False else None,
        state_key="observation/state" if recording.lerobot else None,
        dimension_names={path: own for path, own in names.items() if own} | (recording.names or {}),
        action_keys=recording.action_keys or (),
        state_keys=recording.state_keys or (),
        parts=recording.parts or {},
    )


def _splits(folder: Location, info: Mapping[str, Any], file_format: str) -> dict[str, tuple[Shard, ...]]:
    splits = {}
    first = 0
    for split in info.get("splits", []):
        counts = [int(count) for count in split.get("shardLengths", [])]
        if min(counts, default=0) < 0 or first + sum(counts) > limits.EPISODES:
            raise DataError(f"it lists {sum(counts)} episodes, and from 0 to the limit of {limits.EPISODES} are read")
        shards: list[Shard] = []
        for number, count in enumerate(counts):
            path = folder / shard_name(info["name"], split, number, len(counts), file_format)
            shards.append(_SHARD_TYPES[file_format](path, first, count))
            first += count
        splits[str(split["name"])] = tuple(shards)
    return splits


def shard_name(dataset: str, split: Mapping[str, Any], number: int, total: int, file_format: str = "tfrecord") -> str:
    """The file name of a shard. `split` is its entry in dataset_info.json."""
    index = f"{number:0{max(5, len(str(total)))}d}"
    return file_name(
        split.get("filepathTemplate") or _DEFAULT_TEMPLATE,
        DATASET=dataset,
        SPLIT=split["name"],
        FILEFORMAT=file_format,
        SHARD_INDEX=index,
        NUM_SHARDS=f"{total:05d}",
        SHARD_X_OF_Y=f"{index}-of-{total:05d}",
    )


def describe(name: str, version: str, splits: Mapping[str, tuple[list[int], int]]) -> dict[str, Any]:
    """The content of dataset_info.json, from each split's shard lengths and payload bytes."""
    entries = [
        {
            "name": split,
            "shardLengths": [str(count) for count in counts],
            "numBytes": str(size),
            "filepathTemplate": GROWING_TEMPLATE,
        }
        for split, (counts, size) in splits.items()
    ]
    return {"name": name, "version": version, "fileFormat": "tfrecord", "splits": entries}
