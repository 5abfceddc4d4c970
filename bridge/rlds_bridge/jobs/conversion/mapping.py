"""Which key of the source becomes which LeRobot feature, and what cannot be kept."""

import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rlds_bridge.core.errors import ConfigError, choices
from rlds_bridge.core.frames import is_images
from rlds_bridge.core.schema import ImageSpec, Schema, schema_leaves
from rlds_bridge.formats.lerobot.features import RESERVED_NAMES, Feature, check_name
from rlds_bridge.formats.lerobot.video import Encoding
from rlds_bridge.jobs.conversion.options import Options
from rlds_bridge.jobs.conversion.steps import ACTION, DONE, STATE, TERMINATED, Steps
from rlds_bridge.recipes.recipe import Field, Recipe

CAPTURE_TIME = "capture_time_ns"  # as float seconds, LeRobot would round it to float32: two minutes
_FIXED = {
    ACTION: "action",
    STATE: "observation.state",
    DONE: "next.done",
    TERMINATED: "next.terminated",
    "reward": "next.reward",
    "discount": "next.discount",
}
_IMPLIED = ("is_first", "is_last", "is_terminal")
_EXACT_IN_FLOAT32 = ("bool", "uint8", "int8", "uint16", "int16", "float16", "float32")


class Route(NamedTuple):
    key: str
    feature: Feature


@dataclass(frozen=True)
class Mapping:
    routes: tuple[Route, ...]
    metadata: dict[str, tuple[str, int]]
    """The dtype and rank of each key of the episodes' metadata that is kept."""
    task_key: str | None
    notes: tuple[str, ...]
    """What is left out or changed, and why."""


class _NotKept(Exception):
    pass


def make_mapping(first: Steps, schema: Schema, recipe: Recipe | None, options: Options, origin: Any = None) -> Mapping:
    """`recipe` tells cameras from depth, also when values stay raw. `origin` is what LeRobot once called each key."""
    routes: list[Route] = []
    notes: list[str] = []
    absorbed = {*_IMPLIED, first.task_key, *_absorbed(first, recipe)}
    for key, values in first.values.items():
        if (origin is not None and key not in origin) or key in absorbed or (key == STATE and not values.size):
            continue
        try:
            feature = _feature(key, values, first, recipe, options, notes)
        except _NotKept as reason:
            notes.append(f"{key} is left out: {reason}.")
            continue
        if origin is not None:
            names = origin[key]["names"]
            dtype = feature.dtype if feature.name != CAPTURE_TIME else "float64"
            feature = replace(feature, name=origin[key]["name"], names=names and tuple(names), dtype=dtype)
        routes.append(Route(key, feature))
    metadata = {}
    for column in schema_leaves(schema):
        if column.in_steps:
            continue
        if (
            isinstance(column.spec, ImageSpec)
            or len(column.lengths) > 1
            or (column.lengths and None in column.spec.shape)
        ):
            notes.append(f"The episode metadata {column.key} is left out: it is an image or a nested list.")
        else:
            metadata[column.key] = _stored_dtype(column.spec.dtype), len(column.lengths) + len(column.spec.shape)
    return Mapping(_renamed(routes, options, notes), metadata, first.task_key, tuple(notes))


def _absorbed(first: Steps, recipe: Recipe | None) -> set[str]:
    """The keys whose every value is in the action or the state, exactly."""
    parts = (
        [part for part in (*recipe.action, *recipe.state) if isinstance(part, Field)]
        if recipe and first.standard
        else []
    )
    whole = [part.key for part in parts if part.columns is None and part.convert is None]
    return {key for key in whole if np.asarray(first.values[key]).dtype.name in _EXACT_IN_FLOAT32}


def _feature(key: str, values: Any, first: Steps, recipe: Recipe | None, options: Options, notes: list[str]) -> Feature:
    if not hasattr(values, "__len__") or len(values) != len(first.tasks):
        raise _NotKept("after the recipe's transform it no longer has one value a step")
    is_depth = bool(recipe and key in recipe.depth.values())
    if is_images(values) or is_depth or (recipe and key in recipe.cameras.values()):
        return _camera(key, np.atleast_3d(values[0]), is_depth, options, notes)
    array = np.asarray(values, object if isinstance(values[0], str | bytes) else None)
    dtype = "string" if isinstance(array.flat[0] if array.size else None, str | bytes) else array.dtype.name
    if dtype == "object" or not array.size or array.ndim > (1 if dtype == "string" else 6):
        raise _NotKept("LeRobot has no columns of varying size, of several strings, or with over five axes")
    if key == "timestamp" and dtype == "float64" and array.ndim == 1:
        return Feature(CAPTURE_TIME, "int64")
    names = None
    if first.standard and key in (ACTION, STATE):
        vector = first.standard.action if key == ACTION else first.standard.state
        names = tuple(dimension.name for dimension in vector.dimensions)
    # LeRobot feeds policies whatever starts with "observation" or "action", so the rest must not.
    name = _dotted(key)
    if first.standard or name in RESERVED_NAMES:
        name = f"extra.{name}"
    return Feature(_FIXED.get(key, name), _stored_dtype(dtype), array.shape[1:] or (1,), names)


def _camera(key: str, image: Any, is_depth: bool, options: Options, notes: list[str]) -> Feature:
    name = "observation.images." + ("image" if key == "observation" else _dotted(key.removeprefix("observation/")))
    height, width, channels = image.shape[:3]
    if image.dtype.kind not in "iuf" or image.ndim != 3:
        raise _NotKept("it is named as a camera, but holds no pixels")
    if channels == 1 and (is_depth or image.dtype != np.uint8 or "depth" in key):
        if options.format == "lerobot-v2.1":
            raise _NotKept("LeRobot v2.1 has no depth images")
        return Feature(name, "image", (height, width, 1), depth_unit="m" if image.dtype.kind == "f" else "mm")
    if image.dtype != np.uint8:
        raise _NotKept(f"LeRobot's colour images are uint8, and it is {image.dtype}")
    if channels in (2, 4):
        notes.append(f"The alpha channel of {key} is left out: LeRobot's cameras are RGB.")
    if (storage := options.cameras or "av1") == "images":
        return Feature(name, "image", (height, width, 3))
    encoding = Encoding.for_size(storage, height, width)
    if encoding.codec != storage:
        notes.append(f"{key} is stored as H.264: {height}x{width} is too odd or too small for {storage}.")
    return Feature(name, "video", (height, width, 3), encoding=encoding)


def _renamed(routes: list[Route], options: Options, notes: list[str]) -> tuple[Route, ...]:
    known = {name for route in routes for name in (route.key, route.feature.name) if not name.startswith("<")}
    for old in options.rename:
        if old not in known:
            raise ConfigError(f"There is no key or feature {old!r} to rename or drop. {choices(old, known)}")
    features = {route.feature.name for route in routes}
    kept: dict[str, Route] = {}
    for key, feature in routes:
        # A name that is both a feature and a source key, as "action" can be, means the feature.
        by_key = feature.name if key in features else options.rename.get(key, feature.name)
        name = options.rename.get(feature.name, by_key)
        if name is None:
            notes.append(f"{feature.name} is left out, as asked.")
            continue
        check_name(name)
        if name in kept:
            raise ConfigError(f"Two keys would both become {name!r}. Rename {key!r}.")
        kept[name] = Route(key, replace(feature, name=name))
    return tuple(kept.values())


def _dotted(key: str) -> str:
    return re.sub(r"[\\{}\x00-\x1f]", "_", key.replace("/", "."))


def _stored_dtype(dtype: str) -> str:
    return "float32" if dtype == "float16" else dtype
