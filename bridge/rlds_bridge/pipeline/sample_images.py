"""Which stored images each sample shows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.pipeline.config import ImageDropout
from rlds_bridge.pipeline.drawn import Drawn
from rlds_bridge.pipeline.image_requests import BLANK, ImageRequest, PixelFormat, blank_refs
from rlds_bridge.pipeline.order import IntArray
from rlds_bridge.pipeline.sources import IndexedSource
from rlds_bridge.pipeline.views import StoredView, View


class _StoredCamera(NamedTuple):
    """A key of one dataset, with the rows and episodes that it serves."""

    source: IndexedSource
    key: str
    rows: IntArray
    episodes: IntArray


class ImageChooser:
    """Makes the image requests of samples. `window` counts their observations, and `own_slot` is their own step's."""

    def __init__(self, views: Sequence[View], window: int, own_slot: int, dropout: ImageDropout | None) -> None:
        self._views = views
        self._window = window
        self._own_slot = own_slot
        self._dropout = dropout

    def requests(self, drawn: Drawn, steps: IntArray, shows_goal: NDArray[np.bool_]) -> list[ImageRequest]:
        """A request for each view. `steps` has a row for each sample: its window, and then any goal."""
        requests = [_request(drawn, view, steps) for view in self._views]
        for request in requests:
            request.refs["file"][~shows_goal, self._window :] = BLANK
        self._drop_cameras(drawn, [request for request in requests if request.output.format is PixelFormat.RGB])
        return requests

    def _drop_cameras(self, drawn: Drawn, requests: list[ImageRequest]) -> None:
        if self._dropout is None or not requests:
            return
        cameras = np.arange(len(requests))[:, None]
        is_present = np.array([request.refs["file"][:, self._own_slot] != BLANK for request in requests])
        # The spared camera is `keep` if this dataset has it, and otherwise any that it has.
        is_preferred = np.array([[view.name == self._dropout.keep] for view in self._views[: len(requests)]])
        priority = 1 + is_preferred + drawn.uniform("spare", cameras)
        spared = np.argmax(priority * is_present, axis=0)
        is_dropped = (drawn.uniform("dropout", cameras) < self._dropout.probability) & (cameras != spared)
        for request, rows in zip(requests, is_dropped, strict=True):
            request.refs["file"][rows] = BLANK


def _request(drawn: Drawn, view: View, steps: IntArray) -> ImageRequest:
    """One view's images at these steps. They are blank where a dataset lacks the view."""
    refs = blank_refs(steps.shape)
    extents = np.zeros((len(drawn), 2), np.int64)
    for source, key, rows, episodes in _cameras(drawn, view):
        refs[rows] = source.images.refs(key, episodes, steps[rows])
        extents[rows] = source.images.extents(key, episodes)
    return ImageRequest(view.output, refs, extents, view.augmentations.parameters(view.output.key, drawn.numbers))


def _cameras(drawn: Drawn, view: View) -> Iterator[_StoredCamera]:
    """The stored cameras that give a view. Later ones win."""
    if view.choice is None:
        yield from _stored_cameras(drawn, view.candidates[0])
        return
    has_image = np.zeros((len(view.deciding), len(drawn)), bool)
    for number, candidate in enumerate(view.deciding):
        for source, key, rows, episodes in _stored_cameras(drawn, candidate):
            has_image[number, rows] = source.images.refs(key, episodes, drawn.step[rows, None])["file"][:, 0] != BLANK
    chosen = view.choice.choose(drawn.numbers, has_image)
    for number, candidate in enumerate(view.candidates):
        for source, key, rows, episodes in _stored_cameras(drawn, candidate):
            is_chosen = chosen[rows] == number
            yield _StoredCamera(source, key, rows[is_chosen], episodes[is_chosen])


def _stored_cameras(drawn: Drawn, view: StoredView) -> Iterator[_StoredCamera]:
    """Each dataset's own camera for a view, and then the one that is swapped in for it."""
    for dataset, source, rows, episodes in drawn.groups:
        if (key := view.keys[dataset]) is not None:
            yield _StoredCamera(source, key, rows, episodes)
        if (key := view.swapped_keys[dataset]) is not None:
            is_swapped = drawn.uniform("swap")[rows] < 0.5
            yield _StoredCamera(source, key, rows[is_swapped], episodes[is_swapped])
