"""recording.json: what a recorder knows of a folder that TFDS's own files have no place for."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rlds_bridge.core.errors import DataError
from rlds_bridge.storage.files import Location, read_json
from rlds_bridge.storage.writing import write_json

RECORDING_INFO_NAME = "recording.json"
_VERSION = 1


@dataclass(frozen=True)
class RecordingInfo:
    """The content of recording.json."""

    rate: float | None = None
    """The intended steps per second."""
    recovered: dict[str, list[int]] = field(default_factory=dict)
    """By split, the episodes that were cut short by a crash."""
    robot: str | None = None
    """The kind of robot."""
    lerobot: dict[str, Any] | None = None
    """If it came from LeRobot, what converting it back needs: `tasks`, and by key each feature's `name` and `names`."""


def read_recording_info(folder: Location) -> RecordingInfo | None:
    """A folder's recording.json, or None if it has none."""
    path = folder / RECORDING_INFO_NAME
    if not path.exists():
        return None
    content = read_json(path)
    version = content.get("version")
    if version != _VERSION:
        raise DataError(f"{path} has version {version!r}, and {_VERSION} is known. Upgrade rlds-bridge.")
    rate = content.get("rate")
    recovered = content.get("recovered", {})
    is_valid_rate = rate is None or (isinstance(rate, int | float) and 0 < rate < 1e9)
    if not is_valid_rate or not isinstance(recovered, dict):
        raise DataError(f"{path} needs a positive number or null as 'rate' and a dict as 'recovered'; found {content}.")
    robot = content.get("robot")
    origin = content.get("lerobot")
    return RecordingInfo(rate, recovered, robot and str(robot), origin if isinstance(origin, dict) else None)


def write_recording_info(folder: Path, info: RecordingInfo) -> None:
    """Replace a folder's recording.json, at once."""
    known = {key: value for key, value in asdict(info).items() if value is not None}
    write_json(folder / RECORDING_INFO_NAME, {"version": _VERSION, "rate": None, **known})
