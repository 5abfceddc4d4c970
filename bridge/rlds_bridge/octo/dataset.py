"""What Octo's functions return: a stream with the few `tf.data` methods that Octo's scripts call."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.tree import Tree
from rlds_bridge.pipeline.backend_choice import CpuBackends
from rlds_bridge.pipeline.iterator import RankStream
from rlds_bridge.pipeline.opening import OpenPipeline
from rlds_bridge.pipeline.ranks import Ranks


@dataclass(frozen=True, repr=False)
class OctoDataset(OpenPipeline):
    """Episodes, samples or batches as NumPy dicts, with text as `bytes`.

    Give it to `TorchRLDSDataset` or `NumpyDataset` for ranks, workers and saved state.
    """

    dataset_statistics: Any = None
    """The statistics in Octo's form: of the one dataset, or in a mixture by name."""

    @property
    def sample_weights(self) -> NDArray[np.float64]:
        """Each dataset's share of the mixture."""
        return self.mixture.weights

    def __iter__(self) -> Iterator[Tree]:
        backends = CpuBackends(replace(self.stream, text_as_bytes=True))
        return iter(RankStream(backends, Ranks(), drop_tail=False))

    def iterator(self, prefetch: int | None = None) -> Iterator[Tree]:
        """An iterator from the start. It reads ahead whatever `prefetch` is."""
        return iter(self)

    def as_numpy_iterator(self) -> Iterator[Tree]:
        """An iterator from the start."""
        return iter(self)

    def take(self, count: int) -> "_Head":
        """The first `count` items."""
        return _Head(self, count)

    def repeat(self) -> "OctoDataset":
        """The same items without end."""
        return self.reordered(endless=True)

    def shuffle(self, buffer_size: int | None = None) -> "OctoDataset":
        """The same items in a shuffle of all the data, whatever the buffer's size."""
        return self.reordered(shuffled=True)

    def unbatch(self) -> "OctoDataset":
        """The single samples of the episodes or batches."""
        return replace(self, stream=replace(self.stream, batch_size=None)).reordered(whole_episodes=False)

    def flatten(self) -> "OctoDataset":
        """dlimp's name for `unbatch`."""
        return self.unbatch()

    def batch(self, batch_size: int) -> "OctoDataset":
        """Batches of the single samples."""
        if self.stream.gives_batches:
            raise ConfigError("Call .unbatch() before .batch().")
        return replace(self, stream=replace(self.stream, batch_size=batch_size))

    def reordered(self, **changes: Any) -> "OctoDataset":
        """Internal: the dataset with other fields in its `Ordering`."""
        return replace(self, stream=replace(self.stream, ordering=replace(self.stream.ordering, **changes)))

    def __repr__(self) -> str:
        return f"OctoDataset(\n{self.mixture}\n)"


@dataclass(frozen=True)
class _Head:
    """The first items of a dataset."""

    dataset: OctoDataset
    count: int

    def __iter__(self) -> Iterator[Tree]:
        return itertools.islice(self.dataset, self.count)

    def iterator(self, prefetch: int | None = None) -> Iterator[Tree]:
        return iter(self)

    def as_numpy_iterator(self) -> Iterator[Tree]:
        return iter(self)
