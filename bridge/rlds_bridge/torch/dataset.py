"""The `IterableDataset`."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from torch.utils.data import get_worker_info

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.index.statistics import Statistics, save_by_name
from rlds_bridge.pipeline.config import Pipeline
from rlds_bridge.pipeline.mixture import Mixture
from rlds_bridge.pipeline.stream import Stream
from rlds_bridge.storage.files import PathLike
from rlds_bridge.torch.iterable import ShardedDataset
from rlds_bridge.torch.tf_data import NO_WORKERS, TfData, is_tf_dataset


class TorchRLDSDataset(ShardedDataset):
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
        drop_tail: End a pass when fewer samples than ranks are left, so that all ranks get as many.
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
        drop_tail: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        threads: int | None = None,
        length: int | None = None,
    ) -> None:
        super().__init__(rank, world_size, threads, batch_size, drop_tail)
        self._foreign: TfData | None = None
        options: dict[str, Any] = {"batch_size": batch_size, "shuffled": shuffle, "endless": repeat}
        options = {name: value for name, value in options.items() if value is not None}
        if is_tf_dataset(pipeline):
            if options or rank is not None or threads is not None:
                raise ConfigError(
                    "A tf.data.Dataset does its own batching, shuffling and sharding: give only train and length."
                )
            self._foreign = TfData(pipeline, train, length)
            return
        if not isinstance(pipeline, Pipeline | Stream):
            raise ConfigError(
                f"Expected a Pipeline, a dataset from rlds_bridge.octo or a tf.data.Dataset; found {pipeline!r:.80}."
            )
        if length is not None:
            raise ConfigError("length= is only for a tf.data.Dataset; this pipeline knows its own.")
        if isinstance(pipeline, Pipeline):
            pipeline = Stream(Mixture(pipeline, train=train), shuffled=train, endless=train)
        self._stream: Stream = replace(pipeline, **options)
        if self._stream.whole_episodes and batch_size:
            raise ConfigError("Episodes differ in length and make no batch. Call .unbatch() on the dataset first.")
        self._serve(self._stream)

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

    def save_statistics(self, path: PathLike) -> None:
        """Write a checkpoint's dataset_statistics.json, which `Statistics.load`, Octo and OpenVLA all read."""
        save_by_name(path, self.statistics)

    def __len__(self) -> int:
        return super().__len__() if self._foreign is None else len(self._foreign)

    def __iter__(self) -> Iterator[Any]:
        if self._foreign is None:
            return super().__iter__()
        if get_worker_info() is not None:
            raise ConfigError(NO_WORKERS)
        if self._ranks().world_size > 1:
            warnings.warn("Every rank reads all of this tf.data.Dataset, unless you shard it.", stacklevel=2)
        return iter(self._foreign)

    def set_epoch(self, epoch: int) -> None:
        if self._foreign is None:
            super().set_epoch(epoch)

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        self._ours()
        return super().state_dict(consumed)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._ours()
        super().load_state_dict(state)

    def __repr__(self) -> str:
        return f"TorchRLDSDataset(\n{'tf.data' if self._foreign is not None else self._stream.mixture}\n)"

    def _ours(self) -> Mixture:
        if self._foreign is not None:
            raise ConfigError("A tf.data.Dataset has no position or statistics to give. Use a Pipeline.")
        return self._stream.mixture
