"""One standardised episode as rows of the index."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core import codecs
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.frames import Frames, stored_bytes
from rlds_bridge.core.schema import ImageSpec, TensorSpec
from rlds_bridge.formats.mp4.video import Video
from rlds_bridge.formats.rlds.columns import Column
from rlds_bridge.formats.rlds.record import Record
from rlds_bridge.index.layout import FRAME_BITS, ImageColumn, Layout
from rlds_bridge.recipes.recipe import StandardizedEpisode
from rlds_bridge.storage.files import Location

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


def to_rows(
    standard: StandardizedEpisode, record: Record | None, columns: dict[str, Column], videos: Mapping[Location, int]
) -> Rows:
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
        if isinstance(value, Frames) and isinstance(value._source, Video) and value._source.path in videos:
            image = ImageColumn(key, value._spec, value._spec, in_video=True)
            where = videos[value._source.path] << FRAME_BITS | value._offsets, value._sizes
        else:
            image, where = _place(key, value, record, columns.get(f"steps/{key}"), blobs)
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


def _place(
    key: str, value: Any, record: Record | None, column: Column | None, blobs: Blobs
) -> tuple[ImageColumn, _Ranges]:
    """Point into the shard where it holds these images. Those a transform computed go in the blobs."""
    if isinstance(value, Frames):
        own = _is_in_file(record) and value._source == record.source
        ranges = (value._offsets, value._sizes) if own else blobs.add(stored_bytes(value))
        return ImageColumn(key, value._spec, value._spec), ranges
    array = np.asarray(value)
    if array.dtype.kind in "OSU":
        strings = [item.encode() if isinstance(item, str) else item for item in array.tolist()]
        if not all(isinstance(string, bytes) and (not string or codecs.is_image(string)) for string in strings):
            raise ConfigError(
                f"{key!r} is named as a camera, but holds neither pixels of one size nor JPEG or PNG bytes."
            )
        return ImageColumn(key, _ANY_IMAGE, _ANY_IMAGE), _find(strings, record, column) or blobs.add(strings)
    if array.ndim not in (3, 4):
        raise ConfigError(f"{key!r} is named as a camera, but has shape {array.shape[1:]}.")
    in_shard = in_blobs = TensorSpec(array.shape[1:], array.dtype.name, "zlib")
    found = None
    if column and isinstance(column.spec, TensorSpec) and column.spec.dtype == in_blobs.dtype:  # noqa: SIM102
        if math.prod(size or 0 for size in column.spec.shape) == array[0].size:
            in_shard = replace(column.spec, shape=in_blobs.shape)
            found = _find([frame.tobytes() for frame in array], record, column)
    ranges = found or blobs.add([codecs.encode(in_blobs, frame) for frame in array])
    return ImageColumn(key, in_shard, in_blobs), ranges


def _find(frames: list[bytes], record: Record | None, column: Column | None) -> _Ranges | None:
    """The ranges of these frames in the shard. Going by content sees through slicing and in-place edits."""
    if not _is_in_file(record) or column is None or len(column.lengths) != 1 or isinstance(column.spec, ImageSpec):
        return None
    stored = record.value(column)
    steps = {item if isinstance(item, bytes) else item.tobytes(): t for t, item in enumerate(stored)}
    ranges = record.step_ranges(column, len(stored))
    if ranges is None or not all(frame in steps for frame in frames):
        return None
    rows = [steps[frame] for frame in frames]
    return ranges[0][rows], ranges[1][rows]


def _is_in_file(record: Record | None) -> TypeGuard[Record]:
    return record is not None and not isinstance(record.source, bytes)
