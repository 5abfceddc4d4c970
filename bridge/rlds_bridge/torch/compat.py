"""All that relies on private parts of torch, torchdata, the trainers, optree and tf.data. Tests fail if one changes."""

import copy
import inspect
import itertools
import sys
import time
import traceback
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple, Protocol, TypeAlias

import torch
from torch.utils import _pytree
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import collate, default_collate_fn_map
from torch.utils.data.dataloader import _BaseDataLoaderIter

LoaderIterator: TypeAlias = _BaseDataLoaderIter
Collate: TypeAlias = Callable[[list[Any]], Any]
CollateFunctions: TypeAlias = Mapping[Any, Callable[..., Any]]

_LIGHTNING_FIT_LOOPS = ("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop")

_serial_numbers = itertools.count(1)


def loader_batch_size() -> int:
    """The `batch_size` of the DataLoader that is asking for an item right now, or else 1.

    Workers must take whole batches in turn for the order to be the same with any number of them, and torch does not
    tell a dataset the size.
    """
    frame = _fetch_frame()
    return len(frame.f_locals["possibly_batched_index"] or [None]) if frame else 1


def is_loader_collating() -> bool:
    """Whether the DataLoader that is asking for an item has a `batch_size`, be it only 1."""
    frame = _fetch_frame()
    return bool(frame and frame.f_locals["possibly_batched_index"])


def is_collated_unseen(iterator: object) -> bool:
    """Whether a DataLoader is asking this very iterator for items, and gives them straight to `default_collate`."""
    fetcher: Any = calling_fetcher()
    return fetcher is not None and fetcher.dataset_iter is iterator and fetcher.collate_fn is default_collate


def is_indexed_unseen(dataset: object) -> bool:
    """Whether a DataLoader is asking this very dataset for a batch, which it gives straight to `default_collate`."""
    fetcher: Any = calling_fetcher()
    return fetcher is not None and fetcher.dataset is dataset and fetcher.collate_fn is default_collate


def wrap_transformers_collator(wrap: Callable[[Collate], Collate]) -> None:
    """If the asking DataLoader has Transformers' default collator, use `wrap` of it for the rest of this pass."""
    collators = sys.modules.get("transformers.data.data_collator")
    fetcher: Any = calling_fetcher()
    if collators is None or fetcher is None:
        return
    default: Collate = collators.default_data_collator
    if fetcher.collate_fn is default:
        fetcher.collate_fn = wrap(default)
    elif getattr(fetcher.collate_fn, "data_collator", None) == default:  # the Trainer's, which removes unused columns
        fetcher.collate_fn = copy.copy(fetcher.collate_fn)
        fetcher.collate_fn.data_collator = wrap(default)


def calling_fetcher() -> object:
    """What is asking for an item on a DataLoader's behalf, or None. Each pass over a loader has its own."""
    frame = _fetch_frame()
    return frame and frame.f_locals["self"]


def calling_loader() -> LoaderIterator | None:
    """The DataLoader's iterator that is starting a worker, or is asking for an item in this process."""
    for frame in _callers():
        is_torch = frame.f_globals.get("__name__", "").startswith("torch")  # our own locals would make a cycle
        if is_torch and isinstance(frame.f_locals.get("self"), LoaderIterator):
            return frame.f_locals["self"]
    return None


class LoaderListener(Protocol):
    """Hears what the program gets from a DataLoader, which a dataset cannot tell by itself: a loader reads ahead."""

    def batch_arrived(self, asked_at: float) -> None:
        """The program has a batch that it asked for at this `time.perf_counter()`."""

    def ended(self) -> None:
        """The program has had the last batch."""


def serial_number(loader: LoaderIterator) -> int:
    """A number above 0 for this loader. Unlike its `id`, no later one gets it."""
    return vars(loader).setdefault("_rlds_bridge_number", next(_serial_numbers))


def listen(loader: LoaderIterator, key: Hashable, listener: LoaderListener) -> None:
    """Have `listener` hear of the loader's batches from the next on, in place of any earlier one with this key."""
    listeners: dict[Hashable, LoaderListener] = vars(loader).setdefault("_rlds_bridge_listeners", {})
    listeners[key] = listener
    next_data = type(loader)._next_data
    reference = weakref.ref(loader)  # a cycle would keep its workers alive

    def watched() -> Any:
        asked_at = time.perf_counter()
        try:
            batch: Any = next_data(reference())  # type: ignore[arg-type]
        except StopIteration:
            for each in listeners.values():
                each.ended()
            raise
        for each in listeners.values():
            each.batch_arrived(asked_at)
        return batch

    loader._next_data = watched  # type: ignore[method-assign]


def on_each_pass(loader: LoaderIterator, function: Callable[[LoaderIterator], None]) -> None:
    """Call `function` before this loader's workers get a pass's first indices. Persistent ones serve many passes."""
    functions: list[Callable[[LoaderIterator], None]] = vars(loader).setdefault("_rlds_bridge_on_pass", [])
    functions.append(function)
    reset = type(loader)._reset
    reference = weakref.ref(loader)  # a cycle would keep its workers alive

    def watched(*arguments: Any, **options: Any) -> None:
        iterator = reference()
        assert iterator is not None
        for each in functions:
            each(iterator)
        reset(iterator, *arguments, **options)

    loader._reset = watched  # type: ignore[method-assign]


def dataset_of(loader: LoaderIterator) -> object:
    """What the user gave the DataLoader."""
    return loader._dataset


def index_sampler(loader: LoaderIterator) -> object:
    """The batch sampler, or else the sampler."""
    return loader._index_sampler


def loader_identity(loader: LoaderIterator) -> int:
    """A number that all passes of one DataLoader share, and no other's has. With a list for a sampler, each is new."""
    return getattr(loader._index_sampler, "__dict__", {}).setdefault("_rlds_bridge_number", next(_serial_numbers))


def batches_so_far(loader: LoaderIterator) -> int:
    """How many batches this pass gave before the one that a listener is hearing of."""
    return loader._num_yielded


def forget_length(loader: LoaderIterator) -> None:
    """Keep a loader from warning about each batch that it gives past the `len()` that it was asked for."""
    loader._IterableDataset_len_called = None


def is_stateful_loader_calling() -> bool:
    """Whether the caller is torchdata's `StatefulDataLoader`, which restores a dataset only when iteration begins."""
    return any(frame.f_globals.get("__name__", "").startswith("torchdata.stateful_dataloader") for frame in _callers())


def accelerate_wrapper() -> str | None:
    """The name of Accelerate's loader or shard that is asking for items and would shard them, if one is."""
    for frame in _callers():
        if frame.f_globals.get("__name__") == "accelerate.data_loader":
            wrapper: Any = frame.f_locals.get("self")
            name = type(wrapper).__name__
            if name == "IterableDatasetShard" or (name == "DataLoaderDispatcher" and wrapper.state.num_processes > 1):
                return name
    return None


class PreparedLoader(Protocol):
    """What `accelerator.prepare` makes of a DataLoader. It stays one batch ahead of the program."""

    iteration: int
    """The epoch, which it counts itself from 0 and gives to `set_epoch` as each pass begins."""


def prepared_loader(method: str) -> PreparedLoader | None:
    """Accelerate's loader, if this method of it is among the callers."""
    for frame in _callers():
        if frame.f_globals.get("__name__") == "accelerate.data_loader" and frame.f_code.co_name == method:
            loader: Any = frame.f_locals.get("self")
            if type(loader).__name__ in ("DataLoaderDispatcher", "DataLoaderShard"):
                return loader
    return None


class LightningProgress(NamedTuple):
    """Where Lightning takes itself to be."""

    epoch: int
    """The number that it gives to samplers, which after resuming may be ahead of `current_epoch`."""
    batches: int
    """Those of this epoch that it has had."""
    has_had_last_batch: bool


def lightning_progress() -> LightningProgress | None:
    """That of the Lightning `Trainer` that is fitting a model, if one is among the callers."""
    for frame in _callers():
        if frame.f_globals.get("__name__") in _LIGHTNING_FIT_LOOPS:
            loop = frame.f_locals["self"]
            batches = loop.epoch_loop.batch_progress
            return LightningProgress(
                loop.epoch_progress.current.processed, batches.current.ready, batches.is_last_batch
            )
    return None


def register_with_torch_pytree(kind: type[dict[str, Any]]) -> None:
    """Make torch's pytree functions look inside a subclass of `dict`."""
    register = getattr(_pytree, "register_pytree_node", None) or _pytree._register_pytree_node  # before torch 2.2
    register(
        kind, lambda node: (list(node.values()), list(node)), lambda values, keys: kind(zip(keys, values, strict=True))
    )


def optree_default_namespace() -> Any:
    """Where a type is registered for optree's functions to know it without being given a namespace."""
    return vars(sys.modules["optree.registry"])["__GLOBAL_NAMESPACE"]


def storage_on_descriptor(descriptor: int, size: int) -> torch.UntypedStorage:
    """A file's memory as a storage that torch sends to another process as a copy of the descriptor."""
    return torch.UntypedStorage._new_shared_fd_cpu(descriptor, size)  # type: ignore[attr-defined]


def register_collate(kind: type, function: Callable[..., Any]) -> None:
    """Make `default_collate` call `function(items, collate_fn_map=...)` for this type. Torch documents the table."""
    default_collate_fn_map[kind] = function


def collate_with(items: Sequence[Any], functions: CollateFunctions) -> Any:
    """`default_collate` with another table of functions by type."""
    return collate(items, collate_fn_map=dict(functions))


def tf_batch_size(dataset: Any) -> int:
    """The size of a `tf.data.Dataset`'s batches, found by following its inputs to a `batch` call, or 1."""
    while dataset is not None and not any("Unbatch" in base.__name__ for base in type(dataset).__mro__):
        if hasattr(dataset, "_batch_size"):
            return int(dataset._batch_size)
        dataset = getattr(dataset, "_input_dataset", None)
    return 1


def _fetch_frame() -> FrameType | None:
    fetches = (frame for frame in _callers() if frame.f_code.co_name == "fetch")
    return next((frame for frame in fetches if "possibly_batched_index" in frame.f_locals), None)


def _callers() -> Iterator[FrameType]:
    return (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
