"""DROID, whose users differ on its action, its episodes and its steps."""

import functools
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError, DataError, choices
from rlds_bridge.core.text import as_text
from rlds_bridge.recipes.entry import CatalogEntry
from rlds_bridge.recipes.fields import INSTRUCTION, RPY, XYZ, delta, gripper, inverted, joints
from rlds_bridge.recipes.recipe import Field, Recipe
from rlds_bridge.storage.files import PathLike, location, parse_json, read_whole

_SPACES = {
    "cartesian_velocity": delta(*XYZ, *RPY),
    "cartesian_position": XYZ + RPY,
    "joint_velocity": delta(*joints(7)),
    "joint_position": joints(7),
}
_CLOSED = Field("observation/gripper_position", "gripper_closed")
_POSE_STATE = (Field("observation/cartesian_position", XYZ + RPY), _CLOSED)
_IDLE = 1e-5  # about OpenVLA's threshold, which it applies after normalising


def droid_recipe(
    action_space: Literal[
        "cartesian_velocity", "cartesian_position", "joint_velocity", "joint_position"
    ] = "cartesian_velocity",
    *,
    success_only: bool = True,
    ranges: PathLike | None = None,
) -> Recipe:
    """In Cartesian spaces the gripper is 1 when open, as in OXE. In joint spaces it is as stored, as in openpi.

    `ranges` is openpi's JSON file of the steps that are not idle. An episode that it lacks has none.
    """
    if action_space not in _SPACES:
        raise ConfigError(f"DROID has no action space {action_space!r}. {choices(action_space, _SPACES)}")
    is_joints = action_space.startswith("joint")
    stored = "action_dict/gripper_position"
    opening = Field(stored, "gripper_closed") if is_joints else gripper(stored, convert=inverted)
    return CatalogEntry(
        robot="Franka",
        rate=15,
        keep=_succeeded if success_only else None,
        keep_steps=None if ranges is None else _Ranges.read(ranges),
        cameras={
            "primary": "observation/exterior_image_1_left",
            "secondary": "observation/exterior_image_2_left",
            "wrist": "observation/wrist_image_left",
        },
        swap=("primary", "secondary"),
        action=(Field(f"action_dict/{action_space}", _SPACES[action_space]), opening),
        state=(Field("observation/joint_position", joints(7)), _CLOSED) if is_joints else _POSE_STATE,
        language=f"{INSTRUCTION}*",
        aliases=["droid_100"],
        notes="Successes only. It has three instructions, and many idle steps: see `droid_recipe`.",
        openvla={"keep": None, "keep_steps": _moving, "language": INSTRUCTION, "state": _POSE_STATE},
    )


def _succeeded(episode: Episode) -> bool:
    return b"success" in episode.metadata["episode_metadata"]["file_path"]


def _moving(episode: Episode) -> NDArray[np.bool_]:
    return np.asarray(np.abs(episode.steps["action_dict"]["cartesian_velocity"]).max(axis=1) > _IDLE)


@dataclass(frozen=True)
class _Ranges:
    content: bytes = field(repr=False)  # not the path, so that editing the file rebuilds the index

    @classmethod
    def read(cls, path: PathLike) -> "_Ranges":
        ranges = cls(read_whole(location(path)))
        for key, spans in vars(ranges).setdefault("_table", parse_json(ranges.content, str(path))).items():
            pairs = spans if isinstance(spans, list) else [spans]
            if not all(isinstance(p, list) and list(map(type, p)) == [int, int] and 0 <= p[0] <= p[1] for p in pairs):
                raise DataError(f"{path}: expected [[start, stop], ...] for {key!r}, found {spans!r:.80}. Mend it.")
        return ranges

    @functools.cached_property
    def _table(self) -> dict[str, Any]:
        return parse_json(self.content, "The file of ranges")

    def __call__(self, episode: Episode) -> NDArray[np.bool_]:
        about = episode.metadata["episode_metadata"]
        kept = np.zeros(len(episode), bool)
        for start, stop in self._table.get(
            f"{as_text(about['recording_folderpath'])}--{as_text(about['file_path'])}", ()
        ):
            kept[start:stop] = True
        return kept
