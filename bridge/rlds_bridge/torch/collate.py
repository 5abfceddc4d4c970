"""Batches of arrays as PyTorch takes them: whole, or as single samples."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import get_worker_info
from torch.utils.data._utils.collate import collate, default_collate, default_collate_fn_map

from rlds_bridge.core import codecs
from rlds_bridge.core.tree import Tree, leaves, map_leaves, take
from rlds_bridge.pipeline.threads import private_memory
from rlds_bridge.torch.shared_memory import SharedBatches

_PLAIN_TYPES = ("bool", "uint8", "int32", "int64", "float32", "float64")


class Sample(dict[str, Any]):
    """A plain dict, but for how the default collate function stacks its arrays.

    `torch.stack` wakes PyTorch's OpenMP threads, which then spin on the cores that decode the next batch. In
    a worker it also takes fresh shared memory, whose page faults cost as much as decoding.
    """


@dataclass
class _Column:
    arrays: list[NDArray[Any]]
    stacked: NDArray[Any] = field(init=False)


def _collate_samples(samples: list[Sample], *, collate_fn_map: Any) -> Any:
    columns: list[_Column] = []

    def gather(items: list[Any], *, collate_fn_map: Any) -> Any:
        with contextlib.suppress(TypeError, RuntimeError, AttributeError):  # a tensor that NumPy has no form for
            arrays = [item if isinstance(item, np.ndarray) else item.numpy() for item in items]
            if arrays[0].dtype.name in _PLAIN_TYPES and len({(array.shape, array.dtype) for array in arrays}) == 1:
                columns.append(_Column(arrays))
                return columns[-1]
        return default_collate(items)

    def finished(node: Any) -> Any:
        if isinstance(node, _Column):
            return shared.tensor(node.stacked) if shared else torch.from_numpy(node.stacked)
        if isinstance(node, Mapping):
            return {key: finished(value) for key, value in node.items()}
        if isinstance(node, tuple) and hasattr(node, "_fields"):
            return type(node)(*map(finished, node))
        return list(map(finished, node)) if isinstance(node, list) else node

    kinds = {**collate_fn_map, np.ndarray: gather, torch.Tensor: gather}
    batch = collate([dict(sample) for sample in samples], collate_fn_map=kinds)
    shared = _shared(os.getpid()) if get_worker_info() and any(c.arrays[0].size for c in columns) else None
    shapes = [((len(column.arrays), *column.arrays[0].shape), column.arrays[0].dtype) for column in columns]
    for column, memory in zip(columns, (shared.allocate if shared else private_memory)(shapes), strict=True):
        column.stacked = np.stack(column.arrays, out=memory)
    return finished(batch)


@functools.cache
def _shared(process: int) -> SharedBatches:
    return SharedBatches()


default_collate_fn_map[Sample] = _collate_samples  # PyTorch's documented way to teach it a type


def length(batch: Tree) -> int:
    return len(next(leaves(batch))[1])


def as_samples(batch: Tree) -> Iterator[Sample]:
    columns = as_tensors(batch, lambda array: array)
    return (Sample(take(columns, row)) for row in range(length(batch)))


def as_tensors(batch: Tree, convert: Callable[[NDArray[Any]], Any]) -> Tree:
    """Text becomes lists of `str`, which is what the default collate function makes of it."""

    def converted(leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray):
            return leaf
        return [to_text(string) for string in leaf] if leaf.dtype == object else convert(leaf)

    return map_leaves(converted, batch)


def to_text(string: bytes) -> str | bytes:
    """Invalid UTF-8 becomes U+FFFD. An image that nothing decoded is no text, and stays bytes."""
    return string if codecs.is_image(string) else string.decode(errors="replace")
