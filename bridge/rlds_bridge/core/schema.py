"""What an episode holds: the shape, type and storage of every value."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.stable_ids import stable_id

Shape: TypeAlias = tuple[int | None, ...]

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMBER_TYPES = ("bool", *_INTEGERS, "float16", "float32", "float64")
_DTYPES = ("string", *NUMBER_TYPES)
_IMAGE_CHANNELS = {
    ("jpeg", "uint8"): (None, 1, 3),
    ("png", "uint8"): (None, 1, 2, 3, 4),
    ("png", "uint16"): (None, 1, 2, 3, 4),
    ("png", "float32"): (1,),
}


@stable_id("tensor_spec")
@dataclass(frozen=True)
class TensorSpec:
    """The spec of an array of numbers or byte strings.

    `shape` has None for a size that varies. `dtype` is a NumPy type or its name, or "string". `encoding` is "none" for
    a list of values, "bytes" for the array's memory or "zlib" for that compressed. With "none", TFDS stores every
    float as float32, so exact float64 needs one of the others. An `optional` value that a record lacks is read as
    TFDS's default for it. `doc` is its description in features.json.
    """

    shape: Shape = ()
    dtype: str = "float32"
    encoding: Literal["none", "bytes", "zlib"] = "none"
    optional: bool = field(default=False, kw_only=True)
    doc: str = field(default="", compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        _normalize(self)
        if self.dtype not in _DTYPES:
            raise ConfigError(f"dtype must be one of {', '.join(_DTYPES)}; found {self.dtype!r}.")
        encodings = ("none",) if self.dtype == "string" else ("none", "bytes", "zlib")
        if self.encoding not in encodings:
            raise ConfigError(f"encoding must be 'none' or, for numbers, 'bytes' or 'zlib'; found {self.encoding!r}.")


@stable_id("text_spec")
@dataclass(frozen=True)
class TextSpec(TensorSpec):
    """The spec of one UTF-8 string, which is read back as `bytes`, as in TFDS.

    `optional` and `doc` are as in `TensorSpec`.
    """

    shape: Shape = field(default=(), init=False, repr=False)
    dtype: str = field(default="string", init=False, repr=False)
    encoding: Literal["none"] = field(default="none", init=False, repr=False)


@stable_id("image_spec")
@dataclass(frozen=True)
class ImageSpec:
    """The spec of an image.

    `shape` is (height, width, channels), with None for a size that varies. `format` is "jpeg", whose `dtype` is uint8,
    or "png", which also holds uint16 and one channel of float32. `doc` is its description in features.json.
    """

    shape: Shape
    dtype: str = "uint8"
    format: Literal["png", "jpeg"] = "png"
    doc: str = field(default="", compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        _normalize(self)
        channels = _IMAGE_CHANNELS.get((self.format, self.dtype), ())
        if len(self.shape) != 3 or self.shape[2] not in channels:
            raise ConfigError(
                f"{self} cannot be stored. An image is (height, width, channels): uint8 with 1 or 3 channels "
                "as JPEG; uint8 or uint16 with up to 4 channels, or float32 with 1, as PNG."
            )


@stable_id("sequence_spec")
@dataclass(frozen=True)
class SequenceSpec:
    """The spec of a list.

    `item` is a spec or a dict of specs; a list of dicts is read as a dict of lists, as in TFDS. `length` is None if it
    varies. `doc` is its description in features.json.
    """

    item: "Spec"
    length: int | None = None
    doc: str = field(default="", compare=False, repr=False, kw_only=True)


LeafSpec: TypeAlias = TensorSpec | ImageSpec
Spec: TypeAlias = LeafSpec | SequenceSpec | Mapping[str, Any]


@stable_id("schema")
@dataclass(frozen=True)
class Schema:
    """What every episode of a dataset holds, as nested dicts of specs.

    `steps` describes one step, and `metadata` what an episode holds once.
    """

    steps: Mapping[str, Any]
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if "steps" in self.metadata:
            raise ConfigError("'steps' cannot be a metadata key: RLDS keeps the steps there.")


@dataclass(frozen=True)
class Leaf:
    """One value of a schema, and where it is."""

    key: str
    """Its `a/b/c` path, which starts with "steps/" unless it is in the episode's metadata."""
    spec: LeafSpec
    lengths: tuple[int | None, ...]
    """The length of each sequence around it, outermost first, or None if that varies. The steps are one."""

    @property
    def in_steps(self) -> bool:
        return self.key.startswith("steps/")


def schema_leaves(schema: Schema) -> list[Leaf]:
    """Every value of a schema: those of the metadata, then those of the steps."""
    found: list[Leaf] = []
    map_schema(found.append, schema)
    return found


def map_schema(function: Callable[[Leaf], Any], schema: Schema) -> dict[str, Any]:
    """An episode's nested dict, with the steps under "steps" and `function`'s result at each leaf."""
    return _visit(function, {**schema.metadata, "steps": SequenceSpec(schema.steps)}, "", ())


def _visit(function: Callable[[Leaf], Any], spec: Spec, key: str, lengths: tuple[int | None, ...]) -> Any:
    # Not a closure: a recursive one is a cycle, which would keep a whole record alive until collected.
    if isinstance(spec, Mapping):
        return {name: _visit(function, child, f"{key}{name}/", lengths) for name, child in spec.items()}
    if isinstance(spec, SequenceSpec):
        return _visit(function, spec.item, key, (*lengths, spec.length))
    return function(Leaf(key.removesuffix("/"), spec, lengths))


def _normalize(spec: LeafSpec) -> None:
    """Users may give a list as the shape and a NumPy type as the dtype."""
    object.__setattr__(spec, "shape", tuple(spec.shape))
    if not isinstance(spec.dtype, str):
        object.__setattr__(spec, "dtype", np.dtype(spec.dtype).name)


def value_count(shape: Shape) -> int:
    """How many values an array of this shape has, or 0 if a size varies."""
    return math.prod(size or 0 for size in shape)


def fits(shape: tuple[int, ...], expected: Shape) -> bool:
    """Whether an array's shape is one that a spec's shape allows."""
    return len(shape) == len(expected) and all(e in (None, s) for s, e in zip(shape, expected, strict=True))
