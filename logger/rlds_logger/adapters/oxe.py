"""oxe_envlogger's classes, with its arguments, its schema and its lossless images.

`max_episodes_per_file` and `optimal_shard_size` are upper limits, which one episode a file always meets.
"""

import dataclasses
import importlib
import importlib.util
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.schema import ImageSpec
from rlds_bridge.core.spec_inference import as_array, snapshot
from rlds_bridge.storage.files import PathLike
from rlds_logger.adapters.gym import Wrapper, five
from rlds_logger.adapters.time_steps import BareLogger
from rlds_logger.recorder import Metadata
from rlds_logger.specs import to_spec


class _Logger(BareLogger):
    _TAKES_OVER = True  # scripts written for oxe_envlogger reuse one folder under new names


class RLDSStepType:
    RESTART = 0
    TRANSITION = 1
    TRUNCATION = 2
    TERMINATION = 3


class RLDSLogger:
    """Call it once per observation, with the action that led to it. A restart's action is ignored."""

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        dataset_name: str,
        directory: PathLike,
        max_episodes_per_file: int = 1,
        max_steps_per_episode: int | None = None,
        step_metadata_info: Metadata = None,
        doc_field: Mapping[str, str] | None = None,
        version: str = "0.1.0",
    ) -> None:
        specs = _specs(observation_space, action_space, doc_field)
        self.logger = _Logger(directory, dataset_name, **specs, step_metadata_spec=step_metadata_info, version=version)
        self.dataset_name = dataset_name
        self.directory = directory
        self._limit = max_steps_per_episode
        self._count = 0
        self._has_metadata = bool(step_metadata_info)
        self._metadata: Mapping[str, Any] = {}

    def __call__(
        self, action: Any, obs: Any, reward: Any, metadata: Metadata = None, step_type: int = RLDSStepType.TRANSITION
    ) -> None:
        if step_type not in range(4):
            raise ConfigError(f"step_type is one of RLDSStepType's values; found {step_type!r}.")
        if not self._has_metadata and metadata:
            raise ConfigError("To log metadata, declare it in step_metadata_info.")
        metadata = {**self._metadata, **snapshot(metadata or {})}
        restart = step_type == RLDSStepType.RESTART or not self.logger.recording
        if not restart:
            terminated = step_type == RLDSStepType.TERMINATION
            truncated = step_type == RLDSStepType.TRUNCATION
            self.logger.step(action, obs, reward, None, terminated, truncated, metadata=metadata)
            self._count += 1
            # A full episode goes on in a new one from the same observation, so no action is lost.
            restart = bool(self.logger.recording and self._limit and self._count >= self._limit)
        if restart:
            self.logger.reset(obs, metadata=metadata)
            self._count = 1
        self._metadata = metadata

    def close(self) -> None:
        self.logger.close()

    def __enter__(self) -> "RLDSLogger":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _MetadataWrapper(Wrapper):
    """Metadata is set ahead of `reset` and `step`, and stays until it is set again."""

    def __init__(self, env: Any, logger: _Logger) -> None:
        super().__init__(env, logger)
        self.directory = logger.path
        self._step_metadata: Mapping[str, Any] = {}
        self._episode_metadata: Mapping[str, Any] = {}

    def set_step_metadata(self, metadata: Mapping[str, Any]) -> None:
        self._step_metadata = snapshot(metadata)

    def set_episode_metadata(self, metadata: Mapping[str, Any]) -> None:
        """Takes effect with the next `reset` or `step`."""
        self._episode_metadata = {**self._episode_metadata, **snapshot(metadata)}
        self._changed = True

    def reset(self, **keywords: Any) -> Any:
        self._changed = True
        result = super().reset(**keywords)
        return result if isinstance(result, tuple) else (result, {})

    def step(self, action: Any, **keywords: Any) -> Any:
        return five(super().step(action, **keywords))

    def _extras(self, info: Any) -> dict[str, Any]:
        changed = self._changed
        self._changed = False
        return {"metadata": self._step_metadata, "episode_metadata": self._episode_metadata if changed else None}


class OXEEnvLogger(_MetadataWrapper):
    def __init__(
        self,
        env: Any,
        dataset_name: str,
        directory: PathLike,
        max_episodes_per_file: int = 1,
        step_metadata_info: Metadata = None,
        episode_metadata_info: Metadata = None,
        doc_field: Mapping[str, str] | None = None,
        version: str = "0.1.0",
    ) -> None:
        specs = _specs(env.observation_space, env.action_space, doc_field)
        specs |= {"step_metadata_spec": step_metadata_info, "episode_metadata_spec": episode_metadata_info}
        super().__init__(env, _Logger(directory, dataset_name, **specs, version=version))


class AutoOXEEnvLogger(_MetadataWrapper):
    """Infers the whole schema from the first step."""

    def __init__(
        self, env: Any, dataset_name: str, directory: PathLike | None = None, optimal_shard_size: int = 200
    ) -> None:
        directory = os.path.join("logs", dataset_name) if directory is None else directory
        super().__init__(env, _Logger(directory, dataset_name, image_format="png", version="0.1.0"))


def get_gym_space(data_sample: Any) -> Any:
    """The Gymnasium space (or Gym's, if only that is installed) of a value or a dict of values."""
    library = next((name for name in ("gymnasium", "gym") if importlib.util.find_spec(name)), None)
    if not library:
        raise ConfigError("get_gym_space needs Gymnasium: pip install gymnasium.")
    spaces = importlib.import_module(f"{library}.spaces")
    if isinstance(data_sample, Mapping):
        return spaces.Dict({key: get_gym_space(value) for key, value in data_sample.items()})
    if isinstance(data_sample, str):
        return spaces.Text(4096, min_length=0)
    array = as_array(data_sample)
    if array.dtype.kind not in "biuf":
        raise DataError(f"Expected numbers, text or a dict of them; found {data_sample!r:.80}.")
    limits = np.iinfo(array.dtype) if array.dtype.kind in "iu" else None
    low, high = (limits.min, limits.max) if limits else (0, 1) if array.dtype.kind == "b" else (-np.inf, np.inf)
    return spaces.Box(low, high, array.shape, array.dtype)


def _specs(observation_space: Any, action_space: Any, docs: Mapping[str, str] | None) -> dict[str, Any]:
    def described(spec: Any, key: str, fallback: str) -> Any:
        doc = (docs or {}).get(key) or (isinstance(spec, ImageSpec) and (docs or {}).get("image")) or fallback
        if isinstance(spec, Mapping):
            return {name: described(child, name, doc) for name, child in spec.items()}
        return dataclasses.replace(spec, doc=doc)

    spaces = {"observation": observation_space, "action": action_space}
    specs = {f"{key}_spec": described(to_spec(space, key, lossy=False), key, "") for key, space in spaces.items()}
    return {**specs, "image_format": "png"}
