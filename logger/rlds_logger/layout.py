"""The schema of a recording: what the user declares or first logs, the keys we add, and the folder's own."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rlds_bridge.core.errors import DataError, choices
from rlds_bridge.core.language import LANGUAGE_KEYS
from rlds_bridge.core.schema import ImageSpec, Schema, TensorSpec, TextSpec
from rlds_bridge.core.spec_inference import infer_spec
from rlds_bridge.formats.rlds.columns import columns
from rlds_logger.checking import Checker, Value

FLAGS = ("is_first", "is_last", "is_terminal")
OUTCOME = ("action", "reward", "discount")
"""The keys of a step that are known only once the next observation arrives."""
GROUP = "episode_metadata"
RECOVERED = f"{GROUP}/recovered"
_TIME = TensorSpec((), "float64", "bytes", doc="When the observation was captured, in Unix seconds.")
_FLAG = TensorSpec((), "bool")
_CORE = {"reward": TensorSpec(), "discount": TensorSpec(), **dict.fromkeys(FLAGS, _FLAG)}
_RESERVED = {"observation", "action", *_CORE}


@dataclass(frozen=True)
class Declared:
    """Specs that the user gave. What is None or absent is inferred from the first values."""

    observation: Any = None
    action: Any = None
    step_metadata: Mapping[str, Any] = field(default_factory=dict)
    episode_metadata: Mapping[str, Any] = field(default_factory=dict)
    image_format: str | None = None
    bare: bool = False
    """As envlogger has it: no keys of ours, and episode metadata beside the steps rather than in a group."""


class Layout:
    """A schema, and where in it each argument of a call goes."""

    def __init__(self, schema: Schema, declared: Declared) -> None:
        self.schema = schema
        self._checker = Checker(schema)
        steps = schema.steps
        self._grouped = not declared.bare and isinstance(schema.metadata.get(GROUP), Mapping)
        self._language = next((key for key in LANGUAGE_KEYS if _is_text(steps.get(key))), None)
        self.has_time = steps.get("timestamp") == _TIME and not declared.bare
        self._step_specs = {key: spec for key, spec in steps.items() if key not in _RESERVED}
        self._episode_specs = {key: (spec, key) for key, spec in schema.metadata.items()}
        if self._grouped:
            del self._episode_specs[GROUP]
            self._episode_specs |= {key: (spec, f"{GROUP}/{key}") for key, spec in schema.metadata[GROUP].items()}

    def observation(self, value: Any) -> list[Value]:
        return self._step_key("observation", value)

    def outcome(self, action: Any, reward: Any, discount: Any) -> list[Value]:
        given = {"action": action, "reward": reward, "discount": discount}
        return [value for key in OUTCOME if key in self.schema.steps for value in self._step_key(key, given[key])]

    def step_metadata(self, given: Mapping[str, Any], instruction: str | None, time: float) -> dict[str, list[Value]]:
        """By key, the values that this call sets."""
        given = {"timestamp": time, **given} if self.has_time else dict(given)
        if instruction is not None and self._language:
            given.setdefault(self._language, instruction)
        elif instruction:
            raise DataError("This folder's schema has no key for an instruction. Record into a new folder.")
        for key in given.keys() - self._step_specs.keys():
            raise DataError(f"The step metadata {key!r} is not in the schema. {_too_late(key, self._step_specs)}")
        return {key: self._step_key(key, value) for key, value in given.items()}

    def episode_metadata(self, given: Mapping[str, Any]) -> dict[str, list[Value]]:
        for key in given.keys() - self._episode_specs.keys():
            raise DataError(f"The episode metadata {key!r} is not in the schema. {_too_late(key, self._episode_specs)}")
        places = self._episode_specs
        return {key: list(self._checker.check(places[key][0], value, places[key][1])) for key, value in given.items()}

    def has_episode_key(self, key: str) -> bool:
        return key in self._episode_specs

    def blank_step_metadata(self) -> dict[str, list[Value]]:
        return {key: list(self._checker.blanks(f"steps/{key}")) for key in self._step_specs}

    def blank_episode_metadata(self) -> dict[str, list[Value]]:
        return {key: list(self._checker.blanks(path)) for key, (_, path) in self._episode_specs.items()}

    def _step_key(self, key: str, value: Any) -> list[Value]:
        return list(self._checker.check(self.schema.steps[key], value, f"steps/{key}"))


def new_schema(
    declared: Declared, observation: Any, action: Any, step: Mapping[str, Any], episode: Mapping[str, Any]
) -> Schema:
    """The schema for an empty folder. Values stand in for whatever was not declared."""

    def spec(given: Any, value: Any, key: str) -> Any:
        return infer_spec(value, key, lossy=declared.image_format != "png") if given is None else given

    def specs(given: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
        return {key: spec(given.get(key), values.get(key), key) for key in [*given, *values]}

    steps = specs(declared.step_metadata, step)
    for key in steps.keys() & _RESERVED:
        raise DataError(f"{key!r} is one of RLDS's own keys, and cannot be step metadata. Rename it.")
    steps["observation"] = spec(declared.observation, observation, "observation")
    steps["action"] = spec(declared.action, action, "action")
    metadata = specs(declared.episode_metadata, episode)
    if declared.bare:
        return Schema({**steps, **_CORE}, metadata)
    ours = {"timestamp": _TIME, "language_instruction": TextSpec()}
    success = {"success": declared.episode_metadata.get("success", _FLAG)}
    return Schema({**ours, **steps, **_CORE}, {GROUP: {**metadata, **success, "recovered": _FLAG}})


def differences(stored: Schema, wanted: Schema, declared: Declared, *, skip: tuple[str, ...] = ()) -> list[str]:
    """How a new recording's schema differs from the folder's, in ways that would lose or invent data."""
    there = _leaves(stored)
    here = _leaves(wanted)
    # Keys that we fill in ourselves need not be on both sides.
    ours = {"success", "recovered", *(f"steps/{key}" for key in (*LANGUAGE_KEYS, *_CORE))}
    ours |= {"steps/timestamp"} if _TIME in (there.get("steps/timestamp"), here.get("steps/timestamp")) else set()
    inferred = [f"steps/{key}" for key in ("observation", "action") if getattr(declared, key) is None]
    found = []
    for key in sorted(there.keys() | here.keys()):
        old = there.get(key)
        new = here.get(key)
        is_main = key.split("/")[:2] in (["steps", "observation"], ["steps", "action"])
        if key in ours or key.startswith(skip):
            continue
        if old is None or new is None:
            differs = old is None or is_main or declared.bare  # metadata may first be given later
        elif key.startswith(tuple(inferred)) or not (is_main or declared.bare):
            differs = _shape(old, new) != _shape(new, old)  # the values themselves are checked as they come
        else:
            differs = (_shape(old, new), old.dtype) != (_shape(new, old), new.dtype)
        if isinstance(old, ImageSpec) and old.format == "jpeg" and declared.image_format == "png" and not declared.bare:
            differs = True
        if differs:
            found.append(
                f"{key.removeprefix('steps/')}: the folder has {old or 'nothing'}, this recording {new or 'nothing'}"
            )
    return found


def _shape(spec: Any, other: Any) -> tuple[int | None, ...]:
    """The shape, with an image's single channel and any size that either side leaves open taken out."""
    shape = spec.shape[:2] if isinstance(spec, ImageSpec) and spec.shape[2] == 1 else spec.shape
    free = {at for at, size in enumerate(other.shape) if size is None}
    return tuple(None if at in free else size for at, size in enumerate(shape))


def _leaves(schema: Schema) -> dict[str, Any]:
    return {column.key.removeprefix(f"{GROUP}/"): column.spec for column in columns(schema)}


def _is_text(spec: Any) -> bool:
    return isinstance(spec, TensorSpec) and spec.dtype == "string" and not spec.shape


def _too_late(key: str, known: Mapping[str, Any]) -> str:
    return f"{choices(key, known)} A new key must be declared, or given by the first step of a new folder."
