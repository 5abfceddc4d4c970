"""The GPU's share of a batch: from the refs of JPEGs to finished pixels, with no Python for each image."""

import os
import weakref
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from rlds_bridge.images.cuda.augment import augment
from rlds_bridge.images.cuda.nvjpeg import JOB, JpegDecoder
from rlds_bridge.images.cuda.nvjpeg_library import load_nvjpeg
from rlds_bridge.images.cuda.resize import Resizer
from rlds_bridge.images.jpeg_headers import plain_jpeg_sizes
from rlds_bridge.pipeline.bulk_fetch import BulkFetcher, Fetched
from rlds_bridge.pipeline.fetch import Fetcher
from rlds_bridge.pipeline.image_requests import BLANK, ImageRequest
from rlds_bridge.pipeline.order import IntArray
from rlds_bridge.pipeline.timings import Counter, Stopwatch
from rlds_bridge.torch.cuda.device import Gpu, SideStream
from rlds_bridge.torch.cuda.shares import GpuImages, Share

_ALIGNMENT = 256


class _StoredPixels(NamedTuple):
    """Decoded images at their stored sizes."""

    pixels: torch.Tensor
    offsets: IntArray
    sizes: IntArray
    """The height and width of each, or zeros if it was not decoded."""


class Lane:
    """A side stream with its own decoder and buffers. It works on one batch at a time, in any thread."""

    def __init__(self, gpu: Gpu, fetcher: Fetcher) -> None:
        library = load_nvjpeg(gpu.cuda_version)
        self._gpu = gpu
        self._stream = gpu.new_stream()
        self._fetcher = BulkFetcher(fetcher, lambda size: gpu.pinned((size,), torch.uint8).numpy())
        self._is_bgr = np.array([encoding.bgr for encoding in fetcher.store.encodings])
        self._resizer = Resizer()
        with self._stream.selected():
            self._decoder = JpegDecoder(library, gpu.device, self._stream.handle, self._stream.synchronize)
        weakref.finalize(self, _close, self._decoder, self._stream, os.getpid()).atexit = False

    def load(self, share: Share, stopwatch: Stopwatch) -> dict[int, GpuImages]:
        """Fetch, decode, resize and augment, and wait until the GPU has finished."""
        with self._stream.selected():
            with stopwatch.timing(Counter.FETCH):
                refs, extents, images = _distinct_images(share)
                fetched = self._fetcher.fetch(refs, extents)
            with stopwatch.timing(Counter.DECODE):
                stored = self._decode(fetched)
            with stopwatch.timing(Counter.AUGMENT):
                cameras = {number: self._finish(request, images[number], stored) for number, request in share.items()}
                self._stream.synchronize()
        return cameras

    def _decode(self, fetched: Fetched) -> _StoredPixels:
        sizes = plain_jpeg_sizes(*fetched)
        lengths = -(-3 * sizes.prod(axis=1) // _ALIGNMENT) * _ALIGNMENT
        offsets = np.cumsum(lengths) - lengths
        pixels = torch.empty(int(lengths.sum()), dtype=torch.uint8, device=self._gpu.device)
        jobs = np.empty(len(sizes), JOB)
        jobs["data"] = fetched.data.ctypes.data + fetched.starts
        jobs["size"] = fetched.sizes
        jobs["pixels"] = pixels.data_ptr() + offsets
        jobs["width"] = sizes[:, 1]
        plain = np.flatnonzero(lengths)
        sizes[plain[~self._decoder.decode(jobs[plain])]] = 0
        return _StoredPixels(pixels, offsets, sizes)

    def _finish(self, request: ImageRequest, images: IntArray, stored: _StoredPixels) -> GpuImages:
        """One camera's arrays. `images` has, for each of its refs, the number of the stored image."""
        output = request.output
        samples = len(request.refs)
        counts = [target.images or 1 for target in output.targets]
        is_decoded = (request.refs["file"] != BLANK) & (stored.sizes[images, 0] > 0)
        images = images[is_decoded]
        places = _places(samples, counts)[is_decoded]
        table = np.column_stack([stored.offsets[images], places, self._is_bgr[request.refs["encoding"][is_decoded]]])

        result = torch.zeros((request.refs.size, *output.shape), dtype=torch.uint8, device=self._gpu.device)
        size_keys = stored.sizes[images] @ [1 << 16, 1]  # a JPEG's sides have 16 bits
        for key in np.unique(size_keys).tolist():
            self._resizer.resize_into(
                stored.pixels, self._gpu.upload(table[size_keys == key]), divmod(key, 1 << 16), result, output.fit
            )
        if len(output.augmentations) and len(images):
            rows, _ = np.nonzero(is_decoded)
            parameters = self._gpu.upload(request.parameters[rows, : len(output.augmentations)])
            result = augment(result, self._gpu.upload(places), tuple(output.augmentations.tolist()), parameters)
        parts = result.split([samples * count for count in counts])
        return GpuImages([part.view(samples, -1, *output.shape) for part in parts], is_decoded)


def _distinct_images(share: Share) -> tuple[NDArray[np.void], IntArray, Mapping[int, IntArray]]:
    """Each stored image once, sorted by file: the refs, their extents, and by request which image each ref is."""
    refs = np.concatenate([request.refs.ravel() for request in share.values()])
    extents = np.concatenate([request.extents.repeat(request.refs.shape[1], axis=0) for request in share.values()])
    order = np.lexsort((refs["offset"], refs["file"]))
    order = order[refs["file"][order] != BLANK]
    is_new = np.ones(len(order), bool)
    is_new[1:] = (np.diff(refs["file"][order]) != 0) | (np.diff(refs["offset"][order]) != 0)
    numbers = np.zeros(len(refs), np.int64)
    numbers[order] = np.cumsum(is_new) - 1
    images = {}
    first = 0
    for number, request in share.items():
        images[number] = numbers[first : first + request.refs.size].reshape(request.refs.shape)
        first += request.refs.size
    return refs[order[is_new]], extents[order[is_new]], images


def _places(samples: int, counts: list[int]) -> IntArray:
    """For each sample and ref, its image's place when the arrays of all targets lie one after another."""
    places = np.split(np.arange(samples * sum(counts)), samples * np.cumsum(counts[:-1], dtype=np.int64))
    return np.hstack([part.reshape(samples, -1) for part in places])


def _close(decoder: JpegDecoder, stream: SideStream, process: int) -> None:
    if process == os.getpid():  # a forked child must not call CUDA
        with stream.selected():
            decoder.close()
