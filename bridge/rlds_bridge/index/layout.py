"""The files of an index. Each is the concatenation of the same file of every shard's part."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rlds_bridge.core.schema import LeafSpec
from rlds_bridge.formats.rlds.features import spec_from_json, spec_to_json
from rlds_bridge.recipes.recipe import Dimension

VERSION = 1
MANIFEST = "index.json"
FILES = ("episodes", "steps", "extremes", "blobs")
"""One row per record; one per step; one per episode with steps; and the bytes that no shard holds."""

FRAME_BITS = 32
USED, EMPTY, REJECTED, DAMAGED, EXCLUDED = range(5)
EPISODE = np.dtype(
    [
        ("length", "<i4"),
        ("kept", "<i4"),
        ("checksum", "<u4"),
        ("blob_bytes", "<i8"),
        ("status", "u1"),
        ("has_text", "?"),
    ]
)


class ImageColumn(NamedTuple):
    key: str
    in_shard: LeafSpec
    in_blobs: LeafSpec
    in_video: bool = False
    """If so, an offset is the video's number in its folder, shifted by `FRAME_BITS`, plus the frame's."""


def split_frame(offsets: list[int]) -> tuple[int, list[int]]:
    """The video, and the frames in it."""
    return offsets[0] >> FRAME_BITS, [offset & (2**FRAME_BITS - 1) for offset in offsets]


@dataclass(frozen=True)
class Layout:
    """What each step's row holds."""

    action_shape: tuple[int, ...]
    action: tuple[Dimension, ...]
    state: tuple[Dimension, ...]
    language: tuple[str, ...]
    images: tuple[ImageColumn, ...]

    @cached_property
    def step(self) -> np.dtype[Any]:
        """Ranges list the texts, then the images. An offset `~n` is byte n of the episode's blobs.

        Row k of an episode also tells which is the k-th of its steps that the recipe keeps.
        """
        count = len(self.language) + len(self.images)
        vectors = [("action", "<f4", self.action_shape), ("state", "<f4", (len(self.state),))]
        return np.dtype([*vectors, ("kept", "<i4"), ("offsets", "<i8", (count,)), ("sizes", "<u4", (count,))])

    @cached_property
    def extremes(self) -> np.dtype[Any]:
        """The minimum and the maximum, so that filters need not read the steps."""
        return np.dtype([("action", "<f4", (2, *self.action_shape)), ("state", "<f4", (2, len(self.state)))])

    @property
    def rows_per_chunk(self) -> int:
        return math.ceil((8 << 20) / self.step.itemsize)

    def to_json(self) -> dict[str, Any]:
        images = [
            [key, spec_to_json(in_shard), spec_to_json(in_blobs), video]
            for key, in_shard, in_blobs, video in self.images
        ]
        names = ("action_shape", "action", "state", "language")
        return {**{name: getattr(self, name) for name in names}, "images": images}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Layout":
        specs: list[Any] = [
            [str(key), *map(spec_from_json, pair), bool(video)] for key, *pair, video in content["images"]
        ]
        return cls(
            tuple(content["action_shape"]),
            tuple(Dimension(*dimension) for dimension in content["action"]),
            tuple(Dimension(*dimension) for dimension in content["state"]),
            tuple(content["language"]),
            tuple(ImageColumn(*column) for column in specs),
        )

    def __str__(self) -> str:
        images = {column.key: column.in_blobs.shape for column in self.images}
        return f"action {self.action_shape}, state ({len(self.state)},), text {self.language}, images {images}"
