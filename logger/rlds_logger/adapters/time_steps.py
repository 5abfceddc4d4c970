"""What dm_env and envlogger share."""

from typing import Any

from rlds_logger.recorder import EpisodeLogger


def ending(time_step: Any) -> tuple[bool, bool]:
    """Whether it terminated, and whether it was truncated. A last step terminates if its discount is 0."""
    terminated = bool(time_step.last() and time_step.discount is not None and time_step.discount == 0)
    return terminated, bool(time_step.last()) and not terminated


class BareLogger(EpisodeLogger):
    """Writes envlogger's schema: no keys of ours, and episode metadata beside the steps."""

    _BARE = True
