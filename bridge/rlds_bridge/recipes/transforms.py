"""The catalogue's functions of whole episodes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.frames import object_array
from rlds_bridge.core.tree import Tree, take
from rlds_bridge.recipes.fields import INSTRUCTION, settled


@dataclass(frozen=True)
class Every:
    """Lower the rate by keeping one step in `stride`."""

    stride: int

    def __call__(self, episode: Episode) -> Episode:
        return Episode(take(episode.steps, slice(None, None, self.stride)), episode.metadata)


@dataclass(frozen=True)
class ReachedMotion:
    """Bridge's action is the motion between states, not the command. The last step then has none."""

    first: int = 0

    def __call__(self, episode: Episode) -> Episode:
        steps = take(episode.steps, slice(self.first, None))
        if len(episode) - self.first < 2:
            return _relabelled(steps, np.empty((0, 7)))
        command = steps["action"]
        opening = command["open_gripper"][:, None] if isinstance(command, dict) else settled(command[:, -1:])
        return _relabelled(steps, np.hstack([np.diff(steps["observation"]["state"][:, :6], axis=0), opening[:-1]]))


def joint_motion_at_a_third(episode: Episode) -> Episode:
    steps = Every(3)(episode).steps
    return _relabelled(
        steps, np.hstack([np.diff(steps["observation"]["joint_pos"], axis=0), steps["action"][:-1, -1:]])
    )


def local_motion_at_a_third(episode: Episode) -> Episode:
    """The way to the next position as the robot sees it, in the unit that the episode's first action has."""
    x, y = episode.steps["observation"]["position"].T
    steps = Every(3)(episode).steps
    place = x + 1j * y
    if len(place) < 2 or place[1] == place[0]:
        return _relabelled(steps, np.empty((0, 2)))
    scale = np.linalg.norm(episode.steps["action"][0]) / abs(place[1] - place[0])
    way = np.diff(place[::3]) * np.exp(-1j * steps["observation"]["yaw"][:-1, 0]) * scale
    return _relabelled(steps, np.column_stack([way.real, way.imag]))


def text_from_codes(episode: Episode) -> Episode:
    rows = episode.steps["observation"]["instruction"].astype(np.uint8)
    episode.steps[INSTRUCTION] = object_array([row.tobytes().partition(b"\0")[0] for row in rows])
    return episode


def name_depth(episode: Episode) -> Episode:
    observation = episode.steps["observation"]
    if "image_with_depth" in observation:
        observation["depth"] = observation.pop("image_with_depth")
    return episode


def succeeded(episode: Episode) -> bool:
    return bool(episode.metadata["success"])


def _relabelled(steps: Tree, action: NDArray[Any]) -> Episode:
    return Episode({**take(steps, slice(len(action))), "action": action})
