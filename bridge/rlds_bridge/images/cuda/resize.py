"""Lanczos resizing on a GPU, with the CPU's taps."""

import cachetools
import numpy as np
import torch

from rlds_bridge.images.cuda import kernels
from rlds_bridge.images.fit import Fit, Span, spans
from rlds_bridge.images.resize import lanczos_taps

_Taps = tuple[torch.Tensor, torch.Tensor]


class Resizer:
    """Resizes on one stream. It keeps taps on the GPU, in memory that only that stream may use."""

    def __init__(self) -> None:
        self._taps: cachetools.LRUCache[Span, _Taps] = cachetools.LRUCache(256)

    def resize_into(
        self, pixels: torch.Tensor, table: torch.Tensor, size: tuple[int, int], out: torch.Tensor, fit: Fit = "stretch"
    ) -> None:
        """Bring images of one size into their places in `out`, as RGB. Those that have its size are copied.

        Args:
            pixels: Flat uint8, which holds the images.
            table: Contiguous int64 with a row for each image: its offset in `pixels`, its place in `out`, and
                whether it is BGR.
            size: Their height and width.
            out: Contiguous uint8 of shape (images, height, width, 3).
            fit: How they are fitted to its size.
        """
        height, width = size
        _, new_height, new_width, _ = out.shape
        rows, columns = spans(size, (new_height, new_width), fit)
        if not height == rows.resized == new_height:
            halfway = pixels.new_empty((len(table), new_height, width, 3), dtype=torch.float16)
            self._resample(pixels, halfway, table, (1, height, 3 * width), rows)
            pixels = halfway
        self._resample(pixels, out, table, (new_height, width, 3), columns)

    def _resample(
        self,
        source: torch.Tensor,
        target: torch.Tensor,
        table: torch.Tensor,
        shape: tuple[int, int, int],
        span: Span,
    ) -> None:
        lines, length, depth = shape
        if span not in self._taps:
            self._taps[span] = _taps_on(source.device, span)
        starts, weights = self._taps[span]
        kernels.launch(
            kernels.resample,
            len(table),
            lines * span.frame * depth,
            *(source, target, table, starts, weights, lines, length, span.frame, depth),
            TAPS=weights.shape[1],
            IS_FIRST=source.dtype == torch.uint8,
            IS_LAST=target.dtype == torch.uint8,
        )


def _taps_on(device: torch.device, span: Span) -> _Taps:
    """The taps of every position in the frame. Those of the padding have no weight, which makes it black."""
    if span.stored == span.resized:
        starts = np.arange(span.shown.start, span.shown.stop)
        weights = np.ones((len(starts), 1), np.float32)
    else:
        starts, weights = lanczos_taps(span)
    padding = (span.covered.start, span.frame - span.covered.stop)
    starts = np.pad(starts, padding)
    weights = np.pad(weights, (padding, (0, 0)))
    return torch.tensor(starts, dtype=torch.int32).to(device), torch.tensor(weights).contiguous().to(device)
