"""One episode's values as rows of an index. Images stay where they are stored, wherever that can be pointed at."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core import codecs
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.frames import EncodedFrames, Frames, object_array
from rlds_bridge.core.missing_frames import is_placeholder
from rlds_bridge.core.schema import ImageSpec, LeafSpec, Shape, TensorSpec
from rlds_bridge.formats.mp4.packets import PacketTable
from rlds_bridge.formats.mp4.video import VideoFrames
from rlds_bridge.formats.reader import Locator
from rlds_bridge.index.layout import BYTES_REF, FRAME_REF, TEXT_REF, ArrayColumn, ImageColumn, Layout, VectorColumn
from rlds_bridge.recipes.recipe import Vector
from rlds_bridge.storage.pinned import PinnedFile

_ANY_IMAGE = ImageSpec((None, None, None))


class StepValues(NamedTuple):
    """The values of one episode that go into an index, by column. Each has time as its first axis."""

    length: int
    kept: NDArray[np.intp]
    """The steps that may be a sample's own."""
    vectors: dict[str, Vector]
    arrays: dict[str, NDArray[Any]]
    texts: dict[str, NDArray[np.object_]]
    images: dict[str, Frames | NDArray[Any]]


class Rows(NamedTuple):
    """One episode's part of the files of an index."""

    layout: Layout
    steps: NDArray[np.void]
    min_max: NDArray[np.void]
    blobs: bytes


class _Blobs:
    """An episode's bytes that are in no shard. Equal strings are stored once."""

    def __init__(self) -> None:
        self.offsets: dict[bytes, int] = {}
        self._size = 0

    def add(self, string: bytes) -> int:
        """Store a string, and give its offset."""
        if string not in self.offsets:
            self.offsets[string] = self._size
            self._size += len(string)
        return self.offsets[string]


def to_rows(values: StepValues, files: Mapping[PinnedFile, int], locate: Locator | None) -> Rows:
    """The rows of one episode. `files` numbers its shard's files, with 0 for the shard itself."""
    blobs = _Blobs()
    images = {key: _image_refs(key, frames, files, locate, blobs) for key, frames in values.images.items()}
    layout = Layout(
        {name: VectorColumn(v.values.shape[1:], tuple(v.dimensions)) for name, v in values.vectors.items()},
        {name: ArrayColumn(array.dtype.name, array.shape[1:]) for name, array in values.arrays.items()},
        {name: texts.shape[1:] for name, texts in values.texts.items()},
        {key: column for key, (column, _) in images.items()},
    )
    steps = np.zeros(values.length, layout.step)
    min_max = np.empty(1, layout.min_max)
    steps["kept_step"][: len(values.kept)] = values.kept
    for name, vector in values.vectors.items():
        steps["vectors"][name] = vector.values
        min_max[name] = [vector.values.min(axis=0), vector.values.max(axis=0)]
    for name, array in values.arrays.items():
        steps["arrays"][name] = array
    for name, texts in values.texts.items():
        refs = np.array([(blobs.add(text), len(text)) for text in texts.ravel().tolist()], TEXT_REF)
        steps["texts"][name] = refs.reshape(texts.shape)
    for key, (_, refs) in images.items():
        steps["images"][key] = refs
    return Rows(layout, steps, min_max, b"".join(blobs.offsets))


def _image_refs(
    key: str, images: Frames | NDArray[Any], files: Mapping[PinnedFile, int], locate: Locator | None, blobs: _Blobs
) -> tuple[ImageColumn, NDArray[np.void]]:
    if isinstance(images, VideoFrames) and images.video.file in files:
        table = PacketTable.of(images.video.track, int(images.numbers.min()), int(images.numbers.max()))
        refs = np.empty(len(images), FRAME_REF)
        refs["file"] = files[images.video.file]
        refs["frame"] = images.numbers
        refs["packet_table"] = blobs.add(table.to_bytes())
        return ImageColumn(images.spec, in_video=True), refs
    in_file: Frames | None
    if isinstance(images, Frames):
        in_file = images
        _check_camera_shape(key, images.shape)
    else:
        images = _camera_array(key, images)
        in_file = locate(key, images) if locate else None
    spec = _blob_spec(images)
    if isinstance(in_file, EncodedFrames) and isinstance(in_file.source, PinnedFile) and files.get(in_file.source) == 0:
        refs = np.zeros(len(in_file), BYTES_REF)
        refs["offset"] = in_file.offsets
        refs["size"] = np.where(in_file.missing, 0, in_file.sizes)  # which the loader masks
        return ImageColumn(spec, in_file.spec), refs
    return ImageColumn(spec), np.array(
        [(blobs.add(data), len(data), True) for data in _encoded(images, spec)], BYTES_REF
    )


def _camera_array(key: str, images: object) -> NDArray[Any]:
    """Pixels, or an object array of encoded images."""
    array = np.asarray(images)
    if array.dtype == object and len({item.shape for item in array.flat if isinstance(item, np.ndarray)}) == 1:
        array = np.stack(array.tolist())  # the schema leaves their size open, and they share one
    if array.dtype.kind not in "OSU":
        _check_camera_shape(key, array.shape)
        return array
    strings = [item.encode() if isinstance(item, str) else item for item in array.tolist()]
    if not all(isinstance(string, bytes) and (not string or codecs.is_image(string)) for string in strings):
        raise ConfigError(f"{key!r} is named as a camera, but holds neither pixels of one size nor JPEG or PNG bytes.")
    return object_array(strings)


def _check_camera_shape(key: str, shape: Shape) -> None:
    if len(shape) not in (3, 4):
        raise ConfigError(f"{key!r} is named as a camera, but has shape {shape[1:]}.")


def _blob_spec(images: Frames | NDArray[Any]) -> LeafSpec:
    if isinstance(images, Frames):
        return images.spec if isinstance(images.spec, ImageSpec) else replace(images.spec, encoding="zlib")
    return _ANY_IMAGE if images.dtype == object else TensorSpec(images.shape[1:], images.dtype.name, "zlib")


def _encoded(images: Frames | NDArray[Any], spec: LeafSpec) -> Iterable[bytes]:
    if isinstance(spec, TensorSpec):
        return (codecs.encode(spec, image) for image in images)
    stored = images.all_encoded() if isinstance(images, Frames) else images.tolist()
    return [b"" if is_placeholder(data) else data for data in stored]
