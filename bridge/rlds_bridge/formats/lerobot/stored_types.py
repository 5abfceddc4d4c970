"""The type and shape that a feature has in the files, where info.json says another or none."""

import io
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa
from PIL import Image

from rlds_bridge.core import codecs
from rlds_bridge.core.errors import DataError
from rlds_bridge.formats.lerobot.features import INDEX_COLUMNS, RAGGED, Feature
from rlds_bridge.formats.lerobot.parquet import convert, is_binary, is_list, is_text, storage_of

_DEPTH_KEYS = ("is_depth_map", "video.is_depth_map", "depth_unit")
_NEVER_NULL = ("action", "observation.state", *(column.name for column in INDEX_COLUMNS))
_CHANNELS = {mode: channels for channels, mode in codecs.PILLOW_MODES.items()}


def is_settled(feature: Feature, kind: Any) -> bool:
    """Whether a column's Arrow type alone shows that it is what the feature says."""
    shape = []
    while pa.types.is_fixed_size_list(kind):
        shape.append(kind.list_size)
        kind = kind.value_type
    return _dtype(kind) == feature.dtype and (tuple(shape) or (1,)) == feature.shape


def as_stored(feature: Feature, column: Any) -> Feature:
    """The feature that these rows are of. It is the stated one if they can be cast to that, as LeRobot does."""
    array = storage_of(column)
    if feature.is_numeric and array.null_count and feature.name not in _NEVER_NULL:
        # Structured, since no array of numbers has a None. Its entry stays, as LeRobot reads it by that.
        return replace(feature, dtype=f"nullable {feature.dtype}")
    is_typed = feature.is_numeric or feature.dtype in ("string", "binary", "image")
    try:
        values = convert(feature, array) if is_typed else None
    except DataError:
        values = None
    if values is not None and feature.dtype == "image":
        return _as_stored_image(feature, values[0])
    if values is not None and not (feature.dtype == "string" and is_binary(array.type) and not _is_utf8(array)):
        return feature
    return _inferred(feature, array)


def with_size(camera: Feature, size: tuple[int, int]) -> Feature:
    """The camera with another height and width."""
    return camera if camera.shape[:2] == size else _reshaped(camera, (*size, camera.shape[2]), camera.entry or {})


def without_depth(camera: Feature) -> Feature:
    """The camera as one of ordinary images."""
    return Feature.from_entry(camera.name, _depth_entry(camera, {}))


def _inferred(feature: Feature, array: Any) -> Feature:
    """The feature that a column's type and lengths make. Null values tell nothing, so they leave it as it is."""
    shape: list[int] = []
    is_ragged = False
    while is_list(array.type):
        sizes = array.value_lengths().drop_null().unique().to_pylist()
        is_ragged |= len(sizes) > 1
        shape.append(sizes[0] if sizes else 0)
        array = array.flatten()
    dtype = _dtype(array.type)
    if array.null_count or not len(array) or feature.dtype in ("image", RAGGED):
        return feature
    if dtype is None or is_ragged:
        return feature.with_entry(dtype="object") if feature.is_numeric and dtype is None else feature
    stored_shape = tuple(shape) or (1,)
    if stored_shape == feature.shape:
        return feature.with_entry(dtype=dtype, shape=list(stored_shape))
    stored = feature.with_entry(dtype=dtype, shape=list(stored_shape))
    return stored if stored.names else stored.with_entry(names=None)


def _dtype(kind: Any) -> str | None:
    """What info.json calls an Arrow type of single values. None for any but numbers, text and bytes."""
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    if pa.types.is_floating(kind):
        return f"float{kind.bit_width}"
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return str(kind)
    if is_binary(kind):
        return "binary"
    return "string" if is_text(kind) else None


def _is_utf8(array: Any) -> bool:
    try:
        array.cast(pa.large_string())
    except pa.ArrowException:
        return False
    return True


def _as_stored_image(camera: Feature, data: bytes) -> Feature:
    try:
        with Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "BMP", "GIF", "TIFF")) as image:
            mode = image.mode
            size = (image.height, image.width)
    except codecs.IMAGE_ERRORS:
        return camera  # decoding it tells of that
    if mode == "F" or mode.startswith("I"):
        unit = "m" if mode == "F" else "mm"
        if camera.depth_unit == unit or camera.video_info.get("depth_unit") == "mm":
            return with_size(camera, size)
        return _reshaped(camera, (*size, 1), _depth_entry(camera, {"is_depth_map": True, "depth_unit": unit}))
    if camera.depth_unit == "m" and mode == "RGBA":  # TFDS's way to keep floats in a PNG
        return with_size(camera, size)
    plain = without_depth(camera) if camera.depth_unit else camera
    shape = (*size, _CHANNELS.get(mode, plain.shape[2]))
    return plain if plain.shape == shape else _reshaped(plain, shape, plain.entry or {})


def _reshaped(camera: Feature, shape: tuple[int, ...], entry: Mapping[str, Any]) -> Feature:
    changes: dict[str, Any] = {"shape": list(shape), "names": ["height", "width", "channels"]}
    sizes = {"video.height": shape[0], "video.width": shape[1]}
    for group in ("info", "video_info"):
        if isinstance(entry.get(group), Mapping):
            changes[group] = {key: sizes.get(key, value) for key, value in entry[group].items()}
    return Feature.from_entry(camera.name, {**entry, **changes})


def _depth_entry(camera: Feature, depth: Mapping[str, Any]) -> dict[str, Any]:
    """The camera's entry, with `depth` in place of all that it says of depth."""
    entry = {key: value for key, value in (camera.entry or {}).items() if key != "video_info"}
    info = {key: value for key, value in camera.video_info.items() if key not in _DEPTH_KEYS}
    return entry | {"info": {**info, **depth}}
