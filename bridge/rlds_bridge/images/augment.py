"""The eight augmentations: their ranges, and how a random draw becomes the kernel's parameters.

The defaults are Octo's pretraining settings.
"""

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.images import kernel

_Draws = NDArray[np.float64]


class Augmentation(abc.ABC):
    """A built-in step of `Camera.augment`, which the fused kernel runs. A camera's window and goal share one draw."""

    _code: ClassVar[int]

    @abc.abstractmethod
    def _parameters(self, draws: _Draws) -> Sequence[ArrayLike]:
        """The kernel's parameters, from four rows of independent draws in [0, 1)."""


def codes(augmentations: Sequence[Augmentation]) -> NDArray[np.int64]:
    """The kernel's code for each step."""
    return np.array([augmentation._code for augmentation in augmentations], np.int64)


def parameters(augmentations: Sequence[Augmentation], draws: _Draws) -> NDArray[np.float32]:
    """The kernel's parameters, of shape (samples, steps, 4), from draws of shape (steps, 4, samples)."""
    table = np.zeros((draws.shape[2], len(augmentations), 4), np.float32)
    for step, augmentation in enumerate(augmentations):
        for at, values in enumerate(augmentation._parameters(draws[step])):
            table[:, step, at] = values
    return table


def _between(low: float, high: float, draws: _Draws) -> _Draws:
    return low + (high - low) * draws


@dataclass(frozen=True)
class RandomResizedCrop(Augmentation):
    """An augmentation that crops a random box and stretches it back to the image's size."""

    scale: tuple[float, float] = (0.8, 1.0)
    """The least and the greatest share of the image's area that the box has."""
    ratio: tuple[float, float] = (0.9, 1.1)
    """The least and the greatest aspect ratio of the box, as a multiple of the image's own."""
    _code = kernel.CROP

    def __post_init__(self) -> None:
        for bounds in (self.scale, self.ratio):
            if np.shape(bounds) != (2,) or not 0 < bounds[0] <= bounds[1]:
                raise ConfigError(f"{self}: expected (low, high) with 0 < low <= high, found {bounds!r}.")

    def _parameters(self, draws: _Draws) -> Sequence[ArrayLike]:
        area = _between(self.scale[0], self.scale[1], draws[0])
        ratio = np.exp(_between(np.log(self.ratio[0]), np.log(self.ratio[1]), draws[1]))
        height = np.minimum(np.sqrt(area / ratio), 1)
        width = np.minimum(np.sqrt(area * ratio), 1)
        top = (1 - height) * draws[2]
        left = (1 - width) * draws[3]
        return top, left, top + height, left + width


@dataclass(frozen=True)
class RandomBrightness(Augmentation):
    """An augmentation that adds one random amount to every pixel."""

    max_delta: float = 0.1
    """The most that is added or taken away, as a share of the full range."""
    _code = kernel.BRIGHTNESS

    def __post_init__(self) -> None:
        if not self.max_delta >= 0:
            raise ConfigError(f"{self}: max_delta cannot be negative.")

    def _parameters(self, draws: _Draws) -> Sequence[ArrayLike]:
        return [_between(-self.max_delta, self.max_delta, draws[0])]


@dataclass(frozen=True)
class RandomHue(Augmentation):
    """An augmentation that turns the hue by a random angle."""

    max_delta: float = 0.05
    """The greatest turn either way, as a share of the colour circle. At most 0.5."""
    _code = kernel.HUE

    def __post_init__(self) -> None:
        if not 0 <= self.max_delta <= 0.5:
            raise ConfigError(f"{self}: max_delta must lie between 0 and 0.5.")

    def _parameters(self, draws: _Draws) -> Sequence[ArrayLike]:
        return [_between(-self.max_delta, self.max_delta, draws[0])]


@dataclass(frozen=True)
class _RandomFactor(Augmentation):
    """An augmentation whose one parameter is a factor, drawn uniformly."""

    lower: float = 0.9
    """The least factor."""
    upper: float = 1.1
    """The greatest factor."""

    def __post_init__(self) -> None:
        if not 0 <= self.lower <= self.upper:
            raise ConfigError(f"{self}: expected 0 <= lower <= upper.")

    def _parameters(self, draws: _Draws) -> Sequence[ArrayLike]:
        return [_between(self.lower, self.upper, draws[0])]


@dataclass(frozen=True)
class RandomContrast(_RandomFactor):
    """An augmentation that scales each channel about its mean, by a random factor between `lower` and `upper`."""

    _code = kernel.CONTRAST


@dataclass(frozen=True)
class RandomSaturation(_RandomFactor):
    """An augmentation that scales the saturation by a random factor between `lower` and `upper`."""

    _code = kernel.SATURATION


@dataclass(frozen=True)
class RandomFlipLeftRight(Augmentation):
    """An augmentation that mirrors half of all samples left to right. Actions are left as they are."""

    _code = kernel.ORIENT

    def _parameters(self, draws: _Draws) -> Sequence[ArrayLike]:
        return [False, draws[0] < 0.5]


@dataclass(frozen=True)
class RandomFlipUpDown(Augmentation):
    """An augmentation that mirrors half of all samples top to bottom. Actions are left as they are."""

    _code = kernel.ORIENT

    def _parameters(self, draws: _Draws) -> Sequence[ArrayLike]:
        return [draws[0] < 0.5]


@dataclass(frozen=True)
class RandomRot90(Augmentation):
    """An augmentation that turns a square image anticlockwise by 0 to 3 quarters. Actions are left as they are."""

    _code = kernel.ORIENT

    def _parameters(self, draws: _Draws) -> Sequence[ArrayLike]:
        quarters = (4 * draws[0]).astype(int)
        reverse_rows = quarters >= 2
        reverse_columns = (quarters == 1) | (quarters == 2)
        transpose = quarters % 2
        return reverse_rows, reverse_columns, transpose
