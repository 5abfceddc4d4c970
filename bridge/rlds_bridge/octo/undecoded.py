"""The items of `make_dataset_from_rlds`: no windows or masks, and images as their stored bytes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core import codecs
from rlds_bridge.core.frames import object_array
from rlds_bridge.core.schema import TensorSpec
from rlds_bridge.core.tree import Tree
from rlds_bridge.pipeline.backend import ImageBackend
from rlds_bridge.pipeline.decode import stored_images
from rlds_bridge.pipeline.fetch import Fetcher
from rlds_bridge.pipeline.image_requests import BLANK, ImageRef, ImageRequest, PixelFormat, Samples
from rlds_bridge.pipeline.order import IntArray
from rlds_bridge.pipeline.sources import IndexedSource
from rlds_bridge.pipeline.stream import Stream
from rlds_bridge.pipeline.timings import Stopwatch


@dataclass(frozen=True)
class UndecodedStream(Stream):
    """A stream of one dataset, with a window of 1, that stops after the fetch stage."""

    dataset: IndexedSource = field(kw_only=True)

    def batches(
        self, stream: Iterable[Samples], backend: ImageBackend, stopwatch: Stopwatch
    ) -> Iterator[tuple[IntArray, Tree]]:
        fetcher = self.fetcher()
        for samples in stream:
            values = samples.values
            observation = {request.output.key: _stored(fetcher, request) for request in samples.images}
            for key in values["observation"].keys() & {"proprio", "timestep"}:
                observation[key] = values["observation"][key][:, 0]
            _, episode_ids, steps = values["sample_id"].T
            batch = {
                "observation": observation,
                "task": {key: value for key, value in values["task"].items() if key != "pad_mask_dict"},
                "action": self.dataset.vectors("action", self.dataset.first_id + episode_ids, steps),
                "dataset_name": values["dataset_name"],
                "sample_id": values["sample_id"],
            }
            yield samples.numbers, batch


def _stored(fetcher: Fetcher, request: ImageRequest) -> NDArray[Any]:
    """Each step's encoded image, which is empty for padding. A camera that is stored as tensors gives those."""
    items: list[Any] = []
    for (fields,), extent in zip(request.refs.tolist(), request.extents.tolist(), strict=True):
        ref = ImageRef(*fields)
        if ref.file == BLANK:
            items.append(b"")
            continue
        spec = fetcher.store.encodings[ref.encoding].spec
        (image,) = stored_images(fetcher.fetch([ref], tuple(extent)))
        if not isinstance(image, bytes):
            items.append(codecs.encode(spec, image))  # a video's frame has no bytes of its own
        else:
            items.append(codecs.decode(spec, image) if isinstance(spec, TensorSpec) else image)
    if isinstance(items[0], bytes):
        return object_array(items)
    if request.output.format is PixelFormat.RGB:
        return np.stack(items)
    return np.stack([np.atleast_3d(tensor)[..., 0] for tensor in items]).astype(np.float32)
