"""A backend for `envlogger.EnvLogger`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from envlogger.backends.backend_writer import BackendWriter

from rlds_bridge.storage.files import PathLike
from rlds_bridge.storage.writing import write_json
from rlds_logger.adapters.time_steps import BareLogger, ending


class EnvLoggerBackend(BackendWriter):  # type: ignore[misc]
    """Takes the place of `TFDSBackendWriter`, with its arguments. Every episode gets a file of its own."""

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
        self._hold = bool(ds_config.episode_metadata_info)
        self._ended = False
        self.logger = BareLogger(
            data_directory,
            ds_config.name,
            image_format="png",
            observation_spec=ds_config.observation_info,
            action_spec=ds_config.action_info,
            step_metadata_spec=ds_config.step_metadata_info,
            episode_metadata_spec=ds_config.episode_metadata_info,
            split=split_name or "train",
            version=version,
        )
        if store_ds_metadata and self._metadata:
            write_json(self.logger.path / "metadata.json", _plain(self._metadata))

    def _record_step(self, data: Any, is_new_episode: bool) -> None:
        step = data.timestep
        metadata = data.custom_data if isinstance(data.custom_data, Mapping) else None
        if is_new_episode or step.first():
            self.logger.reset(step.observation, metadata=metadata)
            self._ended = False
        elif self.logger.recording:
            moment = self.logger._moment(step.observation, metadata, None, None)
            self.logger._step(data.action, step.reward, step.discount, *ending(step), moment, {}, hold=self._hold)
            self._ended = step.last()

    def set_episode_metadata(self, data: Mapping[str, Any]) -> None:
        if self.logger.recording:
            self.logger.set_episode_metadata(**data)
            if self._ended:
                self.logger.end_episode()

    def close(self) -> None:
        self.logger.close()

    def __del__(self) -> None:
        """The logger saves itself when it is collected, and raises nothing there."""


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
