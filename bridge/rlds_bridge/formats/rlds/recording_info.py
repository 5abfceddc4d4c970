"""recording.json: what a recorder knows of a folder that TFDS's own files have no place for."""

import collections
import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from rlds_bridge.core.errors import DataError
from rlds_bridge.formats.reader import EpisodeRef
from rlds_bridge.formats.vocabulary import Origin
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
    names: dict[str, list[str]] | None = None
    """By the path of a vector in the steps, the names of its dimensions."""
    action_keys: list[str] | None = None
    """The paths that make up the action, in order. By default all numbers under `action`."""
    state_keys: list[str] | None = None
    """The same for the state. By default all vectors under `observation`."""
    parts: dict[str, list[int]] | None = None
    """By split, the episodes that are each a part of a take too large for one."""
    closing_step: bool | None = None
    """False if every step has an action that was taken. By default the last holds only the final observation."""
    is_recording: bool | None = None
    """False if the file was added to someone else's dataset, which then keeps its built-in recipe."""

    def renumbered(self, episodes: Iterable[tuple["RecordingInfo | None", EpisodeRef, str]]) -> "RecordingInfo":
        """The same for a dataset of these episodes, each with its source's info and its new split."""
        recovered: dict[str, list[int]] = {}
        parts: dict[str, list[int]] = {}
        counts: collections.Counter[str] = collections.Counter()
        for info, episode, split in episodes:
            for before, after in ((info.recovered, recovered), (info.parts or {}, parts)) if info else ():
                if episode.position in before.get(episode.split, ()):
                    after.setdefault(split, []).append(counts[split])
            counts[split] += 1
        return replace(self, recovered=recovered, parts=parts or None)

    def named(self, names: Mapping[str, Sequence[str]], robot: str | None) -> "RecordingInfo":
        """The same with these names of dimensions, by path, and with this robot if one is given."""
        lerobot = copy.deepcopy(self.lerobot)
        for path, about in (lerobot or {}).get("features", {}).items():
            about["names"] = list(names[path]) if path in names else about["names"]
        merged = {**(self.names or {}), **{path: list(own) for path, own in names.items()}}
        return replace(self, names=merged or None, robot=robot or self.robot, lerobot=lerobot)

    def completed_by(self, other: "RecordingInfo") -> "RecordingInfo":
        """The same, with what it does not say of the robot taken from another."""
        return replace(
            self,
            robot=self.robot or other.robot,
            names={**(other.names or {}), **(self.names or {})} or None,
            action_keys=self.action_keys or other.action_keys,
            state_keys=self.state_keys or other.state_keys,
        )

    def moved(self, paths: Mapping[str, str]) -> "RecordingInfo":
        """The same for keys that move to these new paths. Those that `paths` lacks are dropped."""
        return replace(
            self,
            lerobot=self.lerobot and Origin.from_json(self.lerobot).moved(paths)._asdict(),
            names={paths[path]: own for path, own in (self.names or {}).items() if path in paths} or None,
            action_keys=[paths[path] for path in self.action_keys or () if path in paths] or None,
            state_keys=[paths[path] for path in self.state_keys or () if path in paths] or None,
        )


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
    if not is_valid_rate or not isinstance(recovered, dict) or not isinstance(content.get("parts", {}), dict):
        raise DataError(
            f"{path} needs a positive number or null as 'rate' and dicts as 'recovered' and 'parts'; found {content}."
        )
    robot = content.get("robot")
    origin = content.get("lerobot")
    names = content.get("names")
    keys = [content.get("action_keys"), content.get("state_keys")]
    if not isinstance(names, dict | None) or not all(map(_is_words, [*(names or {}).values(), *filter(None, keys)])):
        raise DataError(
            f"{path} needs lists of text as 'action_keys' and 'state_keys', and such a list for each key in 'names'; "
            f"found {keys} and {names!r:.200}. Fix it."
        )
    return RecordingInfo(
        rate=rate,
        recovered=recovered,
        robot=robot and str(robot),
        lerobot=origin if isinstance(origin, dict) else None,
        names=names,
        action_keys=keys[0],
        state_keys=keys[1],
        parts=content.get("parts"),
        closing_step=content.get("closing_step"),
        is_recording=content.get("is_recording"),
    )


def write_recording_info(folder: Path, info: RecordingInfo) -> None:
    """Replace a folder's recording.json, at once."""
    known = {key: value for key, value in asdict(info).items() if value is not None}
    write_json(folder / RECORDING_INFO_NAME, {"version": _VERSION, "rate": None, **known})


def _is_words(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)
