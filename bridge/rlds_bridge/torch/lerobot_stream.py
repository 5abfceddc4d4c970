"""`LeRobotStream`: the items of a LeRobot dataset as an `IterableDataset`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.tree import Tree
from rlds_bridge.formats.exclusions import read_exclusions
from rlds_bridge.formats.lerobot.reader import LeRobotReader
from rlds_bridge.formats.policy import BadDataPolicy
from rlds_bridge.formats.registry import open_checked
from rlds_bridge.pipeline import stateless_random
from rlds_bridge.pipeline.config import Blocks, DiskCache, check_storage_options
from rlds_bridge.pipeline.dataset import ResumableDataset
from rlds_bridge.pipeline.lerobot_samples import LeRobotSamples
from rlds_bridge.pipeline.order import Order
from rlds_bridge.pipeline.ordering import Ordering
from rlds_bridge.pipeline.ranks import detect_ranks, given_ranks
from rlds_bridge.pipeline.remote_cache import open_remote_cache
from rlds_bridge.pipeline.stream import Stream
from rlds_bridge.storage.files import PathLike
from rlds_bridge.torch.collate import Sample
from rlds_bridge.torch.iterable import TorchRankStream


class LeRobotStream(ResumableDataset, IterableDataset[Any]):
    """One pass over the items that `LeRobotDataset` gives, as an `IterableDataset`. It reads v3.0, v2.1 and v2.0.

    Args:
        root: The dataset's folder or URL.
        episodes: By `episode_index`. Only the files that they are in are read.
        delta_timestamps: By key, the seconds from the item to each value wanted. Adds `<key>_is_pad`.
        shuffle: Whether the order is shuffled, anew in each epoch.
        seed: Decides the order and the draws of `image_transforms`.
        image_transforms: Called on each colour camera's tensor. torch's generator is seeded for the item.
        batch_size: Yield whole batches, built in place; give the `DataLoader` `batch_size=None`.
        exclude: The list of bad episodes that `rlds-bridge verify` wrote.
        skip_bad: Believe the files where the metadata disagrees, and leave damaged episodes out.
        drop_tail: As in `TorchRLDSDataset`, like `rank`, `world_size` and `threads`.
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
        batch_size: int | None = None,
        exclude: PathLike | None = None,
        skip_bad: bool = False,
        drop_tail: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        threads: int | None = None,
        blocks: Blocks | None = None,
        disk_cache: DiskCache | None = None,
    ) -> None:
        if image_transforms is not None and not callable(image_transforms):
            raise ConfigError("image_transforms must be callable.")
        if not isinstance(seed, int | np.integer):
            raise ConfigError(f"The seed is an integer; found {seed!r}.")
        check_storage_options(blocks, disk_cache)
        ranks = given_ranks(rank, world_size)
        wanted = None if episodes is None else sorted({int(episode) for episode in episodes})
        reader = open_checked(root, skip_bad, wanted)
        if not isinstance(reader, LeRobotReader):
            raise ConfigError(
                f"{reader.path} is {reader.format.upper()}. Stream it with TorchRLDSDataset, or convert it first."
            )
        (listed,) = read_exclusions(exclude, [reader])
        policy = BadDataPolicy(skip_bad, listed | _unwanted(reader, wanted))
        samples = LeRobotSamples(reader, policy, delta_timestamps or {})
        colour = [name for name, feature in samples.features.items() if feature.is_camera and not feature.depth_unit]
        world_size = (ranks or detect_ranks()).world_size
        stream = Stream(
            Ordering(Order([samples.lengths], int(seed)), np.ones(1), blocks, shuffled=shuffle, endless=False),
            samples,
            open_remote_cache([reader], samples.bytes_per_sample, blocks, disk_cache, world_size),
            _ImageTransform(image_transforms, colour, int(seed)) if image_transforms else None,
            batch_size,
        )
        self._share = TorchRankStream(stream, ranks, threads, drop_tail, _to_item)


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


def _to_item(sample: Tree) -> Sample:
    """A single sample as LeRobot has it, with tensors for all numbers."""
    return Sample(
        {
            key: torch.from_numpy(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value
            for key, value in sample.items()
        }
    )


def _unwanted(reader: LeRobotReader, wanted: Sequence[int] | None) -> frozenset[int]:
    """The numbers of the episodes whose `episode_index` is not among `wanted`."""
    if wanted is None:
        return frozenset()
    numbers = {entry.index: number for number, entry in enumerate(reader.entries)}
    if absent := [index for index in wanted if index not in numbers]:
        raise ConfigError(f"{reader.path} has {len(numbers)} episodes, numbered from 0, so no episode {absent[0]}.")
    return frozenset(range(len(reader.entries))) - {numbers[index] for index in wanted}
