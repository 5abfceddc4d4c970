"""Noticing a training loop that goes over the same samples again because nobody moved the epoch on."""

from collections.abc import Hashable

from rlds_bridge.core.text import warn
from rlds_bridge.pipeline.position import Position


class ReplayWatch:
    """Remembers a shuffled dataset's latest loop, and warns once if the next is the same."""

    def __init__(self) -> None:
        self._latest: tuple[Position, Hashable] | None = None
        self._has_warned = False

    def forget(self) -> None:
        """Note that the user has chosen the position, be it the same again."""
        self._latest = None

    def loop_ran(self, start: Position, owner: Hashable) -> None:
        """Note a loop that is more than a look at the data. `owner` tells one loader from another."""
        self._latest = (start, owner)

    def loop_began(self, start: Position, owner: Hashable) -> None:
        """Note a loop that is more than a peek."""
        if self._latest == (start, owner) and not self._has_warned:
            self._has_warned = True
            warn(
                "This loop replays the last one: the same samples, in the same order and with the same augmentations. "
                "Call dataset.set_epoch(epoch) before each epoch. Under Lightning, use rlds_bridge.EpochLoader in "
                "place of the DataLoader.",
                stacklevel=2,
            )
