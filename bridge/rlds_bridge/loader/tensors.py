"""Batches of arrays as PyTorch takes them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rlds_bridge import codec
from rlds_bridge.tree import Tree, map_leaves

_ALIGNMENT = 64


def with_text(batch: Tree) -> Tree:
    """Text as lists of `str`, which is what the default collate function makes of it."""
    return map_leaves(lambda leaf: _texts(leaf) if leaf.dtype == object else leaf, batch)


def as_tensors(batch: Tree) -> Tree:
    return map_leaves(lambda leaf: _texts(leaf) if leaf.dtype == object else _tensor(leaf), batch)


def shared_memory(wanted: Sequence[tuple[tuple[int, ...], np.dtype[Any]]]) -> list[NDArray[Any]]:
    """Arrays in one block of shared memory, which a worker hands to its parent without a copy."""
    sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in wanted]
    starts = np.cumsum([0, *(-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)]).tolist()
    block = torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(starts[-1]))
    return [
        block[start : start + size].view(getattr(torch, dtype.name)).view(shape).numpy()
        for start, size, (shape, dtype) in zip(starts, sizes, wanted, strict=False)
    ]


def _tensor(array: NDArray[Any]) -> torch.Tensor:
    # `from_numpy` would hide that the memory is shared already, and PyTorch would copy it.
    base: Any = array.base
    return base if isinstance(base, torch.Tensor) else torch.from_numpy(array)


def _texts(strings: NDArray[np.object_]) -> list[str | bytes]:
    return [to_text(string) for string in strings]


def to_text(string: bytes) -> str | bytes:
    """Invalid UTF-8 becomes U+FFFD. An image that nothing decoded is no text, and stays bytes."""
    return string if codec.is_image(string) else string.decode(errors="replace")
