"""`LeRobotStream`: the items of a LeRobot dataset as an `IterableDataset`."""

import copy
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import IterableDataset

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.tree import Tree
from rlds_bridge.formats.lerobot.dataset_statistics import read_dataset_statistics
from rlds_bridge.formats.lerobot.features import plain_rate
from rlds_bridge.pipeline import stateless_random
from rlds_bridge.pipeline.config import Blocks, DiskCache
from rlds_bridge.pipeline.dataset import ResumableDataset
from rlds_bridge.pipeline.lerobot_opening import LeRobotRequest, open_lerobot
from rlds_bridge.pipeline.ranks import detect_ranks, given_ranks
from rlds_bridge.storage.files import PathLike
from rlds_bridge.torch.backend_choice import choose_backends
from rlds_bridge.torch.collate import Sample
from rlds_bridge.torch.iterable import TorchRankStream


class LeRobotStream(ResumableDataset, IterableDataset[Any]):
    """One pass over the items that `LeRobotDataset` gives, as an `IterableDataset`. It reads v3.0, v2.1 and v2.0.

    Args:
        root: The dataset's folder or URL, or a link to it.
        episodes: By `episode_index`. Only the files that they are in are read.
        delta_timestamps: By key, the seconds from the item to each value wanted. Adds `<key>_is_pad`.
        shuffle: Whether the order is shuffled, anew in each epoch.
        seed: Decides the order and the draws of `image_transforms`.
        image_transforms: Called on each colour camera's tensor. torch's generator is seeded for the item.
        return_uint8: Give colour video as uint8, and not as floats from 0 to 1. As in LeRobot, cameras that are
            stored as images, and depth, stay floats.
        batch_size: Yield whole batches, built in place; give the `DataLoader` `batch_size=None`.
        exclude: The list of bad episodes that `rlds-bridge verify` wrote.
        skip_bad: Believe the files where the metadata disagrees, and leave damaged episodes out.
        drop_tail: As in `TorchRLDSDataset`, like `rank`, `world_size`, `threads`, `processes` and `pin_memory`.
        device: With "cuda", batches arrive on that GPU. They are decoded on the CPU. It needs `batch_size`.
        blocks: Shuffle inside a moving window of whole episodes, which suits a URL. By default the shuffle is global.
        disk_cache: Where to keep what was fetched from a URL.
    """

    def __init__(
        self,
        root: PathLike,
        episodes: Iterable[int] | None = None,
        delta_timestamps: Mapping[str, Sequence[float]] | None = None,
        shuffle: bool = True,
        seed: int = 0,
        *,
        image_transforms: Callable[[torch.Tensor], torch.Tensor] | None = None,
        return_uint8: bool = False,
        batch_size: int | None = None,
        exclude: PathLike | None = None,
        skip_bad: bool = False,
        drop_tail: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        threads: int | None = None,
        processes: int | None = None,
        pin_memory: bool = False,
        device: str | torch.device | None = None,
        blocks: Blocks | None = None,
        disk_cache: DiskCache | None = None,
    ) -> None:
        if image_transforms is not None and not callable(image_transforms):
            raise ConfigError("image_transforms must be callable.")
        ranks = given_ranks(rank, world_size)
        request = LeRobotRequest(root, episodes, delta_timestamps or {}, shuffle, seed, exclude, skip_bad, return_uint8)
        stream, reader = open_lerobot(request, ranks or detect_ranks(), blocks, disk_cache)
        self._description = reader.description
        features = reader.description.features
        cameras = [name for name, feature in features.items() if feature.is_camera and not feature.depth_unit]
        transform = _ImageTransform(image_transforms, cameras, int(seed)) if image_transforms else None
        stream = replace(stream, transform=transform, batch_size=batch_size)
        backends = choose_backends(stream, threads, processes, pin_memory, device)
        self._rank_stream = TorchRankStream(backends, ranks, drop_tail, to_item)

    @property
    def fps(self) -> float:
        """The dataset's frames per second. It is an `int` where that is exact, as in LeRobot."""
        return plain_rate(self._description.fps)

    @property
    def features(self) -> dict[str, dict[str, Any]]:
        """By feature, its `dtype`, `shape` and `names`, as in `LeRobotDataset.features`."""
        entries = {
            name: feature.describe(self._description.fps) for name, feature in self._description.features.items()
        }
        return {name: {**copy.deepcopy(entry), "shape": tuple(entry["shape"])} for name, entry in entries.items()}

    @functools.cached_property
    def stats(self) -> dict[str, dict[str, NDArray[Any]]]:
        """By feature, its `mean`, `std` and so on, as in `LeRobotDataset.meta.stats`.

        They are the stored ones of the whole dataset, whichever episodes are streamed. Depth is in millimetres.
        """
        return read_dataset_statistics(self._description)


@dataclass(frozen=True)
class _ImageTransform:
    """Applies a function to an item's colour cameras, with torch's generator seeded for the item and then put back."""

    function: Callable[[torch.Tensor], torch.Tensor]
    cameras: Sequence[str]
    seed: int

    def __call__(self, item: Tree, number: int) -> Tree:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(stateless_random.key(self.seed, "transform", number).item())
            return item | {name: self.function(torch.from_numpy(item[name])) for name in self.cameras}


def to_item(sample: Tree) -> Sample:
    """A single sample as LeRobot has it, with tensors for all numbers."""
    item = Sample(sample)
    for key, value in sample.items():
        if isinstance(value, np.ndarray | np.generic):
            item[key] = torch.from_numpy(np.asarray(value))
    return item
