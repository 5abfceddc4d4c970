"""`Camera(choose_from=)`: which of several views each sample shows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.pipeline import stateless_random
from rlds_bridge.pipeline.order import IntArray


@dataclass(frozen=True)
class ViewChoice:
    """A ranking of some views for each sample. The cameras that choose from them take one place each."""

    views: Sequence[str]
    place: int
    """This camera's place in the ranking, from 0."""
    seed: int | None
    """None ranks the views in their given order."""

    def choose(self, numbers: IntArray, has_image: NDArray[np.bool_]) -> IntArray:
        """For each of these samples, a position in `views`, or -1 if it has too few.

        `has_image` is of shape (views, samples).
        """
        if self.place >= len(self.views):
            return np.full(len(numbers), -1)
        order = np.linspace(0, 1, len(self.views))[:, None]
        if self.seed is not None:
            names = sorted(self.views)  # so that the order of the list changes no sample
            draw_numbers = [[names.index(view)] for view in self.views]
            order = stateless_random.uniform(self.seed, f"choose from {' '.join(names)}", draw_numbers, numbers)
        ranking = np.argsort(np.where(has_image, order, np.inf), axis=0)
        return np.where(self.place < has_image.sum(axis=0), ranking[self.place], -1)
