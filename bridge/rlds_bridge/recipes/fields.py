"""What the recipes share. In the end an action's gripper is, unless its notes say otherwise, 1 for open."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.recipes.recipe import Field

_Block = NDArray[np.float32]

XYZ = ("x", "y", "z")
RPY = ("roll", "pitch", "yaw")
YPR = RPY[::-1]
QUATERNION = ("qx", "qy", "qz", "qw")
AXIS_ANGLE = ("rx", "ry", "rz")
GRIPPER = ("gripper",)


def delta(*names: str) -> tuple[str, ...]:
    return tuple(f"delta_{name}" for name in names)


def joints(count: int) -> tuple[str, ...]:
    return tuple(f"joint_{number}" for number in range(count))


def gripper(key: str, column: int = -1, convert: Callable[[_Block], NDArray[Any]] | None = None) -> Field:
    return Field(key, GRIPPER, columns=column, convert=convert, normalize=False)


def clipped(command: _Block) -> NDArray[Any]:
    """From -1 for closed and 1 for open."""
    return command.clip(0, 1)


def inverted(command: _Block) -> NDArray[Any]:
    """From 1 for closed and 0 for open."""
    return 1 - command


def clipped_and_inverted(command: _Block) -> NDArray[Any]:
    """From 1 for closed and -1 for open."""
    return inverted(clipped(command))


def held(command: _Block) -> NDArray[Any]:
    """From pulses: above 0.1 closes, below -0.1 opens, and otherwise the gripper stays as it is.

    It starts opposite to the first pulse, or open if there is none.
    """
    pulses = np.flatnonzero(np.abs(command[:, 0]) > np.float32(0.1))
    opens = command[pulses, 0] < 0
    states = np.concatenate([~opens[:1] if len(pulses) else [True], opens])
    return states[np.searchsorted(pulses, np.arange(len(command)), side="right"), None]


def settled(opening: _Block) -> NDArray[Any]:
    """From a measured opening: while it moves, the end it reaches next, or its last value if none."""
    at_rest = np.flatnonzero((opening[:, 0] > np.float32(0.95)) | (opening[:, 0] < np.float32(0.05)))
    ends = np.append(opening[at_rest, 0] > 0.5, opening[-1, 0])
    return ends[np.searchsorted(at_rest, np.arange(len(opening))), None]


def euler_angles(quaternion: _Block) -> NDArray[Any]:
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


STATE = "observation/state"
INSTRUCTION = "language_instruction"
OBSERVED_INSTRUCTION = "observation/natural_language_instruction"
CLOSEDNESS = "action/gripper_closedness_action"
FRONT = {"primary": "observation/image"}
FRONT_AND_WRIST = {**FRONT, "wrist": "observation/wrist_image"}

TRANSLATION = Field("action/world_vector", delta(*XYZ))
ROTATION = Field("action/rotation_delta", delta(*RPY))
DELTA_POSE = Field("action", delta(*XYZ, *RPY), columns=slice(6))
POSE = Field("action", XYZ + RPY, columns=slice(6))
ARM_AND_GRIPPER = (Field(STATE, joints(7) + GRIPPER, columns=slice(8)),)
