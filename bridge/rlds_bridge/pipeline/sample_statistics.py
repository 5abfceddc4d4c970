"""The statistics of what samples hold, for actions that are not the index's: relative ones, or at another rate."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.index.statistics import Statistics
from rlds_bridge.index.table import Index
from rlds_bridge.index.vector_statistics import VectorStatistics
from rlds_bridge.pipeline import stateless_random
from rlds_bridge.pipeline.actions import ActionReader
from rlds_bridge.pipeline.order import IntArray

_MOST_VALUES = 1 << 24  # few enough to be worked out at every start, so they need not be stored
_VALUES_PER_READ = 1 << 20


def sample_statistics(index: Index, actions: ActionReader, offsets: IntArray, *, per_offset: bool) -> Statistics:
    """Statistics over the steps of all splits that the recipe keeps, or over a fixed random choice of them.

    The actions that pad a chunk at the episode's end count too, since samples hold them.
    """
    kept = np.where(index.episodes["cause"] == 0, index.episodes["kept"], 0).astype(np.int64)
    ends = kept.cumsum()
    values_per_step = len(offsets) * index.layout.vectors["action"].shape[-1]
    count = min(ends[-1], _MOST_VALUES // values_per_step)
    slots = np.sort(stateless_random.permute(np.arange(count), ends[-1], stateless_random.key(0, "statistics")))

    chunks = []
    states = []
    for piece in np.array_split(slots, 1 + count * values_per_step // _VALUES_PER_READ):
        episodes = ends.searchsorted(piece, "right")
        steps = index.steps["kept_step"][index.rows(episodes, piece - ends[episodes] + kept[episodes])]
        found = actions.chunks(episodes, steps, offsets, index.episodes["length"][episodes] - 1)
        chunks.append(found if per_offset else found.reshape(-1, found.shape[-1]))
        states.append(index.steps["vectors"]["state"][index.rows(episodes, steps)])
    return Statistics(_summary(chunks), _summary(states))


def _summary(pieces: Sequence[NDArray[np.float32]]) -> VectorStatistics:
    """Over the first axis. Values that are not finite do not count; their episodes are reported as damaged."""
    summary = np.zeros((6, *pieces[0].shape[1:]))
    for column in np.ndindex(summary.shape[1:]):  # one at a time, which bounds the float64 copies
        values = np.concatenate([piece[(..., *column)] for piece in pieces], dtype=np.float64)
        values = values[np.isfinite(values)]
        if len(values):
            summary[(..., *column)] = [values.mean(), values.std(), *np.quantile(values, [0, 1, 0.01, 0.99])]
    return VectorStatistics(*summary)
