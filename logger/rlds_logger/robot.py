"""What a user says of the robot: its type, the names of dimensions, and which keys form the action and the state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.schema import Schema
from rlds_bridge.core.tree import flatten
from rlds_bridge.formats.rlds.recording_info import RecordingInfo
from rlds_bridge.recipes.naming import checked_keys, checked_names


@dataclass(frozen=True)
class RobotDescription:
    """Those arguments of `EpisodeLogger`, and what the folder says already."""

    robot: str | None
    names: Mapping[str, Sequence[str]]
    action_keys: Sequence[str]
    state_keys: Sequence[str]
    stored: RecordingInfo
    folder: Path

    def fields(self, schema: Schema) -> dict[str, Any]:
        """The fields of recording.json that it sets. Raises if it does not fit the schema, or the folder."""
        specs = flatten(schema.steps)
        action_keys = checked_keys(self.action_keys, specs, "action")
        state_keys = checked_keys(self.state_keys, specs, "observation")
        wholes = {
            "action": action_keys or self.stored.action_keys,
            "observation.state": state_keys or self.stored.state_keys,
        }
        names = {path: list(own) for path, own in checked_names(self.names, specs, wholes).items()}
        given = {"robot": self.robot, "action_keys": action_keys, "state_keys": state_keys}
        stored_names = self.stored.names or {}
        pairs = [(name, getattr(self.stored, name), value) for name, value in given.items()]
        pairs += [(f"the names of {path}", stored_names.get(path), own) for path, own in names.items()]
        for what, before, now in pairs:
            if before and now and before != now:
                raise ConfigError(
                    f"{self.folder} was recorded with {what} {before!r}, not {now!r}. Match that, change it with "
                    "`rlds-bridge edit`, or record into another folder."
                )
        return {name: value for name, value in (given | {"names": stored_names | names}).items() if value}
