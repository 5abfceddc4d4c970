"""How TFDS lays the leaves of a schema out as the flat lists of a tf.Example."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from rlds_bridge.core.schema import ImageSpec, LeafSpec, Schema, SequenceSpec, Spec, TensorSpec
from rlds_bridge.formats.rlds.example import Kind


@dataclass(frozen=True)
class Column:
    """One leaf, with the length of each sequence around it, outermost first."""

    key: str
    spec: LeafSpec
    lengths: tuple[int | None, ...]

    @property
    def in_steps(self) -> bool:
        return self.key.startswith("steps/")

    @property
    def encoded(self) -> bool:
        """Whether each value is one byte string that `codec` translates."""
        return isinstance(self.spec, ImageSpec) or self.spec.encoding != "none"

    @property
    def kind(self) -> Kind:
        if self.encoded or self.spec.dtype == "string":
            return Kind.BYTES
        return Kind.FLOATS if self.spec.dtype.startswith("float") else Kind.INTEGERS

    @property
    def stores_shape(self) -> bool:
        """With two unknown sizes the count of values no longer tells the shape, so it is stored too."""
        return isinstance(self.spec, TensorSpec) and self.spec.shape.count(None) > 1

    @property
    def stems(self) -> tuple[str, ...]:
        """The key of the values, then that of their shapes if stored."""
        return (f"{self.key}/value", f"{self.key}/shape") if self.stores_shape else (self.key,)

    def values_key(self, stem: str) -> str:
        return f"{stem}/ragged_flat_values" if len(self.lengths) > 1 else stem

    def row_keys(self, stem: str) -> list[str]:
        """The keys that hold the lengths of the inner sequences, outermost first."""
        return [f"{stem}/ragged_row_lengths_{level}" for level in range(len(self.lengths) - 1)]


def map_columns(function: Callable[[Column], Any], schema: Schema) -> dict[str, Any]:
    """The episode's nested dict, steps under "steps", with `function`'s result at each leaf."""
    return _visit(function, {**schema.metadata, "steps": SequenceSpec(schema.steps)}, "", ())


def _visit(function: Callable[[Column], Any], spec: Spec, key: str, lengths: tuple[int | None, ...]) -> Any:
    # Not a closure: a recursive one is a cycle, which would keep a whole record alive until collected.
    if isinstance(spec, Mapping):
        return {name: _visit(function, child, f"{key}{name}/", lengths) for name, child in spec.items()}
    if isinstance(spec, SequenceSpec):
        return _visit(function, spec.item, key, (*lengths, spec.length))
    return function(Column(key[:-1], spec, lengths))


def columns(schema: Schema) -> list[Column]:
    found: list[Column] = []
    map_columns(found.append, schema)
    return found
