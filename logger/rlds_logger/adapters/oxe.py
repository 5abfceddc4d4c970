"""oxe_envlogger's classes, with its arguments, its schema and its lossless images."""

import dataclasses
import importlib
import importlib.util
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.schema import ImageSpec, Spec
from rlds_bridge.core.spec_inference import as_array, snapshot
from rlds_bridge.storage.files import PathLike
from rlds_logger.adapters.gym import RecordingWrapper, to_gymnasium_step
from rlds_logger.recorder import EpisodeLogger
from rlds_logger.specs import to_spec

_LOGGER_OPTIONS: dict[str, Any] = {
    "image_format": "png",
    "envlogger_schema": True,
    "move_other_dataset": True,  # scripts written for oxe_envlogger reuse one folder under new names
}


class RLDSStepType:
    """The values of `step_type` in a call of `RLDSLogger`.

    Attributes:
        RESTART: The observation begins an episode.
        TRANSITION: The episode goes on.
        TRUNCATION: The episode ends, though not in a terminal state.
        TERMINATION: The episode ends in a terminal state.
    """

    RESTART = 0
    TRANSITION = 1
    TRUNCATION = 2
    TERMINATION = 3


class RLDSLogger:
    """oxe_envlogger's logger for a loop without an environment: call it once per observation.

    Leaving its `with` block closes it.

    Args:
        observation_space: The observation's Gym space, as from `get_gym_space`.
        action_space: The action's Gym space.
        dataset_name: The dataset's name. One of another name in `directory` moves to a subfolder.
        directory: The folder to record into.
        max_episodes_per_file: Has no effect, since every episode gets a file of its own.
        max_steps_per_episode: At this many observations the episode goes on in a new one, from the same observation.
        step_metadata_info: The TFDS feature or dtype of each key of a call's `metadata`.
        doc_field: Descriptions for features.json, by key. That of "image" serves every image without its own.
        version: The version of a new dataset.

    Attributes:
        logger: The `EpisodeLogger`, for `discard`, `undo` and the rest.
        dataset_name: As given.
        directory: As given.
    """

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        dataset_name: str,
        directory: PathLike,
        max_episodes_per_file: int = 1,
        max_steps_per_episode: int | None = None,
        step_metadata_info: Mapping[str, Any] | None = None,
        doc_field: Mapping[str, str] | None = None,
        version: str = "0.1.0",
    ) -> None:
        self.logger = EpisodeLogger(
            directory,
            dataset_name,
            observation_spec=_documented_spec(observation_space, "observation", doc_field),
            action_spec=_documented_spec(action_space, "action", doc_field),
            step_metadata_spec=step_metadata_info,
            version=version,
            **_LOGGER_OPTIONS,
        )
        self.dataset_name = dataset_name
        self.directory = directory
        self._max_observations = max_steps_per_episode
        self._observations = 0
        self._has_metadata = bool(step_metadata_info)
        self._metadata: Mapping[str, Any] = {}

    def __call__(
        self,
        action: Any,
        obs: Any,
        reward: Any,
        metadata: Mapping[str, Any] | None = None,
        step_type: int = RLDSStepType.TRANSITION,
    ) -> None:
        """Record an observation. With no episode open, it begins one whatever `step_type` is.

        Args:
            action: The action that led to `obs`. It is ignored at the start of an episode.
            obs: The observation.
            reward: The action's reward. It is ignored likewise.
            metadata: Values for the keys of `step_metadata_info`. A key that is left out keeps its last value.
            step_type: One of the values of `RLDSStepType`.
        """
        if step_type not in range(4):
            raise ConfigError(f"step_type is one of RLDSStepType's values; found {step_type!r}.")
        if not self._has_metadata and metadata:
            raise ConfigError("To log metadata, declare it in step_metadata_info.")
        metadata = {**self._metadata, **snapshot(metadata or {})}
        if step_type == RLDSStepType.RESTART or not self.logger.recording:
            self._begin_episode(obs, metadata)
        else:
            terminated = step_type == RLDSStepType.TERMINATION
            truncated = step_type == RLDSStepType.TRUNCATION
            self.logger.step(action, obs, reward, terminated=terminated, truncated=truncated, metadata=metadata)
            self._observations += 1
            if self.logger.recording and self._max_observations and self._observations >= self._max_observations:
                self._begin_episode(obs, metadata)  # from the same observation, so that no action is lost
        self._metadata = metadata

    def close(self) -> None:
        """Save the open episode and close the logger."""
        self.logger.close()

    def __enter__(self) -> "RLDSLogger":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _begin_episode(self, observation: Any, metadata: Mapping[str, Any]) -> None:
        self.logger.reset(observation, metadata=metadata)
        self._observations = 1


class _MetadataWrapper(RecordingWrapper):
    """The base of oxe_envlogger's wrappers, whose metadata is set ahead of `reset` and `step`."""

    def __init__(self, env: Any, logger: EpisodeLogger) -> None:
        super().__init__(env, logger)
        self.directory = logger.path
        self._step_metadata: Mapping[str, Any] = {}
        self._episode_metadata: Mapping[str, Any] = {}
        self._episode_metadata_due = False

    def set_step_metadata(self, metadata: Mapping[str, Any]) -> None:
        """Store `metadata` with every observation from the next `reset` or `step` on."""
        self._step_metadata = snapshot(metadata)

    def set_episode_metadata(self, metadata: Mapping[str, Any]) -> None:
        """Store `metadata` with the episode of the next `reset` or `step`, and with all later ones."""
        self._episode_metadata = {**self._episode_metadata, **snapshot(metadata)}
        self._episode_metadata_due = True

    def reset(self, **keywords: Any) -> Any:
        """Save the open episode and begin a new one. Returns `(observation, info)`, also for old Gym."""
        self._episode_metadata_due = True
        result = super().reset(**keywords)
        return result if isinstance(result, tuple) else (result, {})

    def step(self, action: Any, **keywords: Any) -> Any:
        """Step the environment and record that. Returns Gymnasium's five values, also for old Gym."""
        return to_gymnasium_step(super().step(action, **keywords))

    def _metadata_arguments(self, info: Mapping[str, Any]) -> dict[str, Any]:
        episode_metadata = self._episode_metadata if self._episode_metadata_due else None
        self._episode_metadata_due = False
        return {"metadata": self._step_metadata, "episode_metadata": episode_metadata}


class OXEEnvLogger(_MetadataWrapper):
    """oxe_envlogger's wrapper for a Gymnasium or Gym environment, with a declared schema.

    Args:
        env: The environment. Its spaces give the schema.
        dataset_name: The dataset's name. One of another name in `directory` moves to a subfolder.
        directory: The folder to record into.
        max_episodes_per_file: Has no effect, since every episode gets a file of its own.
        step_metadata_info: The TFDS feature or dtype of each key of `set_step_metadata`.
        episode_metadata_info: The same for `set_episode_metadata`.
        doc_field: Descriptions for features.json, by key. That of "image" serves every image without its own.
        version: The version of a new dataset.

    Attributes:
        logger: The `EpisodeLogger`, for `discard`, `undo` and the rest.
        directory: The dataset's folder.
    """

    def __init__(
        self,
        env: Any,
        dataset_name: str,
        directory: PathLike,
        max_episodes_per_file: int = 1,
        step_metadata_info: Mapping[str, Any] | None = None,
        episode_metadata_info: Mapping[str, Any] | None = None,
        doc_field: Mapping[str, str] | None = None,
        version: str = "0.1.0",
    ) -> None:
        logger = EpisodeLogger(
            directory,
            dataset_name,
            observation_spec=_documented_spec(env.observation_space, "observation", doc_field),
            action_spec=_documented_spec(env.action_space, "action", doc_field),
            step_metadata_spec=step_metadata_info,
            episode_metadata_spec=episode_metadata_info,
            version=version,
            **_LOGGER_OPTIONS,
        )
        super().__init__(env, logger)


class AutoOXEEnvLogger(_MetadataWrapper):
    """oxe_envlogger's wrapper for a Gymnasium or Gym environment that infers the whole schema from the first step.

    Args:
        env: The environment.
        dataset_name: The dataset's name. One of another name in `directory` moves to a subfolder.
        directory: The folder to record into, by default `logs/<dataset_name>`.
        optimal_shard_size: Has no effect, since every episode gets a file of its own.

    Attributes:
        logger: The `EpisodeLogger`, for `discard`, `undo` and the rest.
        directory: The dataset's folder.
    """

    def __init__(
        self, env: Any, dataset_name: str, directory: PathLike | None = None, optimal_shard_size: int = 200
    ) -> None:
        if directory is None:
            directory = os.path.join("logs", dataset_name)
        super().__init__(env, EpisodeLogger(directory, dataset_name, version="0.1.0", **_LOGGER_OPTIONS))


def get_gym_space(data_sample: Any) -> Any:
    """The Gymnasium space (or Gym's, if only that is installed) of a sample value.

    Args:
        data_sample: Numbers, text, or a nested dict of them.

    Returns:
        A `Box` over the whole range of the numbers' dtype, a `Text`, or a `Dict` of those.

    Raises:
        ConfigError: Neither library is installed.
        DataError: The sample is of another kind.
    """
    library = next((name for name in ("gymnasium", "gym") if importlib.util.find_spec(name)), None)
    if not library:
        raise ConfigError("get_gym_space needs Gymnasium: pip install gymnasium.")
    spaces = importlib.import_module(f"{library}.spaces")
    if isinstance(data_sample, Mapping):
        return spaces.Dict({key: get_gym_space(value) for key, value in data_sample.items()})
    if isinstance(data_sample, str):
        return spaces.Text(4096, min_length=0)
    array = as_array(data_sample)
    if array.dtype.kind == "b":
        return spaces.Box(0, 1, array.shape, array.dtype)
    if array.dtype.kind in "iu":
        limits = np.iinfo(array.dtype)
        return spaces.Box(limits.min, limits.max, array.shape, array.dtype)
    if array.dtype.kind == "f":
        return spaces.Box(-np.inf, np.inf, array.shape, array.dtype)
    raise DataError(f"Expected numbers, text or a dict of them; found {data_sample!r:.80}.")


def _documented_spec(space: Any, key: str, docs: Mapping[str, str] | None) -> Spec:
    """The lossless spec of a space, with a description from `docs` at each leaf."""
    return _add_docs(to_spec(space, key, lossy=False), key, docs or {}, parent_doc="")


def _add_docs(spec: Any, key: str, docs: Mapping[str, str], parent_doc: str) -> Spec:
    image_doc = docs.get("image") if isinstance(spec, ImageSpec) else None
    doc = docs.get(key) or image_doc or parent_doc
    if isinstance(spec, Mapping):
        return {name: _add_docs(child, name, docs, doc) for name, child in spec.items()}
    return dataclasses.replace(spec, doc=doc)
