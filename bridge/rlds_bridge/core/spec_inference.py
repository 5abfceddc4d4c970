"""Users' values: the spec that suits one, and the check of one against a spec."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core import codecs
from rlds_bridge.core.errors import DataError
from rlds_bridge.core.frames import is_images
from rlds_bridge.core.schema import ImageSpec, LeafSpec, TensorSpec, TextSpec, fits

_SMALLEST_MAP = 32
_SMALLEST_IMAGE_BYTES = 64


def as_array(value: Any) -> NDArray[Any]:
    """An array from an array, a list, a scalar or a torch tensor. Text becomes an object array."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value
    try:
        array = np.asarray(value)
        if array.dtype.kind in "US":
            return np.array(value, object)  # fixed-width strings lose trailing zero bytes
        if array.dtype.kind == "O" and not any(isinstance(item, str | bytes) for item in array.flat):
            return np.array(array.tolist())
    except (ValueError, TypeError) as error:
        raise DataError(f"expected an array, found a {type(value).__name__} that makes none ({error})") from None
    return array


def as_encoded_image(value: object) -> bytes | None:
    """The bytes of a JPEG or a PNG, in any of the forms in which cameras and OpenCV give them. None for any other."""
    if isinstance(value, np.ndarray):
        if value.dtype != np.uint8 or value.shape[1:] not in ((), (1,)) or value.size < _SMALLEST_IMAGE_BYTES:
            return None
        return value.tobytes() if codecs.is_image(value[:4].tobytes()) else None
    if isinstance(value, bytes | bytearray | memoryview) and codecs.is_image(bytes(value[:4])):
        return bytes(value)
    return None


def infer_spec(value: Any, key: str, *, lossy: bool = False) -> Any:
    """The spec that stores `value` exactly. With `lossy`, colour images go in JPEG instead."""
    if isinstance(value, Mapping):
        return {name: infer_spec(child, f"{key}/{name}", lossy=lossy) for name, child in value.items()}
    if is_images(value):
        return value.spec
    try:
        if (data := as_encoded_image(value)) is not None:
            return codecs.spec_of_image(data)
        array = as_array(value)
    except DataError as error:
        raise DataError(f"{key!r}: {error}.") from None
    if array.dtype.kind == "O" and all(isinstance(item, str | bytes) for item in array.flat):
        return TensorSpec(array.shape, "string") if array.ndim else TextSpec()
    if array.dtype.kind not in "biuf" or not array.size:
        raise DataError(f"{key!r}: expected numbers, text or an image, found {value!r:.80}.")
    return array_spec(array.shape, array.dtype, lossy=lossy)


def array_spec(shape: tuple[int, ...], dtype: np.dtype[Any], *, lossy: bool) -> LeafSpec:
    """The spec that suits an array of numbers: an image if it is shaped like one, and otherwise a tensor."""
    channels = {"uint8": (1, 3, 4), "uint16": (1,), "float32": (1,)}.get(dtype.name, ())
    # A depth map without a channel axis keeps its shape, and is compressed all the same.
    if len(shape) == 2 and min(shape) >= _SMALLEST_MAP and dtype.name in ("uint16", "float32"):
        return TensorSpec(shape, dtype.name, "zlib")
    if len(shape) == 3 and shape[2] in channels:
        return ImageSpec(shape, dtype.name, "jpeg" if lossy and shape[2] == 3 else "png")
    # Unencoded, float64 would be rounded to float32, and a large integer array would swell.
    if dtype == np.float64 or (dtype.kind != "f" and math.prod(shape) > 1024):
        return TensorSpec(shape, dtype.name, "bytes")
    return TensorSpec(shape, dtype.name)


def snapshot(value: Any) -> Any:
    """A copy that later changes to `value` do not reach. Tensors become arrays."""
    if isinstance(value, Mapping):
        return {key: snapshot(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [snapshot(item) for item in value]
        if hasattr(value, "_fields"):
            return type(value)(*items)
        return tuple(items) if isinstance(value, tuple) else items
    is_buffer = (
        hasattr(value, "__array__")
        or hasattr(value, "__array_interface__")
        or isinstance(value, bytearray | memoryview)
    )
    return as_array(value).copy() if is_buffer else value


def conform(spec: LeafSpec, value: Any) -> NDArray[Any]:
    """`value` as an array with the spec's dtype. Floats may be rounded; any other change is refused."""
    array = as_array(value)
    if isinstance(spec, ImageSpec) and array.ndim == 2 and spec.shape[2] == 1:
        array = array[..., None]
    if not array.size and array.ndim == 1 and None in spec.shape:
        array = array.reshape([size or 0 for size in spec.shape])
    if not fits(array.shape, spec.shape):
        raise DataError(f"expected shape {spec.shape}, found {array.shape}")
    if spec.dtype == "string":
        if not all(isinstance(item, str | bytes) for item in array.flat):
            raise DataError(f"expected text, found {value!r:.80}")
        encoded = [s.encode(errors="surrogateescape") if isinstance(s, str) else s for s in array.flat]
        return np.array(encoded, object).reshape(array.shape)
    if array.dtype == spec.dtype:
        return array
    if array.dtype.kind not in "biuf":
        raise DataError(f"expected {spec.dtype}, found {value!r:.80}")
    return _cast(spec, array)


def _cast(spec: LeafSpec, array: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        cast = array.astype(spec.dtype, order="C")
        if cast.dtype.kind == "f":
            kept = np.array_equal(np.isfinite(cast), np.isfinite(array))
        else:
            # Float pixels may mean 0 to 1 or 0 to 255, so even whole ones are not guessed at.
            kept = np.array_equal(cast, array) and not (isinstance(spec, ImageSpec) and array.dtype.kind == "f")
    if not kept:
        raise DataError(f"expected {spec.dtype}, found {array.dtype} values that it cannot hold")
    return cast
