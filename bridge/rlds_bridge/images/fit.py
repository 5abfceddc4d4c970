"""Where a resized image lies in a frame whose aspect ratio differs from its own."""

import functools
from typing import Literal, NamedTuple, TypeAlias, get_args

from rlds_bridge.core.errors import ConfigError, choices

Fit: TypeAlias = Literal["stretch", "pad", "crop"]


class Span(NamedTuple):
    """What becomes of one axis: it is resized, and then centred in the frame by padding or by cropping."""

    stored: int
    resized: int
    frame: int

    @property
    def shown(self) -> slice:
        """The part of the resized image that is in the frame."""
        return _middle(self.frame, self.resized)

    @property
    def covered(self) -> slice:
        """The part of the frame that the image covers."""
        return _middle(self.resized, self.frame)


def check_fit(fit: Fit) -> None:
    """Raise unless there is such a fit."""
    if not isinstance(fit, str) or fit not in get_args(Fit):
        raise ConfigError(f"There is no fit {fit!r}. {choices(str(fit), get_args(Fit))}")


@functools.lru_cache(maxsize=256)
def spans(stored: tuple[int, ...], frame: tuple[int, ...], fit: Fit) -> tuple[Span, Span]:
    """The rows and the columns of an image of size `stored` in a frame. Both sizes are (height, width)."""
    height, width = stored
    new_height, new_width = frame
    if fit == "pad":
        # In floats, as openpi and TensorFlow have it, although at a few sizes that leaves the long side a pixel short.
        ratio = max(height / new_height, width / new_width)
        new_height = max(int(height / ratio), 1)
        new_width = max(int(width / ratio), 1)
    elif fit == "crop":
        new_height = max(frame[0], height * frame[1] // width)
        new_width = max(frame[1], width * frame[0] // height)
    return Span(height, new_height, frame[0]), Span(width, new_width, frame[1])


def _middle(length: int, whole: int) -> slice:
    """At most `length` positions in the middle of `whole`. If an odd number is left over, more of them come after."""
    start = max(whole - length, 0) // 2
    return slice(start, start + min(length, whole))
