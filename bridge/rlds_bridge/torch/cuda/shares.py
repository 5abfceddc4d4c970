"""Which of a batch's images go to the GPU and which to the CPU.

That depends only on the image and never on its batch, so a sample is the same wherever a run starts.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from rlds_bridge.core.schema import ImageSpec
from rlds_bridge.pipeline.image_requests import BLANK, ImageRequest, ImageStore, PixelFormat
from rlds_bridge.storage.pinned import PinnedFile

Share: TypeAlias = dict[int, ImageRequest]
"""Some of a batch's requests by their number, with the refs that are for somebody else made blank."""


class GpuImages(NamedTuple):
    """What the GPU made of one request."""

    arrays: list[torch.Tensor]
    """One of shape (samples, images, ...) for each target. It is black where nothing was decoded."""
    is_decoded: NDArray[np.bool_]
    """For each ref."""


class Router:
    """Sends the GPU the colour images that their dataset declares as JPEG."""

    def __init__(self, store: ImageStore) -> None:
        specs = [encoding.spec for encoding in store.encodings]
        self._is_jpeg = np.array([isinstance(spec, ImageSpec) and spec.format == "jpeg" for spec in specs], bool)
        self._holds_images = np.array([isinstance(file, PinnedFile) for file in store.files], bool)

    def split(self, requests: Sequence[ImageRequest]) -> tuple[Share, Share]:
        """The GPU's share and the CPU's. A request whose refs are all blank is in neither."""
        gpu: Share = {}
        cpu: Share = {}
        for number, request in enumerate(requests):
            refs = request.refs
            is_present = refs["file"] != BLANK
            for_gpu = np.zeros(refs.shape, bool)
            if request.output.format is PixelFormat.RGB:
                present = refs[is_present]
                for_gpu[is_present] = self._holds_images[present["file"]] & self._is_jpeg[present["encoding"]]
            if for_gpu.any():
                gpu[number] = only(request, for_gpu)
            if (is_present & ~for_gpu).any():
                cpu[number] = only(request, ~for_gpu)
        return gpu, cpu


def left_over(share: Share, cameras: Mapping[int, GpuImages]) -> Share:
    """The images of the GPU's share that it did not decode."""
    rest = {number: only(request, ~cameras[number].is_decoded) for number, request in share.items()}
    return {number: request for number, request in rest.items() if (request.refs["file"] != BLANK).any()}


def only(request: ImageRequest, is_kept: NDArray[np.bool_]) -> ImageRequest:
    """The request with all other refs blank."""
    refs = request.refs.copy()
    refs["file"][~is_kept] = BLANK
    return replace(request, refs=refs)
