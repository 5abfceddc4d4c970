"""Values that a user gives for a key, in `edit` and in `merge(fill=)`."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.schema import ImageSpec, LeafSpec, Spec, TensorSpec
from rlds_bridge.core.spec_inference import as_array, conform, infer_spec


class Typed(str):
    """A value from the command line. It is text for a key of text, and otherwise JSON if it reads as that."""

    def parsed(self, spec: Spec | None) -> object:
        if isinstance(spec, TensorSpec) and spec.dtype == "string" and not spec.shape:
            return str(self)
        try:
            return json.loads(self.lower() if self.lower() in ("true", "false") else "NaN" if self == "nan" else self)
        except ValueError:
            return str(self)


def find_key(key: str, specs: Mapping[str, Spec]) -> str | None:
    """The path that a user means: itself, the same with LeRobot's dots, or the only one that ends in it."""
    for path in specs:
        if key in (path, path.replace("/", ".")):
            return path
    ending = [path for path in specs if path.endswith(f"/{key}")]
    return ending[0] if len(ending) == 1 else None


def spec_for(key: str, value: object) -> LeafSpec:
    """The spec of a new key that holds this value. Python's floats become float32, as a dataset's are."""
    value = value.parsed(None) if isinstance(value, Typed) else value
    if not key.strip("/ ") or isinstance(value, Mapping) or value is None:
        raise ConfigError(f"A new key needs a name, and numbers or text; found {key!r} and {value!r:.80}.")
    if not isinstance(value, np.ndarray | np.generic) and as_array(value).dtype == np.float64:
        value = np.float32(value)  # type: ignore[arg-type]
    return infer_spec(value, key)


def value_for(key: str, value: object, spec: Spec) -> NDArray[Any]:
    """The value as that key holds it. One number fills a whole vector or image."""
    if not isinstance(spec, TensorSpec | ImageSpec):
        raise ConfigError(f"{key!r} holds a list, which only a function can set.")
    value = value.parsed(spec) if isinstance(value, Typed) else value
    try:
        array = as_array(value)
        if not array.ndim and None not in spec.shape:
            array = np.broadcast_to(array, [size or 0 for size in spec.shape])
        return conform(spec, array)
    except DataError as error:
        raise ConfigError(f"{key!r} cannot hold {value!r:.80}: {error}.") from None


def blank_for(spec: LeafSpec) -> NDArray[Any]:
    """Zeros, false or empty text."""
    shape = [size or 0 for size in spec.shape]
    return np.full(shape, b"", object) if spec.dtype == "string" else np.zeros(shape, spec.dtype)


def for_each_step(value: NDArray[Any], count: int) -> NDArray[Any]:
    return np.broadcast_to(value, (count, *value.shape))
