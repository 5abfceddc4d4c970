"""The episodes that the peers and the tests both read. They are the same on every machine and version of NumPy."""

import hashlib
import io
import math
import random
from collections.abc import Mapping

import numpy as np
from PIL import Image

from .port_layouts import ALL_LAYOUTS

FAILED_EPISODE = 2
UNLABELLED_EPISODE = 0

# By episode. A pulse counts beyond 0.1: here there is none, then one that opens first, then one that closes first.
PULSES = ([1], [0, 0.1, -0.1], [0.09, -0.11, 0, 1, 0.05], [0, 0.11, -0.1, -1, 0.1, 1.2, 0, -1.2, 0])
# By episode. A gripper rests below 0.05 and above 0.95: here it never does, then it does at the end, then before it.
GRIPPER = ([1], [0.5, 0.3, 0.6], [1, 0.95, 0.04, 0.05, 0.96], [0, 0.96, 0.7, -1, 0.04, 0.06, 1.2, 0.3, 0.6])
# Pointing straight up and straight down, where roll and yaw turn about one axis, and no turn at all.
EDGE_QUATERNIONS = ([1, 2, -1, 2], [2, -1, 2, 1], [0, 0, 0, 1])
# The 1st and 99th percentiles of the real DROID. OpenVLA finds idle steps only in data that has these.
DROID_LOW = (-0.7776298, -0.5803514, -0.5795091, -0.6464048, -0.7041108, -0.8895104)
DROID_HIGH = (0.7597932, 0.5726242, 0.7351001, 0.6705610, 0.6464948, 0.8897542)


def map_leaves(function, tree, path=""):
    """The nested dict of `function(leaf, path)`."""
    if isinstance(tree, Mapping):
        return {key: map_leaves(function, child, f"{path}/{key}") for key, child in tree.items()}
    return function(tree, path.removeprefix("/"))


def flatten(tree):
    """The leaves of a nested dict, by path."""
    leaves = {}
    map_leaves(lambda leaf, path: leaves.setdefault(path, leaf), tree)
    return leaves


def episodes(name):
    """The dataset's episodes, shortest first, each as its steps and its metadata."""
    return [_episode(name, number) for number in range(len(ALL_LAYOUTS[name].lengths))]


def digest(name):
    """A hash of the dataset's episodes. It is saved with each answer, to tell when that is out of date."""
    values = [map_leaves(lambda leaf, _: np.asarray(leaf).tolist(), part) for pair in episodes(name) for part in pair]
    return hashlib.sha256(repr(values).encode()).hexdigest()[:8]


def marks(pictures):
    """Which stored picture each of these is: camera, episode and step in one number, or 0 for a blank."""
    return [_mark(picture) for picture in pictures]


def _mark(picture):
    if isinstance(picture, bytes):
        if not picture:
            return 0
        picture = np.asarray(Image.open(io.BytesIO(picture)))
        if picture.shape[2:] == (4,):
            picture = picture.view("<f4")  # how TFDS keeps a float in a PNG
    pixels = np.asarray(picture).astype(int)
    if pixels.shape[2:] == (3,):
        pixels = pixels @ [1000, 100, 1]
    (mark,) = np.unique(pixels)
    return int(mark)


def _episode(name, number):
    layout = ALL_LAYOUTS[name]
    paths = list(flatten(layout.steps))

    def column(key, path):
        # The offset keeps a camera's number above any step's, so that swapping red and blue always shows.
        key_number = 40 + paths.index(path)
        generator = random.Random(f"{name} {number} {path}")
        return _column(key, key_number, number, layout.lengths[number], generator)

    def outcome(key, _):
        succeeded = number != FAILED_EPISODE
        if key.dtype == "bool":
            return succeeded
        if key.holds == "folder":
            return f"takes/{number}".encode()
        return b"lab/success/take.h5" if succeeded else b"lab/failure/take.h5"

    return map_leaves(column, layout.steps), map_leaves(outcome, layout.metadata)


def _column(key, key_number, episode, length, generator):
    """The values of one key at every step of an episode."""
    shape = (length, *key.shape)
    texts = [f"{key_number}.{episode}.{step}".encode() for step in range(length)]
    if key.holds == "text":
        return np.array(texts, object)
    if key.holds == "text or none":
        return np.array([b""] * length if episode == UNLABELLED_EPISODE else texts, object)
    if key.holds == "text codes":
        values = [list(text.ljust(key.shape[0], b"\0")) for text in texts]
    elif key.holds == "colour":
        values = [np.full(key.shape, (key_number, episode, step)) for step in range(length)]
    elif key.holds == "depth":
        values = [np.full(key.shape, 1000 * key_number + 100 * episode + step) for step in range(length)]
    else:
        values = np.reshape([round(2.6 * generator.random() - 1.3, 2) for _ in range(math.prod(shape))], shape)
        _add_edge_cases(values.reshape(length, -1), key.holds, episode)
        # TFDS stores a double as a float.
        values = values.astype(np.float32) if key.dtype.startswith("float") else values > 0
    return np.asarray(values, key.dtype)


def _add_edge_cases(rows, holds, episode):
    if holds == "pulses":
        rows[:, -1] = PULSES[episode]
    if holds in ("gripper", "quaternion"):
        rows[:, -1] = GRIPPER[episode]
    if holds == "quaternion":
        if episode == 1:
            rows[:, 3:7] = EDGE_QUATERNIONS
        for row in rows:
            row[3:7] /= math.sqrt(math.fsum(row[3:7] ** 2))
    if holds == "droid velocity":
        rows *= 0.4
        if episode == 1:
            rows[0] = 0
            rows[1] = 1e-6
            rows[2] = (0, 0, 0, 0, 0, -1e-4)
        if episode == 3:
            rows[:2] = DROID_LOW
            rows[2:4] = DROID_HIGH
            rows[6] = 0
    if holds == "droid pauses":
        rows *= 0.4
        if episode == 1:
            rows[2:14] = 0
            rows[11, 1] = 7e-6  # motion in this dimension, whose range is the narrowest
            rows[16:] = 0
            rows[17, 5] = 7e-6  # and none in this one
        if episode == 3:
            rows[:2] = DROID_LOW
            rows[2:4] = DROID_HIGH
