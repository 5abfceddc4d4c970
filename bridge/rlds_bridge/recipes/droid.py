"""DROID, whose users differ on its action, its episodes and its steps."""

import functools
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError, DataError, choices
from rlds_bridge.core.stable_ids import stable_id
from rlds_bridge.core.text import as_text
from rlds_bridge.recipes.converts import invert_gripper
from rlds_bridge.recipes.entry import CatalogEntry
from rlds_bridge.recipes.fields import INSTRUCTION, RPY, XYZ, delta, gripper, joints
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
_HALF_RANGES = np.array([0.7687, 0.5765, 0.6573, 0.6585, 0.6753, 0.8896])  # what it divides the real velocities by


def droid_recipe(
    action_space: Literal[
        "cartesian_velocity", "cartesian_position", "joint_velocity", "joint_position"
    ] = "cartesian_velocity",
    *,
    success_only: bool = True,
    ranges: PathLike | None = None,
) -> Recipe:
    """A recipe for DROID, with a choice of action, episodes and steps.

    Args:
        action_space: Which of the stored actions to use. In Cartesian spaces the gripper is 1 when open, as in OXE,
            and the state is the pose. In joint spaces the gripper is as stored, as in openpi, and the state is the
            joints.
        success_only: Whether to leave out the episodes that DROID files as failures.
        ranges: openpi's JSON file of the steps that are not idle. Only those become samples, and none of an
            episode that the file lacks.
    """
    if action_space not in _SPACES:
        raise ConfigError(f"DROID has no action space {action_space!r}. {choices(action_space, _SPACES)}")
    is_joints = action_space.startswith("joint")
    stored = "action_dict/gripper_position"
    opening = Field(stored, "gripper_closed", absolute=True) if is_joints else gripper(stored, convert=invert_gripper)
    return CatalogEntry(
        name="droid",
        robot="Franka",
        rate=15,
        keep=_succeeded if success_only else None,
        keep_steps=None if ranges is None else _read_ranges(ranges),
        cameras={
            "primary": "observation/exterior_image_1_left",
            "secondary": "observation/exterior_image_2_left",
            "wrist": "observation/wrist_image_left",
        },
        swap=("primary", "secondary"),
        action=(
            Field(f"action_dict/{action_space}", _SPACES[action_space], absolute=action_space.endswith("position")),
            opening,
        ),
        state=(Field("observation/joint_position", joints(7)), _CLOSED) if is_joints else _POSE_STATE,
        language=f"{INSTRUCTION}*",
        aliases=["droid_100"],
        notes="Successes only. It has three instructions, and many idle steps: see `droid_recipe`.",
        openvla={"keep": None, "keep_steps": _moving, "language": INSTRUCTION, "state": _POSE_STATE},
    )


@stable_id("droid_succeeded")
def _succeeded(episode: Episode) -> bool:
    return b"success" in episode.metadata["episode_metadata"]["file_path"]


@stable_id("droid_moving")
def _moving(episode: Episode) -> NDArray[np.bool_]:
    return np.asarray(np.abs(episode.steps["action_dict"]["cartesian_velocity"]).max(axis=1) > _IDLE)


@stable_id("droid_chunk_moves")
@dataclass(frozen=True)
class ChunkMoves:
    """OpenVLA-OFT's `keep_steps`: a step stays if the arm moves in any action of its chunk."""

    chunk: int

    def __call__(self, episode: Episode) -> NDArray[np.bool_]:
        speed = np.abs(episode.steps["action_dict"]["cartesian_velocity"])
        moves = np.pad((speed > _IDLE * _HALF_RANGES).any(axis=1), (0, self.chunk - 1))
        return np.asarray(sliding_window_view(moves, self.chunk).any(axis=1))


@stable_id("droid_ranges")
@dataclass(frozen=True)
class _InRanges:
    """A `keep_steps` that keeps the steps which openpi's file lists for an episode."""

    content: bytes = field(repr=False)  # not the path, so that editing the file rebuilds the index

    @functools.cached_property
    def table(self) -> dict[str, Any]:
        return parse_json(self.content, "The file of ranges")

    def __call__(self, episode: Episode) -> NDArray[np.bool_]:
        about = episode.metadata["episode_metadata"]
        key = f"{as_text(about['recording_folderpath'])}--{as_text(about['file_path'])}"
        kept = np.zeros(len(episode), bool)
        for start, stop in self.table.get(key, ()):
            kept[start:stop] = True
        return kept


def _read_ranges(path: PathLike) -> _InRanges:
    content = read_whole(location(path))
    for key, ranges in parse_json(content, str(path)).items():
        if not isinstance(ranges, list) or not all(map(_is_range, ranges)):
            raise DataError(f"{path}: expected [[start, stop], ...] for {key!r}, found {ranges!r:.80}. Fix the file.")
    return _InRanges(content)


def _is_range(pair: object) -> bool:
    return isinstance(pair, list) and list(map(type, pair)) == [int, int] and 0 <= pair[0] <= pair[1]
