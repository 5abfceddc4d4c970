"""The catalogue's `Field(convert=)` functions. Each gripper's result is 1 for open and 0 for closed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.stable_ids import stable_id


@stable_id("clip_gripper")
def clip_gripper(command: NDArray[np.float32]) -> NDArray[Any]:
    """The opening of a gripper that is stored as -1 for closed and 1 for open."""
    return command.clip(0, 1)


@stable_id("invert_gripper")
def invert_gripper(command: NDArray[np.float32]) -> NDArray[Any]:
    """The opening of a gripper that is stored as 1 for closed and 0 for open."""
    return 1 - command


@stable_id("clip_and_invert_gripper")
def clip_and_invert_gripper(command: NDArray[np.float32]) -> NDArray[Any]:
    """The opening of a gripper that is stored as 1 for closed and -1 for open."""
    return 1 - command.clip(0, 1)


@stable_id("invert_byte_gripper")
def invert_byte_gripper(command: NDArray[np.float32]) -> NDArray[Any]:
    """The opening of a gripper that is stored as 255 for closed and 0 for open."""
    return 1 - command / 255


@stable_id("rel2abs_gripper")
def rel2abs_gripper(command: NDArray[np.float32]) -> NDArray[Any]:
    """The opening of a gripper that is driven by pulses: above 0.1 closes, below -0.1 opens, and the rest holds.

    It starts opposite to the first pulse, or open if there is none.
    """
    pulses = np.flatnonzero(np.abs(command[:, 0]) > np.float32(0.1))
    opens = command[pulses, 0] < 0
    starts_open = not opens[0] if len(pulses) else True
    states = np.concatenate([[starts_open], opens])
    return states[np.searchsorted(pulses, np.arange(len(command)), side="right"), None]


@stable_id("binarize_gripper")
def binarize_gripper(opening: NDArray[np.float32]) -> NDArray[Any]:
    """A measured opening as 0 or 1: while it moves, the end that it reaches next, or its last value if none."""
    at_rest = np.flatnonzero((opening[:, 0] > np.float32(0.95)) | (opening[:, 0] < np.float32(0.05)))
    ends = np.append(opening[at_rest, 0] > 0.5, opening[-1, 0])
    return ends[np.searchsorted(at_rest, np.arange(len(opening))), None]


@stable_id("euler_angles")
def euler_angles(quaternion: NDArray[np.float32]) -> NDArray[Any]:
    """Roll, pitch and yaw (about the fixed x, y and z axes) of unit quaternions in x, y, z, w order."""
    vector = quaternion[:, :3].astype(np.float64)
    scalar = quaternion[:, 3:].astype(np.float64)

    def rotated(axis: int) -> NDArray[Any]:
        unit = np.eye(3)[axis]
        turn = 2 * np.cross(vector, unit)
        return (unit + scalar * turn + np.cross(vector, turn)).clip(-1, 1).T

    forward = rotated(0)
    left = rotated(1)
    up = rotated(2)
    # Pointing straight up or down, roll and yaw turn about one axis: call all of it roll.
    upright = np.abs(forward[2]) > 1 - 1e-6
    sense = -np.sign(forward[2])
    roll = np.where(upright, np.arctan2(sense * left[0], sense * up[0]), np.arctan2(left[2], up[2]))
    pitch = np.where(upright, sense * np.pi / 2, np.arcsin(-forward[2]))
    yaw = np.where(upright, 0, np.arctan2(forward[1], forward[0]))
    return np.stack([roll, pitch, yaw], axis=1)
