"""The built-in recipes' functions of whole episodes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.frames import object_array
from rlds_bridge.core.stable_ids import stable_id
from rlds_bridge.core.tree import Tree, leaves, take
from rlds_bridge.recipes.converts import binarize_gripper
from rlds_bridge.recipes.fields import INSTRUCTION


@stable_id("subsample")
@dataclass(frozen=True)
class Subsample:
    """Lower the rate by keeping one step in `stride`."""

    stride: int

    def __call__(self, episode: Episode) -> Episode:
        return Episode(take(episode.steps, slice(None, None, self.stride)), episode.metadata)


@stable_id("relabel_from_states")
@dataclass(frozen=True)
class RelabelFromStates:
    """Replace Bridge's commands by the motion between its states. The last step has none, and goes."""

    skip_first: int = 0
    """How many steps to drop from the start."""

    def __call__(self, episode: Episode) -> Episode:
        steps = take(episode.steps, slice(self.skip_first, None))
        if len(episode) - self.skip_first < 2:
            return _with_action(steps, np.empty((0, 7)))
        command = steps["action"]
        opening = command["open_gripper"][:, None] if isinstance(command, dict) else binarize_gripper(command[:, -1:])
        motion = np.diff(steps["observation"]["state"][:, :6], axis=0)
        return _with_action(steps, np.hstack([motion, opening[:-1]]))


@stable_id("relabel_joint_deltas")
@dataclass(frozen=True)
class RelabelJointDeltas:
    """Keep one step in `stride`, with the joints' motion to the next one kept as its action."""

    stride: int

    def __call__(self, episode: Episode) -> Episode:
        steps = Subsample(self.stride)(episode).steps
        motion = np.diff(steps["observation"]["joint_pos"], axis=0)
        return _with_action(steps, np.hstack([motion, steps["action"][:-1, -1:]]))


@stable_id("relabel_local_waypoints")
@dataclass(frozen=True)
class RelabelLocalWaypoints:
    """Keep one step in `stride`, with the way to the next one kept as its action.

    The way is in the robot's own frame, and in the unit that the episode's first action has.
    """

    stride: int

    def __call__(self, episode: Episode) -> Episode:
        x, y = episode.steps["observation"]["position"].T
        position = x + 1j * y
        steps = Subsample(self.stride)(episode).steps
        if len(position) < 2 or position[1] == position[0]:
            return _with_action(steps, np.empty((0, 2)))
        scale = np.linalg.norm(episode.steps["action"][0]) / abs(position[1] - position[0])
        to_robot_frame = np.exp(-1j * steps["observation"]["yaw"][:-1, 0])
        way = np.diff(position[:: self.stride]) * to_robot_frame * scale
        return _with_action(steps, np.column_stack([way.real, way.imag]))


@stable_id("decode_instruction")
def decode_instruction(episode: Episode) -> Episode:
    """Add as text the instruction that Language Table stores as character codes, padded with zeros."""
    rows = episode.steps["observation"]["instruction"].astype(np.uint8)
    episode.steps[INSTRUCTION] = object_array([row.tobytes().partition(b"\0")[0] for row in rows])
    return episode


@stable_id("rename_depth_key")
def rename_depth_key(episode: Episode) -> Episode:
    """Give the depth of `berkeley_autolab_ur5` one key, whichever of the two a copy stores it under."""
    observation = episode.steps["observation"]
    if "image_with_depth" in observation:
        observation["depth"] = observation.pop("image_with_depth")
    return episode


@stable_id("drop_final_observation")
def drop_final_observation(episode: Episode) -> Episode:
    """Drop a last step that only holds the final observation. Recorders give it an action of zeros."""
    return Episode(take(episode.steps, slice(-1)), episode.metadata) if has_closing_step(episode) else episode


def has_closing_step(episode: Episode) -> bool:
    """Whether the last step is marked as the end, and has an action of zeros."""
    steps = episode.steps
    marked_last = np.all(steps.get("is_last", [False])[-1])
    # envlogger does not set `is_last` on an episode that a reset cut short, but does zero the discount.
    discounted = np.any(steps.get("discount", [1])[-1])
    if discounted and not marked_last:
        return False
    return bool(_action_arrays(episode)) and not has_action(episode, -1)


def has_action(episode: Episode, step: int) -> bool:
    """Whether any number of a step's action is not zero."""
    return any(np.any(array[step]) for array in _action_arrays(episode) if array.dtype.kind in "biuf")


def _action_arrays(episode: Episode) -> list[NDArray[Any]]:
    actions = [leaf for key, leaf in leaves(episode.steps) if key.partition("/")[0] == "action"]
    return [leaf for leaf in actions if isinstance(leaf, np.ndarray)]


@stable_id("succeeded")
def succeeded(episode: Episode) -> bool:
    """A `keep` for the episodes whose metadata says `success`."""
    return bool(episode.metadata["success"])


def _with_action(steps: Tree, action: NDArray[Any]) -> Episode:
    """An episode of the first `len(action)` steps, with that action."""
    return Episode({**take(steps, slice(len(action))), "action": action})
