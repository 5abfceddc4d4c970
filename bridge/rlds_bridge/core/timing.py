"""What is wrong with an episode's capture times. The recorder and `verify` say the same."""

_LATEST_SECONDS = 9e9  # the year 2255, near the end of int64 nanoseconds
_TOLERANCE = 1.25
_LEAST_SECONDS = 2
_LEAST_STEPS = 10
_SIMULATED = 5  # a loop that is this many times too fast is a simulator's, which does not run in real time


def clock_fault(timestamp: float) -> str | None:
    """Why a time cannot be in seconds, if it cannot."""
    if abs(timestamp) < _LATEST_SECONDS:
        return None
    units = [
        unit for unit, scale in (("milli", 1e3), ("micro", 1e6), ("nano", 1e9)) if timestamp / scale < _LATEST_SECONDS
    ]
    guess = f", and may be {units[0]}seconds" if units else ""
    return f"the timestamp {timestamp:.0f} cannot be Unix seconds{guess}"


def rate_fault(steps: int, seconds: float, rate: float | None) -> str | None:
    """How so many steps in so many seconds miss the stated rate, if they are enough to tell."""
    if not rate or steps < _LEAST_STEPS or not seconds >= _LEAST_SECONDS:
        return None
    real = steps / seconds
    if real * _TOLERANCE < rate or rate * _TOLERANCE < real < rate * _SIMULATED:
        return f"the loop ran at {real:.3g} Hz by its timestamps, where the stated rate is {rate:g} Hz"
    return None
