"""`LeRobotStream`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from rlds_bridge.core.errors import ConfigError, choices
from rlds_bridge.core.tree import Tree
from rlds_bridge.formats.exclusions import read_exclusions
from rlds_bridge.formats.lerobot.reader import LeRobotReader
from rlds_bridge.formats.lerobot.writer import TOLERANCE
from rlds_bridge.formats.registry import open_checked
from rlds_bridge.index.frame_table import load_items
from rlds_bridge.pipeline.lerobot_samples import Items
from rlds_bridge.pipeline.order import IntArray, Order
from rlds_bridge.storage.files import PathLike
from rlds_bridge.torch import collate
from rlds_bridge.torch.iterable import ShardedDataset


class LeRobotStream(ShardedDataset):
    """One pass over the items that `LeRobotDataset` gives, for v3.0, v2.1 and v2.0.

    Args:
        episodes: By `episode_index`. Only the files that they are in are read.
        delta_timestamps: By key, the seconds from the item to each value wanted. Adds `<key>_is_pad`.
        image_transforms: Called on each colour camera's tensor. torch's generator is seeded for the item.
        batch_size: Yield whole batches, built in place; give the `DataLoader` `batch_size=None`.
        exclude: The list of bad episodes that `rlds-bridge verify` wrote.
        skip_bad: Believe the files where the metadata disagrees, and leave damaged episodes out.

    Ranks, threads, epochs and saved state work as in `TorchRLDSDataset`.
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
    ) -> None:
        super().__init__(rank, world_size, threads, batch_size, drop_tail)
        if image_transforms is not None and (not callable(image_transforms)):
            raise ConfigError("image_transforms must be callable.")
        if not isinstance(seed, int | np.integer):
            raise ConfigError(f"The seed is an integer; found {seed!r}.")
        wanted = None if episodes is None else sorted({int(episode) for episode in episodes})
        folder = open_checked(root, skip_bad, wanted)
        if not isinstance(folder, LeRobotReader):
            raise ConfigError(f"{folder.path} is RLDS. Stream it with TorchRLDSDataset, or convert it first.")
        positions = {entry.index: at for at, entry in enumerate(folder.entries)}
        if absent := [episode for episode in wanted or () if episode not in positions]:
            raise ConfigError(
                f"{folder.path} has {len(positions)} episodes, numbered from 0, so no episode {absent[0]}."
            )
        known = [*folder.description.features, "task"]
        offsets = {key: _offsets(key, seconds, known, folder) for key, seconds in (delta_timestamps or {}).items()}
        chosen = {positions[episode] for episode in (positions if wanted is None else wanted)}
        table = load_items(folder, sorted(chosen - read_exclusions(exclude, [folder])[0]), skip_bad)
        order = Order([table.lengths], int(seed))
        self._serve(
            Items(
                str(folder.path),
                table,
                list(dict.fromkeys(video for shard in folder.shards for video in shard.videos())),
                order,
                offsets,
                image_transforms,
                shuffle,
                int(seed),
                batch_size,
            )
        )

    def _samples(self, batch: Tree) -> Iterator[Any]:
        for row in range(collate.length(batch)):
            yield collate.Sample(
                {
                    key: torch.from_numpy(v[row, ...]) if isinstance(v, np.ndarray) else v[row]
                    for key, v in batch.items()
                }
            )


def _offsets(key: str, seconds: Sequence[float], known: list[str], folder: LeRobotReader) -> IntArray:
    if key not in known:
        raise ConfigError(f"delta_timestamps names {key!r}, which {folder.path} does not have. {choices(key, known)}")
    fps = float(folder.description.fps)
    given = np.asarray(seconds)
    if given.ndim != 1 or not given.size or given.dtype.kind not in "iuf":
        raise ConfigError(f"delta_timestamps[{key!r}] is a list of seconds; found {seconds!r}.")
    between = given[~(np.abs(given - np.rint(given * fps) / fps) <= TOLERANCE)]
    if between.size:
        raise ConfigError(f"delta_timestamps[{key!r}] has {between.tolist()}, not multiples of 1/{fps:g} s.")
    return np.rint(given * fps).astype(np.int64)
