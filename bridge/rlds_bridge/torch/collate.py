"""Samples and batches as PyTorch takes them."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import default_collate

from rlds_bridge.core.tree import Tree, map_leaves
from rlds_bridge.pipeline.batch import ArraySpec
from rlds_bridge.torch import compat, pytrees
from rlds_bridge.torch.shared_memory import as_tensor, batch_allocator

_PLAIN_TYPES = ("bool", "uint8", "int32", "int64", "float32", "float64")


class Sample(dict[str, Any]):
    """A dict whose arrays `default_collate` stacks with NumPy, into reused shared memory when in a worker.

    `torch.stack` would wake PyTorch's OpenMP threads, which then spin on the cores that decode the next batch.
    """


class BatchRow:
    """Stands for each sample of a batch on the way to `default_collate`, which then gives that batch without a copy."""

    def __init__(self, batch: Tree) -> None:
        self.batch = batch


def sample_maker(first: Tree) -> Callable[[Tree], Tree]:
    """The type for samples like this one: `Sample` for a DataLoader, whose collator is made ready, or else `dict`."""
    if compat.calling_fetcher() is None:
        return dict
    if any(isinstance(value, Mapping) for value in first.values()):
        compat.wrap_transformers_collator(lambda default: functools.partial(_collate_nested, default))
    return _loader_sample


def _loader_sample(sample: Tree) -> Sample:
    pytrees.register_with_imported_libraries(Sample)
    return Sample(sample)


def to_tensors(batch: Tree) -> Tree:
    """A batch with tensors in place of its arrays. Tensors that a transform made are stacked, and other lists stay."""

    def converted(leaf: NDArray[Any] | list[Any]) -> torch.Tensor | list[Any]:
        if isinstance(leaf, np.ndarray):
            return as_tensor(leaf)
        return torch.stack(leaf) if isinstance(leaf[0], torch.Tensor) else leaf

    return map_leaves(converted, batch)


@dataclass
class _Column:
    """The arrays of one key, which stand in for their tensor until the whole batch is allocated."""

    arrays: list[NDArray[Any]]
    stacked: NDArray[Any] = field(init=False)


def _collate_nested(flat_collate: compat.Collate, samples: list[Tree]) -> Tree:
    """Transformers' default collator cannot take nested dicts. It is left the labels, which it renames."""
    label_keys = [key for key in ("label", "label_ids") if key in samples[0]]
    labels = flat_collate([{key: sample[key] for key in label_keys} for sample in samples])
    others = [Sample((key, value) for key, value in sample.items() if key not in label_keys) for sample in samples]
    return default_collate(others) | labels


def _collate_rows(rows: list[BatchRow], *, collate_fn_map: compat.CollateFunctions) -> Tree:
    def collated(leaf: NDArray[Any] | list[Any]) -> Any:
        return as_tensor(leaf) if isinstance(leaf, np.ndarray) else default_collate(leaf)

    return map_leaves(collated, rows[0].batch)


def _collate_samples(samples: list[Sample], *, collate_fn_map: compat.CollateFunctions) -> Any:
    columns: list[_Column] = []

    def set_aside(items: list[Any], *, collate_fn_map: compat.CollateFunctions) -> Any:
        with contextlib.suppress(TypeError, RuntimeError, AttributeError):  # a tensor that NumPy has no form for
            arrays = [item if isinstance(item, np.ndarray) else item.numpy() for item in items]
            if arrays[0].dtype.name in _PLAIN_TYPES and len({(array.shape, array.dtype) for array in arrays}) == 1:
                columns.append(_Column(arrays))
                return columns[-1]
        return default_collate(items)

    functions = {**collate_fn_map, np.ndarray: set_aside, torch.Tensor: set_aside}
    batch = compat.collate_with([dict(sample) for sample in samples], functions)
    specs = [ArraySpec((len(samples), *column.arrays[0].shape), column.arrays[0].dtype) for column in columns]
    for column, memory in zip(columns, batch_allocator()(specs), strict=True):
        np.stack(column.arrays, out=memory)
        column.stacked = memory
    return _with_tensors(batch)


def _with_tensors(node: Any) -> Any:
    if isinstance(node, _Column):
        return as_tensor(node.stacked)
    if isinstance(node, Mapping):
        return {key: _with_tensors(value) for key, value in node.items()}
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        return type(node)(*map(_with_tensors, node))
    return list(map(_with_tensors, node)) if isinstance(node, list) else node


compat.register_with_torch_pytree(Sample)
compat.register_collate(Sample, _collate_samples)
compat.register_collate(BatchRow, _collate_rows)
