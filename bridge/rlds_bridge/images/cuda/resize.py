"""Lanczos resizing on a GPU, with the CPU's taps."""

import cachetools
import numpy as np
import torch

from rlds_bridge.images.cuda import kernels
from rlds_bridge.images.resize import lanczos_taps

_Taps = tuple[torch.Tensor, torch.Tensor]


class Resizer:
    """Resizes on one stream. It keeps taps on the GPU, in memory that only that stream may use."""

    def __init__(self) -> None:
        self._taps: cachetools.LRUCache[tuple[int, int], _Taps] = cachetools.LRUCache(256)

    def resize_into(self, pixels: torch.Tensor, table: torch.Tensor, size: tuple[int, int], out: torch.Tensor) -> None:
        """Bring images of one size into their places in `out`, as RGB. Those that have its size are copied.

        Args:
            pixels: Flat uint8, which holds the images.
            table: Contiguous int64 with a row for each image: its offset in `pixels`, its place in `out`, and
                whether it is BGR.
            size: Their height and width.
            out: Contiguous uint8 of shape (images, height, width, 3).
        """
        height, width = size
        _, new_height, new_width, _ = out.shape
        if height != new_height:
            rows = pixels.new_empty((len(table), new_height, width, 3), dtype=torch.float16)
            self._resample(pixels, rows, table, (1, height, 3 * width), new_height)
            pixels = rows
        self._resample(pixels, out, table, (new_height, width, 3), new_width)

    def _resample(
        self,
        source: torch.Tensor,
        target: torch.Tensor,
        table: torch.Tensor,
        shape: tuple[int, int, int],
        new_length: int,
    ) -> None:
        lines, length, depth = shape
        if (length, new_length) not in self._taps:
            self._taps[length, new_length] = _taps_on(source.device, length, new_length)
        starts, weights = self._taps[length, new_length]
        kernels.launch(
            kernels.resample,
            len(table),
            lines * new_length * depth,
            *(source, target, table, starts, weights, lines, length, new_length, depth),
            TAPS=weights.shape[1],
            IS_FIRST=source.dtype == torch.uint8,
            IS_LAST=target.dtype == torch.uint8,
        )


def _taps_on(device: torch.device, length: int, new_length: int) -> _Taps:
    if length == new_length:
        starts = np.arange(length)
        weights = np.ones((length, 1), np.float32)
    else:
        starts, weights = lanczos_taps(length, new_length)
    return torch.tensor(starts, dtype=torch.int32).to(device), torch.tensor(weights).contiguous().to(device)
