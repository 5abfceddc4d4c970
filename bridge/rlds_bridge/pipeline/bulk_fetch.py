"""The fetch stage for a whole batch at once: the bytes of many images, side by side in one buffer."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from rlds_bridge.core.errors import DataChangedError, DataError
from rlds_bridge.images.compiling import helper, kernel
from rlds_bridge.pipeline.fetch import Fetcher
from rlds_bridge.pipeline.image_requests import ImageRef
from rlds_bridge.pipeline.order import IntArray
from rlds_bridge.storage.pinned import PinnedFile

_Bytes = NDArray[np.uint8]

_HAS_STATX = sys.platform == "linux" and hasattr(ctypes.CDLL(None), "statx")
_open: Any = types.ExternalFunction("open", types.intc(types.intp, types.intc))
_close: Any = types.ExternalFunction("close", types.intc(types.intc))
_pread: Any = types.ExternalFunction("pread", types.intp(types.intc, types.intp, types.intp, types.int64))
_fadvise: Any = types.ExternalFunction("posix_fadvise", types.intc(types.intc, types.int64, types.int64, types.intc))
_statx: Any = types.ExternalFunction("statx", types.intc(types.intc, types.intp, types.intc, types.uintc, types.intp))
_READ_ONLY = os.O_RDONLY | getattr(os, "O_CLOEXEC", 0)
_WILL_NEED = getattr(os, "POSIX_FADV_WILLNEED", 0)
_WORKING_FOLDER = -100  # AT_FDCWD
_SIZE_AND_MTIME = 0x240  # STATX_SIZE | STATX_MTIME

_FILE = np.dtype([("is_known", bool), ("path", np.intp), ("size", np.int64), ("modified", np.int64)], align=True)
"""A file that has been used: the address of its path if it is read natively, and its pinned size and time."""


class Fetched(NamedTuple):
    """The stored bytes of some images."""

    data: _Bytes
    starts: IntArray
    sizes: IntArray
    """0 for an image that could not be read. `Fetcher.fetch` tells why."""


class BulkFetcher:
    """Reads all of a batch's local images in one call without the GIL, and remote ones through the `Fetcher`.

    It is for one thread at a time. `allocate` gives a buffer of so many bytes, which is used for batch after batch.
    """

    def __init__(self, fetcher: Fetcher, allocate: Callable[[int], _Bytes]) -> None:
        self._fetcher = fetcher
        self._allocate = allocate
        self._buffer = np.empty(0, np.uint8)
        self._files = np.zeros(len(fetcher.store.files), _FILE)
        self._paths: list[ctypes.Array[ctypes.c_char]] = []  # what `_files` points to

    def fetch(self, refs: NDArray[np.void], extents: IntArray) -> Fetched:
        """The bytes of these refs, which are sorted by file and are neither blank nor in a video.

        They last until the next call. Raises `DataChangedError` if a file is no longer the one that was pinned.
        """
        numbers = np.ascontiguousarray(refs["file"])
        for number in np.unique(numbers[~self._files["is_known"][numbers]]).tolist():
            self._describe(number)
        files = self._files[numbers]
        offsets = np.ascontiguousarray(refs["offset"])
        # A size from a damaged table must not become an allocation.
        is_inside = (offsets >= 0) & (refs["size"] > 0) & (refs["size"] <= files["size"] - offsets)
        sizes = np.where(is_inside, refs["size"], 0)
        total = int(sizes.sum())
        if total > len(self._buffer):
            self._buffer = self._allocate(total + total // 4)
        fetched = Fetched(self._buffer, np.cumsum(sizes) - sizes, sizes)

        if files["path"].any():
            for number in numbers[_read_files(files, offsets, *fetched)].tolist():
                with self._file(number).unchanged():  # it has the last word, and raises the error
                    pass
        self._read_others(np.flatnonzero((files["path"] == 0) & is_inside), refs, extents, fetched)
        return fetched

    def _file(self, number: int) -> PinnedFile:
        file = self._fetcher.store.files[number]
        assert isinstance(file, PinnedFile)
        return file

    def _describe(self, number: int) -> None:
        file = self._file(number)
        address = 0
        modified = 0
        if _HAS_STATX and isinstance(file.path, Path):
            with file.unchanged(), contextlib.suppress(OSError):
                modified = file.path.stat().st_mtime_ns
            self._paths.append(ctypes.create_string_buffer(os.fsencode(file.path)))
            address = ctypes.addressof(self._paths[-1])
        self._files[number] = (True, address, file.size, modified)

    def _read_others(self, images: IntArray, refs: NDArray[np.void], extents: IntArray, fetched: Fetched) -> None:
        by_episode: dict[tuple[int, int, int], list[int]] = {}
        for image, file, extent in zip(
            images.tolist(), refs["file"][images].tolist(), extents[images].tolist(), strict=True
        ):
            by_episode.setdefault((file, *extent), []).append(image)
        for (_, offset, size), together in by_episode.items():
            try:
                chunks = self._fetcher.fetch([ImageRef._make(ref) for ref in refs[together].tolist()], (offset, size))
            except DataChangedError:
                raise
            except DataError:
                fetched.sizes[together] = 0
                continue
            assert isinstance(chunks, list)
            for start, chunk in zip(fetched.starts[together].tolist(), chunks, strict=True):
                fetched.data.data[start : start + len(chunk)] = chunk


@kernel
def _read_files(
    files: NDArray[np.void], offsets: IntArray, data: _Bytes, starts: IntArray, sizes: IntArray
) -> IntArray:
    """Read the images whose file has a path, and zero the size of any that fails.

    Gives the first image of each file that does not look as it was pinned.
    """
    is_first = np.ones(len(files), np.bool_)
    for image in range(1, len(files)):
        is_first[image] = files[image]["path"] != files[image - 1]["path"]
    bounds = np.append(np.flatnonzero(is_first), len(files))
    is_doubtful = np.zeros(len(files), np.bool_)
    for is_reading in (False, True):  # first the disk is told of every range, so that a cold one works on many at once
        for run in range(len(bounds) - 1):
            file = files[bounds[run]]
            if not file["path"]:
                continue
            descriptor = _open(file["path"], _READ_ONLY)
            for image in range(bounds[run], bounds[run + 1]):
                if is_reading:
                    if (
                        _pread(descriptor, data[starts[image] :].ctypes.data, sizes[image], offsets[image])
                        != sizes[image]
                    ):
                        sizes[image] = 0
                elif sizes[image]:  # 0 would mean the whole file
                    _fadvise(descriptor, offsets[image], sizes[image], _WILL_NEED)
            if descriptor >= 0:
                _close(descriptor)
            if is_reading:  # after the reads, so that no change can fall between the two
                is_doubtful[bounds[run]] = not _has_status(file["path"], file["size"], file["modified"])
    return np.flatnonzero(is_doubtful)


@helper
def _has_status(path: int, size: int, modified: int) -> bool:
    """Unlike `stat`, `statx` has one layout on every processor."""
    status = np.zeros(32, np.int64)
    if _statx(_WORKING_FOLDER, path, 0, _SIZE_AND_MTIME, status.ctypes.data):
        return False
    found_size = status[5]
    seconds = status[14]
    nanoseconds = status.view(np.uint32)[30]
    return found_size == size and seconds * 1_000_000_000 + nanoseconds == modified
