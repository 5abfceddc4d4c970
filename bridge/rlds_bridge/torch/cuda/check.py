"""The check of a camera's first batch against the CPU.

Decoding and augmenting are compared apart, since strong augmentations would magnify the decoders' honest differences.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import BridgeError
from rlds_bridge.images import kernel
from rlds_bridge.pipeline.image_requests import ImageOutput, ImageRequest
from rlds_bridge.pipeline.order import IntArray
from rlds_bridge.pipeline.tasks import load_images
from rlds_bridge.pipeline.timings import Stopwatch
from rlds_bridge.torch.cuda.lanes import Lanes
from rlds_bridge.torch.cuda.shares import GpuImages, only

_MOST_SAMPLES = 64
# Mean differences in grey levels. nvJPEG is 1.1 from the CPU's fast DCT on camera footage, and noise is further.
_DECODING_TOLERANCE = 4.0
_AUGMENTING_TOLERANCE = 1.5


def check_against_cpu(lanes: Lanes, request: ImageRequest, found: GpuImages) -> None:
    """Raise unless what the GPU made of a request is what the CPU makes of it, in samples from all over the batch."""
    output = request.output
    rows = np.flatnonzero(found.is_decoded.any(axis=1))
    rows = rows[:: -(-len(rows) // _MOST_SAMPLES)]
    is_decoded = found.is_decoded[rows]
    plain_output = ImageOutput(output.key, output.format, output.shape, output.targets, fit=output.fit)
    plain = replace(only(request, found.is_decoded), output=plain_output)

    decoded = _download(lanes.load({0: plain}, Stopwatch())[0], rows, lanes)
    expected = np.empty_like(decoded)
    compared = ImageRequest(plain_output, plain.refs[rows], plain.extents[rows], plain.parameters[rows])
    load_images(lanes.fetcher, [compared], [[expected]], range(len(rows)))
    _compare(f"{output.key}: decoding and resizing", decoded[is_decoded], expected[is_decoded], _DECODING_TOLERANCE)

    for row, slot in np.argwhere(is_decoded):
        image = decoded[row, slot].reshape(output.shape[0], -1)
        kernel.augment(image, image, output.augmentations, request.parameters[rows[row]])
    augmented = _download(found, rows, lanes)
    _compare(f"{output.key}: augmenting", augmented[is_decoded], decoded[is_decoded], _AUGMENTING_TOLERANCE)


def _download(images: GpuImages, rows: IntArray, lanes: Lanes) -> NDArray[np.uint8]:
    with lanes.copy_stream.selected():
        return np.concatenate([array[rows.tolist()].cpu().numpy() for array in images.arrays], axis=1)


def _compare(what: str, found: NDArray[np.uint8], expected: NDArray[np.uint8], tolerance: float) -> None:
    difference = np.abs(found.astype(np.int16) - expected).mean()
    if difference > tolerance:
        raise BridgeError(
            f"{what} on the GPU differs from the CPU by a mean of {difference:.1f} grey levels, where at most "
            f"{tolerance} is expected. Leave device out to decode on the CPU, and report this with your GPU, its "
            "driver and your versions of torch, Triton and nvJPEG."
        )
