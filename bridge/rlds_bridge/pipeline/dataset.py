"""`NumpyDataset`, and the methods that it shares with the datasets for PyTorch."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from numpy.typing import ArrayLike

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.index.statistics import Statistics, save_by_name
from rlds_bridge.pipeline.backend_choice import CpuBackends
from rlds_bridge.pipeline.config import Pipeline
from rlds_bridge.pipeline.iterator import RankStream
from rlds_bridge.pipeline.locating import StoredStep
from rlds_bridge.pipeline.mixture import Mixture
from rlds_bridge.pipeline.opening import OpenPipeline, open_pipeline
from rlds_bridge.pipeline.ranks import Ranks, detect_ranks, given_ranks
from rlds_bridge.pipeline.stream import Stream
from rlds_bridge.pipeline.timings import Timings
from rlds_bridge.storage.files import PathLike

_Dataset = TypeVar("_Dataset", bound="ResumableDataset")


class Resumable(Protocol):
    """What a dataset leaves its iteration and its position to."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...
    def timings(self, reset: bool) -> Timings: ...
    def set_epoch(self, epoch: int) -> None: ...
    def state_dict(self, consumed: int | None = None) -> dict[str, Any]: ...
    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...


class ResumableDataset:
    """A dataset with epochs and saved state."""

    _rank_stream: Resumable

    def __len__(self) -> int:
        """The samples, or batches, that this rank gets in one epoch. An endless stream goes on past it."""
        return len(self._rank_stream)

    def __iter__(self) -> Iterator[Any]:
        """A new iterator, with its own `state_dict()` and `load_state_dict(state)`.

        Every iterator starts from the same position, until `set_epoch` or `load_state_dict` moves that.
        """
        return iter(self._rank_stream)

    def set_epoch(self, epoch: int) -> None:
        """Start the next iteration at this epoch. A position restored within that epoch is kept."""
        self._rank_stream.set_epoch(epoch)

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """The position of the loop over this dataset, as plain data. It is the same on all ranks, and suits any number.

        A peek, which is an iterator that is dropped after one batch, does not count.

        Args:
            consumed: The samples that this rank has used since the loop began. Needed with `DataLoader` workers.
        """
        return self._rank_stream.state_dict(consumed)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Start the next iteration where `state` was saved. Raises `ConfigError` for the state of another order."""
        self._rank_stream.load_state_dict(state)

    def timings(self, *, reset: bool = False) -> Timings:
        """How long the loops over this dataset have waited for batches, and each stage's share of the work.

        Args:
            reset: Count from zero afterwards, so that the next call is about the time in between.
        """
        return self._rank_stream.timings(reset)

    def __copy__(self: _Dataset) -> _Dataset:
        """A dataset with the same samples and a position of its own."""
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self), _rank_stream=copy.copy(self._rank_stream))
        return duplicate


class MixtureInfo:
    """A dataset that can say what its mixture is made of."""

    _mixture: Mixture | None = None

    @property
    def statistics(self) -> dict[str, Statistics]:
        """By dataset name, the statistics that its samples are normalised with. Keep them with the checkpoint."""
        return {source.name: source.normalizer.statistics for source in self._known_mixture().sources}

    @property
    def weights(self) -> dict[str, float]:
        """By dataset name, its share of an endless stream."""
        mixture = self._known_mixture()
        return {source.name: float(weight) for source, weight in zip(mixture.sources, mixture.weights, strict=True)}

    @property
    def dropped(self) -> dict[str, dict[str, int]]:
        """By dataset name and reason, how many episodes were left out, and how many steps by `keep_steps`."""
        return {source.name: dict(source.dropped) for source in self._known_mixture().sources}

    def save_statistics(self, path: PathLike) -> None:
        """Write a checkpoint's dataset_statistics.json, which `Statistics.load`, Octo and OpenVLA all read."""
        save_by_name(path, self.statistics)

    def locate(self, sample_id: ArrayLike) -> StoredStep:
        """The file, episode and stored step of the sample with this `sample_id`."""
        return self._known_mixture().locate(sample_id)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(\n{self._mixture or 'tf.data'}\n)"

    def _open_stream(self, pipeline: Pipeline | OpenPipeline, train: bool, ranks: Ranks | None) -> Stream:
        """The pipeline's stream. Its mixture is this dataset's from now on."""
        if isinstance(pipeline, Pipeline):
            pipeline = open_pipeline(pipeline, ranks or detect_ranks(), train=train)
        if not isinstance(pipeline, OpenPipeline):
            raise ConfigError(f"Expected a Pipeline, or a dataset from rlds_bridge.octo; found {pipeline!r:.80}.")
        self._mixture = pipeline.mixture
        return pipeline.stream

    def _known_mixture(self) -> Mixture:
        if self._mixture is None:
            raise ConfigError("A tf.data.Dataset has no statistics or stored steps to give. Use a Pipeline.")
        return self._mixture


class MixtureDataset(MixtureInfo, ResumableDataset):
    """A stream over a mixture."""

    def _open(
        self,
        pipeline: Pipeline | OpenPipeline,
        train: bool,
        ranks: Ranks | None,
        batch_size: int | None,
        shuffle: bool | None,
        repeat: bool | None,
    ) -> Stream:
        """The pipeline's stream, with those options that are not None."""
        stream = self._open_stream(pipeline, train, ranks)
        if batch_size is not None and stream.ordering.whole_episodes:
            raise ConfigError("Episodes differ in length and make no batch. Call .unbatch() on the dataset first.")
        ordering = replace(
            stream.ordering,
            shuffled=stream.ordering.shuffled if shuffle is None else shuffle,
            endless=stream.ordering.endless if repeat is None else repeat,
        )
        return replace(stream, ordering=ordering, batch_size=stream.batch_size if batch_size is None else batch_size)


class NumpyDataset(MixtureDataset):
    """The samples of a `Pipeline` as nested dicts of NumPy arrays, for JAX or any other framework.

    Its samples, their order and its saved state are those of `TorchRLDSDataset`. It never imports torch.

    Args:
        pipeline: A `Pipeline`, whose datasets are indexed now if they have no index, or a dataset from
            `rlds_bridge.octo`, which keeps the `train` it was made with.
        train: True is an endless, shuffled, augmented mixture of the training splits. False is one pass over the
            validation splits, in order and without augmentation.
        batch_size: Yield batches, in which text is a list of `str`. By default single samples.
        shuffle: Overrides what `train` implies.
        repeat: Likewise. False is one pass, in which each sample comes once whatever the weights.
        drop_tail: End a pass when fewer samples than ranks are left, so that all ranks get as many.
        rank: With `world_size`, this process's share, such as `jax.process_index()`. By default from
            `torch.distributed` if the program has set that up, or from $RANK and $WORLD_SIZE.
        world_size: The number of ranks.
        threads: Decode in this many threads, and not in processes; with 0, in the caller's own.
        processes: Decode in this many other processes; with 0, in threads. By default this rank's share of the cores.
    """

    def __init__(
        self,
        pipeline: Pipeline | OpenPipeline,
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
    ) -> None:
        ranks = given_ranks(rank, world_size)
        stream = self._open(pipeline, train, ranks, batch_size, shuffle, repeat)
        self._rank_stream = RankStream(CpuBackends(stream, threads, processes), ranks, drop_tail)
