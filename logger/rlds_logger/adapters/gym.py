"""The recorder for Gymnasium and old Gym environments."""

import functools
import sys
from collections.abc import Mapping
from typing import Any

from rlds_bridge.core.text import warn
from rlds_bridge.storage.files import PathLike
from rlds_logger.recorder import EpisodeLogger


class RecordingWrapper:
    """The base of the wrappers that record a Gym environment.

    Each instance is also a `gymnasium.Wrapper` or a `gym.Wrapper`, whichever library `env` belongs to.
    """

    env: Any
    logger: EpisodeLogger

    def __new__(cls, env: Any, *arguments: Any, **keywords: Any) -> Any:
        return object.__new__(_with_base(cls, _wrapper_class_for(env)))  # type: ignore[arg-type]

    def __init__(self, env: Any, logger: EpisodeLogger) -> None:
        super().__init__(env)  # type: ignore[call-arg]
        self.logger = logger
        self._warn_on_step = False

    def reset(self, **keywords: Any) -> Any:
        """Save the open episode, reset the environment with `keywords` and begin a new episode."""
        self.logger.end_episode()  # before the environment can fail
        result = self.env.reset(**keywords)
        has_info = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
        observation = result[0] if has_info else result
        self.logger.reset(observation, **self._metadata_arguments({}))
        self._warn_on_step = False
        return result

    def step(self, action: Any, **keywords: Any) -> Any:
        """Step the environment and record that. An action that does not fit raises `DataError` first."""
        recorded_action = self.logger.check_action(action)
        result = self.env.step(action, **keywords)
        observation, reward, terminated, truncated, info = to_gymnasium_step(result)
        if self.logger.recording:
            metadata = self._metadata_arguments(info)
            self.logger.step(
                recorded_action, observation, reward, terminated=terminated, truncated=truncated, **metadata
            )
            self._warn_on_step = not self.logger.recording
        elif self._warn_on_step:
            self._warn_on_step = False
            warn("The episode has ended, so steps are not recorded until the next reset().", stacklevel=2)
        return result

    def close(self) -> None:
        """Save the open episode, and close the logger and the environment."""
        try:
            self.logger.close()
        finally:
            self.env.close()

    def _metadata_arguments(self, info: Mapping[str, Any]) -> dict[str, Any]:
        """The metadata for the logger's next `reset` or `step`, as keyword arguments."""
        return {}


class GymRecorder(RecordingWrapper):
    """A wrapper that records a Gymnasium or Gym environment, and returns whatever that returns.

    An `is_success` or `success` in a step's info becomes the episode's `success`.

    Args:
        env: The environment. Its spaces give the schema.
        log_dir: The folder to record into.
        name: The dataset's name, as for `EpisodeLogger`.
        **options: Other arguments of `EpisodeLogger`.

    Attributes:
        env: The wrapped environment.
        logger: The `EpisodeLogger`, for `discard`, `undo` and the rest.
    """

    def __init__(self, env: Any, log_dir: PathLike, name: str | None = None, **options: Any) -> None:
        specs = {"observation_spec": env.observation_space, "action_spec": env.action_space}
        super().__init__(env, EpisodeLogger(log_dir, name, **(specs | options)))
        self._last_success = False

    def reset(self, **keywords: Any) -> Any:
        """Save the open episode, reset the environment with `keywords` and begin a new episode."""
        self._last_success = False
        return super().reset(**keywords)

    def _metadata_arguments(self, info: Mapping[str, Any]) -> dict[str, Any]:
        # Only changes are passed on, so that a steady False does not overrule the operator.
        success = bool(info.get("is_success", info.get("success", self._last_success)))
        changed = success != self._last_success
        self._last_success = success
        if changed and self.logger.accepts_episode_metadata("success"):
            return {"episode_metadata": {"success": success}}
        return {}


def to_gymnasium_step(result: tuple[Any, ...]) -> tuple[Any, ...]:
    """A step's result in Gymnasium's form. Old Gym tells a time limit from termination in its info."""
    if len(result) == 5:
        return result
    observation, reward, done, info = result
    truncated = bool(done and info.get("TimeLimit.truncated"))
    terminated = bool(done) and not truncated
    return observation, reward, terminated, truncated, info


class _PlainWrapper:
    """The stand-in for `gym.Wrapper` around an environment that has Gym's methods without being a subclass of it."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def __getattr__(self, name: str) -> Any:
        if name == "env":  # not set yet, as in a copy; looking it up would recurse
            raise AttributeError(name)
        return getattr(self.env, name)

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _wrapper_class_for(env: Any) -> type:
    for name in ("gymnasium", "gym"):
        library = sys.modules.get(name)  # an environment's library is imported already
        if library and isinstance(env, library.Env):
            return library.Wrapper
    return _PlainWrapper


@functools.cache
def _with_base(recorder: type, base: type) -> type:
    """A class that is both a `recorder` and a `base`."""
    if issubclass(recorder, base):
        return recorder
    return type(recorder.__name__, (recorder, base), {"__module__": recorder.__module__})
