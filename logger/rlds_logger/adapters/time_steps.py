"""Recording a `dm_env.TimeStep`, which the dm_env and envlogger adapters share."""

from typing import Any

import dm_env

from rlds_logger.recorder import EpisodeLogger


def record_time_step(logger: EpisodeLogger, action: Any, time_step: dm_env.TimeStep, **options: Any) -> None:
    """Record `action` and the time step that followed. A last step is a termination if its discount is 0."""
    is_last = bool(time_step.last())
    terminated = is_last and bool(time_step.discount == 0)
    logger.step(
        action,
        time_step.observation,
        reward=time_step.reward,
        discount=time_step.discount,
        terminated=terminated,
        truncated=is_last and not terminated,
        **options,
    )
