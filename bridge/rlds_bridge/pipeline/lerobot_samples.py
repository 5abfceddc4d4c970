"""LeRobot's items by number: which rows they are, and their images."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from rlds_bridge.core import codecs
from rlds_bridge.core.errors import DataError
from rlds_bridge.core.frames import object_array
from rlds_bridge.core.tree import Tree
from rlds_bridge.formats.lerobot.features import Feature
from rlds_bridge.formats.mp4.video import Video
from rlds_bridge.images.planar import to_unit_planes
from rlds_bridge.index.frame_table import ItemTable
from rlds_bridge.index.layout import split_frame
from rlds_bridge.pipeline import stateless_random
from rlds_bridge.pipeline.order import IntArray, Order
from rlds_bridge.pipeline.threads import READ_AHEAD, Allocator, painted
from rlds_bridge.storage.files import read_ranges


@dataclass(frozen=True)
class Items:
    name: str
    table: ItemTable
    videos: Sequence[Video]
    order: Order
    offsets: Mapping[str, IntArray]
    """By feature, the rows wanted, counted from the item's."""
    transform: Callable[[torch.Tensor], torch.Tensor] | None
    shuffled: bool
    seed: int
    batch_size: int | None
    endless: ClassVar[bool] = False
    whole_episodes: ClassVar[bool] = False

    @property
    def size(self) -> int:
        return self.order.size

    @property
    def in_place(self) -> bool:
        return self.transform is None

    def identity(self) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "datasets": [f"{self.size} rows, content {self.table.digest}"],
            "shuffle": self.shuffled,
        }

    def batches(self, chunks: Iterable[IntArray], threads: int, allocate: Allocator) -> Iterator[Tree]:
        for batch in painted(iter(chunks), lambda n: _Canvas(self, n, allocate), lambda _: None, threads, READ_AHEAD):
            numbers = batch.pop(_NUMBERS)
            if self.transform:
                self._transform(batch, numbers)
            yield batch

    def _transform(self, batch: Tree, numbers: IntArray) -> None:
        """In the caller's thread, with torch's one generator seeded for each item and then put back."""
        assert self.transform
        cameras = [feature.name for feature in self.table.features if feature.is_camera and not feature.depth_unit]
        results: dict[str, list[Any]] = {name: [] for name in cameras}
        with torch.random.fork_rng(devices=[]):
            for row, seed in enumerate(stateless_random.key(self.seed, "transform", numbers).tolist()):
                torch.default_generator.manual_seed(seed)
                for name in cameras:
                    results[name].append(self.transform(torch.from_numpy(batch[name][row])))
        batch |= {name: torch.stack(images) if self.batch_size else images for name, images in results.items()}


_NUMBERS = "<numbers>"


class _Canvas:
    def __init__(self, items: Items, numbers: IntArray, allocate: Allocator) -> None:
        self._items = items
        self._count = len(numbers)
        _, episode, step = items.order.passes(numbers, items.shuffled)
        first = items.order.starts[episode]
        last = items.order.starts[episode + 1] - 1
        self._own = first + step
        self._cameras: dict[Feature, NDArray[np.int64]] = {}
        values: Tree = {}
        for feature in items.table.features:
            name = feature.name
            rows = self._own
            if (offsets := items.offsets.get(name)) is not None:
                rows = (self._own[:, None] + offsets).clip(first[:, None], last[:, None])
                values[f"{name}_is_pad"] = rows != self._own[:, None] + offsets
                if feature.dtype == "video" and len(offsets) == 1:
                    rows = rows[:, 0]  # as LeRobot has it
            stored = items.table.rows[name][rows]
            if feature.is_camera:
                self._cameras[feature] = stored
                values[name] = np.broadcast_to(np.float32(0), (*rows.shape, feature.shape[2], *feature.shape[:2]))
            elif feature.is_numeric:
                # LeRobot's values pass through Python's own numbers, which torch widens and narrows so.
                values[name] = stored.astype({"f": np.float32, "b": bool}.get(stored.dtype.kind, np.int64))
            else:
                values[name] = self._texts(feature, stored)
        arrays = [name for name, value in values.items() if not isinstance(value, list)]
        memory = dict(zip(arrays, allocate([(values[name].shape, values[name].dtype) for name in arrays]), strict=True))
        for name in memory.keys() - {feature.name for feature in self._cameras}:
            memory[name][...] = values[name]
        self.batch = {**values, **memory, _NUMBERS: numbers}

    def __len__(self) -> int:
        return self._count

    def paint(self, rows: range) -> None:
        for row in rows:
            for feature, stored in self._cameras.items():
                targets = self.batch[feature.name][row].reshape(-1, feature.shape[2], *feature.shape[:2])
                try:
                    for pixels, out in zip(self._images(feature, stored[row]), targets, strict=True):
                        _paint(feature, pixels, out)
                except DataError as error:
                    episode = self._items.table.rows["episode_index"][self._own[row]]
                    raise DataError(
                        f"{self._items.name}, episode {episode}, {feature.name}: {error}. Restore the file, or "
                        "leave the episode out with episodes=."
                    ) from None

    def _texts(self, feature: Feature, ranges: NDArray[np.int64]) -> list[Any]:
        texts = [data.decode(errors="replace") for data in self._blobs(ranges)]
        items = texts if feature.dtype == "string" else list(map(json.loads, texts))
        return object_array(items).reshape(ranges.shape[:-1]).tolist()

    def _blobs(self, ranges: NDArray[np.int64]) -> list[bytes]:
        return read_ranges(self._items.table.folder / "blobs", [(a, b) for a, b in ranges.reshape(-1, 2).tolist()])

    def _images(self, feature: Feature, stored: NDArray[np.int64]) -> Iterable[NDArray[Any]]:
        if feature.dtype == "image":
            return (codecs.decode(feature.spec, data) for data in self._blobs(stored))
        video, frames = split_frame(np.ravel(stored).tolist())
        return self._items.videos[video].decode(frames)


def _paint(feature: Feature, pixels: NDArray[Any], out: NDArray[np.float32]) -> None:
    if pixels.shape != feature.shape:
        raise DataError(f"an image has shape {pixels.shape}, where info.json says {feature.shape}")
    if feature.depth_unit:
        out[0] = pixels[..., 0] * np.float32(1000 if pixels.dtype.kind == "f" else 1)  # LeRobot gives millimetres
    else:
        to_unit_planes(pixels, out)
