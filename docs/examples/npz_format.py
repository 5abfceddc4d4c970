"""A whole format in one module: a folder with an .npz file for each episode, listed in episodes.json.

With this module importable, one line in `rlds_bridge.formats.registry.FORMATS` lets every loader and job use it:

    "npz": Format("episodes.json", "npz_format", "npz_format:NpzEncoder"),
"""

import io
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from rlds_bridge import DataError, Episode, Schema
from rlds_bridge.core.spec_inference import infer_spec
from rlds_bridge.core.tree import flatten, nested, take
from rlds_bridge.formats.reader import DatasetReader, ReadOptions, Shard, StoredEpisode
from rlds_bridge.formats.writer import Encoded, Encoder
from rlds_bridge.storage.files import Location, read_json
from rlds_bridge.storage.writing import atomic_write, write_json


def open_reader(root: Location, options: ReadOptions) -> DatasetReader:
    """List the episodes. The first one tells the schema."""
    listing = read_json(root / "episodes.json")
    splits: dict[str, tuple[Shard, ...]] = {}
    first = 0
    for split, count in listing["splits"].items():
        splits[split] = tuple(NpzShard(root / f"{number}.npz", number, 1) for number in range(first, first + count))
        first += count
    example = NpzShard(root / "0.npz", 0, 1).read(0, Schema({})).episode
    schema = Schema(infer_spec(take(example.steps, 0), "steps"), infer_spec(example.metadata, "metadata"))
    return DatasetReader(root, root.name, "npz", schema, splits, rate=listing["rate"])


class NpzShard(Shard):
    """A file of episodes, which here holds just one."""

    def read(self, record: int, schema: Schema) -> StoredEpisode:
        self.check()
        (data,) = self.file.read_ranges([(0, self.file.size)])
        try:
            arrays = dict(np.load(io.BytesIO(data)))
        except (zipfile.BadZipFile, zlib.error, ValueError) as error:  # only a DataError can be skipped with skip_bad
            raise DataError(f"{self.path} is not a whole .npz file ({error}). Restore it.") from None
        values = {key: array.astype(object) if array.dtype.kind == "S" else array for key, array in arrays.items()}
        tree = nested({key: array[()] for key, array in values.items()}, "/")
        return StoredEpisode(Episode(tree.pop("steps"), tree), checksum=zlib.crc32(data))


class NpzEncoder(Encoder[bytes]):
    """Writes such a folder. `encode` runs on many workers at once, and `write` gets their results in order."""

    def encode(self, episode: Episode) -> bytes:
        arrays: dict[str, Any] = {}
        for key, value in flatten({**episode.metadata, "steps": episode.steps}).items():
            array = np.asarray(value)  # this decodes images
            # Objects would be pickled. Text and lists of one length make plain arrays, and other lists raise.
            arrays[key] = np.array(array.tolist()) if array.dtype == object else array
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **arrays)
        return buffer.getvalue()

    def write(self, folder: Path, episodes: Iterable[Encoded[bytes]]) -> None:
        counts: dict[str, int] = {}
        for number, encoded in enumerate(episodes):
            atomic_write(folder / f"{number}.npz", [encoded.value])
            counts[encoded.episode.split] = counts.get(encoded.episode.split, 0) + 1
        write_json(folder / "episodes.json", {"rate": self.contents.rate, "splits": counts})
