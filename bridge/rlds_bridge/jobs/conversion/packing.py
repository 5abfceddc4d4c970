"""One episode's steps, encoded as the mapping says."""

import io
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rlds_bridge.core import codecs
from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import DataError
from rlds_bridge.core.frames import is_images
from rlds_bridge.core.schema import ImageSpec
from rlds_bridge.core.text import as_text
from rlds_bridge.core.tree import flatten
from rlds_bridge.formats.lerobot import video
from rlds_bridge.formats.lerobot.features import EncodedEpisode, Feature
from rlds_bridge.formats.lerobot.statistics import PixelCounts
from rlds_bridge.jobs.conversion.mapping import Mapping
from rlds_bridge.jobs.conversion.steps import Steps


def pack(steps: Steps, episode: Episode, mapping: Mapping, fps: Fraction, where: str) -> EncodedEpisode:
    stored = flatten(episode.metadata)
    packed = EncodedEpisode(steps.tasks, metadata={f"metadata/{key}": _plain(stored[key]) for key in mapping.metadata})
    for key, feature in mapping.routes:
        values = steps.values.get(key, ())
        try:
            if len(values) != len(steps.tasks):
                raise DataError(f"expected {len(steps.tasks)} steps, found {len(values)}")
            if feature.is_camera:
                counts = PixelCounts(feature)
                packed.columns[feature.name] = _camera(feature, values, counts, fps)
                packed.pixels[feature.name] = counts.pack()
            else:
                packed.columns[feature.name] = _column(feature, values)
        except DataError as error:
            raise DataError(f"{where}, {key!r}: {error}") from None
    return packed


def _column(feature: Feature, values: Any) -> Any:
    if feature.dtype == "string":
        return [as_text(text) for text in values]
    array = np.asarray(values)
    if (array.shape[1:] or (1,)) != feature.shape:
        raise DataError(f"expected shape {feature.shape} as in the first episode, found {array.shape[1:]}")
    if array.dtype.kind == "f" and feature.dtype == "int64":  # capture times
        fraction, seconds = np.modf(np.nan_to_num(array))
        return seconds.astype(np.int64) * 10**9 + np.rint(fraction * 1e9).astype(np.int64)
    return array.astype(feature.dtype)


def _camera(feature: Feature, values: Any, counts: PixelCounts, fps: Fraction) -> bytes | list[bytes]:
    frames = _frames(feature, values, counts)
    if feature.encoding:
        return video.encode(frames, feature.shape, feature.encoding, fps)
    if feature.depth_unit:
        return [_depth_image(frame) for frame in frames]
    if is_images(values) and values.shape[3] == 3:
        return [values.encoded(t) for t, _ in enumerate(frames)]  # decoded only to be checked and counted
    return [codecs.encode(ImageSpec(feature.shape), frame) for frame in frames]


def _frames(feature: Feature, values: Any, counts: PixelCounts) -> Iterator[NDArray[Any]]:
    for t, frame in enumerate(values):
        pixels = np.atleast_3d(frame)
        if pixels.shape[:2] != feature.shape[:2]:
            raise DataError(
                f"expected {feature.shape[:2]} pixels as in the first episode, found {pixels.shape[:2]} at step {t}"
            )
        if not feature.depth_unit and pixels.shape[2] != 3:
            pixels = pixels[..., [0, 0, 0] if pixels.shape[2] < 3 else [0, 1, 2]]
        counts.add(pixels := pixels.ravel().reshape(pixels.shape))  # C strides, also along an axis of 1
        yield pixels


def _depth_image(depth: NDArray[Any]) -> bytes:
    """Without loss: 16-bit PNG, or else a TIFF of floats. LeRobot's depth video would keep 12 bits."""
    if depth.dtype in (np.uint8, np.uint16):
        return codecs.encode(ImageSpec(depth.shape, "uint16"), depth.astype(np.uint16))
    Image.fromarray(depth[..., 0].astype(np.float32)).save(
        buffer := io.BytesIO(), "TIFF", compression="tiff_adobe_deflate"
    )
    return buffer.getvalue()


def _plain(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return as_text(value) if isinstance(value, bytes) else value
