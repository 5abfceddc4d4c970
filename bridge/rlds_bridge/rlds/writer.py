"""Writing a new RLDS dataset that TFDS reads."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from rlds_bridge.episode import Episode
from rlds_bridge.errors import DataError, require
from rlds_bridge.frames import Frames
from rlds_bridge.rlds import features, tfrecord
from rlds_bridge.rlds.columns import Column, columns
from rlds_bridge.rlds.folder import GROWING_TEMPLATE, INFO_NAME, VERSION, describe, shard_name
from rlds_bridge.rlds.serialize import serialize, unreadable
from rlds_bridge.schema import Schema
from rlds_bridge.storage.files import PathLike, local_path, write_json
from rlds_bridge.tree import map_leaves
from rlds_bridge.values import infer_spec


def write_rlds(
    path: PathLike,
    episodes: Iterable[Episode] | Mapping[str, Iterable[Episode]],
    *,
    name: str,
    schema: Schema | None = None,
    version: str = "1.0.0",
    shard_bytes: int = 256 << 20,
) -> Path:
    """Write `episodes` as the split "train", or a dict of splits, into the new or empty folder `path`.

    Without `schema`, the first episode gives one that keeps every value exactly. Images may be arrays,
    `Frames` or JPEG or PNG bytes; the last two are copied without encoding them again. If anything
    fails, the files written so far are removed. dataset_info.json comes last, so what a kill leaves
    does not open as a dataset.
    """
    folder = local_path(path)
    check_identity(name, version)
    require(
        not folder.exists() or (folder.is_dir() and not any(folder.iterdir())),
        f"{folder} is not empty, and nothing is overwritten. Remove it, or choose another folder.",
    )
    given = episodes if isinstance(episodes, Mapping) else {"train": episodes}
    splits = {split: iter(part) for split, part in given.items()}
    for split in splits:
        check_split(split)
    schema = schema or getattr(next(iter(given.values()), None), "schema", None) or _infer_schema(splits)
    description, layout = features.schema_to_json(schema), writable_columns(schema)
    folder.mkdir(parents=True, exist_ok=True)
    written = [folder / features.FILE_NAME]
    try:
        sizes = {
            split: _write_split(folder, name, split, _records(part, layout, split), shard_bytes, written)
            for split, part in splits.items()
        }
        write_json(folder / features.FILE_NAME, description)
        write_json(folder / INFO_NAME, describe(name, version, sizes))
    except BaseException:
        for file in [folder / INFO_NAME, *written]:
            file.unlink(missing_ok=True)
        raise
    return folder


def check_identity(name: str, version: str) -> None:
    require(
        re.fullmatch(r"[a-zA-Z][\w-]*", name, re.ASCII),
        f"A dataset name has letters, digits, '_' and '-', and starts with a letter; found {name!r}.",
    )
    require(VERSION.fullmatch(version), f"A version has the form '1.0.0'; found {version!r}.")


def check_split(split: str) -> None:
    require(
        re.fullmatch(r"\w[\w-]*", split) and split != "all",
        f"A split is named with letters, digits, '_' and '-', and not 'all'; found {split!r}.",
    )


def writable_columns(schema: Schema) -> list[Column]:
    layout = columns(schema)
    keys = [column.key for column in layout]
    require(any(column.in_steps for column in layout), "The schema needs at least one key in its steps.")
    for column in layout:
        require(keys.count(column.key) == 1, f"Two keys of the schema are both stored as {column.key!r}.")
        require(not (reason := unreadable(column)), str(reason))
    return layout


def _infer_schema(splits: dict[str, Iterator[Episode]]) -> Schema:
    def first_step(leaf: Any) -> Any:
        return leaf if isinstance(leaf, Frames) else leaf[0]

    for split, episodes in splits.items():
        if (first := next(episodes, None)) is not None:
            splits[split] = itertools.chain([first], episodes)
            require(len(first), "The first episode has no steps to infer a schema from. Pass schema=.")
            steps = infer_spec(map_leaves(first_step, first.steps), "steps")
            return Schema(steps, infer_spec(first.metadata, "metadata"))
    raise DataError("There is no episode to infer a schema from. Pass schema=.")


def _records(episodes: Iterable[Episode], layout: list[Column], split: str) -> Iterator[list[bytes]]:
    for number, episode in enumerate(episodes):
        try:
            chunks = serialize(episode, layout)
        except DataError as error:
            raise DataError(f"Episode {number} of {split!r} cannot be written: {error}") from None
        yield chunks


def _write_split(
    folder: Path, name: str, split: str, records: Iterator[list[bytes]], shard_bytes: int, written: list[Path]
) -> tuple[list[int], int]:
    counts: list[int] = []
    total = 0
    entry = {"name": split, "filepathTemplate": GROWING_TEMPLATE}
    for first in records:
        written.append(folder / shard_name(name, entry, len(counts), len(counts) + 1))
        counts.append(0)
        with written[-1].open("wb") as file:
            for chunks in itertools.chain([first], records):
                size = sum(map(len, chunks))
                file.writelines(tfrecord.frame(size, chunks))
                counts[-1] += 1
                total += size
                if file.tell() >= shard_bytes:
                    break
            file.flush()
            os.fsync(file.fileno())
    return counts, total
