"""Which epoch a DataLoader's pass over a `MapDataset` is. Torch tells a dataset nothing, and few trainers do."""

import collections
import ctypes
import functools
import multiprocessing
import multiprocessing.context
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from torch.utils.data import SequentialSampler, Subset, get_worker_info

from rlds_bridge.core.text import warn
from rlds_bridge.pipeline.map_ordering import EpochSetting
from rlds_bridge.torch import compat

_REPLAYS = 3  # of two passes in one epoch, the first may have been a peek


class _Pass(NamedTuple):
    """A DataLoader's latest pass."""

    epoch: int
    times_set: int
    """That of the setting when it began."""


class LoaderEpochs:
    """Settles the epoch as each pass begins, and tells that loader's workers. Loaders do not affect each other."""

    def __init__(self, setting: EpochSetting) -> None:
        self._setting = setting
        self._recent_passes: collections.deque[_Pass] = collections.deque(maxlen=_REPLAYS)
        self._latest_passes: dict[int, _Pass] = {}
        self._by_loader: weakref.WeakKeyDictionary[compat.LoaderIterator, ctypes.c_int64] = weakref.WeakKeyDictionary()
        self._for_workers: ctypes.c_int64 | None = None
        _shared_number()  # not in the middle of pickling, which learns of shared types before it starts

    def current(self) -> int:
        """The epoch of the pass that is asking for samples, or outside any the one that was set."""
        if get_worker_info() is not None:
            return self._setting.epoch if self._for_workers is None else self._for_workers.value
        loader = compat.calling_loader()
        if loader is None:
            return self._setting.epoch
        if loader not in self._by_loader:
            self._by_loader[loader] = ctypes.c_int64(self._begin_pass(loader))
        return self._by_loader[loader].value

    def prepare_for_child(self) -> None:
        """Give a worker that is about to be forked or spawned the number that will hold its loader's epoch."""
        if get_worker_info() is not None:
            return
        loader = compat.calling_loader()
        if loader is None:
            self._for_workers = None
            return
        if loader not in self._by_loader:
            self._by_loader[loader] = _shared_number()
            compat.on_each_pass(loader, functools.partial(self._tell_workers, self._by_loader[loader]))
        self._for_workers = self._by_loader[loader]

    def __getstate__(self) -> dict[str, Any]:
        is_for_child = multiprocessing.context.get_spawning_popen() is not None
        return {"setting": self._setting, "for_workers": self._for_workers if is_for_child else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        LoaderEpochs.__init__(self, state["setting"])
        self._for_workers = state["for_workers"]

    def _tell_workers(self, number: ctypes.c_int64, loader: compat.LoaderIterator) -> None:
        number.value = self._begin_pass(loader)

    def _begin_pass(self, loader: compat.LoaderIterator) -> int:
        samplers = list(_nested_samplers(compat.index_sampler(loader)))
        identity = compat.loader_identity(loader)
        epoch = self._choose(samplers, self._latest_passes.get(identity))
        self._latest_passes[identity] = _Pass(epoch, self._setting.times_set)
        if self._setting.is_training:
            self._warn_of_mistakes(loader, self._latest_passes[identity])
        return epoch

    def _warn_of_mistakes(self, loader: compat.LoaderIterator, this_pass: _Pass) -> None:
        self._recent_passes.append(this_pass)
        if self._recent_passes.count(this_pass) == _REPLAYS:
            warn(
                f"This pass replays epoch {this_pass.epoch}: the same samples with the same augmentations. Call "
                "dataset.set_epoch(epoch) before each epoch.",
                stacklevel=2,
            )
        if not self._setting.has_one_index_per_step and isinstance(compat.dataset_of(loader), Subset):
            warn(
                "With these weights, length or subsampling, a step is not tied to one index, so a Subset holds nothing "
                "out. Validate on MapDataset(pipeline, train=False).",
                stacklevel=2,
            )

    def _choose(self, samplers: list[object], previous: _Pass | None) -> int:
        setting = self._setting
        if setting.times_set > (previous.times_set if previous else 0):
            return setting.epoch
        if prepared := compat.prepared_loader("__iter__"):
            return prepared.iteration
        if lightning := compat.lightning_progress():
            return lightning.epoch
        for sampler in samplers:
            if isinstance(epoch := getattr(sampler, "epoch", None), int):
                return epoch
        if previous and not setting.times_set and not isinstance(samplers[-1], SequentialSampler | Sequence):
            return previous.epoch + 1
        return setting.epoch


def _nested_samplers(sampler: object) -> Iterator[object]:
    """A sampler, and those that it draws from, the outermost first."""
    yield sampler
    for name in ("batch_sampler", "sampler"):
        if (inner := getattr(sampler, name, None)) is not None:
            yield from _nested_samplers(inner)
            return


def _shared_number() -> ctypes.c_int64:
    return multiprocessing.RawValue(ctypes.c_int64)
