"""The recipes of Open X-Embodiment, by dataset name. Their values agree with Octo's.

Where Octo leaves an instruction out as uninformative, so does the recipe.
"""

from collections.abc import Mapping
from types import MappingProxyType

import numpy as np

from rlds_bridge.episode import Episode
from rlds_bridge.frames import object_array
from rlds_bridge.oxe.pieces import (
    AXIS_ANGLE,
    GRIPPER,
    QUATERNION,
    RPY,
    XYZ,
    clipped,
    clipped_and_inverted,
    delta,
    euler_angles,
    gripper,
    held,
    inverted,
    joints,
    settled,
)
from rlds_bridge.oxe.recipe import Constant, Field, Recipe
from rlds_bridge.tree import take

_STATE = "observation/state"
_INSTRUCTION = "language_instruction"
_OBSERVED_INSTRUCTION = "observation/natural_language_instruction"
_CLOSEDNESS = "action/gripper_closedness_action"
_FRONT = {"primary": "observation/image"}
_FRONT_AND_WRIST = {**_FRONT, "wrist": "observation/wrist_image"}

_TRANSLATION = Field("action/world_vector", delta(*XYZ))
_ROTATION = Field("action/rotation_delta", delta(*RPY))
_RT1_ACTION = (_TRANSLATION, _ROTATION, gripper(_CLOSEDNESS, convert=held))
_DELTA_POSE = Field("action", delta(*XYZ, *RPY), columns=slice(6))
_POSE = Field("action", XYZ + RPY, columns=slice(6))
_AUSTIN_ACTION = (_DELTA_POSE, gripper("action", convert=clipped_and_inverted))
_ARM_AND_GRIPPER = (Field(_STATE, joints(7) + GRIPPER, columns=slice(8)),)


def _reached_motion(episode: Episode) -> Episode:
    """The action is the motion between states, not the command. The last step then has none."""
    motion = np.diff(episode.steps["observation"]["state"][:, :6], axis=0)
    opening = settled(episode.steps["action"][:, -1:])[:-1]
    steps = take(episode.steps, slice(-1))
    return Episode({**steps, "action": np.hstack([motion, opening])}, episode.metadata)


def _text_from_codes(episode: Episode) -> Episode:
    rows = episode.steps["observation"]["instruction"].astype(np.uint8)
    episode.steps[_INSTRUCTION] = object_array([row.tobytes().partition(b"\0")[0] for row in rows])
    return episode


def _name_depth(episode: Episode) -> Episode:
    observation = episode.steps["observation"]
    if "image_with_depth" in observation:
        observation["depth"] = observation.pop("image_with_depth")
    return episode


def _succeeded(episode: Episode) -> bool:
    return bool(episode.metadata["success"])


RECIPES: Mapping[str, Recipe] = MappingProxyType({
    "fractal20220817_data": Recipe(
        robot="Google Robot",
        rate=3,
        cameras=_FRONT,
        action=_RT1_ACTION,
        state=(
            Field("observation/base_pose_tool_reached", XYZ + QUATERNION),
            Field("observation/gripper_closed", "gripper_closed"),
        ),
        language=_OBSERVED_INSTRUCTION,
    ),
    "kuka": Recipe(
        robot="Kuka iiwa",
        rate=10,
        keep=_succeeded,  # most episodes are failed grasps from reinforcement learning
        cameras=_FRONT,
        action=_RT1_ACTION,
        state=(
            Field("observation/clip_function_input/base_pose_tool_reached", XYZ + QUATERNION),
            Field("observation/gripper_closed", "gripper_closed"),
        ),
    ),
    "bridge_dataset": Recipe(
        robot="WidowX",
        rate=5,
        transform=_reached_motion,
        cameras={"primary": "observation/image_0", "secondary": "observation/image_1"},
        action=(_DELTA_POSE, gripper("action")),
        state=(Field(_STATE, XYZ + RPY + GRIPPER),),
        language=_INSTRUCTION,
    ),
    "taco_play": Recipe(
        robot="Franka",
        rate=15,
        cameras={"primary": "observation/rgb_static", "wrist": "observation/rgb_gripper"},
        depth={"primary": "observation/depth_static", "wrist": "observation/depth_gripper"},
        action=(
            Field("action/rel_actions_world", delta(*XYZ, *RPY), columns=slice(6)),
            gripper("action/rel_actions_world", convert=clipped),
        ),
        # Octo takes column 7, the first joint. The gripper's width is column 6.
        state=(Field("observation/robot_obs", XYZ + RPY + joints(1), columns=(0, 1, 2, 3, 4, 5, 7)),),
        language=_OBSERVED_INSTRUCTION,
    ),
    "jaco_play": Recipe(
        robot="Jaco 2",
        rate=10,
        cameras={**_FRONT, "wrist": "observation/image_wrist"},
        action=(_TRANSLATION, Constant(delta(*RPY)), gripper(_CLOSEDNESS, convert=held)),
        state=(Field("observation/end_effector_cartesian_pos", XYZ + QUATERNION),),
        language=_OBSERVED_INSTRUCTION,
    ),
    "berkeley_cable_routing": Recipe(
        robot="Franka",
        rate=10,
        cameras={**_FRONT, "secondary": "observation/top_image", "wrist": "observation/wrist45_image"},
        action=(_TRANSLATION, _ROTATION, Constant(GRIPPER, 0, normalize=False)),
        state=(Field("observation/robot_state", joints(7)),),
    ),
    "roboturk": Recipe(
        robot="Sawyer",
        rate=10,
        cameras={"primary": "observation/front_rgb"},
        action=(_TRANSLATION, _ROTATION, gripper(_CLOSEDNESS, convert=clipped_and_inverted)),
    ),
    "nyu_door_opening_surprising_effectiveness": Recipe(
        robot="Hello Stretch",
        rate=3,
        cameras={"wrist": "observation/image"},
        action=_RT1_ACTION,
    ),
    "viola": Recipe(
        robot="Franka",
        rate=20,
        cameras={"primary": "observation/agentview_rgb", "wrist": "observation/eye_in_hand_rgb"},
        action=(_TRANSLATION, _ROTATION, gripper(_CLOSEDNESS, convert=clipped_and_inverted)),
        state=(Field("observation/joint_states", joints(7)), Field("observation/gripper_states", GRIPPER)),
    ),
    "berkeley_autolab_ur5": Recipe(
        robot="UR5",
        rate=5,
        transform=_name_depth,
        cameras={**_FRONT, "wrist": "observation/hand_image"},
        depth={"primary": "observation/depth"},
        action=_RT1_ACTION,
        state=(Field("observation/robot_state", (*XYZ, *QUATERNION, "gripper_closed"), columns=slice(6, 14)),),
        language=_OBSERVED_INSTRUCTION,
    ),
    "toto": Recipe(
        robot="Franka",
        rate=30,
        cameras=_FRONT,
        action=(_TRANSLATION, _ROTATION, gripper("action/open_gripper")),
        state=(Field(_STATE, joints(7)),),
    ),
    "language_table": Recipe(
        robot="xArm",
        rate=10,
        transform=_text_from_codes,
        cameras={"primary": "observation/rgb"},
        action=(
            Field("action", delta("x", "y")),
            Constant(delta("z", *RPY)),
            Constant(GRIPPER, 1, normalize=False),
        ),
        state=(Field("observation/effector_translation", ("x", "y")),),
        language=_INSTRUCTION,
    ),
    "stanford_hydra_dataset_converted_externally_to_rlds": Recipe(
        robot="Franka",
        rate=10,
        cameras=_FRONT_AND_WRIST,
        action=(_DELTA_POSE, gripper("action", convert=inverted)),
        state=(Field(_STATE, XYZ + RPY + GRIPPER, columns=(0, 1, 2, 7, 8, 9, -3)),),
    ),
    "austin_buds_dataset_converted_externally_to_rlds": Recipe(
        robot="Franka",
        rate=20,
        cameras=_FRONT_AND_WRIST,
        action=_AUSTIN_ACTION,
        state=_ARM_AND_GRIPPER,
    ),
    "nyu_franka_play_dataset_converted_externally_to_rlds": Recipe(
        robot="Franka",
        rate=3,
        cameras={**_FRONT, "secondary": "observation/image_additional_view"},
        depth={"primary": "observation/depth", "secondary": "observation/depth_additional_view"},
        action=(Field("action", delta(*XYZ, *RPY), columns=slice(7, 13)), gripper("action", 13, clipped)),
        state=(Field(_STATE, XYZ + RPY, columns=slice(7, 13)),),
    ),
    "furniture_bench_dataset_converted_externally_to_rlds": Recipe(
        robot="Franka",
        rate=10,
        cameras=_FRONT_AND_WRIST,
        action=(
            Field("action", delta(*XYZ), columns=slice(3)),
            Field("action", delta(*RPY), columns=slice(3, 7), convert=euler_angles),
            gripper("action", convert=clipped_and_inverted),
        ),
        state=(Field(_STATE, XYZ + QUATERNION + GRIPPER, columns=(*range(7), -1)),),
        language=_INSTRUCTION,
    ),
    "ucsd_kitchen_dataset_converted_externally_to_rlds": Recipe(
        robot="xArm",
        rate=2,
        cameras=_FRONT,
        action=(_POSE, gripper("action", 6)),
        state=(Field(_STATE, joints(7), columns=slice(7)),),
        language=_INSTRUCTION,
    ),
    "austin_sailor_dataset_converted_externally_to_rlds": Recipe(
        robot="Franka",
        rate=20,
        cameras=_FRONT_AND_WRIST,
        action=_AUSTIN_ACTION,
        state=(Field(_STATE, XYZ + QUATERNION + GRIPPER),),
    ),
    "austin_sirius_dataset_converted_externally_to_rlds": Recipe(
        robot="Franka",
        rate=20,
        cameras=_FRONT_AND_WRIST,
        action=_AUSTIN_ACTION,
        state=_ARM_AND_GRIPPER,
    ),
    "bc_z": Recipe(
        robot="Google Robot",
        rate=10,
        cameras=_FRONT,
        # Each step stores the next ten actions; this is the first of them.
        action=(
            Field("action/future/xyz_residual", delta(*XYZ), columns=slice(3)),
            Field("action/future/axis_angle_residual", delta(*AXIS_ANGLE), columns=slice(3)),
            gripper("action/future/target_close", 0, inverted),
        ),
        state=(
            Field("observation/present/xyz", XYZ),
            Field("observation/present/axis_angle", AXIS_ANGLE),
            Field("observation/present/sensed_close", "gripper_closed"),
        ),
        language=_OBSERVED_INSTRUCTION,
    ),
    "dlr_edan_shared_control_converted_externally_to_rlds": Recipe(
        robot="DLR EDAN",
        rate=5,
        cameras=_FRONT,
        action=(Field("action", (*XYZ, *RPY[::-1]), columns=slice(6)), gripper("action", convert=inverted)),
        state=(Field(_STATE, (*XYZ, *RPY[::-1], *GRIPPER)),),
        language=_INSTRUCTION,
    ),
    "iamlab_cmu_pickup_insert_converted_externally_to_rlds": Recipe(
        robot="Franka",
        rate=20,
        cameras=_FRONT_AND_WRIST,
        action=(
            Field("action", XYZ, columns=slice(3)),
            Field("action", RPY, columns=slice(3, 7), convert=euler_angles),
            gripper("action"),
        ),
        state=_ARM_AND_GRIPPER,
        language=_INSTRUCTION,
    ),
    "utaustin_mutex": Recipe(
        robot="Franka",
        rate=20,
        cameras=_FRONT_AND_WRIST,
        action=_AUSTIN_ACTION,
        state=_ARM_AND_GRIPPER,
    ),
    "berkeley_fanuc_manipulation": Recipe(
        robot="Fanuc Mate",
        rate=10,
        cameras=_FRONT_AND_WRIST,
        # No gripper command is stored, so its state stands in.
        action=(_DELTA_POSE, gripper(_STATE, 6, inverted)),
        state=(Field(_STATE, joints(6) + GRIPPER, columns=slice(7)),),
        language=_INSTRUCTION,
    ),
    "cmu_stretch": Recipe(
        robot="Hello Stretch",
        rate=10,
        cameras=_FRONT,
        action=(_DELTA_POSE, gripper("action", 6)),
        state=(Field(_STATE, XYZ, columns=slice(3)), Constant(RPY), Field(_STATE, GRIPPER, columns=-1)),
        language=_INSTRUCTION,
    ),
})  # fmt: skip
