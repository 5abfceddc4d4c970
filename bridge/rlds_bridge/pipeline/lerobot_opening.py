"""From the arguments of `LeRobotStream` to the `Stream` of its items."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.formats.exclusions import read_exclusions
from rlds_bridge.formats.lerobot.reader import LeRobotReader
from rlds_bridge.formats.policy import BadDataPolicy
from rlds_bridge.formats.registry import open_checked
from rlds_bridge.pipeline.config import Blocks, DiskCache, check_storage_options
from rlds_bridge.pipeline.lerobot_samples import LeRobotSamples
from rlds_bridge.pipeline.order import Order
from rlds_bridge.pipeline.ordering import Ordering
from rlds_bridge.pipeline.ranks import Ranks
from rlds_bridge.pipeline.remote_cache import open_remote_cache
from rlds_bridge.pipeline.stream import Stream
from rlds_bridge.storage.files import PathLike


@dataclass(frozen=True)
class LeRobotRequest:
    """Which items of a LeRobot dataset are wanted. The fields are arguments of `LeRobotStream`."""

    root: PathLike
    episodes: Iterable[int] | None
    delta_timestamps: Mapping[str, Sequence[float]]
    shuffle: bool
    seed: int
    exclude: PathLike | None
    skip_bad: bool
    return_uint8: bool


def open_lerobot(
    request: LeRobotRequest, ranks: Ranks, blocks: Blocks | None, disk_cache: DiskCache | None
) -> tuple[Stream, list[str]]:
    """Index the dataset if it needs it, and give the stream of its items with the keys of the colour cameras."""
    if not isinstance(request.seed, int | np.integer):
        raise ConfigError(f"The seed is an integer; found {request.seed!r}.")
    check_storage_options(blocks, disk_cache)
    wanted = None if request.episodes is None else sorted(set(map(int, request.episodes)))
    reader = open_checked(request.root, request.skip_bad, wanted)
    if not isinstance(reader, LeRobotReader):
        raise ConfigError(
            f"{reader.path} is {reader.format.upper()}. Stream it with TorchRLDSDataset, or convert it first."
        )
    (listed,) = read_exclusions(request.exclude, [reader])
    policy = BadDataPolicy(request.skip_bad, listed | _unwanted(reader, wanted))
    samples = LeRobotSamples(reader, policy, request.delta_timestamps, return_uint8=request.return_uint8)
    order = Order([samples.lengths], int(request.seed))
    stream = Stream(
        Ordering(order, np.ones(1), blocks, shuffled=request.shuffle, endless=False),
        samples,
        open_remote_cache([reader], samples.bytes_per_sample, blocks, disk_cache, ranks.world_size),
    )
    return stream, [name for name, feature in samples.features.items() if feature.is_camera and not feature.depth_unit]


def _unwanted(reader: LeRobotReader, wanted: Sequence[int] | None) -> frozenset[int]:
    """The numbers of the episodes whose `episode_index` is not among `wanted`."""
    if wanted is None:
        return frozenset()
    numbers = {entry.index: number for number, entry in enumerate(reader.entries)}
    if absent := [index for index in wanted if index not in numbers]:
        raise ConfigError(f"{reader.path} has {len(numbers)} episodes, numbered from 0, so no episode {absent[0]}.")
    return frozenset(range(len(reader.entries))) - {numbers[index] for index in wanted}
