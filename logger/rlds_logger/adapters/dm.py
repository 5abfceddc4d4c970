"""The recorder for dm_env environments."""

from typing import Any

import dm_env

from rlds_bridge.storage.files import PathLike
from rlds_logger.adapters.time_steps import record_time_step
from rlds_logger.recorder import EpisodeLogger


class DmEnvRecorder(dm_env.Environment):  # type: ignore[misc]
    """A `dm_env.Environment` that records the one it wraps, and returns whatever that returns.

    A last step with discount 0 is stored as a termination, and any other as a truncation.

    Args:
        env: The environment. Its specs give the schema, and its other attributes are reached through the recorder.
        log_dir: The folder to record into.
        name: The dataset's name, as for `EpisodeLogger`.
        **options: Other arguments of `EpisodeLogger`.

    Attributes:
        env: The wrapped environment.
        logger: The `EpisodeLogger`, for `discard`, `undo` and the rest.
    """

    def __init__(self, env: dm_env.Environment, log_dir: PathLike, name: str | None = None, **options: Any) -> None:
        specs = {"observation_spec": env.observation_spec(), "action_spec": env.action_spec()}
        self.env = env
        self.logger = EpisodeLogger(log_dir, name, **(specs | options))

    def reset(self) -> dm_env.TimeStep:
        """Save the open episode, reset the environment and begin a new episode."""
        self.logger.end_episode()  # before the environment can fail
        time_step = self.env.reset()
        self.logger.reset(time_step.observation)
        return time_step

    def step(self, action: Any) -> dm_env.TimeStep:
        """Step the environment and record that. An action that does not fit raises `DataError` first."""
        recorded_action = self.logger.check_action(action)
        time_step = self.env.step(action)
        if time_step.first():  # dm_env restarts by itself after a last step
            self.logger.reset(time_step.observation)
        elif self.logger.recording:
            record_time_step(self.logger, recorded_action, time_step)
        return time_step

    def observation_spec(self) -> Any:
        """The environment's observation spec."""
        return self.env.observation_spec()

    def action_spec(self) -> Any:
        """The environment's action spec."""
        return self.env.action_spec()

    def reward_spec(self) -> Any:
        """The environment's reward spec."""
        return self.env.reward_spec()

    def discount_spec(self) -> Any:
        """The environment's discount spec."""
        return self.env.discount_spec()

    def close(self) -> None:
        """Save the open episode, and close the logger and the environment."""
        try:
            self.logger.close()
        finally:
            self.env.close()

    def __getattr__(self, name: str) -> Any:
        if name == "env":  # not set yet, as in a copy; looking it up would recurse
            raise AttributeError(name)
        return getattr(self.env, name)
