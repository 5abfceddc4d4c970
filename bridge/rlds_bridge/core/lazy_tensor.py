"""Large tensors, such as depth maps, that stay in their file like images and otherwise act as NumPy arrays."""

import collections
import functools
import math
import mmap
import threading
import weakref
import zlib
from collections.abc import Callable, Iterator
from typing import Any, SupportsIndex

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike, NDArray

from rlds_bridge.core import codecs
from rlds_bridge.core.frames import STEPS_PER_READ, ByteSource, EncodedFrames, MemorySource
from rlds_bridge.core.schema import LeafSpec, TensorSpec, value_count

_SMALLEST_LAZY_STEP = 64 * 64 * 3  # bytes, as in a small image


def is_large(spec: TensorSpec) -> bool:
    """Whether steps of this spec are numbers of one shape, and big enough to be left in their file."""
    if spec.dtype == "string":
        return False
    return value_count(spec.shape) * np.dtype(spec.dtype).itemsize >= _SMALLEST_LAZY_STEP


class LazyTensor(NDArrayOperatorsMixin, EncodedFrames):
    """An array with time as its first axis, whose steps are decoded when they are used.

    `x[t]` and iteration decode one step at a time. A slice, an index array or a mask over the steps decodes nothing.
    Anything else decodes all steps, once, and does what the array would do. Steps and slices are views, as in NumPy,
    so an edit made through one is kept.
    """

    def __init__(self, memory: "_StepMemory", rows: range) -> None:
        self._memory = memory
        self._rows = rows
        self._latest_step: NDArray[Any] | None = None  # kept, so that a loop over its pixels decodes it once

    @classmethod
    def of(cls, stored: EncodedFrames) -> "LazyTensor":
        """The tensor whose steps are these, which must have a fixed shape."""
        return cls(_StepMemory(stored), range(len(stored)))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that code which looks for arrays with `isinstance` does not pass this one over."""
        return np.ndarray

    @property
    def spec(self) -> LeafSpec:
        return self._memory.stored.spec

    @property
    def source(self) -> ByteSource:
        """The file of the steps. After an edit no file holds them, and only `all_encoded` gives their bytes."""
        if any(map(self._memory.is_edited, self._rows)):
            return MemorySource(b"")
        return self._memory.stored.source

    @property
    def offsets(self) -> NDArray[np.int64]:
        return self._view(self._memory.stored.offsets)

    @property
    def sizes(self) -> NDArray[np.int64]:
        return self._view(self._memory.stored.sizes)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return len(self) * self._memory.step_size

    @property
    def nbytes(self) -> int:
        return len(self) * self._memory.step_bytes

    def all_encoded(self) -> list[bytes]:
        stored = self._memory.stored[list(self._rows)].all_encoded()
        return [
            codecs.encode(self.spec, self._memory.borrow(row)) if self._memory.is_edited(row) else data
            for row, data in zip(self._rows, stored, strict=True)
        ]

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return self._memory.borrow_each(self._rows)

    def __getitem__(self, index: Any) -> Any:
        if _is_integer(index):
            self._latest_step = self._memory.borrow(self._rows[index])
            return self._latest_step[...]
        if isinstance(index, slice) or (isinstance(index, list | np.ndarray) and np.ndim(index) == 1):
            return self._select(index)
        if isinstance(index, tuple) and index and _is_integer(index[0]):
            return self[index[0]][None][(0, *index[1:])]  # the integer stays, since it bears on the order of axes
        if isinstance(index, tuple) and index and isinstance(index[0], slice):
            return np.asarray(self[index[0]])[(slice(None), *index[1:])]
        return np.asarray(self)[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        np.asarray(self)[index] = value

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self._view(self._memory.keep(self._rows)).astype(dtype or self.dtype, copy=bool(copy))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*_as_arrays(inputs), **_as_arrays(options))

    def __array_function__(self, function: Callable[..., Any], types: Any, arguments: Any, options: Any) -> Any:
        if function in (np.shape, np.ndim):
            return getattr(self, function.__name__)
        return function(*_as_arrays(arguments), **_as_arrays(options))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(np.asarray(self), name)

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __contains__(self, value: object) -> bool:
        return value in np.asarray(self)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Copies and pickles are plain arrays, which need no file."""
        return np.array(self).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return f"LazyTensor(shape={self.shape}, dtype={self.dtype})"

    def _select(self, steps: Any) -> "LazyTensor":
        if isinstance(steps, slice):
            return LazyTensor(self._memory, self._rows[steps])
        rows = np.array(self._rows, np.intp)[steps]
        copy = LazyTensor.of(self._memory.stored[rows])
        for t, row in enumerate(rows.tolist()):
            if self._memory.is_edited(row):
                copy[t][...] = self._memory.borrow(row)
        return copy

    def _view(self, by_step: NDArray[Any]) -> NDArray[Any]:
        """This slice's part of an array that has a row for every stored step."""
        return by_step[self._rows.start :: self._rows.step][: len(self)]


class _StepMemory:
    """The decoded steps that a `LazyTensor` and its slices share.

    Every step has its place in one mapping, so that all views alias as an array's do. A step takes up memory only
    while an array refers to it, or once it is edited or kept. NumPy tells nobody of a write, so checksums find edits.
    """

    def __init__(self, stored: EncodedFrames) -> None:
        self.stored = stored
        self.step_size = value_count(stored.spec.shape)
        self.step_bytes = self.step_size * stored.dtype.itemsize
        self._checksums: dict[int, int] = {}  # of each step in memory, as it was decoded
        self._borrowers = collections.Counter[int]()
        self._kept: set[int] = set()
        self._lock = threading.RLock()  # the garbage collector may give a step back at any moment

    def borrow(self, row: int, data: bytes | None = None) -> NDArray[Any]:
        """A view of one step. `data` is its stored bytes, if the caller has read them."""
        with self._lock:
            flat = self._flat(row)
            self._borrowers[row] += 1
            weakref.finalize(flat, self._give_back, row).atexit = False  # every view of `flat` keeps it alive
            if row not in self._checksums:
                flat[:] = self.stored.decode(row, data or self.stored.encoded(row)).ravel()
                self._checksums[row] = zlib.crc32(flat.data)
        return flat.reshape(self.stored.spec.shape)  # type: ignore[arg-type]

    def borrow_each(self, rows: range) -> Iterator[NDArray[Any]]:
        """`borrow` for each of these steps, with few reads."""
        for first in range(0, len(rows), STEPS_PER_READ):
            batch = rows[first : first + STEPS_PER_READ]
            absent = [row for row in batch if row not in self._checksums]
            data = dict(zip(absent, self.stored[absent].all_encoded(), strict=True)) if absent else {}
            for row in batch:
                yield self.borrow(row, data.get(row))

    def keep(self, rows: range) -> NDArray[Any]:
        """The array of all steps, of which these are decoded and stay so."""
        if not self._kept.issuperset(rows):
            for row, _ in zip(rows, self.borrow_each(rows), strict=True):
                self._kept.add(row)
        flat = np.frombuffer(self._pages, self.stored.dtype, len(self.stored) * self.step_size)
        return flat.reshape(self.stored.shape)  # type: ignore[arg-type]

    def is_edited(self, row: int) -> bool:
        with self._lock:
            decoded = self._checksums.get(row)
            return decoded is not None and zlib.crc32(self._flat(row).data) != decoded

    @functools.cached_property
    def _pages(self) -> mmap.mmap:
        return mmap.mmap(-1, max(len(self.stored) * self.step_bytes, 1), mmap.MAP_PRIVATE)

    def _flat(self, row: int) -> NDArray[Any]:
        return np.frombuffer(self._pages, self.stored.dtype, self.step_size, row * self.step_bytes)

    def _give_back(self, row: int) -> None:
        with self._lock:
            self._borrowers[row] -= 1
            if self._borrowers[row] or row in self._kept or self.is_edited(row):
                return
            self._checksums.pop(row, None)
            # The first and the last page may also hold a part of the neighbouring step.
            first_page = row * self.step_bytes // mmap.PAGESIZE + self._is_in_use(row - 1)
            end_page = math.ceil((row + 1) * self.step_bytes / mmap.PAGESIZE) - self._is_in_use(row + 1)
            if self.step_bytes >= mmap.PAGESIZE and first_page < end_page:
                self._pages.madvise(
                    mmap.MADV_DONTNEED, first_page * mmap.PAGESIZE, (end_page - first_page) * mmap.PAGESIZE
                )

    def _is_in_use(self, row: int) -> bool:
        return row in self._checksums or self._borrowers[row] > 0


def _is_integer(index: object) -> bool:
    return isinstance(index, int | np.integer) and not isinstance(index, bool)


def _as_arrays(value: Any) -> Any:
    """A call's arguments, with an array in place of each `LazyTensor`."""
    if isinstance(value, LazyTensor):
        return np.asarray(value)
    if isinstance(value, dict):
        return {name: _as_arrays(item) for name, item in value.items()}
    if isinstance(value, list | collections.deque):
        return [_as_arrays(item) for item in value]
    if isinstance(value, tuple):
        return tuple(map(_as_arrays, value))
    return value
