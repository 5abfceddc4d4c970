"""What Octo's functions return: a stream with the few `tf.data` methods that Octo's scripts call."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core import codecs
from rlds_bridge.core.cpus import usable_cores
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.frames import object_array
from rlds_bridge.core.schema import TensorSpec
from rlds_bridge.core.tree import Tree, take
from rlds_bridge.pipeline.decode import stored_images
from rlds_bridge.pipeline.order import IntArray
from rlds_bridge.pipeline.samples import Plan
from rlds_bridge.pipeline.stream import Stream
from rlds_bridge.pipeline.threads import Allocator, private_memory
from rlds_bridge.pipeline.views import View


@dataclass(frozen=True, repr=False)
class OctoDataset(Stream):
    """Iterates as NumPy dicts, with text as `bytes`. Only `TorchRLDSDataset` shards it over ranks."""

    dataset_statistics: Any = None

    @property
    def sample_weights(self) -> NDArray[np.float64]:
        return self.mixture.weights

    def __iter__(self) -> Iterator[Tree]:
        size = 1 if self.whole_episodes else self.batch_size or 16
        starts = itertools.count(0, size) if self.endless else range(0, self.size, size)
        chunks = (np.arange(s, s + size if self.endless else min(s + size, self.size)) for s in starts)
        for batch in self.batches(chunks, usable_cores()):
            if self.whole_episodes or self.batch_size:
                yield batch
            else:
                yield from (take(batch, row) for row in range(len(batch["sample_id"])))

    def iterator(self, prefetch: int | None = None) -> Iterator[Tree]:
        return iter(self)

    def as_numpy_iterator(self) -> Iterator[Tree]:
        return iter(self)

    def take(self, count: int) -> "_Head":
        return _Head(self, count)

    def repeat(self) -> "OctoDataset":
        return replace(self, endless=True)

    def shuffle(self, buffer_size: int | None = None) -> "OctoDataset":
        """Shuffles all of the data, whatever the buffer's size."""
        return replace(self, shuffled=True)

    def unbatch(self) -> "OctoDataset":
        return replace(self, whole_episodes=False, batch_size=None)

    def flatten(self) -> "OctoDataset":
        return self.unbatch()

    def batch(self, batch_size: int) -> "OctoDataset":
        if self.whole_episodes or self.batch_size:
            raise ConfigError("Call .unbatch() before .batch().")
        if batch_size < 1:
            raise ConfigError(f"batch_size is 1 or more; found {batch_size}.")
        return replace(self, batch_size=batch_size)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(\n{self.mixture}\n)"


@dataclass(frozen=True)
class _Head:
    dataset: OctoDataset
    count: int

    def __iter__(self) -> Iterator[Tree]:
        return itertools.islice(self.dataset, self.count)

    def iterator(self, prefetch: int | None = None) -> Iterator[Tree]:
        return iter(self)

    def as_numpy_iterator(self) -> Iterator[Tree]:
        return iter(self)


class UndecodedDataset(OctoDataset):
    """What `make_dataset_from_rlds` gives: no windows or masks, and images as their stored bytes."""

    in_place = False

    def batches(self, chunks: Iterable[IntArray], threads: int, allocate: Allocator = private_memory) -> Iterator[Tree]:
        for plan in self.plans(chunks):
            sample = plan.sample
            observation = {view.key: self._stored(plan, view) for view in self.mixture.views}
            for key in sample["observation"].keys() & {"proprio", "timestep"}:
                observation[key] = sample["observation"][key][:, 0]
            is_chunked = len(self.mixture.members[0].index.layout.action_shape) > 1
            yield {
                "observation": observation,
                "task": {key: value for key, value in sample["task"].items() if key != "pad_mask_dict"},
                "action": sample["action"][:, 0] if is_chunked else sample["action"][:, 0, 0],
                "dataset_name": sample["dataset_name"],
                "sample_id": sample["sample_id"],
            }

    def _stored(self, plan: Plan, view: View) -> NDArray[Any]:
        stored = [stored_images(self.mixture, plan, view, row) for row in range(len(plan))]
        tensors = [codecs.decode(spec, data) for spec, (data,) in stored if isinstance(spec, TensorSpec)]
        if not tensors:
            # A video's frame has no bytes of its own.
            return object_array(
                [codecs.encode(s, data) if s and not isinstance(data, bytes) else data for s, (data,) in stored]
            )
        if view.kind == "image":
            return np.stack(tensors)
        return np.stack([np.atleast_3d(tensor)[..., 0] for tensor in tensors]).astype(np.float32)
