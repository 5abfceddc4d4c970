"""A TFDS dataset folder: its name, schema, splits and shards."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlds_bridge.errors import ConfigError, DataError, choices
from rlds_bridge.rlds.features import read_schema
from rlds_bridge.rlds.shard import Shard
from rlds_bridge.schema import Schema
from rlds_bridge.storage.files import PathLike, local_path, read_json

INFO_NAME = "dataset_info.json"
GROWING_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_INDEX}"  # names no total, so shards can be added
_DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
VERSION = re.compile(r"\d+\.\d+\.\d+")


@dataclass(frozen=True)
class Folder:
    """Episodes are numbered through all of `shards`: split after split, in the order they are listed."""

    path: Path
    name: str
    schema: Schema
    splits: Mapping[str, tuple[Shard, ...]]

    @property
    def shards(self) -> list[Shard]:
        return [shard for shards in self.splits.values() for shard in shards]

    def select(self, expression: str) -> list[tuple[Shard, range]]:
        """The records of each shard that a TFDS split expression such as `train[:95%]+val` names."""
        parts = [part.strip() for part in expression.split("+")]
        if "all" in parts:
            at = parts.index("all")
            parts[at : at + 1] = self.splits
        return [selected for part in parts for selected in self._select(part)]

    def _select(self, expression: str) -> list[tuple[Shard, range]]:
        name = expression.partition("[")[0]
        if name not in self.splits:
            raise ConfigError(f"{self.path} has no split {name!r}. {choices(name, self.splits)}")
        shards = self.splits[name]
        start, stop = 0, sum(shard.count for shard in shards)
        if expression != name:
            start, stop = _slice_bounds(expression, name, [shard.count for shard in shards])
        selected = []
        for shard in shards:
            if records := range(max(start, 0), min(stop, shard.count)):
                selected.append((shard, records))
            start, stop = start - shard.count, stop - shard.count
        return selected


def _slice_bounds(expression: str, name: str, counts: list[int]) -> tuple[int, int]:
    import tensorflow_datasets as tfds

    split = tfds.core.SplitInfo(name=name, shard_lengths=counts, num_bytes=0)
    try:
        (bounds,) = tfds.core.ReadInstruction.from_spec(expression).to_absolute({name: split})
    except (ValueError, AssertionError, TypeError) as error:
        raise ConfigError(
            f"Split {expression!r} is not valid for {sum(counts)} episodes ({error}). "
            f"Expected a form such as '{name}[:95%]', '{name}[10:20]' or '{name}[:2shard]'."
        ) from None
    return bounds.from_ or 0, sum(counts) if bounds.to is None else bounds.to


def locate(path: PathLike) -> Path:
    """The folder with dataset_info.json: `path` itself, or its newest version, as TFDS would choose."""
    folder = local_path(path)
    if (folder / INFO_NAME).exists():
        return folder
    if not folder.is_dir():
        nearby = [p.name for p in folder.parent.iterdir() if p.is_dir()] if folder.parent.is_dir() else []
        raise DataError(f"{folder} is not a folder. {choices(folder.name, nearby[:200])}")
    children = sorted(info.parent for info in folder.glob(f"*/{INFO_NAME}"))
    if versions := [child for child in children if VERSION.fullmatch(child.name)]:
        return max(versions, key=lambda child: [int(number) for number in child.name.split(".")])
    children += sorted({info.parent.parent for info in folder.glob(f"*/*/{INFO_NAME}")})
    cure = f"Name one of: {', '.join(map(str, children))}." if children else "Give the folder that has it."
    raise DataError(f"{folder} is not an RLDS dataset: it has no {INFO_NAME} and no version folder. {cure}")


def open_folder(path: PathLike) -> Folder:
    folder = locate(path)
    info = read_json(folder / INFO_NAME)
    if (file_format := info.get("fileFormat") or "tfrecord") != "tfrecord":
        raise DataError(
            f"{folder} is stored as {file_format}, and only tfrecord is read. Convert it with "
            "`tfds convert_format --out_file_format=tfrecord`."
        )
    splits: dict[str, tuple[Shard, ...]] = {}
    first = 0
    try:
        for split in info.get("splits", []):
            counts = [int(count) for count in split.get("shardLengths", [])]
            shards = []
            for number, count in enumerate(counts):
                shards.append(Shard(folder / shard_name(info["name"], split, number, len(counts)), first, count))
                first += count
            splits[split["name"]] = tuple(shards)
        name = str(info["name"])
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise DataError(f"{folder / INFO_NAME} is not a TFDS description ({error!r}). Restore it.") from None
    return Folder(folder, name, read_schema(folder), splits)


def open_folders(paths: Iterable[PathLike]) -> list[Folder]:
    """Every folder, or every reason why not, before hours go into indexing the first."""
    folders, faults = [], []
    for path in paths:
        try:
            folders.append(open_folder(path))
        except DataError as error:
            faults.append(str(error))
    if faults:
        raise DataError("\n".join(faults))
    return folders


def shard_name(dataset: str, split: Mapping[str, Any], number: int, total: int) -> str:
    """The file name of a shard. `split` is its entry in dataset_info.json."""
    index = f"{number:0{max(5, len(str(total)))}d}"
    name = (split.get("filepathTemplate") or _DEFAULT_TEMPLATE).format(
        DATASET=dataset,
        SPLIT=split["name"],
        FILEFORMAT="tfrecord",
        SHARD_INDEX=index,
        NUM_SHARDS=f"{total:05d}",
        SHARD_X_OF_Y=f"{index}-of-{total:05d}",
    )
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise DataError(f"the shard {name!r} lies outside the dataset's folder")
    return name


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
