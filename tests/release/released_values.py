"""Results as JSON, and their comparison with what the release gave."""

import enum
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

import rlds_bridge as rb

SAVED = Path(__file__).parent / "saved"
_STRIDES = (1, 7, 31, 101, 307, 1009, 3001)  # primes, so that every row, column and channel is met
_MOST_PIXELS = 600
_GREY_LEVELS = 2  # a JPEG decoder's rounding, and then the resize's
_MEAN_GREY_LEVELS = 0.25
_ENCODED_GREY_LEVELS = 3  # on average, between two builds of a lossy encoder


def plain(value):
    """`value` in JSON's types, with the kind, type and shape of each array. Images keep a part of their pixels."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, rb.Episode):
        return plain({"steps": value.steps, "metadata": value.metadata})
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, bytes):
        return repr(value)
    if isinstance(value, torch.Tensor):
        return _array("tensor", value.numpy())
    if isinstance(value, rb.Frames):
        return _array("frames", np.asarray(value))
    if isinstance(value, np.ndarray | np.generic):
        return _array("numpy", np.asarray(value))
    return value


def _array(kind, array):
    described = {"kind": kind, "dtype": array.dtype.name, "shape": list(array.shape)}
    is_float_image = array.dtype.kind == "f" and array.ndim >= 3 and min(array.shape[-2:]) >= 16
    is_image = array.dtype == np.uint8 or (is_float_image and array.shape[-3] == 3 and array.max() <= 1)
    if is_image or array.size > 4 * _MOST_PIXELS:
        array = array.ravel()[:: next(stride for stride in _STRIDES if array.size <= stride * _MOST_PIXELS)]
    if is_image:
        return described | {"pixels": np.rint(array * (255 if is_float_image else 1)).astype(int).tolist()}
    return described | {"values": plain(array.ravel().tolist())}


def assert_same(found, saved, where="", encoded=False):
    """Compare two `plain` values. `encoded` says that their pixels have just been through a lossy encoder."""
    if isinstance(saved, dict):
        assert isinstance(found, dict), f"{where} is {found!r:.200}; it was a dict"
        assert sorted(found) == sorted(saved), f"{where} differs in the keys {sorted(found.keys() ^ saved.keys())}"
        for key in saved:
            assert_same(found[key], saved[key], f"{where}/{key}", encoded)
    elif isinstance(saved, list):
        assert isinstance(found, list), f"{where} is {found!r:.200}; it was a list"
        assert len(found) == len(saved), f"{where} has {len(found)} items; it had {len(saved)}"
        if where.endswith("/pixels"):
            _assert_same_pixels(np.abs(np.subtract(found, saved)), where, encoded)
            return
        for position, (item, saved_item) in enumerate(zip(found, saved, strict=True)):
            assert_same(item, saved_item, f"{where}[{position}]", encoded)
    elif isinstance(saved, float):
        assert isinstance(found, float | int), f"{where} is {found!r}; it was {saved}"
        assert abs(found - saved) <= 2e-6 + 1e-5 * abs(saved), f"{where} is {found}; it was {saved}"
    else:
        assert found == saved, f"{where} is {found!r}; it was {saved!r}"


def _assert_same_pixels(gaps, where, encoded):
    message = f"{where} is off by {gaps.mean():.2f} grey levels on average, and by up to {gaps.max()}"
    assert gaps.mean() <= (_ENCODED_GREY_LEVELS if encoded else _MEAN_GREY_LEVELS), message
    assert encoded or gaps.max() <= _GREY_LEVELS, message
