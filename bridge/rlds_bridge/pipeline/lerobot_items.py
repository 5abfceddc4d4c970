"""The items of a link by their numbers, for a trainer that has its own sampler."""

import functools
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from rlds_bridge.core.errors import ConfigError, DataChangedError
from rlds_bridge.core.tree import Tree
from rlds_bridge.formats.lerobot.link import read_link
from rlds_bridge.formats.lerobot.metadata_link import check_metadata_link
from rlds_bridge.pipeline.backend import ImageArrays
from rlds_bridge.pipeline.batch import allocate_batch, decode_text, private_memory, split
from rlds_bridge.pipeline.fetch import Prefetcher
from rlds_bridge.pipeline.image_requests import BadImage, ImageRequest
from rlds_bridge.pipeline.lerobot_fetch import LeRobotFetcher
from rlds_bridge.pipeline.lerobot_opening import open_episodes, warn_if_grown
from rlds_bridge.pipeline.lerobot_samples import LeRobotSamples
from rlds_bridge.pipeline.order import IntArray, StepRefs
from rlds_bridge.pipeline.tasks import load_images
from rlds_bridge.storage.files import PathLike, location
from rlds_bridge.storage.remote import CONNECTIONS


class LeRobotItems:
    """The rows of some episodes of a link, numbered in the dataset's order. Depth is as `raw_depth` has it."""

    def __init__(
        self,
        root: PathLike,
        episodes: Iterable[int] | None,
        delta_timestamps: Mapping[str, Sequence[float]],
        *,
        return_uint8: bool,
        tolerance_seconds: float,
    ) -> None:
        link = read_link(location(root))
        wanted = None if episodes is None else set(episodes)
        if wanted == set():
            raise ConfigError(f"No episode of {root} is selected. Check `episodes`.")
        reader, policy = open_episodes(root, wanted)
        if not link.has_rows:
            check_metadata_link(link, reader)
            warn_if_grown(link, reader.episode_count)
            policy = replace(policy, excluded=policy.excluded.union(range(link.source_episodes, reader.episode_count)))
        self._samples = LeRobotSamples(
            reader,
            policy,
            delta_timestamps,
            return_uint8=return_uint8,
            raw_depth=True,
            tolerance_seconds=tolerance_seconds,
        )
        self._fetcher = LeRobotFetcher(self._samples.store, cache=None, by_episode=False)
        self._is_remote = not isinstance(link.source, Path)
        self._ends = np.cumsum(self._samples.lengths)
        self._lengths = np.array([entry.length for entry in reader.entries])
        self._is_used = np.array([number not in policy.excluded for number in range(len(reader.entries))])

    def __len__(self) -> int:
        return int(self._ends[-1])

    def dataset_rows(self) -> IntArray:
        """For each item, its row in the whole dataset, which LeRobot calls its `index`."""
        return np.flatnonzero(np.repeat(self._is_used, self._lengths))

    def load(self, numbers: Sequence[int], threads: int) -> list[Tree]:
        """The items with these numbers. Negative ones count from the end. `threads` may decode at once."""
        if not len(numbers):
            return []
        samples = self._samples.samples(np.asarray(numbers), self._step_refs(numbers))
        batch, arrays = allocate_batch(samples, private_memory)
        Prefetcher(self._fetcher).prefetch(samples.images)
        tasks = [(*camera, row) for camera in zip(samples.images, arrays, strict=True) for row in range(len(samples))]
        if self._is_remote:
            threads = max(threads, CONNECTIONS)
        run = _thread_pool(os.getpid(), threads).map if threads > 1 else map
        results = list(run(lambda task: self._load_images(*task), tasks))
        for (request, *_), bad_images in zip(tasks, results, strict=True):
            for bad in bad_images:
                if isinstance(bad.error, DataChangedError):
                    raise bad.error
                self._samples.on_bad_image(batch, request.output.key, bad)
        return list(split(decode_text(batch), len(samples)))

    def _step_refs(self, numbers: Sequence[int]) -> StepRefs:
        count = len(self)
        for number in numbers:
            if not -count <= operator.index(number) < count:
                raise IndexError(f"The dataset has {count} items, so none with the number {number}.")
        rows = np.array(numbers, np.int64) % count
        episodes = self._ends.searchsorted(rows, "right")
        first_rows = self._ends[episodes] - self._samples.lengths[episodes]
        return StepRefs(np.zeros_like(rows), episodes, rows - first_rows)

    def _load_images(self, request: ImageRequest, arrays: ImageArrays, row: int) -> list[BadImage]:
        return load_images(self._fetcher, [request], [arrays], range(row, row + 1)).bad_images


@functools.cache
def _thread_pool(process: int, threads: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(threads, thread_name_prefix="rlds-bridge")
