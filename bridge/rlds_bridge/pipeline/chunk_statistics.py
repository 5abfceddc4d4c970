"""The statistics of action chunks that differ from the index's actions, by their rate or by being relative."""

import numpy as np

from rlds_bridge.index.table import Index
from rlds_bridge.index.vector_statistics import VectorStatistics
from rlds_bridge.pipeline import stateless_random
from rlds_bridge.pipeline.actions import ActionReader
from rlds_bridge.pipeline.order import IntArray

_MOST_VALUES = 1 << 24  # about a second's work, so they need not be stored
_VALUES_PER_READ = 1 << 20


def chunk_statistics(index: Index, actions: ActionReader, offsets: IntArray, *, per_offset: bool) -> VectorStatistics:
    """Statistics of the chunks that start at every step of the accepted episodes, or at a fixed random choice of them.

    The actions that pad a chunk at the episode's end count too, since samples hold them.
    """
    if actions.relative_to is None:
        offsets = np.zeros(1, np.int64)  # every offset has the same values
    lengths = np.where(index.episodes["cause"] == 0, index.episodes["length"], 0).astype(np.int64)
    ends = lengths.cumsum()
    width = index.layout.vectors["action"].shape[-1]
    count = min(ends[-1], _MOST_VALUES // (len(offsets) * width))
    slots = np.sort(stateless_random.permute(np.arange(count), ends[-1], stateless_random.key(0, "statistics")))

    pieces = []
    for piece in np.array_split(slots, 1 + count * len(offsets) * width // _VALUES_PER_READ):
        episodes = ends.searchsorted(piece, "right")
        chunks = actions.chunks(episodes, piece - (ends - lengths)[episodes], offsets, lengths[episodes] - 1)
        pieces.append(chunks[np.isfinite(chunks).all(axis=(1, 2))])

    is_pooled = not per_offset or actions.relative_to is None
    shape = (width,) if is_pooled else (len(offsets), width)
    summary = np.zeros((6, *shape))
    for dimension in range(width):  # one at a time, which bounds the float64 copies
        values = np.concatenate([chunks[..., dimension] for chunks in pieces], dtype=np.float64)
        values = values.ravel() if is_pooled else values
        if len(values):  # otherwise every episode is damaged, which is reported later
            summary[..., dimension] = [values.mean(0), values.std(0), *np.quantile(values, [0, 1, 0.01, 0.99], axis=0)]
    return VectorStatistics(*summary)
