"""Batches of arrays as PyTorch takes them: whole, or as single samples."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import get_worker_info
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from rlds_bridge import codec
from rlds_bridge.tree import Tree, leaves, map_leaves, take


class Sample(dict[str, Any]):
    """A plain dict, but for how the default collate function stacks its arrays.

    `torch.stack` wakes PyTorch's OpenMP threads, which then spin on the cores that decode the next batch.
    """


def _collate_samples(samples: list[Sample], *, collate_fn_map: Any) -> Any:
    def stack(arrays: list[Any], *, collate_fn_map: Any) -> Any:
        # A worker has no such threads, and there the default stacks straight into shared memory.
        kind = np.ndarray if isinstance(arrays[0], np.ndarray) else torch.Tensor
        if get_worker_info() is None:
            with contextlib.suppress(TypeError, ValueError, RuntimeError):  # the default says what is wrong
                return torch.from_numpy(np.stack(arrays if kind is np.ndarray else [item.numpy() for item in arrays]))
        return default_collate_fn_map[kind](arrays, collate_fn_map=collate_fn_map)

    return collate(
        [dict(sample) for sample in samples], collate_fn_map={**collate_fn_map, np.ndarray: stack, torch.Tensor: stack}
    )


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
    return string if codec.is_image(string) else string.decode(errors="replace")
