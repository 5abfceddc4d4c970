"""From the arguments of `LeRobotStream` to the `Stream` of its items."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.text import warn
from rlds_bridge.formats.exclusions import read_exclusions
from rlds_bridge.formats.lerobot.link import Link
from rlds_bridge.formats.lerobot.reader import LeRobotReader
from rlds_bridge.formats.policy import BadDataPolicy
from rlds_bridge.formats.registry import open_checked, open_reader
from rlds_bridge.pipeline.config import Blocks, DiskCache, check_storage_options
from rlds_bridge.pipeline.fetch import Fetcher
from rlds_bridge.pipeline.lerobot_fetch import LeRobotFetcher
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


class OpenedLeRobot(NamedTuple):
    """The result of `open_lerobot`."""

    stream: Stream
    reader: LeRobotReader


def open_lerobot(
    request: LeRobotRequest, ranks: Ranks, blocks: Blocks | None, disk_cache: DiskCache | None
) -> OpenedLeRobot:
    """Index the dataset if it needs it, and give the stream of its items."""
    if not isinstance(request.seed, int | np.integer):
        raise ConfigError(f"The seed is an integer; found {request.seed!r}.")
    check_storage_options(blocks, disk_cache)
    reader, policy = open_episodes(request.root, request.episodes, request.exclude, request.skip_bad)
    samples = LeRobotSamples(reader, policy, request.delta_timestamps, return_uint8=request.return_uint8)
    order = Order([samples.lengths], int(request.seed))
    image_source = replace(reader, path=reader.link.source) if reader.link else reader
    stream = _LeRobotStages(
        Ordering(order, np.ones(1), blocks, shuffled=request.shuffle, endless=False),
        samples,
        open_remote_cache([image_source], samples.bytes_per_sample, blocks, disk_cache, ranks.world_size),
    )
    return OpenedLeRobot(stream, reader)


def open_episodes(
    root: PathLike, episodes: Iterable[int] | None, exclude: PathLike | None = None, skip_bad: bool = False
) -> tuple[LeRobotReader, BadDataPolicy]:
    """A LeRobot dataset or a link, with the policy that leaves out all but these episodes."""
    wanted = None if episodes is None else sorted(set(map(int, episodes)))
    reader = open_checked(root, skip_bad, wanted)
    if not isinstance(reader, LeRobotReader):
        raise ConfigError(
            f"{reader.path} is {reader.format.upper()}. Stream it with TorchRLDSDataset, or convert it first, or "
            "give it LeRobot's metadata with `rlds-bridge link`."
        )
    if reader.link and reader.link.has_rows:
        warn_if_grown(reader.link, open_reader(reader.link.source).episode_count)
    (listed,) = read_exclusions(exclude, [reader])
    return reader, BadDataPolicy(skip_bad, listed | _unwanted(reader, wanted))


def warn_if_grown(link: Link, source_episodes: int) -> None:
    """Tell the user of episodes that the source has gained since the link was written."""
    if source_episodes > link.source_episodes:
        warn(
            f"{link.source} has {source_episodes} episodes, and had {link.source_episodes} when the link {link.root} "
            f"was written. The new ones are not used. To add them, {link.how_to_renew}.",
            stacklevel=4,
        )


class _LeRobotStages(Stream):
    """A `Stream` whose pixels are those that LeRobot decodes."""

    def fetcher(self) -> Fetcher:
        usual = super().fetcher()
        return LeRobotFetcher(usual.store, usual.cache, usual.by_episode)


def _unwanted(reader: LeRobotReader, wanted: Sequence[int] | None) -> frozenset[int]:
    """The numbers of the episodes whose `episode_index` is not among `wanted`."""
    if wanted is None:
        return frozenset()
    numbers = {entry.index: number for number, entry in enumerate(reader.entries)}
    if absent := [index for index in wanted if index not in numbers]:
        raise ConfigError(f"{reader.path} has {len(numbers)} episodes, numbered from 0, so no episode {absent[0]}.")
    return frozenset(range(len(reader.entries))) - {numbers[index] for index in wanted}
