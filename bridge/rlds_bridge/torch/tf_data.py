"""A user's own `tf.data.Dataset`. TensorFlow is used here only once the user has loaded it."""

import sys
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.torch.collate import to_text

NO_WORKERS = (
    "A tf.data.Dataset cannot be read by DataLoader workers: each would repeat all the data, and "
    "TensorFlow hangs after a fork. Use num_workers=0; tf.data runs its own threads."
)
_TRAIN_SHARE = 0.95  # Octo's and OpenVLA's statistics cover all splits, and this much is for training


def is_tf_dataset(value: object) -> bool:
    return "tensorflow" in sys.modules and isinstance(value, sys.modules["tensorflow"].data.Dataset)


class TfData:
    def __init__(self, dataset: Any, train: bool, length: int | None) -> None:
        self._dataset = dataset
        self._train = train
        self._length = length
        _hide_gpus()

    def __iter__(self) -> Iterator[Any]:
        nest = sys.modules["tensorflow"].nest
        for element in self._dataset:
            yield nest.map_structure(_plain, element)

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
        members = statistics.values() if isinstance(statistics, Mapping) else statistics
        total = sum(int(member[unit]) for member in members)
        training = round(total * _TRAIN_SHARE)
        return -(-(training if self._train else total - training) // self._batch_size())

    def __reduce__(self) -> Any:
        raise ConfigError(NO_WORKERS)

    def _batch_size(self) -> int:
        """tf.data has no public way to ask, so follow the chain of inputs to a `batch` call."""
        stage = self._dataset
        while stage is not None and "Unbatch" not in str(type(stage).__mro__):
            if hasattr(stage, "_batch_size"):
                return int(stage._batch_size)
            stage = getattr(stage, "_input_dataset", None)
        return 1


def _hide_gpus() -> None:
    config = sys.modules["tensorflow"].config
    if not config.get_visible_devices("GPU"):
        return
    try:
        config.set_visible_devices([], "GPU")
    except RuntimeError:
        warnings.warn(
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
