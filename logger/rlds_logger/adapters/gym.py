"""Gymnasium and old Gym."""

import functools
import sys
import warnings
from typing import Any

from rlds_bridge.core.spec_inference import snapshot
from rlds_bridge.storage.files import PathLike
from rlds_logger.recorder import EpisodeLogger


class Wrapper:
    """Becomes a subclass of `gymnasium.Wrapper` or `gym.Wrapper`, whichever `env` belongs to."""

    env: Any
    logger: EpisodeLogger

    def __new__(cls, env: Any, *arguments: Any, **keywords: Any) -> Any:
        libraries = [sys.modules[name] for name in ("gymnasium", "gym") if name in sys.modules]
        base = next((library.Wrapper for library in libraries if isinstance(env, library.Env)), _Delegating)
        kind: Any = cls
        return object.__new__(kind if issubclass(kind, base) else _combined(kind, base))

    def __init__(self, env: Any, logger: EpisodeLogger) -> None:
        super().__init__(env)  # type: ignore[call-arg]
        self.logger = logger
        self._ended = False

    def reset(self, **keywords: Any) -> Any:
        self.logger.end_episode()  # before the environment can fail
        result = self.env.reset(**keywords)
        has_info = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
        self.logger.reset(result[0] if has_info else result, **self._extras({}))
        self._ended = False
        return result

    def step(self, action: Any, **keywords: Any) -> Any:
        taken = snapshot(action)  # an environment may clip its argument in place
        if self.logger.recording:
            self.logger._check_action(taken)
        result = self.env.step(action, **keywords)
        observation, reward, terminated, truncated, info = five(result)
        if self.logger.recording:
            self.logger.step(taken, observation, reward, None, terminated, truncated, **self._extras(info))
            self._ended = not self.logger.recording
        elif self._ended:
            self._ended = False
            warnings.warn("The episode has ended, so steps are not recorded until the next reset().", stacklevel=2)
        return result

    def close(self) -> None:
        try:
            self.logger.close()
        finally:
            self.env.close()

    def _extras(self, info: Any) -> dict[str, Any]:
        """Keyword arguments for the logger's `reset` or `step`."""
        return {}


class GymRecorder(Wrapper):
    """Records a Gymnasium or Gym environment, and returns whatever it returns.

    The spaces give the schema, and `options` go to `EpisodeLogger`, which is `self.logger`. An
    `is_success` or `success` in a step's info becomes the episode's `success`.
    """

    def __init__(self, env: Any, log_dir: PathLike, name: str | None = None, **options: Any) -> None:
        specs = {"observation_spec": env.observation_space, "action_spec": env.action_space}
        super().__init__(env, EpisodeLogger(log_dir, name, **{**specs, **options}))
        self._reported = False

    def reset(self, **keywords: Any) -> Any:
        self._reported = False
        return super().reset(**keywords)

    def _extras(self, info: Any) -> dict[str, Any]:
        # Only changes are passed on, so that a steady False does not overrule the operator.
        success = bool(info.get("is_success", info.get("success", self._reported)))
        changed = success != self._reported
        self._reported = success
        return {"episode_metadata": {"success": success}} if changed and self.logger._has_success else {}


def five(result: tuple[Any, ...]) -> tuple[Any, ...]:
    """A step's result in Gymnasium's form. Old Gym tells a time limit from termination in its info."""
    if len(result) == 5:
        return result
    observation, reward, done, info = result
    truncated = bool(done and info.get("TimeLimit.truncated"))
    return observation, reward, bool(done) and not truncated, truncated, info


class _Delegating:
    """For an environment that has Gym's methods without being a subclass of it."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def __getattr__(self, name: str) -> Any:
        if name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@functools.cache
def _combined(recorder: type, base: type) -> type:
    return type(recorder.__name__, (recorder, base), {"__module__": recorder.__module__})
