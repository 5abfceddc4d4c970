"""Parquet files, and their columns as the values of features."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from rlds_bridge.core.errors import DataError
from rlds_bridge.core.frames import object_array
from rlds_bridge.formats.lerobot.features import Feature
from rlds_bridge.storage.pinned import PinnedFile

MISMATCH_FIX = "Fix the metadata, or download the dataset again."


@contextlib.contextmanager
def open_parquet(file: PinnedFile) -> Iterator[Any]:
    """A `pq.ParquetFile`. Whatever goes wrong while it is open becomes a `DataError` that names the file."""
    file.check_present()
    with file.unchanged():
        try:
            with file.path.open("rb") as source:
                yield pq.ParquetFile(source, pre_buffer=False)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            reason = str(error).strip()[:200]
            raise DataError(f"{file} is not a whole Parquet file ({reason}). Download or restore it again.") from None


def to_values(feature: Feature, column: Any) -> Any:
    """One item per row: numbers in the feature's shape and type, `bytes` for text and images, or else as it is."""
    array = column.combine_chunks() if column.num_chunks != 1 else column.chunk(0)
    array = getattr(array, "storage", array)  # of an extension type, where `datasets` has registered one
    try:
        if feature.dtype == "image":
            return _images(array)
        if feature.dtype == "string":
            return _as_bytes(_flat(array).fill_null("")).reshape(len(array), *feature.step_shape)
        return _numbers(feature, array) if feature.is_numeric else array
    except (pa.ArrowException, AttributeError, KeyError, ValueError, TypeError) as error:
        found = error if isinstance(error, DataError) else f"is stored as {array.type}"
        raise DataError(
            f"{feature.name!r} {found}, where info.json says {feature.dtype} {list(feature.shape)}. {MISMATCH_FIX}"
        ) from None


def _images(array: Any) -> NDArray[np.object_]:
    encoded = array.field("bytes")
    if encoded.null_count:
        raise DataError("holds the names of image files and not their bytes")
    return _as_bytes(encoded)


def _numbers(feature: Feature, array: Any) -> NDArray[Any]:
    flat = _flat(array)
    if flat.null_count or len(flat) != len(array) * math.prod(feature.shape):
        raise DataError(f"has {len(flat) - flat.null_count} values in {len(array)} rows")
    if pa.types.is_floating(flat.type) and feature.dtype.startswith("float"):
        numbers = flat.to_numpy().astype(feature.dtype, copy=False)
    else:
        numbers = flat.cast(pa.from_numpy_dtype(np.dtype(feature.dtype))).to_numpy(zero_copy_only=False)
    return numbers.reshape(len(array), *feature.step_shape)


def _flat(array: Any) -> Any:
    """The values inside any depth of lists."""
    while hasattr(array.type, "value_type") and hasattr(array, "flatten"):
        array = array.flatten()
    return array


def _as_bytes(array: Any) -> NDArray[np.object_]:
    return object_array(array.cast(pa.large_binary()).to_pylist())
