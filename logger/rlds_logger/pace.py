"""Watching a loop's timestamps, to say at once what `verify` would say later."""

import numpy as np

from rlds_bridge.core.timing import clock_fault, rate_fault


class PaceWatch:
    """Tells of each kind of fault once."""

    def __init__(self, rate: float | None) -> None:
        self._rate = rate
        self._first = 0.0
        self._has_told_of_clock = False
        self._has_told_of_rate = False

    def observe(self, timestamp: object, steps: int) -> str | None:
        """A warning, if one is due, for an accepted observation that follows so many steps of its episode."""
        if np.size(timestamp) != 1:  # type: ignore[arg-type]
            return None
        seconds = float(np.reshape(timestamp, ()))  # type: ignore[call-overload]
        if not steps:
            self._first = seconds
        if fault := clock_fault(seconds):
            is_new = not self._has_told_of_clock
            self._has_told_of_clock = True
            return f"It is stored as given, but {fault}. Pass seconds as timestamp=." if is_new else None
        if not self._has_told_of_rate and (fault := rate_fault(steps, seconds - self._first, self._rate)):
            self._has_told_of_rate = True
            return f"So far {fault}. A policy would replay it at the wrong speed. Fix the loop, or rate=."
        return None
