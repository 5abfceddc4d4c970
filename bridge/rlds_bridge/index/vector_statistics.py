"""The statistics of an action or a state, and normalisation with its inverse."""

import sys
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import ConfigError, choices
from rlds_bridge.core.text import warn

Normalization: TypeAlias = Literal["normal", "bounds", "bounds_q99", "min_max", "z_score", "quantiles"]
METHODS = ("normal", "bounds", "bounds_q99", "min_max", "z_score", "quantiles")
Values: TypeAlias = Any
"""Anything that NumPy makes an array of, or a torch tensor."""
NOT_RELATIVE = -1
_BY_DEVIATION = ("normal", "z_score")
_OPENVLA_METHODS = ("bounds_q99", "min_max")
_OPENPI_METHODS = ("z_score", "quantiles")
_OCTO_EPSILON = 1e-8
_OPENPI_EPSILON = 1e-6


@dataclass(frozen=True, eq=False)
class VectorStatistics:
    """Statistics of the action or of the state, with one value for each dimension, and how the loader used them."""

    mean: NDArray[np.float64]
    std: NDArray[np.float64]
    min: NDArray[np.float64] | None = None
    max: NDArray[np.float64] | None = None
    p01: NDArray[np.float64] | None = None
    """The 1st percentile."""
    p99: NDArray[np.float64] | None = None
    """The 99th percentile."""
    mask: NDArray[np.bool_] | None = None
    """False for the dimensions that normalisation leaves alone."""
    method: Normalization | Literal["none"] | None = None
    """What the samples were normalised with. None if that is not recorded, as in other programs' files."""
    relative_to: NDArray[np.int64] | None = None
    """With relative actions, the dimension of the state that was subtracted from each dimension, or -1."""
    adapted_to_pi: bool | None = None
    """True if the values are ALOHA's in pi0's angles, and so not the robot's own."""

    def normalize(self, values: Values, method: Normalization | None = None, *, state: Values = None) -> Values:
        """Normalise values as the loader does. Dimensions past the dataset's own, which are padding, are cut off.

        The result is float32. A torch tensor gives a tensor on its device, with its gradient.

        Args:
            values: Of any shape, with the dimensions last.
            method: By default the recorded one. "normal" gives mean 0 and deviation 1, and only shifts a constant.
                "bounds" maps p01..p99 to -1..1 and clips, so that a constant becomes -1 and anything above it 1, as
                in Octo. "bounds_q99" and "min_max" are OpenVLA's bounds, in which a constant becomes 0, even if it is
                masked. "z_score" and "quantiles" are openpi's, which clip nothing.
            state: For relative actions, the state that each chunk starts from, not normalised.
        """
        raw = self._as_float32(values)
        if self._is_relative(state):
            raw = raw - self._reference(state, raw)
        return scaled(self, raw, self._chosen(method))

    def unnormalize(self, values: Values, method: Normalization | None = None, *, state: Values = None) -> Values:
        """The inverse of `normalize`, except for what that clipped. It turns a policy's output into commands."""
        raw = _unscaled(self, self._as_float32(values), self._chosen(method))
        return raw + self._reference(state, raw) if self._is_relative(state) else raw

    def _is_relative(self, state: Values) -> bool:
        if state is not None and self.method is None and self.relative_to is None:
            raise ConfigError(
                "These statistics do not record whether actions are relative to the state. Leave state= out, or take "
                "the statistics from a dataset that has them as Source(statistics=), with relative_actions=."
            )
        return self.relative_to is not None

    def _chosen(self, method: str | None) -> str:
        if self.adapted_to_pi:
            raise ConfigError(
                "These statistics are in pi0's angles (adapt_to_pi), which are not the robot's. Let openpi's policy "
                "convert them, or train with adapt_to_pi=False. If you convert them yourself, use "
                "dataclasses.replace(statistics, adapted_to_pi=None)."
            )
        if method is not None and method not in METHODS:
            raise ConfigError(f"There is no normalization {method!r}. {choices(method, METHODS)}")
        if method is None and self.method is None:
            doubt = (
                "These statistics do not record their method, so 'normal' is assumed. Pass the one used in training."
            )
        elif method is None and self.method == "none":
            doubt = "The samples were not normalised, so the values are not scaled. To scale them, pass a method."
        elif method is not None and self.method not in (None, "none", method):
            doubt = f"The samples were normalised with {self.method!r}, not {method!r}. Leave the method out."
        else:
            doubt = None
        if doubt:
            warn(doubt, stacklevel=3)
        return method or self.method or "normal"

    def _as_float32(self, values: Values) -> Values:
        array = np.asarray(values, np.float32) if _library(values) is np else values.float()
        width = self.mean.shape[-1]
        if not array.ndim or array.shape[-1] < width:
            raise ConfigError(f"Expected {width} dimensions; found shape {tuple(array.shape)}.")
        if self.relative_to is not None and self.mean.ndim > 1 and array.shape[-2:-1] != self.mean.shape[:1]:
            raise ConfigError(
                f"These statistics are for whole chunks of {len(self.mean)} actions; found shape {tuple(array.shape)}."
            )
        return array[..., :width]

    def _reference(self, state: Values, actions: Values) -> Values:
        """What is subtracted from these actions to make them relative."""
        assert self.relative_to is not None
        if state is None:
            raise ConfigError("These actions are relative to the robot's state. Pass that, not normalised, as state=.")
        state = _like(actions, state)
        found = tuple(state.shape)
        if state.ndim and state.ndim == actions.ndim - 1:
            state = state[..., None, :]  # one for each chunk
        sizes = zip(state.shape[:-1], actions.shape[:-1], strict=False)
        is_one_per_chunk = state.ndim == 1 or (state.ndim == actions.ndim and state.shape[-2] == 1)
        fits = is_one_per_chunk and all(own in (1, wanted) for own, wanted in sizes)
        if not fits or state.shape[-1] <= self.relative_to.max():
            raise ConfigError(
                f"Expected one state of at least {self.relative_to.max() + 1} dimensions for each chunk of actions of "
                f"shape {tuple(actions.shape)}; found shape {found}."
            )
        return _where(self.relative_to != NOT_RELATIVE, state[..., self.relative_to.tolist()], 0)


def scaled(statistics: VectorStatistics, raw: Values, method: str) -> Values:
    """Float32 values of the right width, normalised. Relative actions are differences already."""
    if method == "none":
        return raw
    origin, scale = (_like(raw, constant) for constant in _origin_and_scale(statistics, method))
    result = (raw - origin) / scale
    if method not in _BY_DEVIATION:
        result = result - 1 if method in _OPENPI_METHODS else (result - 1).clip(-1, 1)
    if statistics.mask is not None:
        result = _where(statistics.mask, result, raw)
    return _where(statistics.min != statistics.max, result, 0) if method in _OPENVLA_METHODS else result


def _unscaled(statistics: VectorStatistics, values: Values, method: str) -> Values:
    if method == "none":
        return values
    origin, scale = (_like(values, constant) for constant in _origin_and_scale(statistics, method))
    result = (values if method in _BY_DEVIATION else values + 1) * scale + origin
    if statistics.mask is not None:
        result = _where(statistics.mask, result, values)
    return _where(statistics.min != statistics.max, result, origin) if method in _OPENVLA_METHODS else result


def flat_dimensions(statistics: VectorStatistics, method: str) -> NDArray[np.bool_]:
    """The dimensions with no spread for `method` to scale by, beyond float32's rounding."""
    if method in _BY_DEVIATION:
        return statistics.std <= np.maximum(1e-7 * np.abs(statistics.mean), _OCTO_EPSILON)
    low, high = _bounds(statistics, method)
    return low == high


def _origin_and_scale(statistics: VectorStatistics, method: str) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    epsilon = _OPENPI_EPSILON if method in _OPENPI_METHODS else _OCTO_EPSILON
    if method == "normal":
        return statistics.mean, np.where(flat_dimensions(statistics, method), 1, statistics.std + epsilon)
    if method == "z_score":
        return statistics.mean, statistics.std + epsilon
    low, high = _bounds(statistics, method)
    return low, (high - low + epsilon) / 2


def _bounds(statistics: VectorStatistics, method: str) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The values that a method maps to -1 and 1."""
    needed = {"bounds_q99": ("p01", "p99", "min", "max"), "min_max": ("min", "max")}.get(method, ("p01", "p99"))
    if any(getattr(statistics, name) is None for name in needed):
        raise ConfigError(
            f"{method!r} needs {' and '.join(needed)}, which these statistics lack. Let them be computed."
        )
    return getattr(statistics, needed[0]), getattr(statistics, needed[1])


def _library(values: Values) -> ModuleType:
    """torch for a tensor, and otherwise NumPy. Whoever has a tensor has imported torch."""
    torch = sys.modules.get("torch")
    return torch if torch and isinstance(values, torch.Tensor) else np


def _like(model: Values, values: Values) -> Values:
    """The values as float32, in the library and on the device of `model`."""
    if _library(values) is np:
        array = np.array(values, np.float32)
        return array if _library(model) is np else model.new_tensor(array)
    return values.detach().float().cpu().numpy() if _library(model) is np else values.to(model)


def _where(condition: Values, values: Values, otherwise: Values) -> Values:
    return _library(values).where(_like(values, condition) != 0, values, _like(values, otherwise))
