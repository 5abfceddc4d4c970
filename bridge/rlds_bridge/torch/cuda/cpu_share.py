"""The CPU's share of a batch, which the usual back end decodes, resizes and augments."""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rlds_bridge.pipeline.backend import ImageArrays, ImageBackend
from rlds_bridge.pipeline.image_requests import BLANK, BadImage, ImageRequest, Samples
from rlds_bridge.pipeline.order import IntArray
from rlds_bridge.torch.cuda.device import Gpu
from rlds_bridge.torch.cuda.shares import Share


class CpuImages(NamedTuple):
    """What the CPU made of a share."""

    rows: IntArray
    """The samples that have any image in it. The arrays hold only those."""
    arrays: dict[int, ImageArrays]
    bad_images: list[BadImage]
    """With the requests and rows of the whole batch."""


class CpuDecoder:
    """An `ImageBackend` that takes shares, from any thread."""

    def __init__(self, backend: ImageBackend, gpu: Gpu) -> None:
        self._backend = backend
        self._gpu = gpu
        self._lock = threading.Lock()

    def prefetch(self, share: Share) -> None:
        """Start the reads of a share that will be submitted later."""
        with self._lock:
            self._backend.prefetch(list(share.values()))

    def submit(self, share: Share) -> Callable[[], CpuImages]:
        """Start on a share that is not empty. The function that is returned waits until it is done."""
        numbers = list(share)
        has_image = [(request.refs["file"] != BLANK).any(axis=1) for request in share.values()]
        rows = np.flatnonzero(np.any(has_image, axis=0))
        requests = [_alone(request, rows) for request in share.values()]
        with self._lock, self._gpu.selected():  # pinning memory needs a context
            wait = self._backend.submit(Samples(rows, {}, requests))

        def result() -> CpuImages:
            decoded = wait()
            bad = [bad._replace(request=numbers[bad.request], row=int(rows[bad.row])) for bad in decoded.bad_images]
            return CpuImages(rows, dict(zip(numbers, decoded.images, strict=True)), bad)

        return result

    def close(self) -> None:
        self._backend.close()


def _alone(request: ImageRequest, rows: IntArray) -> ImageRequest:
    """Some rows of a request, for a batch that holds nothing but images."""
    targets = tuple(target._replace(path=("/".join(target.path),)) for target in request.output.targets)
    output = replace(request.output, targets=targets)
    return ImageRequest(output, request.refs[rows], request.extents[rows], request.parameters[rows])
