"""Which key of standardised steps becomes which LeRobot feature, and what cannot be kept."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.frames import is_images
from rlds_bridge.core.schema import ImageSpec, Schema, schema_leaves
from rlds_bridge.formats.lerobot.depth_images import fits_16_bits
from rlds_bridge.formats.lerobot.features import RESERVED_NAMES, Feature, check_name, renamed_feature
from rlds_bridge.formats.lerobot.layouts import layout_of
from rlds_bridge.formats.lerobot.video import VideoEncoding
from rlds_bridge.formats.renaming import rename_keys
from rlds_bridge.formats.vocabulary import ACTION, DONE, FLAGS, STATE, TASK, TERMINATED, Origin, Standardization
from rlds_bridge.formats.writer import WriteOptions

_CAPTURE_TIME = "capture_time_ns"  # as float seconds, LeRobot would round it to float32: two minutes
_FEATURE_NAMES = {
    ACTION: "action",
    STATE: "observation.state",
    DONE: "next.done",
    TERMINATED: "next.terminated",
    "reward": "next.reward",
    "discount": "next.discount",
}
_MOST_AXES = 5
# What a dataset from LeRobot gains in another format, or has counted anew when it comes back.
_MADE_ON_THE_WAY = {DONE, TERMINATED, "reward", "discount", *RESERVED_NAMES}


class _Unstorable(Exception):
    """LeRobot has no place for a key's values. The message says why."""


def map_features(
    steps: Standardization, origin: Origin | None, options: WriteOptions, notes: list[str]
) -> dict[str, Feature]:
    """By key of the steps, the feature that it becomes. What is left out or changed is added to `notes`."""
    implied = {TASK, *FLAGS, *steps.redundant}
    features = {}
    for key, values in steps.first.steps.items():
        if key in implied or (key == STATE and not values.size):
            continue
        if origin and key not in origin.features:
            if key not in _MADE_ON_THE_WAY:
                notes.append(f"{key} is left out: the LeRobot dataset that this came from lacks it. --raw keeps it.")
            continue
        try:
            feature = _feature(key, steps, options, notes)
        except _Unstorable as reason:
            notes.append(f"{key} is left out: {reason}.")
            continue
        features[key] = _as_it_was(feature, key, origin) if origin else feature
    renamed = rename_keys([{key: feature.name for key, feature in features.items()}], steps.rename)
    notes += renamed.notes
    (names,) = renamed.names
    names = {key: renamed_feature(features[key], name) for key, name in names.items()}
    for name in names.values():
        check_name(name)
        if list(names.values()).count(name) > 1:
            raise ConfigError(f"Two keys would both become {name!r}. Rename or drop one.")
    return {key: replace(features[key], name=name) for key, name in names.items()}


def map_metadata(schema: Schema, notes: list[str]) -> dict[str, tuple[str, int]]:
    """The dtype and rank of each key of the episodes' metadata that is kept. The others are added to `notes`."""
    types = {}
    for leaf in schema_leaves(schema):
        if leaf.in_steps:
            continue
        is_nested = len(leaf.lengths) > 1 or (leaf.lengths and None in leaf.spec.shape)
        if is_nested or isinstance(leaf.spec, ImageSpec):
            notes.append(f"The episode metadata {leaf.key} is left out: it is an image or a nested list.")
        else:
            types[leaf.key] = (_stored_dtype(leaf.spec.dtype), len(leaf.lengths) + len(leaf.spec.shape))
    return types


def _feature(key: str, steps: Standardization, options: WriteOptions, notes: list[str]) -> Feature:
    values = steps.first.steps[key]
    if not hasattr(values, "__len__") or len(values) != len(steps.first):
        raise _Unstorable("after the recipe's transform it no longer has one value a step")
    if is_images(values) or key in steps.depth or key in steps.cameras:
        return _camera(key, values, key in steps.depth, options, notes)
    array = np.asarray(values, object if isinstance(values[0], str | bytes) else None)
    is_text = array.size and isinstance(array.flat[0], str | bytes)
    dtype = "string" if is_text else array.dtype.name
    if dtype == "object" or not array.size or array.ndim - 1 > (0 if is_text else _MOST_AXES):
        raise _Unstorable("LeRobot has no columns of varying size, of several strings, or with over five axes")
    if key == "timestamp" and dtype == "float64" and array.ndim == 1:
        return Feature(_CAPTURE_TIME, "int64")
    name = _dotted(key)
    # LeRobot feeds policies whatever starts with "observation" or "action", so beside a recipe's vectors nothing may.
    if ACTION in steps.first.steps or name in RESERVED_NAMES:
        name = f"extra.{name}"
    shape = array.shape[1:] or (1,)
    return Feature(_FEATURE_NAMES.get(key, name), _stored_dtype(dtype), shape, steps.dimension_names.get(key))


def _camera(key: str, images: Any, is_depth: bool, options: WriteOptions, notes: list[str]) -> Feature:
    image = np.atleast_3d(images[0])
    name = "observation.images." + ("image" if key == "observation" else _dotted(key.removeprefix("observation/")))
    if image.dtype.kind not in "iuf" or image.ndim != 3:
        raise _Unstorable("it is named as a camera, but holds no pixels")
    height, width, channels = image.shape
    if channels == 1 and (is_depth or image.dtype != np.uint8 or "depth" in key):
        if not layout_of(options).HOLDS_DEPTH:
            raise _Unstorable("LeRobot v2.1 has no depth images")
        in_metres = image.dtype.kind == "f"
        if not (in_metres or np.can_cast(image.dtype, np.uint16) or all(map(fits_16_bits, images))):
            notes.append(f"{key} is divided by 1000 and stored as metres: it has millimetres outside 0 to 65535.")
            in_metres = True
        return Feature(name, "image", (height, width, 1), depth_unit="m" if in_metres else "mm")
    if image.dtype != np.uint8:
        raise _Unstorable(f"LeRobot's colour images are uint8, and it is {image.dtype}")
    if channels in (2, 4):
        notes.append(f"The alpha channel of {key} is left out: LeRobot's cameras are RGB.")
    storage = options.cameras or "av1"
    if storage == "images":
        return Feature(name, "image", (height, width, 3))
    encoding = VideoEncoding.for_size(storage, height, width)
    if encoding.codec != storage:
        notes.append(f"{key} is stored as H.264: {height}x{width} is too odd or too small for {storage}.")
    return Feature(name, "video", (height, width, 3), encoding=encoding)


def _as_it_was(feature: Feature, key: str, origin: Origin) -> Feature:
    """The feature under the names that it had before it left LeRobot."""
    before = origin.features[key]
    dtype = "float64" if feature.name == _CAPTURE_TIME else feature.dtype
    names = feature.names or (before["names"] and tuple(before["names"]))
    return replace(feature, name=before["name"], names=names, dtype=dtype)


def _dotted(key: str) -> str:
    return re.sub(r"[\\{}\x00-\x1f]", "_", key.replace("/", "."))


def _stored_dtype(dtype: str) -> str:
    return "float32" if dtype == "float16" else dtype
