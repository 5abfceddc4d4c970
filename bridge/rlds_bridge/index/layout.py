"""The files of an index, and what their rows hold.

| File | Content |
|---|---|
| episodes | A row of `EPISODE` for every episode of the dataset, whether it is used or not |
| steps | A row of `Layout.step` for every step |
| min_max | A row of `Layout.min_max` for every episode that has steps |
| blobs | Each episode's bytes that are in no shard: text, packet tables, and images that a transform computed |

No row refers to anything outside its own episode and shard, so the rows of a shard can be copied between indexes.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.schema import ImageSpec, LeafSpec, TensorSpec
from rlds_bridge.formats.policy import Cause
from rlds_bridge.index import extras
from rlds_bridge.recipes.recipe import Dimension

VERSION = 2
"""Raise this when the files change, or what they hold for some dataset. Every index is then built again."""
MANIFEST = "index.json"
FILES = ("episodes", "steps", "min_max", "blobs")

EPISODE = np.dtype(
    [
        ("length", "<i4"),
        ("kept", "<i4"),  # how many of its steps may be a sample's own
        ("checksum", "<u4"),
        ("blob_bytes", "<i8"),
        ("cause", "u1"),  # the `Cause` for which it is left out, or 0
        ("has_text", "?"),
    ]
)
REASONS = {
    Cause.DAMAGED: "damaged",
    Cause.REJECTED: "rejected by the recipe",
    Cause.EMPTY: "empty",
    Cause.EXCLUDED: "on the list of bad episodes",
}
"""The words in which the episodes of each cause are counted."""
TEXT_REF = np.dtype([("offset", "<i8"), ("size", "<u4")])
"""A string in the episode's blobs."""
BYTES_REF = np.dtype([("offset", "<i8"), ("size", "<u4"), ("in_blobs", "?")])
"""An encoded image, in the shard or in the episode's blobs."""
FRAME_REF = np.dtype([("file", "<i4"), ("frame", "<i4"), ("packet_table", "<i8")])
"""A frame of one of the shard's files, and where in the episode's blobs its `PacketTable` is."""


class VectorColumn(NamedTuple):
    """The float32 action or state, for which the index keeps statistics."""

    shape: tuple[int, ...]
    dimensions: tuple[Dimension, ...]


class ArrayColumn(NamedTuple):
    """Numbers as they are stored."""

    dtype: str
    shape: tuple[int, ...]


class ImageColumn(NamedTuple):
    """One camera."""

    spec: LeafSpec
    """How the images in the blobs or in a video decode."""
    shard_spec: LeafSpec | None = None
    """How those in the shards do, if any are there."""
    in_video: bool = False


@dataclass(frozen=True)
class Layout:
    """The columns of an index, by name."""

    vectors: Mapping[str, VectorColumn]
    arrays: Mapping[str, ArrayColumn]
    texts: Mapping[str, tuple[int, ...]]
    """The shape of each step's strings."""
    images: Mapping[str, ImageColumn]

    @functools.cached_property
    def instructions(self) -> list[str]:
        """The text columns that hold instructions."""
        return [name for name in self.texts if not name.startswith(extras.PREFIX)]

    @functools.cached_property
    def step(self) -> np.dtype[np.void]:
        """The row of a step. In row k of an episode, `kept_step` is the k-th step that may be a sample's own."""
        return np.dtype(
            [
                ("kept_step", "<i4"),
                ("vectors", [(name, "<f4", column.shape) for name, column in self.vectors.items()]),
                ("arrays", [(name, column.dtype, column.shape) for name, column in self.arrays.items()]),
                ("texts", [(name, TEXT_REF, shape) for name, shape in self.texts.items()]),
                ("images", [(name, FRAME_REF if c.in_video else BYTES_REF) for name, c in self.images.items()]),
            ]
        )

    @functools.cached_property
    def min_max(self) -> np.dtype[np.void]:
        """The least and greatest value of each vector in an episode, so that filters need not read the steps."""
        return np.dtype([(name, "<f4", (2, *column.shape)) for name, column in self.vectors.items()])

    def to_json(self) -> dict[str, Any]:
        images = {
            name: [_spec_to_json(column.spec), _spec_to_json(column.shard_spec), column.in_video]
            for name, column in self.images.items()
        }
        return {"vectors": self.vectors, "arrays": self.arrays, "texts": self.texts, "images": images}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Layout":
        return cls(
            {
                name: VectorColumn(tuple(shape), tuple(Dimension(*dimension) for dimension in dimensions))
                for name, (shape, dimensions) in content["vectors"].items()
            },
            {name: ArrayColumn(dtype, tuple(shape)) for name, (dtype, shape) in content["arrays"].items()},
            {name: tuple(shape) for name, shape in content["texts"].items()},
            {
                name: ImageColumn(_spec_from_json(spec), shard_spec and _spec_from_json(shard_spec), bool(in_video))
                for name, (spec, shard_spec, in_video) in content["images"].items()
            },
        )

    def __str__(self) -> str:
        vectors = ", ".join(f"{name} {column.shape}" for name, column in self.vectors.items())
        images = {name: column.spec.shape for name, column in self.images.items()}
        arrays = "".join(f", {name} {column.dtype} {column.shape}" for name, column in self.arrays.items())
        return f"{vectors}{arrays}, text {tuple(self.texts)}, images {images}"


def common_layout(known: Layout | None, found: Layout, where: str) -> Layout:
    """The layout of earlier episodes and one more. They may differ only in whether a camera is in the shard."""
    if known is None or known == found:
        return found
    merged = _with_shard_specs(known, found)
    if merged != _with_shard_specs(found, known):
        raise ConfigError(
            f"{where}: the recipe gives {found}, but earlier episodes gave {known}. "
            "Make its transform return the same keys and shapes for every episode."
        )
    return merged


def _with_shard_specs(layout: Layout, other: Layout) -> Layout:
    images = {
        name: column._replace(shard_spec=column.shard_spec or other.images.get(name, column).shard_spec)
        for name, column in layout.images.items()
    }
    return replace(layout, images=images)


def _spec_to_json(spec: LeafSpec | None) -> list[Any] | None:
    if spec is None:
        return None
    return [spec.shape, spec.dtype, spec.format if isinstance(spec, ImageSpec) else spec.encoding]


def _spec_from_json(content: list[Any]) -> LeafSpec:
    shape, dtype, encoding = content
    return ImageSpec(shape, dtype, encoding) if encoding in ("jpeg", "png") else TensorSpec(shape, dtype, encoding)
