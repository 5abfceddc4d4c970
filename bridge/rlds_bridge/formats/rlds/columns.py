"""How TFDS lays the leaves of a schema out as the flat lists of a tf.Example."""

from dataclasses import dataclass

from rlds_bridge.core.schema import ImageSpec, Leaf, Schema, TensorSpec, schema_leaves
from rlds_bridge.formats.rlds.example import Kind


@dataclass(frozen=True)
class Column(Leaf):
    """A leaf of a schema, with the features of a tf.Example that hold it."""

    @classmethod
    def of(cls, leaf: Leaf) -> "Column":
        return cls(leaf.key, leaf.spec, leaf.lengths)

    @property
    def encoded(self) -> bool:
        """Whether each value is one byte string that `core.codecs` translates."""
        return isinstance(self.spec, ImageSpec) or self.spec.encoding != "none"

    @property
    def kind(self) -> Kind:
        """The kind of list that holds the values."""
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
        """The key of the feature that holds the values under one of `stems`."""
        return f"{stem}/ragged_flat_values" if len(self.lengths) > 1 else stem

    def row_keys(self, stem: str) -> list[str]:
        """The keys that hold the lengths of the inner sequences, outermost first."""
        return [f"{stem}/ragged_row_lengths_{level}" for level in range(len(self.lengths) - 1)]


def columns(schema: Schema) -> list[Column]:
    """The column of every leaf of a schema."""
    return [Column.of(leaf) for leaf in schema_leaves(schema)]
