"""The batch stage: a batch's memory, and going between a batch and its single samples."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core import codecs
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.text import Binary
from rlds_bridge.core.tree import Tree, leaves, map_leaves, take
from rlds_bridge.pipeline.image_requests import Samples

_SMALLEST_IMAGE = 64 * 64  # values; what a transform makes is known only by its size
_ALIGNMENT = 64


class ArraySpec(NamedTuple):
    """The shape and type of an array that is yet to be allocated."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_image: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


Allocator = Callable[[Sequence[ArraySpec]], list[NDArray[Any]]]
"""Gives an uninitialised array for each spec. All the arrays of a batch are asked for at once."""


def private_memory(specs: Sequence[ArraySpec]) -> list[NDArray[Any]]:
    """The `Allocator` for batches that stay in this process."""
    return [np.empty(spec.shape, spec.dtype) for spec in specs]


def offsets_of(specs: Sequence[ArraySpec]) -> list[int]:
    """Where each array starts if all share one stretch of memory, and last where that ends."""
    return [0, *itertools.accumulate(math.ceil(spec.nbytes / _ALIGNMENT) * _ALIGNMENT for spec in specs)]


def allocate_batch(samples: Samples, allocate: Allocator) -> tuple[Tree, list[list[NDArray[Any]]]]:
    """A batch that holds the samples' values, and for each request the arrays in it that its images go into."""
    values = [leaf for _, leaf in leaves(samples.values) if leaf.dtype != object]
    memory = iter(allocate([ArraySpec(value.shape, value.dtype) for value in values] + image_specs(samples)))

    def copied(value: NDArray[Any]) -> NDArray[Any]:
        if value.dtype == object:
            return value
        array = next(memory)
        array[...] = value
        return array

    batch = map_leaves(copied, samples.values)
    return batch, place_images(batch, samples, memory)


def image_specs(samples: Samples) -> list[ArraySpec]:
    """Those of the image arrays of the samples' batch."""
    outputs = [request.output for request in samples.images]
    return [
        ArraySpec(output.array_shape(target, len(samples)), output.dtype, is_image=True)
        for output in outputs
        for target in output.targets
    ]


def place_images(batch: Tree, samples: Samples, memory: Iterator[NDArray[Any]]) -> list[list[NDArray[Any]]]:
    """Put an array for each of `image_specs` into the batch, and give views with an axis for a sample's images."""
    image_arrays = []
    for request in samples.images:
        views = []
        for target in request.output.targets:
            array = next(memory)
            target.put(batch, array)
            views.append(np.asarray(array).reshape(len(samples), -1, *request.output.shape))
        image_arrays.append(views)
    return image_arrays


def decode_text(batch: Tree) -> Tree:
    """The batch with each object array as a list, and `str` in place of `bytes`."""

    def as_list(leaf: NDArray[Any]) -> NDArray[Any] | list[Any]:
        if leaf.dtype != object:
            return leaf
        return [to_text(item) if isinstance(item, bytes) else item for item in leaf.tolist()]

    return map_leaves(as_list, batch)


def to_text(string: bytes) -> str | bytes:
    """Text as `str`, with U+FFFD for invalid UTF-8. `Binary`, and an image that nothing decoded, stay `bytes`."""
    return bytes(string) if isinstance(string, Binary) or codecs.is_image(string) else string.decode(errors="replace")


def split(batch: Tree, count: int) -> Iterator[Tree]:
    """The single samples of a batch. Their arrays are views of the batch's."""
    return (take(batch, row) for row in range(count))


def stack(samples: Sequence[Tree], allocate: Allocator) -> Tree:
    """One batch from single samples. Arrays and numbers are stacked, and any other values make a list."""
    columns = _columns(samples, "")
    to_stack = [column for _, column in leaves(columns) if isinstance(column, _ArrayColumn)]
    memory = iter(allocate([column.spec() for column in to_stack]))

    def stacked(column: _ArrayColumn | list[Any]) -> NDArray[Any] | list[Any]:
        if not isinstance(column, _ArrayColumn):
            return column
        array = next(memory)
        np.stack(column.arrays, out=array)
        return array

    return map_leaves(stacked, columns)


class _ArrayColumn(NamedTuple):
    arrays: list[NDArray[Any]]

    def spec(self) -> ArraySpec:
        first = self.arrays[0]
        dtype = np.result_type(*{array.dtype for array in self.arrays})
        return ArraySpec((len(self.arrays), *first.shape), dtype, is_image=first.size >= _SMALLEST_IMAGE)


def _columns(items: Sequence[Any], path: str) -> Any:
    """The nested dict of each key's values."""
    first = items[0]
    if isinstance(first, Mapping):
        for item in items:
            if not isinstance(item, Mapping) or item.keys() != first.keys():
                found = list(item) if isinstance(item, Mapping) else item
                raise _unstackable(f"under {path or '/'!r} one has {list(first)} and another {found!r:.200}")
        return {key: _columns([item[key] for item in items], f"{path}/{key}") for key in first}
    if not all(isinstance(item, np.ndarray | np.number | np.bool_ | int | float) for item in items):
        return list(items)
    arrays = list(map(np.asarray, items))
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise _unstackable(f"{path!r} has the shapes {sorted(shapes)}")
    return _ArrayColumn(arrays) if arrays[0].dtype.kind in "biuf" else [array.tolist() for array in arrays]


def _unstackable(reason: str) -> ConfigError:
    return ConfigError(
        f"The transformed samples make no batch: {reason}. Make the transforms give every sample the same keys and "
        "shapes, or leave batch_size out and collate the samples yourself."
    )
