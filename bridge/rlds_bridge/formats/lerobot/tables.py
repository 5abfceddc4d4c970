"""Rows as the Arrow tables that LeRobot, through Hugging Face's `datasets`, expects."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rlds_bridge.formats.lerobot.features import Feature

_IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def rows_table(features: Sequence[Feature], columns: Mapping[str, Any]) -> pa.Table:
    """An episode's rows: a column for every feature but the videos."""
    arrays = {feature.name: _array(feature, columns[feature.name]) for feature in features if feature.dtype != "video"}
    images = {feature.name: {"_type": "Image"} for feature in features if feature.dtype == "image"}
    metadata = {"huggingface": json.dumps({"info": {"features": images}})} if images else None
    return pa.table(arrays, metadata=metadata)


def tasks_table(tasks: Sequence[str], kind: str = "task") -> pa.Table:
    """The content of meta/tasks.parquet. LeRobot reads it with pandas, and wants the text as the frame's index."""
    kinds = {f"{kind}_index": ("int64", "int64"), kind: ("unicode", "object")}
    columns = [
        {"name": name, "field_name": name, "pandas_type": stated, "numpy_type": dtype, "metadata": None}
        for name, (stated, dtype) in kinds.items()
    ]
    pandas = {"index_columns": [kind], "column_indexes": [], "columns": columns, "pandas_version": "2.0.0"}
    return pa.table({f"{kind}_index": np.arange(len(tasks)), kind: tasks}, metadata={"pandas": json.dumps(pandas)})


def nested_type(dtype: str, rank: int) -> pa.DataType:
    """The Arrow type of `dtype` inside `rank` lists."""
    kind = pa.string() if dtype == "string" else pa.from_numpy_dtype(np.dtype(dtype))
    for _ in range(rank):
        kind = pa.list_(kind)
    return kind


def _array(feature: Feature, values: Any) -> pa.Array:
    if isinstance(values, pa.Array):
        return values
    if feature.dtype == "image":
        return pa.array([{"bytes": image, "path": None} for image in values], _IMAGE)
    if feature.dtype in ("string", "binary"):
        array = pa.array(np.asarray(values, object).ravel(), pa.type_for_alias(feature.dtype))
    else:
        array = _numbers(values.ravel())
    if feature.shape == (1,):
        return array
    if len(feature.shape) == 1:
        return pa.FixedSizeListArray.from_arrays(array, feature.shape[0])
    for size in reversed(feature.shape):
        array = pa.ListArray.from_arrays(np.arange(0, len(array) + 1, size, dtype=np.int32), array)
    return array


def _numbers(values: NDArray[Any]) -> pa.Array:
    if values.dtype == bool:
        return _numbers(values.view(np.uint8)).cast(pa.bool_())
    # `pa.array` tries to import pandas on every call where that is not installed.
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])
