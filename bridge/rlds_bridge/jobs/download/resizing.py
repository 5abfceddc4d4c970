"""What `--resize` does to an episode, which is what Octo's preparation of OXE does."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core import codecs
from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import DataError
from rlds_bridge.core.schema import ImageSpec, LeafSpec, Schema, TensorSpec
from rlds_bridge.core.tree import flatten
from rlds_bridge.images import png
from rlds_bridge.images.planar import swap_red_and_blue
from rlds_bridge.images.resize import resize_depth, resize_into

_SMALLEST_PICTURE = 64  # a tensor with a shorter side is a matrix of some other kind


@dataclass(frozen=True)
class Resize:
    """A `Rewrite` that makes every camera a square RGB JPEG, and resizes depth to match."""

    stored: Mapping[str, LeafSpec]
    specs: Mapping[str, LeafSpec]
    bgr: frozenset[str]
    keep: Callable[[Episode], bool] | None
    changes: Sequence[str]
    """Sentences on what it does, and on what it leaves."""

    @classmethod
    def of(cls, schema: Schema, side: int, bgr: frozenset[str], keep: Callable[[Episode], bool] | None) -> "Resize":
        stored = {}
        specs = {}
        changes = []
        for key, spec in flatten(schema.steps).items():
            if not _is_picture(spec):
                continue
            new = _resized_spec(key, spec, side)
            if new is None:
                changes.append(f"{key} is left as it is: it is a mask, or neither 8-bit colour nor named as depth.")
            elif new != spec or key in bgr:
                stored[key] = spec
                specs[key] = new
                storage = new.format.upper() if isinstance(new, ImageSpec) else "tensor"
                changes.append(f"{key} becomes a {side}x{side} {storage}{', from BGR to RGB' if key in bgr else ''}.")
        if keep:
            changes.append("Episodes that failed are left out.")
        return cls(stored, specs, bgr, keep, changes)

    def __call__(self, episode: Episode) -> dict[str, list[Any]] | None:
        if self.keep and not self.keep(episode):
            return None
        steps = flatten(episode.steps)
        values = {}
        for key in self.specs:
            try:
                values[key] = list(self._resized(key, steps[key]))
            except DataError as error:
                raise error.at(key) from None
        return values

    def _resized(self, key: str, stored: Any) -> Iterator[Any]:
        old = self.stored[key]
        new = self.specs[key]
        if isinstance(old, TensorSpec):
            yield from (self._resized_pixels(key, np.asarray(pixels)) for pixels in stored)
            return
        memory = np.empty(np.prod([size or 0 for size in old.shape]) if _is_colour(old) else 0, np.uint8)
        for data in stored.all_encoded():
            if not data:  # a step that has no image
                yield data
                continue
            pixels = png.decode_into(data, memory)
            yield codecs.encode(new, self._resized_pixels(key, codecs.decode(old, data) if pixels is None else pixels))

    def _resized_pixels(self, key: str, pixels: NDArray[Any]) -> NDArray[Any]:
        spec = self.specs[key]
        out = np.empty([size or 0 for size in spec.shape], spec.dtype)
        if _is_depth(key):
            planes = np.atleast_3d(pixels).astype(np.float32)
            for channel in range(planes.shape[2]):
                resized = resize_depth(planes[..., channel], out.shape[:2])
                np.atleast_3d(out)[..., channel] = resized if out.dtype.kind == "f" else np.rint(resized)
            return out
        resize_into(np.require(pixels, requirements=["C", "W"]), out)
        return swap_red_and_blue(out) if key in self.bgr else out


def _is_picture(spec: object) -> bool:
    if isinstance(spec, TensorSpec) and spec.dtype != "string" and len(spec.shape) in (2, 3) and all(spec.shape):
        return all((side or 0) >= _SMALLEST_PICTURE for side in spec.shape[:2])
    return isinstance(spec, ImageSpec)


def _is_colour(spec: LeafSpec) -> bool:
    return spec.dtype == "uint8" and spec.shape[2:] == (3,)


def _is_depth(key: str) -> bool:
    return "depth" in key


def _resized_spec(key: str, spec: LeafSpec, side: int) -> LeafSpec | None:
    is_labels = any(word in key.lower() for word in ("mask", "segment"))
    if is_labels or None in spec.shape[2:] or not (_is_depth(key) or _is_colour(spec)):
        return None
    shape = (side, side, *spec.shape[2:])
    if isinstance(spec, ImageSpec):
        return replace(spec, shape=shape, format="png" if _is_depth(key) else "jpeg")
    return replace(spec, shape=shape)
