"""The transforms stage: the user's own functions, each with random numbers that depend only on the sample."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.tree import Tree
from rlds_bridge.images import augment, kernel
from rlds_bridge.images.augment import Augmentation
from rlds_bridge.pipeline import stateless_random
from rlds_bridge.pipeline.image_requests import BLANK, ImageRequest
from rlds_bridge.pipeline.order import IntArray
from rlds_bridge.pipeline.user_functions import ImageFunction, Transform

NumberedTransform = Callable[[Tree, int], Tree]
"""A function of a sample and its number in the stream, which counts on through the epochs."""


@dataclass(frozen=True)
class SeededTransforms:
    """`Pipeline.transforms` as one `NumberedTransform`."""

    functions: Sequence[Transform]
    seed: int

    def __call__(self, sample: Tree, number: int) -> Tree:
        for position, function in enumerate(self.functions):
            sample = function(sample, _generator(self.seed, "sample transform", position, number))
            if not isinstance(sample, Mapping):
                raise ConfigError(
                    f"The transform {_name(function)} must return the sample, a dict; found {sample!r:.80}."
                )
        return sample


@dataclass(frozen=True)
class CameraAugmentations:
    """A camera's `augment`. The steps before the user's first are left to the decode stage, and the rest done here."""

    steps: Sequence[Augmentation | ImageFunction]
    seed: int

    @functools.cached_property
    def built_in(self) -> list[Augmentation]:
        return [step for step in self.steps if isinstance(step, Augmentation)]

    @functools.cached_property
    def while_decoding(self) -> list[Augmentation]:
        leading = list(itertools.takewhile(lambda step: isinstance(step, Augmentation), self.steps))
        return self.built_in[: len(leading)]

    @property
    def has_user_step(self) -> bool:
        """Whether any step is left after decoding."""
        return len(self.while_decoding) < len(self.steps)

    def parameters(self, key: str, numbers: IntArray) -> NDArray[np.float32]:
        """The parameters of the built-in steps for these samples."""
        draw_numbers = np.arange(4 * len(self.built_in)).reshape(-1, 4, 1)
        return augment.parameters(self.built_in, stateless_random.uniform(self.seed, key, draw_numbers, numbers))

    def finish(self, request: ImageRequest, arrays: Sequence[NDArray[Any]], numbers: IntArray) -> None:
        """Apply the remaining steps to a decoded batch, and then any `normalize`, in place. Padding stays black."""
        if not self.has_user_step:
            return
        normalize = request.output.normalize
        decoded = list(map(request.output.waiting_pixels, arrays)) if normalize else arrays
        for row, number in enumerate(numbers.tolist()):
            is_blank = request.refs["file"][row] == BLANK
            images = np.concatenate([array[row] for array in decoded])
            if not is_blank.all():
                images = self._augmented(images, request, row, number)
                images[is_blank] = 0
            for image, out in zip(images, (out for array in arrays for out in array[row]), strict=True):
                if normalize:
                    normalize.write(image, out)
                else:
                    out[...] = image

    def _augmented(self, images: NDArray[np.uint8], request: ImageRequest, row: int, number: int) -> NDArray[np.uint8]:
        first = len(self.while_decoding)
        remaining_parameters = iter(request.parameters[row, first:, None])
        for position, step in enumerate(self.steps[first:], first):
            if isinstance(step, Augmentation):
                parameters = next(remaining_parameters)
                for image in images.reshape(*images.shape[:2], -1):
                    kernel.augment(image, image, augment.codes([step]), parameters)
                continue
            result = np.asarray(step(images, _generator(self.seed, f"augment {request.output.key}", position, number)))
            if (result.dtype, result.shape) != (images.dtype, images.shape):
                raise ConfigError(
                    f"The augmentation {_name(step)} of {request.output.key} must return uint8 images of shape "
                    f"{images.shape}; found {result.dtype} {result.shape}. To change those, use Pipeline(transforms=)."
                )
            images = np.array(result, order="C")
        return images


def _generator(seed: int, purpose: str, position: int, number: int) -> np.random.Generator:
    return np.random.default_rng(stateless_random.key(seed, purpose, position, number))


def _name(function: object) -> str:
    return getattr(function, "__qualname__", type(function).__qualname__)
