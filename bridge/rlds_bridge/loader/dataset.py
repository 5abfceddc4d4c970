"""The `IterableDataset`."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from rlds_bridge.errors import ConfigError, require
from rlds_bridge.loader import readers, tensors
from rlds_bridge.loader.cursor import Cursor
from rlds_bridge.loader.mixture import Mixture
from rlds_bridge.loader.pipeline import Pipeline
from rlds_bridge.loader.render import private_memory
from rlds_bridge.loader.shared import SharedBatches
from rlds_bridge.loader.stream import Stream
from rlds_bridge.loader.tf_data import NO_WORKERS, TfData, is_tf_dataset
from rlds_bridge.sampling.statistics import Statistics

_CHUNK = 8  # single samples are made this many at a time


class TorchRLDSDataset(IterableDataset[Any]):
    """Samples of a `Pipeline`, of a dataset from `rlds_bridge.octo`, or of any `tf.data.Dataset`.

    Args:
        pipeline: Datasets that have no index yet are indexed now.
        train: True is an endless, shuffled, augmented mixture of the training splits. False is one
            pass over the validation splits, in order and without augmentation. A dataset from
            `rlds_bridge.octo` keeps the `train` it was made with.
        batch_size: Yield whole batches of tensors, built in place; give the `DataLoader`
            `batch_size=None`. This is the fast path. By default single samples of NumPy arrays.
        shuffle: Overrides what `train` implies.
        repeat: Likewise. False is one pass, in which each sample comes once whatever the weights.
        rank: With `world_size`, this process's share. By default from `torch.distributed`.
        threads: Threads that decode. By default all cores, or in a worker only its own thread (0).
        length: What `len()` gives for a `tf.data.Dataset` that cannot tell.

    Every `iter()` starts from the same position, until `set_epoch` or `load_state_dict` moves it.
    """

    def __init__(
        self,
        pipeline: Any,
        train: bool = True,
        *,
        batch_size: int | None = None,
        shuffle: bool | None = None,
        repeat: bool | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        threads: int | None = None,
        length: int | None = None,
    ) -> None:
        self._given_ranks = readers.given_ranks(rank, world_size)
        self._parent_ranks = self._given_ranks or readers.detect_ranks()
        self._threads = threads
        self._foreign: TfData | None = None
        options: dict[str, Any] = {"batch_size": batch_size, "shuffled": shuffle, "endless": repeat}
        options = {name: value for name, value in options.items() if value is not None}
        if is_tf_dataset(pipeline):
            require(
                not options and rank is None and threads is None,
                "A tf.data.Dataset does its own batching, shuffling and sharding: give only train and length.",
            )
            self._foreign = TfData(pipeline, train, length)
            return
        require(
            isinstance(pipeline, Pipeline | Stream),
            f"Expected a Pipeline, a dataset from rlds_bridge.octo or a tf.data.Dataset; found {pipeline!r:.80}.",
        )
        require(length is None, "length= is only for a tf.data.Dataset; this pipeline knows its own.")
        require(batch_size is None or batch_size >= 1, f"batch_size is 1 or more; found {batch_size}.")
        require(threads is None or threads >= 0, f"threads is 0 or more; found {threads}.")
        if isinstance(pipeline, Pipeline):
            pipeline = Stream(Mixture(pipeline, train=train), shuffled=train, endless=train)
        self._stream: Stream = replace(pipeline, **options)
        require(
            not (self._stream.whole_episodes and batch_size),
            "Episodes differ in length and make no batch. Call .unbatch() on the dataset first.",
        )
        self._cursor = Cursor(self._stream.size, self._stream.endless, self._stream.identity())

    @property
    def statistics(self) -> dict[str, Statistics]:
        """By dataset name, what its samples are normalised with. Keep them with the checkpoint."""
        return {member.name: member.statistics for member in self._ours().members}

    @property
    def weights(self) -> dict[str, float]:
        """By dataset name, its share of an endless stream."""
        mixture = self._ours()
        return {m.name: float(weight) for m, weight in zip(mixture.members, mixture.weights, strict=True)}

    @property
    def dropped(self) -> dict[str, dict[str, int]]:
        """By dataset name, how many of its episodes were left out, for each reason."""
        return {member.name: dict(member.dropped) for member in self._ours().members}

    def __len__(self) -> int:
        """The samples, or batches, that this rank gets in one epoch.

        An epoch has as many samples as the datasets have usable steps, after `subsample_length`. An
        endless stream goes on past it. In one pass, the first ranks get one sample more than the last
        if the samples do not divide evenly.
        """
        if self._foreign is not None:
            return len(self._foreign)
        rank, world_size = self._ranks()
        samples = len(range(0 if self._stream.endless else rank, self._stream.size, world_size))
        return -(-samples // (self._stream.batch_size or 1))

    def __iter__(self) -> Iterator[Any]:
        if self._foreign is None:
            return self._items()
        if get_worker_info() is not None:
            raise ConfigError(NO_WORKERS)
        if self._ranks().world_size > 1:
            warnings.warn("Every rank reads all of this tf.data.Dataset, unless you shard it.", stacklevel=2)
        return iter(self._foreign)

    def set_epoch(self, epoch: int) -> None:
        """Start the next iteration at this epoch. A position restored within that epoch is kept."""
        if self._foreign is None:
            self._cursor.set_epoch(epoch)

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """Where to resume, as plain data. It is the same on all ranks and suits any number of them.

        With `DataLoader` workers, give `consumed`: the samples this rank has used of this iteration.
        """
        self._ours()
        return self._cursor.state(self._ranks().world_size, consumed, get_worker_info() is not None)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Start the next iteration where `state` was saved. State of another order is refused."""
        self._ours()
        self._cursor.restore(state, get_worker_info() is not None)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_parent_ranks": self._ranks(), "_sent": True}

    def __repr__(self) -> str:
        return f"TorchRLDSDataset(\n{'tf.data' if self._foreign is not None else self._stream.mixture}\n)"

    def _ours(self) -> Mixture:
        if self._foreign is not None:
            raise ConfigError("A tf.data.Dataset has no position or statistics to give. Use a Pipeline.")
        return self._stream.mixture

    def _ranks(self) -> readers.Ranks:
        if get_worker_info() is not None and getattr(self, "_sent", False):
            return self._parent_ranks  # a spawned worker has no process group to ask
        return self._given_ranks or readers.detect_ranks()

    def _items(self) -> Iterator[Any]:
        stream, cursor, worker = self._stream, self._cursor, get_worker_info()
        size = 1 if stream.whole_episodes else stream.batch_size
        if worker is None:
            reader = readers.Reader(*self._ranks(), 0, 1, 1)
            threads = readers.default_threads() if self._threads is None else self._threads
        else:
            turn = readers.loader_batch_size() * (size or 1)
            reader = readers.Reader(*self._ranks(), worker.id, worker.num_workers, turn)
            threads = self._threads or 0
        chunks = cursor.begin(reader, worker is not None, size or _CHUNK)
        shared = SharedBatches() if worker is not None and size and stream.decodes else None
        for batch in stream.batches(chunks, threads, shared.allocate if shared else private_memory):
            if size:
                cursor.taken += 1 if stream.whole_episodes else len(batch["sample_id"])
                yield tensors.as_tensors(batch, shared.tensor if shared else torch.from_numpy)
                continue
            for sample in tensors.as_samples(batch):
                cursor.taken += 1
                yield sample
        cursor.finish(reader)
