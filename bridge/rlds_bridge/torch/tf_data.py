"""Iterating a user's own `tf.data.Dataset`. TensorFlow is used here only once the user has loaded it."""

import math
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch.utils.data import get_worker_info

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.text import warn
from rlds_bridge.pipeline.batch import to_text
from rlds_bridge.pipeline.ranks import detect_ranks
from rlds_bridge.pipeline.timings import Timings
from rlds_bridge.torch import compat

_NO_WORKERS = (
    "A tf.data.Dataset cannot be read by DataLoader workers: each would repeat all the data, and "
    "TensorFlow hangs after a fork. Use num_workers=0; tf.data runs its own threads."
)
_NO_STATE = "A tf.data.Dataset has no position to save or restore. Use a Pipeline."
_TRAIN_SHARE = 0.95  # Octo's and OpenVLA's statistics cover all splits, and this much is for training


def is_tf_dataset(value: object) -> bool:
    """Whether this is a `tf.data.Dataset`, without importing TensorFlow to find out."""
    return "tensorflow" in sys.modules and isinstance(value, sys.modules["tensorflow"].data.Dataset)


class TfData:
    """A `tf.data.Dataset` as a source of NumPy samples with `str` for text. It has no ranks, epochs or position."""

    def __init__(self, dataset: Any, train: bool, length: int | None) -> None:
        self._dataset = dataset
        self._train = train
        self._length = length
        _hide_gpus()

    def __iter__(self) -> Iterator[Any]:
        if get_worker_info() is not None:
            raise ConfigError(_NO_WORKERS)
        if detect_ranks().world_size > 1:
            warn("Every rank reads all of this tf.data.Dataset, unless you shard it.", stacklevel=3)
        nest = sys.modules["tensorflow"].nest
        return (nest.map_structure(_plain, element) for element in self._dataset)

    def __len__(self) -> int:
        if self._length is not None:
            return self._length
        if (exact := int(self._dataset.cardinality())) >= 0:
            return exact
        statistics = getattr(self._dataset, "dataset_statistics", None)
        if statistics is None:
            raise TypeError("This tf.data.Dataset does not know its length. Pass length= to TorchRLDSDataset.")
        unit = "num_transitions"
        if isinstance(statistics, Mapping) and unit in statistics:
            statistics = [statistics]
            unit = "num_trajectories"  # `make_single_dataset` yields episodes
        datasets = statistics.values() if isinstance(statistics, Mapping) else statistics
        total = sum(int(dataset[unit]) for dataset in datasets)
        training = round(total * _TRAIN_SHARE)
        return math.ceil((training if self._train else total - training) / compat.tf_batch_size(self._dataset))

    def timings(self, reset: bool) -> Timings:
        raise ConfigError("A tf.data.Dataset has no timings to give. Use a Pipeline.")

    def set_epoch(self, epoch: int) -> None:
        pass

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        raise ConfigError(_NO_STATE)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        raise ConfigError(_NO_STATE)

    def __copy__(self) -> "TfData":
        return self

    def __reduce__(self) -> Any:
        raise ConfigError(_NO_WORKERS)


def _hide_gpus() -> None:
    config = sys.modules["tensorflow"].config
    if not config.get_visible_devices("GPU"):
        return
    try:
        config.set_visible_devices([], "GPU")
    except RuntimeError:
        warn(
            "TensorFlow has already claimed the GPUs, and their memory with them. Call "
            'tf.config.set_visible_devices([], "GPU") before you build the tf.data.Dataset.',
            stacklevel=4,
        )


def _plain(tensor: Any) -> Any:
    return _decoded(tensor.to_list() if hasattr(tensor, "to_list") else tensor.numpy())


def _decoded(value: Any) -> Any:
    if isinstance(value, bytes):
        return to_text(value)
    if isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object):
        return [_decoded(item) for item in value]
    return value
