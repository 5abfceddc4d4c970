"""The steps that the order drew for some samples, grouped by dataset."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlds_bridge.pipeline import stateless_random
from rlds_bridge.pipeline.mixture import Mixture
from rlds_bridge.pipeline.offsets import nearest_steps
from rlds_bridge.pipeline.order import IntArray, StepRefs
from rlds_bridge.pipeline.sources import IndexedSource


class Group(NamedTuple):
    """Those of the samples that come from one dataset."""

    dataset: int
    source: IndexedSource
    rows: IntArray
    episodes: IntArray
    """For each of `rows`, its episode's number within the dataset."""


class Drawn:
    """The steps that some samples are drawn at. Each array has a row for each sample."""

    def __init__(self, mixture: Mixture, numbers: IntArray, step_refs: StepRefs) -> None:
        self._seed = mixture.order.seed
        self.numbers = numbers
        self.dataset = step_refs.dataset
        self.step, self.length, self.episode_id = np.empty((3, len(numbers)), np.int64)
        self.stride = np.empty(len(numbers))
        self.groups = []
        for dataset in np.unique(step_refs.dataset).tolist():
            source = mixture.sources[dataset]
            rows = np.flatnonzero(step_refs.dataset == dataset)
            episodes = source.episodes[step_refs.episode[rows]]
            self.groups.append(Group(dataset, source, rows, episodes))
            self.length[rows] = source.index.episodes["length"][episodes]
            self.stride[rows] = source.actions.stride
            self.episode_id[rows] = episodes - source.first_id
            kept_step = source.index.steps["kept_step"][source.index.rows(episodes, step_refs.step[rows])]
            self.step[rows] = kept_step.clip(0, self.length[rows] - 1)

    def __len__(self) -> int:
        return len(self.numbers)

    def steps_at(self, offsets: ArrayLike) -> IntArray:
        """For each sample, the steps at these offsets from its own. They may lie outside the episode."""
        return self.step[:, None] + nearest_steps(offsets, self.stride[:, None])

    def uniform(self, purpose: str, *axes: ArrayLike) -> NDArray[np.float64]:
        """A draw in [0, 1) for each sample, along the last axis. Changing `purpose` would change a seed's samples."""
        return stateless_random.uniform(self._seed, purpose, *axes, self.numbers)
