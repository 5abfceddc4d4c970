"""What an episode holds: the shape, type and storage of every value."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from rlds_bridge.core.errors import ConfigError

Shape: TypeAlias = tuple[int | None, ...]

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMBER_TYPES = ("bool", *_INTEGERS, "float16", "float32", "float64")
_DTYPES = ("string", *NUMBER_TYPES)


@dataclass(frozen=True)
class TensorSpec:
    """An array of numbers or byte strings. `None` in the shape is a size that varies.

    With encoding "none", TFDS stores every float as float32, so exact float64 needs "bytes" or "zlib".
    """

    shape: Shape = ()
    dtype: str = "float32"
    encoding: Literal["none", "bytes", "zlib"] = "none"
    optional: bool = field(default=False, kw_only=True)
    doc: str = field(default="", compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))
        if not isinstance(self.dtype, str):
            object.__setattr__(self, "dtype", np.dtype(self.dtype).name)
        if self.dtype not in _DTYPES:
            raise ConfigError(f"dtype must be one of {', '.join(_DTYPES)}; found {self.dtype!r}.")
        if self.encoding not in (("none",) if self.dtype == "string" else ("none", "bytes", "zlib")):
            raise ConfigError(f"encoding must be 'none' or, for numbers, 'bytes' or 'zlib'; found {self.encoding!r}.")


@dataclass(frozen=True)
class TextSpec(TensorSpec):
    """One UTF-8 string. It is read back as `bytes`, as TFDS does."""

    shape: Shape = field(default=(), init=False, repr=False)
    dtype: str = field(default="string", init=False, repr=False)
    encoding: Literal["none"] = field(default="none", init=False, repr=False)


@dataclass(frozen=True)
class ImageSpec:
    """A (height, width, channels) image. JPEG holds uint8; PNG also uint16 and one channel of float32."""

    shape: Shape
    dtype: str = "uint8"
    format: Literal["png", "jpeg"] = "png"
    doc: str = field(default="", compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))
        if not isinstance(self.dtype, str):
            object.__setattr__(self, "dtype", np.dtype(self.dtype).name)
        channels = {
            ("jpeg", "uint8"): (None, 1, 3),
            ("png", "uint8"): (None, 1, 2, 3, 4),
            ("png", "uint16"): (None, 1, 2, 3, 4),
            ("png", "float32"): (1,),
        }.get((self.format, self.dtype), ())
        if len(self.shape) != 3 or self.shape[2] not in channels:
            raise ConfigError(
                f"{self} cannot be stored. An image is (height, width, channels): uint8 with 1 or 3 channels "
                "as JPEG; uint8 or uint16 with up to 4 channels, or float32 with 1, as PNG."
            )


@dataclass(frozen=True)
class SequenceSpec:
    """A list of `item`. A list of dicts is read as a dict of lists, as TFDS does."""

    item: "Spec"
    length: int | None = None
    doc: str = field(default="", compare=False, repr=False, kw_only=True)


LeafSpec: TypeAlias = TensorSpec | ImageSpec
Spec: TypeAlias = LeafSpec | SequenceSpec | Mapping[str, Any]


@dataclass(frozen=True)
class Schema:
    """Nested dicts of specs: `steps` for one step, `metadata` for what an episode holds once."""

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


def fits(shape: tuple[int, ...], expected: Shape) -> bool:
    return len(shape) == len(expected) and all(e in (None, s) for s, e in zip(shape, expected, strict=True))
