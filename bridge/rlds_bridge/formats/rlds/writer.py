"""Writing a new RLDS dataset that TFDS reads."""

import collections
import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Literal

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.frames import is_images
from rlds_bridge.core.schema import Schema, TensorSpec
from rlds_bridge.core.spec_inference import infer_spec
from rlds_bridge.core.text import snake_case
from rlds_bridge.core.tree import map_leaves
from rlds_bridge.formats.rlds import features, tfrecord
from rlds_bridge.formats.rlds.columns import Column, columns
from rlds_bridge.formats.rlds.given_episodes import GivenEpisode, as_episode
from rlds_bridge.formats.rlds.reader import GROWING_TEMPLATE, INFO_NAME, MOST_SHARDS, VERSION, describe, shard_name
from rlds_bridge.formats.rlds.recording_info import RECORDING_INFO_NAME, RecordingInfo, write_recording_info
from rlds_bridge.formats.rlds.serialize import serialize, unreadable
from rlds_bridge.formats.vocabulary import FLAGS
from rlds_bridge.storage.files import PathLike, local_path
from rlds_bridge.storage.writing import sync_descriptor, write_json


def write_rlds(
    path: PathLike,
    episodes: Iterable[GivenEpisode] | Mapping[str, Iterable[GivenEpisode]],
    *,
    name: str,
    schema: Schema | None = None,
    version: str = "1.0.0",
    shard_bytes: int = 256 << 20,
    rate: float | None = None,
    image_format: Literal["jpeg", "png"] = "png",
    add_flags: bool = False,
) -> Path:
    """Write `episodes` as the split "train", or a dict of splits, into the new or empty folder `path`.

    Without `schema`, the first episode gives one that keeps every value exactly. Images may be arrays,
    `Frames` or JPEG or PNG bytes; the last two are copied without encoding them again. If anything
    fails, the files written so far are removed. dataset_info.json comes last, so what a kill leaves
    does not open as a dataset.

    Args:
        path: A local folder.
        episodes: The episodes, or a dict of them by split. They are read once, one at a time. Each is an
            `Episode`, or a list with a dict for each step.
        name: The dataset's name, under which TFDS finds it.
        schema: How each value is stored.
        version: Three numbers, as TFDS has them.
        shard_bytes: The size at which the next shard is begun.
        rate: Steps per second, which the loaders and `convert` then know.
        image_format: How colour images that are given as pixels are stored, without `schema`.
        add_flags: Add `is_first`, `is_last` and `is_terminal` where the steps lack them. The last is false throughout.

    Returns:
        The folder.
    """
    folder = local_path(path)
    check_identity(name, version)
    if image_format not in ("jpeg", "png"):
        raise ConfigError(f"image_format is 'jpeg' or 'png'; found {image_format!r}.")
    if rate is not None and not 0 < rate < 1e9:
        raise ConfigError(f"The rate is in steps per second, above 0; found {rate!r}.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfigError(f"{folder} is not empty, and nothing is overwritten. Remove it, or choose another folder.")
    given = episodes if isinstance(episodes, Mapping) else {"train": episodes}
    splits = {split: _episodes(part, split, add_flags) for split, part in given.items()}
    for split in splits:
        check_split(split)
    schema = schema or getattr(next(iter(given.values()), None), "schema", None) or _infer_schema(splits, image_format)
    if add_flags:
        schema = Schema(dict.fromkeys(FLAGS, TensorSpec((), "bool")) | dict(schema.steps), schema.metadata)
    layout = writable_columns(schema)
    features.schema_to_json(schema)  # refuses what is no spec, before anything is written
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with contextlib.closing(ShardWriter(folder, name, shard_bytes, splits)) as writer:
            for split, part in splits.items():
                for chunks in _records(part, layout, split):
                    writer.add(chunks, split)
            writer.finish(schema, version, RecordingInfo(float(rate), is_recording=False) if rate else None)
    except BaseException:
        described = [folder / name for name in (INFO_NAME, features.FILE_NAME, RECORDING_INFO_NAME)]
        for file in [*described, *folder.glob(f"{name}-*.tfrecord-*")]:
            file.unlink(missing_ok=True)
        raise
    return folder


class ShardWriter:
    """Writes tf.Examples as the shards of a new dataset, and then its description.

    The records of a split must come together. `splits` are listed even if empty.
    """

    def __init__(self, folder: Path, name: str, shard_bytes: int, splits: Iterable[str] = ()) -> None:
        self._folder = folder
        self._name = name
        self._shard_bytes = shard_bytes
        self._counts: dict[str, list[int]] = {split: [] for split in splits}
        self._bytes: collections.Counter[str] = collections.Counter()
        self._file: BinaryIO | None = None

    def count(self, split: str) -> int:
        """The number of records that a split has so far."""
        return sum(self._counts.get(split, ()))

    def add(self, chunks: Sequence[bytes], split: str) -> None:
        """Append the record that these chunks make up."""
        counts = self._counts.setdefault(split, [])
        size = sum(map(len, chunks))
        if self._file is None or not counts or self._file.tell() >= self._shard_bytes:
            check_split(split)
            if len(counts) == MOST_SHARDS:
                raise ConfigError(f"That makes over {MOST_SHARDS} shards of {split!r}. Raise the size of a shard.")
            self._end_shard()
            entry = {"name": split, "filepathTemplate": GROWING_TEMPLATE}
            self._file = (self._folder / shard_name(self._name, entry, len(counts), len(counts) + 1)).open("wb")
            counts.append(0)
        self._file.writelines(tfrecord.frame(size, chunks))
        counts[-1] += 1
        self._bytes[split] += size

    def finish(self, schema: Schema, version: str, info: RecordingInfo | None = None) -> None:
        """Write the description. dataset_info.json comes last, since it makes the folder a dataset."""
        self._end_shard()
        write_json(self._folder / features.FILE_NAME, features.schema_to_json(schema))
        if info:
            write_recording_info(self._folder, info)
        sizes = {split: (counts, self._bytes[split]) for split, counts in self._counts.items()}
        write_json(self._folder / INFO_NAME, describe(self._name, version, sizes))

    def close(self) -> None:
        """Close the current shard, whether or not the dataset is finished."""
        file = self._file
        self._file = None
        if file:
            file.close()

    def _end_shard(self) -> None:
        if self._file:
            self._file.flush()
            sync_descriptor(self._file.fileno())
        self.close()


def identity_of(folder: Path) -> tuple[str, str]:
    """The name and version under which `tfds.builder` finds a dataset in this folder."""
    version = "1.0.0"
    if VERSION.fullmatch(folder.name):
        version = folder.name
        folder = folder.parent
    return snake_case(folder.name), version


def check_identity(name: str, version: str) -> None:
    """Refuse a name or a version that TFDS would."""
    if not re.fullmatch(r"[a-zA-Z][\w-]*", name, re.ASCII):
        raise ConfigError(f"A dataset name has letters, digits, '_' and '-', and starts with a letter; found {name!r}.")
    if not VERSION.fullmatch(version):
        raise ConfigError(f"A version has the form '1.0.0'; found {version!r}.")


def check_split(split: str) -> None:
    """Refuse a split's name that TFDS would."""
    if not re.fullmatch(r"\w[\w-]*", split) or split == "all":
        raise ConfigError(f"A split is named with letters, digits, '_' and '-', and not 'all'; found {split!r}.")


def writable_columns(schema: Schema) -> list[Column]:
    """A schema's columns. Raises if TFDS could not read them back."""
    layout = columns(schema)
    keys = [column.key for column in layout]
    if not any(column.in_steps for column in layout):
        raise ConfigError("The schema needs at least one key in its steps.")
    for column in layout:
        if keys.count(column.key) != 1:
            raise ConfigError(f"Two keys of the schema are both stored as {column.key!r}.")
        if reason := unreadable(column):
            raise ConfigError(reason)
    return layout


def _episodes(given: Iterable[GivenEpisode], split: str, add_flags: bool) -> Iterator[Episode]:
    for number, episode in enumerate(given):
        try:
            yield as_episode(episode, add_flags)
        except DataError as error:
            raise error.at(f"Episode {number} of {split!r} cannot be written") from None


def _infer_schema(splits: dict[str, Iterator[Episode]], image_format: str) -> Schema:
    """The schema of the first episode, which is put back in `splits`."""

    def first_step(leaf: Any) -> Any:
        return leaf if is_images(leaf) else leaf[0]

    for split, episodes in splits.items():
        if (first := next(episodes, None)) is not None:
            splits[split] = itertools.chain([first], episodes)
            if not len(first):
                raise ConfigError("The first episode has no steps to infer a schema from. Pass schema=.")
            steps = infer_spec(map_leaves(first_step, first.steps), "steps", lossy=image_format == "jpeg")
            return Schema(steps, infer_spec(first.metadata, "metadata"))
    raise DataError("There is no episode to infer a schema from. Pass schema=.")


def _records(episodes: Iterable[Episode], layout: list[Column], split: str) -> Iterator[list[bytes]]:
    for number, episode in enumerate(episodes):
        try:
            chunks = serialize(episode, layout)
        except DataError as error:
            raise error.at(f"Episode {number} of {split!r} cannot be written") from None
        yield chunks
