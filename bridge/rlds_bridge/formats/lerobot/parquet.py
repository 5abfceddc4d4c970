"""Parquet files, and their columns as the values of features."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from rlds_bridge.core import codecs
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


@dataclass(frozen=True)
class _FaultyColumn:
    """A column that does not convert as a whole. Each slice is converted alone, so only the bad episodes raise."""

    feature: Feature
    array: Any

    @property
    def nbytes(self) -> int:
        return self.array.nbytes

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: slice) -> Any:
        return convert(self.feature, self.array[rows])


def to_values(feature: Feature, column: Any) -> Any:
    """The result of `convert` for a column of many episodes, to be sliced. A fault raises in the slice that has it."""
    array = column.combine_chunks() if column.num_chunks != 1 else column.chunk(0)
    try:
        return convert(feature, array)
    except DataError:
        if feature.name == "episode_index":  # without it, no row is known to be any episode's
            raise
        return _FaultyColumn(feature, array)


def convert(feature: Feature, array: Any) -> Any:
    """One item per row: numbers in the feature's shape and type, `bytes` for text and images, or else as it is."""
    array = storage_of(array)
    try:
        if feature.dtype == "image":
            return _images(feature, array)
        if feature.dtype in ("string", "binary"):
            return _as_bytes(_flat(feature, array)).reshape(len(array), *feature.step_shape)
        return _numbers(feature, array) if feature.is_numeric else array
    except (pa.ArrowException, AttributeError, KeyError, ValueError, TypeError) as error:
        found = error if isinstance(error, DataError) else f"is stored as {array.type}"
        raise DataError(
            f"{feature.name!r} {found}, where info.json says {feature.dtype} {list(feature.shape)}. {MISMATCH_FIX}"
        ) from None


def storage_of(array: Any) -> Any:
    """The plain array behind one of an extension type, where `datasets` has registered that."""
    return getattr(array, "storage", array)


def is_list(kind: Any) -> bool:
    """Whether an Arrow type is any kind of list."""
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def is_binary(kind: Any) -> bool:
    """Whether an Arrow type is any kind of bytes."""
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind)


def is_text(kind: Any) -> bool:
    """Whether an Arrow type is any kind of string."""
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _images(feature: Feature, array: Any) -> NDArray[np.object_]:
    if is_list(array.type):  # pixels, which LeRobot too makes images of
        pixels = _numbers(Feature(feature.name, feature.spec.dtype, feature.shape), array)
        return object_array([codecs.encode(feature.spec, image) for image in pixels])
    if array.null_count:
        raise DataError(f"has no image in {array.null_count} of {len(array)} rows")
    encoded = array if is_binary(array.type) else array.field("bytes")
    if encoded.null_count:
        raise DataError("holds the names of image files and not their bytes")
    return _as_bytes(encoded)


def _numbers(feature: Feature, array: Any) -> NDArray[Any]:
    flat = _flat(feature, array)
    if flat.null_count:
        raise DataError(f"has {len(flat) - flat.null_count} values in {len(array)} rows")
    if pa.types.is_floating(flat.type) and feature.dtype.startswith("float"):
        numbers = flat.to_numpy().astype(feature.dtype, copy=False)
    else:
        numbers = flat.cast(pa.from_numpy_dtype(np.dtype(feature.dtype))).to_numpy(zero_copy_only=False)
    return numbers.reshape(len(array), *feature.step_shape)


def _flat(feature: Feature, array: Any) -> Any:
    """The values inside any depth of lists, of which each row must have as many as the feature's shape."""
    flat = array
    while is_list(flat.type):
        sizes = flat.value_lengths().unique().drop_null().to_pylist()
        if len(sizes) > 1:
            raise DataError(f"has lists of {min(sizes)} to {max(sizes)} values")
        flat = flat.flatten()
    if len(flat) != len(array) * math.prod(feature.shape):
        raise DataError(f"has {len(flat)} values in {len(array)} rows")
    return flat


def _as_bytes(array: Any) -> NDArray[np.object_]:
    if not (is_binary(array.type) or is_text(array.type)):
        array = array.cast(pa.large_string())  # numbers that are declared as text, as in LeRobot
    return object_array(array.cast(pa.large_binary()).fill_null(b"").to_pylist())
