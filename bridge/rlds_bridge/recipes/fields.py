"""The names, keys and fields that the catalogue's recipes share."""

from dataclasses import replace

from rlds_bridge.recipes.converts import (
    clip_and_invert_gripper,
    rel2abs_gripper,
)
from rlds_bridge.recipes.recipe import Constant, Convert, Field

XYZ = ("x", "y", "z")
RPY = ("roll", "pitch", "yaw")
YPR = RPY[::-1]
QUATERNION = ("qx", "qy", "qz", "qw")
AXIS_ANGLE = ("rx", "ry", "rz")
GRIPPER = ("gripper",)


def delta(*names: str) -> tuple[str, ...]:
    """The names of changes in these dimensions."""
    return tuple(f"delta_{name}" for name in names)


def joints(count: int) -> tuple[str, ...]:
    """The names of an arm's joints."""
    return tuple(f"joint_{number}" for number in range(count))


def gripper(key: str, column: int = -1, convert: Convert | None = None) -> Field:
    """An action's gripper, which is not normalised. After `convert` it is 1 for open, unless the notes say not."""
    return Field(key, GRIPPER, columns=column, convert=convert, normalize=False, absolute=True)


ALOHA_JOINTS = tuple(f"{side}_{name}" for side in ("left", "right") for name in joints(6) + GRIPPER)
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
RT1_ACTION = (TRANSLATION, ROTATION, gripper(CLOSEDNESS, convert=rel2abs_gripper))
AUSTIN_ACTION = (DELTA_POSE, gripper("action", convert=clip_and_invert_gripper))
FRONT_AND_WRIST_KEYS = tuple(FRONT_AND_WRIST.values())
POSE_STATE = (Field(STATE, XYZ + RPY + GRIPPER),)
DELTA_ACTION = (DELTA_POSE, gripper("action", 6))
YPR_ACTION = (Field("action", XYZ + YPR, columns=slice(6)), gripper("action", 6))
HAND_CAMERA = {"wrist": "observation/hand_image"}
YAW_IN_ROLLS_PLACE = "Its one angle, the yaw, stands where others have the roll."


def position_and_yaw(key: str, names: tuple[str, ...], normalize_gripper: bool) -> tuple[Field | Constant, ...]:
    """A position and a yaw, then two angles that the robot lacks, then its gripper."""
    opening = replace(gripper(key), normalize=normalize_gripper)
    return Field(key, names, columns=slice(4)), Constant(("none_0", "none_1")), opening
