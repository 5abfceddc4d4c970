"""Where in a recording's schema each argument of a call is stored."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from rlds_bridge.core.errors import DataError, choices
from rlds_bridge.core.language import LANGUAGE_KEYS
from rlds_bridge.core.schema import Schema, Spec, TensorSpec
from rlds_logger.checking import CheckedValue, ValueChecker
from rlds_logger.images import ImageOptions
from rlds_logger.steps import Observation

FLAG_KEYS = ("is_first", "is_last", "is_terminal")
OUTCOME_KEYS = ("action", "reward", "discount")
"""The keys of a step that are known only once the next observation arrives."""
RLDS_STEP_KEYS = frozenset({"observation", *OUTCOME_KEYS, *FLAG_KEYS})
METADATA_GROUP = "episode_metadata"
RECOVERED_KEY = f"{METADATA_GROUP}/recovered"
TIMESTAMP_SPEC = TensorSpec((), "float64", "bytes", doc="When the observation was captured, in Unix seconds.")

ValuesByKey = dict[str, list[CheckedValue]]
"""The leaves of each metadata key. A key has several if its value is a dict."""


class _EpisodeField(NamedTuple):
    path: str
    spec: Spec


class RecordingLayout:
    """A schema as the logger's calls see it. Each `check_` method gives the leaves to store, or raises `DataError`."""

    def __init__(self, schema: Schema, images: ImageOptions, *, envlogger_schema: bool) -> None:
        self.schema = schema
        self._checker = ValueChecker(schema, images)
        self._language_key = next((key for key in LANGUAGE_KEYS if _is_text(schema.steps.get(key))), None)
        self._has_timestamp = not envlogger_schema and schema.steps.get("timestamp") == TIMESTAMP_SPEC
        self._step_metadata_keys = [key for key in schema.steps if key not in RLDS_STEP_KEYS]
        self._episode_fields = {key: _EpisodeField(key, spec) for key, spec in schema.metadata.items()}
        group = schema.metadata.get(METADATA_GROUP)
        if not envlogger_schema and isinstance(group, Mapping):
            del self._episode_fields[METADATA_GROUP]
            self._episode_fields |= {key: _EpisodeField(f"{METADATA_GROUP}/{key}", spec) for key, spec in group.items()}

    def check_observation(self, value: Any) -> list[CheckedValue]:
        return self._check_step_key("observation", value)

    def check_outcome(self, action: Any, reward: Any, discount: Any) -> list[CheckedValue]:
        """The leaves of those of the three that the schema has."""
        leaves = []
        for key, value in zip(OUTCOME_KEYS, (action, reward, discount), strict=True):
            if key in self.schema.steps:
                leaves += self._check_step_key(key, value)
        return leaves

    def check_step_metadata(self, observation: Observation) -> ValuesByKey:
        """The step metadata that comes with an observation, its timestamp and instruction included."""
        given = dict(observation.metadata)
        if self._has_timestamp:
            given = {"timestamp": observation.timestamp, **given}
        if observation.instruction is not None and self._language_key:
            given.setdefault(self._language_key, observation.instruction)
        elif observation.instruction:
            raise DataError("This folder's schema has no key for an instruction. Record into a new folder.")
        for key in given:
            if key not in self._step_metadata_keys:
                raise _unknown_key_error("step", key, self._step_metadata_keys)
        return {key: self._check_step_key(key, value) for key, value in given.items()}

    def check_episode_metadata(self, given: Mapping[str, Any]) -> ValuesByKey:
        checked = {}
        for key, value in given.items():
            if key not in self._episode_fields:
                raise _unknown_key_error("episode", key, list(self._episode_fields))
            field = self._episode_fields[key]
            checked[key] = list(self._checker.check(field.spec, value, field.path))
        return checked

    def has_episode_metadata(self, key: str) -> bool:
        return key in self._episode_fields

    def blank_step_metadata(self) -> ValuesByKey:
        return {key: list(self._checker.blanks(f"steps/{key}")) for key in self._step_metadata_keys}

    def blank_episode_metadata(self) -> ValuesByKey:
        return {key: list(self._checker.blanks(field.path)) for key, field in self._episode_fields.items()}

    def _check_step_key(self, key: str, value: Any) -> list[CheckedValue]:
        return list(self._checker.check(self.schema.steps[key], value, f"steps/{key}"))


def _is_text(spec: Spec | None) -> bool:
    return isinstance(spec, TensorSpec) and spec.dtype == "string" and not spec.shape


def _unknown_key_error(level: str, key: str, known: list[str]) -> DataError:
    advice = {
        "step": "A new key must be declared, or given by the first step of a new folder, or added by `edit --add`.",
        "episode": "A new key must be declared in episode_metadata_spec, or given by this logger's first step.",
    }
    return DataError(f"The {level} metadata {key!r} is not in the schema. {choices(key, known)} {advice[level]}")
