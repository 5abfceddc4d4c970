"""One standardised episode as rows of the index."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core import codecs
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.frames import EncodedFrames, Frames
from rlds_bridge.core.schema import ImageSpec, TensorSpec
from rlds_bridge.formats.mp4.video import VideoFrames
from rlds_bridge.formats.reader import Locator
from rlds_bridge.index.layout import FRAME_BITS, ImageColumn, Layout
from rlds_bridge.recipes.recipe import StandardizedEpisode
from rlds_bridge.storage.files import Location
from rlds_bridge.storage.pinned import PinnedFile

_Ranges = tuple[Any, Any]
_ANY_IMAGE = ImageSpec((None, None, None))


class Rows(NamedTuple):
    layout: Layout
    steps: NDArray[Any]
    extremes: NDArray[Any]
    blobs: bytes
    kept: int


class Blobs:
    """An episode's bytes that are in no shard, each distinct string once."""

    def __init__(self) -> None:
        self.offsets: dict[bytes, int] = {}
        self._size = 0

    def add(self, strings: list[bytes]) -> _Ranges:
        for string in strings:
            if string not in self.offsets:
                self.offsets[string] = self._size
                self._size += len(string)
        return [~self.offsets[string] for string in strings], [len(string) for string in strings]


def to_rows(standard: StandardizedEpisode, locate: Locator | None, videos: Mapping[Location, int]) -> Rows:
    action = standard.action.values
    state = standard.state.values
    if action.ndim > 3:
        raise ConfigError(f"an action is a vector or a chunk of vectors; found shape {action.shape[1:]}.")
    if state.ndim != 2:
        raise ConfigError(f"the state must be a vector; found shape {state.shape[1:]}.")
    blobs = Blobs()
    ranges = [blobs.add(texts) for texts in standard.language.values()]
    images = []
    for key, value in standard.images.items():
        if isinstance(value, VideoFrames) and value.video.path in videos:
            image = ImageColumn(key, value.spec, value.spec, in_video=True)
            where = videos[value.video.path] << FRAME_BITS | value.numbers, np.ones_like(value.numbers)
        else:
            image, where = _place(key, value, locate, blobs)
        images.append(image)
        ranges.append(where)
    layout = Layout(
        action.shape[1:],
        tuple(standard.action.dimensions),
        tuple(standard.state.dimensions),
        tuple(standard.language),
        tuple(images),
    )
    steps = np.zeros(len(action), layout.step)
    extremes = np.empty(1, layout.extremes)
    steps["kept"][: len(standard.kept)] = standard.kept
    for name, values in (("action", action), ("state", state)):
        steps[name] = values
        extremes[name] = [values.min(axis=0), values.max(axis=0)]
    for at, (offsets, sizes) in enumerate(ranges):
        steps["offsets"][:, at] = offsets
        steps["sizes"][:, at] = sizes
    return Rows(layout, steps, extremes, b"".join(blobs.offsets), len(standard.kept))


def _place(key: str, value: Any, locate: Locator | None, blobs: Blobs) -> tuple[ImageColumn, _Ranges]:
    """Point into the shard where it holds these images. Those a transform computed go in the blobs."""
    if isinstance(value, Frames):
        own = isinstance(value, EncodedFrames) and isinstance(value.source, PinnedFile)
        ranges = (
            (value.offsets, value.sizes) if isinstance(value, EncodedFrames) and own else blobs.add(value.all_encoded())
        )
        return ImageColumn(key, value.spec, value.spec), ranges
    array = np.asarray(value)
    if array.dtype.kind in "OSU":
        strings = [item.encode() if isinstance(item, str) else item for item in array.tolist()]
        if not all(isinstance(string, bytes) and (not string or codecs.is_image(string)) for string in strings):
            raise ConfigError(
                f"{key!r} is named as a camera, but holds neither pixels of one size nor JPEG or PNG bytes."
            )
        return ImageColumn(key, _ANY_IMAGE, _ANY_IMAGE), _ranges(
            locate and locate(key, np.array(strings, object))
        ) or blobs.add(strings)
    if array.ndim not in (3, 4):
        raise ConfigError(f"{key!r} is named as a camera, but has shape {array.shape[1:]}.")
    in_shard = in_blobs = TensorSpec(array.shape[1:], array.dtype.name, "zlib")
    found = locate(key, array) if locate else None
    ranges = _ranges(found) or blobs.add([codecs.encode(in_blobs, frame) for frame in array])
    return ImageColumn(key, found.spec if found else in_shard, in_blobs), ranges


def _ranges(found: EncodedFrames | None) -> _Ranges | None:
    return (found.offsets, found.sizes) if found and isinstance(found.source, PinnedFile) else None
