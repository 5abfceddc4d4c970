"""The back end that decodes JPEGs on a GPU, and joins them with the images that only the CPU can decode."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlds_bridge.core.tree import map_leaves
from rlds_bridge.pipeline.backend import Decoded, ImageArrays, ImageBackend
from rlds_bridge.pipeline.fetch import Prefetcher
from rlds_bridge.pipeline.image_requests import ImageRequest, Samples
from rlds_bridge.pipeline.stream import Stream
from rlds_bridge.pipeline.timings import Counter, Stopwatch
from rlds_bridge.storage.pinned import PinnedFile
from rlds_bridge.torch.cuda.check import check_against_cpu
from rlds_bridge.torch.cuda.cpu_share import CpuDecoder, CpuImages
from rlds_bridge.torch.cuda.joining import Joiner, normalized_on_host
from rlds_bridge.torch.cuda.lanes import LANES, Lanes, import_triton
from rlds_bridge.torch.cuda.shares import GpuImages, Router, Share, left_over, only


class _LaneResult(NamedTuple):
    cameras: dict[int, GpuImages]
    left_to_cpu: list[Callable[[], CpuImages]]
    stopwatch: Stopwatch


class CudaBackend:
    """An `ImageBackend` whose images are tensors on the GPU, unless the user's NumPy code is yet to see them.

    The other values of its batches are still arrays, in which a damaged image can be masked.
    """

    def __init__(self, stream: Stream, lanes: Lanes, cpu: ImageBackend, stopwatch: Stopwatch) -> None:
        assert stream.batch_size is not None
        self.lookahead = max(cpu.lookahead, (LANES + 1) * stream.batch_size)
        self._stream = stream
        self._lanes = lanes
        self._cpu = CpuDecoder(cpu, lanes.gpu)
        self._stopwatch = stopwatch
        self._is_closed = False
        self._router = Router(stream.source.store)
        self._joiner = Joiner(lanes.gpu, lanes.copy_stream)
        self._threads = ThreadPoolExecutor(LANES, thread_name_prefix="rlds-bridge-cuda")
        self._prefetcher = Prefetcher(lanes.fetcher)
        self._prefetch_thread = ThreadPoolExecutor(1, thread_name_prefix="rlds-bridge-prefetch")
        files = stream.source.store.files
        self._is_remote = np.array([isinstance(f, PinnedFile) and not isinstance(f.path, Path) for f in files], bool)

    def prefetch(self, requests: Sequence[ImageRequest]) -> None:
        """A lane starts the reads of its local files by itself."""
        for_gpu, for_cpu = self._router.split(requests)
        if for_cpu:
            self._cpu.prefetch(for_cpu)
        if for_gpu and self._lanes.fetcher.cache:
            remote = [only(request, self._is_remote[request.refs["file"]]) for request in for_gpu.values()]
            self._prefetch_thread.submit(self._prefetcher.prefetch, remote)

    def submit(self, samples: Samples) -> Callable[[], Decoded]:
        for_gpu, for_cpu = self._router.split(list(map(_as_uint8, samples.images)))
        on_gpu = None
        if for_gpu:
            import_triton()
            on_gpu = self._threads.submit(self._load, for_gpu)
        on_cpu = [self._cpu.submit(for_cpu)] if for_cpu else []
        return functools.partial(self._wait, samples, on_gpu, on_cpu)

    def close(self) -> None:
        self._is_closed = True  # which drops the queued batches. Cancelling them fails at interpreter exit
        self._threads.shutdown(wait=False)
        self._prefetch_thread.shutdown(wait=False)
        self._cpu.close()

    def _load(self, share: Share) -> _LaneResult:
        if self._is_closed:
            raise CancelledError
        stopwatch = Stopwatch()
        cameras = self._lanes.load(share, stopwatch)
        for number, images in cameras.items():
            self._check_once(share[number], images)
        # Odd and damaged JPEGs. The CPU decodes them or says what is wrong, exactly as it does without a GPU.
        rest = left_over(share, cameras)
        return _LaneResult(cameras, [self._cpu.submit(rest)] if rest else [], stopwatch)

    def _wait(
        self, samples: Samples, on_gpu: Future[_LaneResult] | None, on_cpu: list[Callable[[], CpuImages]]
    ) -> Decoded:
        lane = on_gpu.result() if on_gpu else _LaneResult({}, [], Stopwatch())
        self._stopwatch.seconds += lane.stopwatch.seconds
        parts = [wait() for wait in on_cpu + lane.left_to_cpu]

        batch = map_leaves(np.array, samples.values)
        host_arrays: list[ImageArrays] = []
        with self._stopwatch.timing(Counter.BATCH):
            for number, request in enumerate(samples.images):
                own_parts = [(part.rows, part.arrays[number]) for part in parts if number in part.arrays]
                on_host = self._is_for_numpy(request.output.key)
                join = self._joiner.on_host if on_host else self._joiner.on_gpu
                arrays = join(_as_uint8(request), lane.cameras.get(number), own_parts)
                if request.output.normalize:
                    convert = normalized_on_host if on_host else self._joiner.normalized_on_gpu
                    arrays = [convert(array, request.output) for array in arrays]
                host_arrays.append(arrays if on_host else [])
                for target, array in zip(request.output.targets, arrays, strict=True):
                    target.put(batch, array.reshape(request.output.array_shape(target, len(samples))))
        bad_images = [bad for part in parts for bad in part.bad_images]
        return Decoded(batch, host_arrays, sorted(bad_images, key=lambda bad: (bad.row, bad.request)))

    def _check_once(self, request: ImageRequest, images: GpuImages) -> None:
        with self._lanes.checking:
            if request.output.key not in self._lanes.checked and images.is_decoded.any():
                check_against_cpu(self._lanes, request, images)
                self._lanes.checked.add(request.output.key)

    def _is_for_numpy(self, key: str) -> bool:
        """Whether a function of the user's will get this camera's pixels."""
        augmentations = self._stream.source.augmentations.get(key)
        has_own_step = augmentations is not None and augmentations.has_user_step
        return has_own_step or self._stream.transform is not None


def _as_uint8(request: ImageRequest) -> ImageRequest:
    """The request without its `normalize`. Shares are joined as uint8, which is also a quarter as much to upload."""
    if request.output.normalize is None:
        return request
    return replace(request, output=replace(request.output, normalize=None, normalizes_later=False))
