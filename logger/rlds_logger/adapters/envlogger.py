"""A backend for `envlogger.EnvLogger`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from envlogger.backends.backend_writer import BackendWriter

from rlds_bridge.storage.files import PathLike
from rlds_bridge.storage.writing import write_json
from rlds_logger.adapters.time_steps import record_time_step
from rlds_logger.recorder import EpisodeLogger


class EnvLoggerBackend(BackendWriter):  # type: ignore[misc]
    """A backend for `envlogger.EnvLogger` that takes the place of `TFDSBackendWriter`, with its arguments and schema.

    Args:
        data_directory: The folder to record into.
        ds_config: A `tfds.rlds.rlds_base.DatasetConfig`, which gives the dataset's name and schema.
        max_episodes_per_file: Has no effect, since every episode gets a file of its own.
        split_name: The split that episodes are added to, by default "train".
        version: The version of a new dataset.
        store_ds_metadata: Write the backend's `metadata` to metadata.json.
        **base_kwargs: The arguments of envlogger's `BackendWriter`, such as `metadata` and `scheduler`.

    Attributes:
        logger: The `EpisodeLogger`, for `discard`, `undo` and the rest.
    """

    def __init__(
        self,
        data_directory: PathLike,
        ds_config: Any,
        max_episodes_per_file: int = 1000,
        split_name: str | None = None,
        version: str = "0.0.1",
        store_ds_metadata: bool = False,
        **base_kwargs: Any,
    ) -> None:
        super().__init__(**base_kwargs)
        # EnvLogger gives episode metadata after the step, so a last step must wait for it.
        self._expects_metadata = bool(ds_config.episode_metadata_info)
        self._ended = False
        self.logger = EpisodeLogger(
            data_directory,
            ds_config.name,
            image_format="png",
            observation_spec=ds_config.observation_info,
            action_spec=ds_config.action_info,
            step_metadata_spec=ds_config.step_metadata_info,
            episode_metadata_spec=ds_config.episode_metadata_info,
            split=split_name or "train",
            version=version,
            envlogger_schema=True,
        )
        if store_ds_metadata and self._metadata:
            write_json(self.logger.path / "metadata.json", _to_json_types(self._metadata))

    def _record_step(self, data: Any, is_new_episode: bool) -> None:
        time_step = data.timestep
        metadata = data.custom_data if isinstance(data.custom_data, Mapping) else None
        if is_new_episode or time_step.first():
            self.logger.reset(time_step.observation, metadata=metadata)
            self._ended = False
        elif self.logger.recording and not self._ended:
            record_time_step(self.logger, data.action, time_step, metadata=metadata, keep_open=self._expects_metadata)
            self._ended = time_step.last()

    def set_episode_metadata(self, data: Mapping[str, Any]) -> None:
        """Set metadata of the open episode, and save the episode if it has had its last step."""
        if self.logger.recording:
            self.logger.set_episode_metadata(**data)
            if self._ended:
                self.logger.end_episode()

    def close(self) -> None:
        """Save the open episode and close the logger."""
        self.logger.close()

    def __del__(self) -> None:
        """Do nothing: the logger saves itself when it is collected, and raises nothing there."""


def _to_json_types(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _to_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_types(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
