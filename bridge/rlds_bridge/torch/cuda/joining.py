"""One camera's arrays from the shares of the GPU and the CPU. Each is black where it has no image, so they add up."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from rlds_bridge.pipeline.backend import ImageArrays
from rlds_bridge.pipeline.image_requests import ImageOutput, ImageRequest
from rlds_bridge.pipeline.order import IntArray
from rlds_bridge.torch.cuda.device import Gpu, SideStream
from rlds_bridge.torch.cuda.shares import GpuImages

_Parts: TypeAlias = Sequence[tuple[IntArray, ImageArrays]]
"""What the CPU decoded: some rows of the batch, and their arrays."""


class Joiner:
    """Joins shares. Pixels cross the bus on `copies`, so that they do not wait for the training steps in the queue."""

    def __init__(self, gpu: Gpu, copies: SideStream) -> None:
        self._gpu = gpu
        self._copies = copies

    def on_gpu(self, request: ImageRequest, images: GpuImages | None, parts: _Parts) -> list[Any]:
        """A tensor for each target, ready for the current stream."""
        arrays = [self._gpu.hand_over(array) for array in images.arrays] if images else []
        for rows, own_arrays in parts:
            with self._copies.selected():
                uploaded = [
                    torch.from_numpy(array).to(self._gpu.device, non_blocking=True, copy=True) for array in own_arrays
                ]
            self._copies.synchronize()  # the CPU may then use that memory again
            uploaded = [self._gpu.hand_over(array) for array in uploaded]
            if not arrays and len(rows) == len(request.refs):
                arrays = uploaded
                continue
            arrays = arrays or self._black_on_gpu(request)
            index = self._gpu.upload(rows)
            for array, addition in zip(arrays, uploaded, strict=True):
                array[index] += addition
        return arrays or self._black_on_gpu(request)

    def on_host(self, request: ImageRequest, images: GpuImages | None, parts: _Parts) -> list[Any]:
        """An array for each target."""
        if images:
            with self._copies.selected():
                arrays = [self._gpu.download(array) for array in images.arrays]
        elif parts and len(parts[0][0]) == len(request.refs):
            return list(parts[0][1])
        else:
            arrays = [np.zeros(shape, request.output.dtype) for shape in request.shapes()]
        for rows, own_arrays in parts:
            for array, addition in zip(arrays, own_arrays, strict=True):
                array[rows] += addition
        return arrays

    def normalized_on_gpu(self, images: torch.Tensor, output: ImageOutput) -> torch.Tensor:
        """Joined uint8 images as the output's floats. It is torch's own work, so data without JPEGs needs no Triton."""
        assert output.normalize
        # 255 is in a tensor because CUDA would multiply by a number's reciprocal, which rounds differently.
        constants = np.vstack([np.full(3, 255, np.float32), output.normalize.constants])
        full_range, mean, std = self._gpu.upload(constants)[..., None, None]
        planes = images.movedim(-1, -3)
        floats = torch.empty(planes.shape, dtype=torch.float32, device=self._gpu.device)
        return torch.div(planes, full_range, out=floats).sub_(mean).div_(std)

    def _black_on_gpu(self, request: ImageRequest) -> list[torch.Tensor]:
        dtype = getattr(torch, request.output.dtype.name)
        return [torch.zeros(shape, dtype=dtype, device=self._gpu.device) for shape in request.shapes()]


def normalized_on_host(images: NDArray[np.uint8], output: ImageOutput) -> NDArray[np.float32]:
    """Joined uint8 images as a back end on the CPU would have left them."""
    assert output.normalize
    if not output.normalizes_later:
        return output.normalize(images)
    floats = np.empty(images.shape, np.float32)
    output.waiting_pixels(floats)[...] = images
    return floats
