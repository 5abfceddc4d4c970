"""`TorchRLDSDataset`: a pipeline's samples as an `IterableDataset`."""

from typing import Any

import torch
from torch.utils.data import IterableDataset

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.pipeline.dataset import MixtureDataset
from rlds_bridge.pipeline.ranks import given_ranks
from rlds_bridge.torch.backend_choice import choose_backends
from rlds_bridge.torch.iterable import TorchRankStream
from rlds_bridge.torch.tf_data import TfData, is_tf_dataset


class TorchRLDSDataset(MixtureDataset, IterableDataset[Any]):
    """The samples of a `Pipeline` as a PyTorch `IterableDataset`, which shards itself over ranks and workers.

    Args:
        pipeline: A `Pipeline`, whose datasets are indexed now if they have no index; a dataset from
            `rlds_bridge.octo`, which keeps the `train` it was made with; or any `tf.data.Dataset`.
        train: True is an endless, shuffled, augmented mixture of the training splits. False is one pass over the
            validation splits, in order and without augmentation.
        batch_size: Yield whole batches of tensors, built in place; give the `DataLoader` `batch_size=None`. This is
            the fast path. By default single samples of NumPy arrays.
        shuffle: Overrides what `train` implies.
        repeat: Likewise. False is one pass, in which each sample comes once whatever the weights.
        drop_tail: End a pass when fewer samples than ranks are left, so that all ranks get as many.
        rank: With `world_size`, this process's share. By default from `torch.distributed` or torchrun.
        world_size: The number of ranks.
        threads: Decode in this many threads, and not in processes; with 0, in the caller's own, as a worker does.
        processes: Decode in this many other processes; with 0, in threads. By default this rank's share of the cores.
        pin_memory: Decode into pinned memory, without the copy that the `DataLoader`'s option makes. It needs
            `batch_size` and `num_workers=0`.
        device: With "cuda" or "cuda:1", batches arrive on that GPU, and JPEGs are decoded and augmented there. It needs
            `batch_size`, `num_workers=0` and the extra `cuda`.
        length: What `len()` gives for a `tf.data.Dataset` that cannot tell.
    """

    def __init__(
        self,
        pipeline: Any,
        train: bool = True,
        *,
        batch_size: int | None = None,
        shuffle: bool | None = None,
        repeat: bool | None = None,
        drop_tail: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        threads: int | None = None,
        processes: int | None = None,
        pin_memory: bool = False,
        device: str | torch.device | None = None,
        length: int | None = None,
    ) -> None:
        ranks = given_ranks(rank, world_size)
        if is_tf_dataset(pipeline):
            options = (batch_size, shuffle, repeat, ranks, threads, processes, device)
            if pin_memory or any(option is not None for option in options):
                raise ConfigError(
                    "A tf.data.Dataset does its own batching, shuffling and sharding: give only train and length."
                )
            self._rank_stream = TfData(pipeline, train, length)
            return
        if length is not None:
            raise ConfigError("length= is only for a tf.data.Dataset; this pipeline knows its own.")
        stream = self._open(pipeline, train, ranks, batch_size, shuffle, repeat)
        backends = choose_backends(stream, threads, processes, pin_memory, device)
        self._rank_stream = TorchRankStream(backends, ranks, drop_tail)
