"""dm_env."""

from typing import Any

import dm_env

from rlds_bridge.core.spec_inference import snapshot
from rlds_bridge.storage.files import PathLike
from rlds_logger.adapters.time_steps import ending
from rlds_logger.recorder import EpisodeLogger


class DmEnvRecorder(dm_env.Environment):  # type: ignore[misc]
    """Records a `dm_env.Environment`. Its specs give the schema; `options` go to `self.logger`."""

    def __init__(self, env: Any, log_dir: PathLike, name: str | None = None, **options: Any) -> None:
        specs = {"observation_spec": env.observation_spec(), "action_spec": env.action_spec()}
        self.env = env
        self.logger = EpisodeLogger(log_dir, name, **{**specs, **options})

    def reset(self) -> Any:
        self.logger.end_episode()
        time_step = self.env.reset()
        self.logger.reset(time_step.observation)
        return time_step

    def step(self, action: Any) -> Any:
        taken = snapshot(action)
        if self.logger.recording:
            self.logger._check_action(taken)
        time_step = self.env.step(action)
        if time_step.first():  # dm_env restarts by itself after a last step
            self.logger.reset(time_step.observation)
        elif self.logger.recording:
            self.logger.step(taken, time_step.observation, time_step.reward, time_step.discount, *ending(time_step))
        return time_step

    def observation_spec(self) -> Any:
        return self.env.observation_spec()

    def action_spec(self) -> Any:
        return self.env.action_spec()

    def reward_spec(self) -> Any:
        return self.env.reward_spec()

    def discount_spec(self) -> Any:
        return self.env.discount_spec()

    def close(self) -> None:
        try:
            self.logger.close()
        finally:
            self.env.close()

    def __getattr__(self, name: str) -> Any:
        if name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)
