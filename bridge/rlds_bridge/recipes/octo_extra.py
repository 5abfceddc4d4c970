"""The datasets that Octo knows beyond `oxe_magic_soup`. Their values agree with Octo's."""

from dataclasses import replace

from rlds_bridge.recipes.converts import clip_and_invert_gripper, euler_angles, invert_byte_gripper, invert_gripper
from rlds_bridge.recipes.entry import CatalogEntry, padding
from rlds_bridge.recipes.fields import (
    ARM_AND_GRIPPER,
    AXIS_ANGLE,
    CLOSEDNESS,
    DELTA_POSE,
    FRONT,
    FRONT_AND_WRIST,
    GRIPPER,
    INSTRUCTION,
    OBSERVED_INSTRUCTION,
    POSE,
    QUATERNION,
    ROTATION,
    RPY,
    STATE,
    TRANSLATION,
    XYZ,
    YPR,
    delta,
    gripper,
    joints,
)
from rlds_bridge.recipes.recipe import Constant, Field
from rlds_bridge.recipes.transforms import RelabelJointDeltas, RelabelLocalWaypoints, Subsample

_POSE_STATE = (Field(STATE, XYZ + RPY + GRIPPER),)
_DELTA_ACTION = (DELTA_POSE, gripper("action", 6))
_TRANSLATION_ACTION = (Field("action", delta(*XYZ), columns=slice(3)), Constant(delta(*RPY)))
_JOINT_ACTION = (Field("action", delta(*joints(7)), columns=slice(7)), gripper("action", convert=invert_gripper))
_YPR_ACTION = (Field("action", XYZ + YPR, columns=slice(6)), gripper("action", 6))
_CLOSED = Field("observation/gripper", "gripper_closed")
_HAND = {"wrist": "observation/hand_image"}
_TWO_VIEWS = {"primary": "observation/image_1", "secondary": "observation/image_2"}
_TWO_DEPTHS = {"primary": "observation/depth_1", "secondary": "observation/depth_2"}
_YAW_IN_ROLLS_PLACE = "Its one angle, the yaw, stands where others have the roll."
_NOT_INVERTED = "The gripper is 1 when closed, as in Octo."


def _planar(key: str, names: tuple[str, ...], normalize_gripper: bool) -> tuple[Field | Constant, ...]:
    """A position and a yaw, then two angles that the robot lacks, then its gripper."""
    opening = replace(gripper(key), normalize=normalize_gripper)
    return Field(key, names, columns=slice(4)), Constant(("none_0", "none_1")), opening


def _aloha_arm(side: str, first: int) -> tuple[Field, Field]:
    names = tuple(f"{side}_{name}" for name in joints(6))
    opening = Field("action", f"{side}_gripper", columns=first + 6, normalize=False)
    return Field("action", names, columns=slice(first, first + 6)), opening


_PR2 = CatalogEntry(
    robot="PR2", rate=10, cameras=FRONT, action=(POSE, gripper("action", 6)), state=_POSE_STATE, language=INSTRUCTION
)
_SARA = CatalogEntry(
    robot="DLR SARA",
    rate=10,
    cameras=FRONT,
    action=_YPR_ACTION,
    state=(Field(STATE, XYZ + YPR, columns=slice(6)),),
    language=INSTRUCTION,
)
_ALOHA = CatalogEntry(
    robot="ALOHA",
    rate=10,
    stored_rate=50,
    transform=Subsample(5),
    cameras={
        "primary": "observation/cam_high",
        "secondary": "observation/cam_low",
        "wrist": "observation/cam_right_wrist",
    },
    action=(*_aloha_arm("left", 0), *_aloha_arm("right", 7)),
    state=(Field(STATE, [f"{side}_{name}" for side in ("left", "right") for name in joints(6) + GRIPPER]),),
    language=INSTRUCTION,
    notes="Every fifth step of 50 Hz.",
)

OTHERS = {
    "columbia_cairlab_pusht_real": CatalogEntry(
        robot="UR5",
        rate=10,
        cameras=FRONT_AND_WRIST,
        action=(TRANSLATION, ROTATION, gripper(CLOSEDNESS)),
        state=(Field("observation/robot_state", ("x", "y")),),
        language=OBSERVED_INSTRUCTION,
        notes="The gripper is the stored pulse: 1 closes and 0 holds.",
    ),
    "stanford_kuka_multimodal_dataset_converted_externally_to_rlds": CatalogEntry(
        robot="Kuka iiwa",
        rate=20,
        cameras=FRONT,
        depth={"primary": "observation/depth_image"},
        action=(*_TRANSLATION_ACTION, gripper("action")),
        state=(Field("observation/ee_position", XYZ), Field("observation/ee_orientation", QUATERNION)),
        language=INSTRUCTION,
    ),
    "nyu_rot_dataset_converted_externally_to_rlds": CatalogEntry(
        robot="xArm",
        rate=3,
        cameras=FRONT,
        action=_DELTA_ACTION,
        state=_POSE_STATE,
        language=INSTRUCTION,
        notes=_NOT_INVERTED,
    ),
    "maniskill_dataset_converted_externally_to_rlds": CatalogEntry(
        robot="Franka, simulated",
        rate=20,
        cameras=FRONT_AND_WRIST,
        depth={"primary": "observation/depth", "wrist": "observation/wrist_depth"},
        action=(Field("action", delta(*XYZ, *AXIS_ANGLE), columns=slice(6)), gripper("action")),
        state=(Field("observation/tcp_pose", (*XYZ, "qw", "qx", "qy", "qz")), Field(STATE, GRIPPER, columns=7)),
        language=INSTRUCTION,
        notes="The quaternion has w first.",
    ),
    "cmu_franka_exploration_dataset_converted_externally_to_rlds": CatalogEntry(
        robot="Franka",
        rate=10,
        cameras={"primary": "observation/highres_image"},
        action=(POSE, gripper("action", 6)),
        language=INSTRUCTION,
    ),
    "ucsd_pick_and_place_dataset_converted_externally_to_rlds": CatalogEntry(
        robot="xArm",
        rate=3,
        cameras=FRONT,
        action=(*_TRANSLATION_ACTION, gripper("action")),
        state=_POSE_STATE,
        language=INSTRUCTION,
        notes="The action holds velocities and the gripper's torque.",
    ),
    "utokyo_pr2_opening_fridge_converted_externally_to_rlds": _PR2,
    "utokyo_pr2_tabletop_manipulation_converted_externally_to_rlds": _PR2,
    "utokyo_xarm_pick_and_place_converted_externally_to_rlds": CatalogEntry(
        robot="xArm",
        rate=10,
        cameras={**FRONT, "secondary": "observation/image2", **_HAND},
        action=_YPR_ACTION,
        state=(Field("observation/end_effector_pose", XYZ + YPR),),
        language=INSTRUCTION,
        notes="Octo raises on it with proprio.",
    ),
    "utokyo_xarm_bimanual_converted_externally_to_rlds": CatalogEntry(
        robot="xArm, two",
        rate=10,
        cameras=FRONT,
        action=(Field("action", XYZ + YPR, columns=slice(7, 13)), gripper("action")),
        state=(Field("observation/pose_r", XYZ + YPR),),
        language=INSTRUCTION,
        notes="The right arm only. Octo raises on it.",
    ),
    "robo_net": CatalogEntry(
        robot="several",
        rate=1,
        cameras={**FRONT, "secondary": "observation/image1"},
        action=_planar("action", delta(*XYZ, "yaw"), False),
        state=_planar(STATE, (*XYZ, "yaw"), True),
        language=INSTRUCTION,
        notes=_YAW_IN_ROLLS_PLACE,
    ),
    "berkeley_mvp_converted_externally_to_rlds": CatalogEntry(
        robot="xArm",
        rate=5,
        cameras=_HAND,
        action=_JOINT_ACTION,
        state=(Field("observation/pose", XYZ + QUATERNION), _CLOSED),
        language=INSTRUCTION,
    ),
    "berkeley_rpt_converted_externally_to_rlds": CatalogEntry(
        robot="Franka",
        rate=10,
        stored_rate=30,
        transform=RelabelJointDeltas(stride=3),
        cameras=_HAND,
        action=_JOINT_ACTION,
        state=(Field("observation/joint_pos", joints(7)), _CLOSED),
        language=INSTRUCTION,
        notes="Every third step of 30 Hz, with the motion between them as the action.",
    ),
    "kaist_nonprehensile_converted_externally_to_rlds": CatalogEntry(
        robot="Franka",
        rate=10,
        cameras=FRONT,
        action=(Field("action", delta(*XYZ, *AXIS_ANGLE), columns=slice(6)), Constant(GRIPPER, 0, normalize=False)),
        state=(Field(STATE, XYZ + QUATERNION, columns=slice(-7, None)),),
        language=INSTRUCTION,
        notes="The 14 gains that each action also sets are left out.",
    ),
    "stanford_mask_vit_converted_externally_to_rlds": CatalogEntry(
        robot="Sawyer",
        cameras=FRONT,
        action=_planar("action", delta(*XYZ, "yaw"), False),
        state=_planar("observation/end_effector_pose", (*XYZ, "yaw"), True),
        language=INSTRUCTION,
        notes=f"{_YAW_IN_ROLLS_PLACE} The gripper is -1 to open and 1 to close.",
    ),
    "tokyo_u_lsmo_converted_externally_to_rlds": CatalogEntry(
        robot="Cobotta",
        rate=10,
        cameras=FRONT,
        action=(POSE, gripper("action")),
        state=(Field(STATE, XYZ + RPY + GRIPPER, columns=(*range(6), -1)),),
        language=INSTRUCTION,
    ),
    "dlr_sara_pour_converted_externally_to_rlds": _SARA,
    "dlr_sara_grid_clamp_converted_externally_to_rlds": _SARA,
    "asu_table_top_converted_externally_to_rlds": CatalogEntry(
        robot="UR5",
        rate=12.5,
        cameras=FRONT,
        action=(Field("action", joints(6), columns=slice(6)), gripper("action")),
        state=(Field("ground_truth_states/EE", XYZ + RPY), Field(STATE, GRIPPER, columns=-1)),
        language=INSTRUCTION,
        notes="Its own description says the action is in joint space, and Octo takes it for a pose.",
    ),
    "stanford_robocook_converted_externally_to_rlds": CatalogEntry(
        robot="Franka",
        rate=5,
        cameras=_TWO_VIEWS,
        depth=_TWO_DEPTHS,
        action=_DELTA_ACTION,
        state=_POSE_STATE,
        language=INSTRUCTION,
        notes="The action holds velocities, the gripper's too.",
    ),
    "imperialcollege_sawyer_wrist_cam": CatalogEntry(
        robot="Sawyer",
        rate=10,
        cameras=FRONT_AND_WRIST,
        action=(Field("action", delta(*XYZ, *YPR), columns=slice(6)), gripper("action", 6)),
        language=INSTRUCTION,
        notes="The action is in the gripper's frame.",
        openvla={"state": (padding(7), Field(STATE, GRIPPER))},
    ),
    "uiuc_d3field": CatalogEntry(
        robot="Kinova Gen3",
        rate=1,
        cameras=_TWO_VIEWS,
        depth=_TWO_DEPTHS,
        action=(*_TRANSLATION_ACTION, Constant(GRIPPER, 0, normalize=False)),
        language=INSTRUCTION,
        notes="The action is the motion from the step before.",
    ),
    "cmu_playing_with_food": CatalogEntry(
        robot="Franka",
        rate=10,
        cameras={**FRONT, "wrist": "observation/finger_vision_1"},
        action=(
            Field("action", XYZ, columns=slice(3)),
            Field("action", RPY, columns=slice(3, 7), convert=euler_angles),
            gripper("action"),
        ),
        state=(Field(STATE, XYZ + RPY),),
        language=INSTRUCTION,
    ),
    "cmu_play_fusion": CatalogEntry(
        robot="Franka",
        rate=5,
        cameras=FRONT,
        action=(
            Field("action", (*delta(*XYZ, "qz", "qw"), *GRIPPER), columns=(0, 1, 2, 5, 6, 7)),
            Field("action", "terminate", columns=8, normalize=False),
        ),
        state=ARM_AND_GRIPPER,
        language=INSTRUCTION,
        notes="As in Octo and OpenVLA, the action has half the quaternion, and the end flag in the gripper's place.",
    ),
    "gnm_dataset": CatalogEntry(
        robot="several, wheeled",
        transform=RelabelLocalWaypoints(stride=3),
        cameras=FRONT,
        action=(Field("action", ("forward", "left")),),
        state=(Field(STATE, ("x", "y", "yaw")),),
        language=INSTRUCTION,
        notes="Every third step. An episode that starts at rest has no scale, and counts as empty.",
    ),
    "aloha_static_dataset": _ALOHA,
    "aloha_dagger_dataset": _ALOHA,
    "aloha_mobile_dataset": replace(
        _ALOHA,
        robot="Mobile ALOHA",
        cameras={view: key for view, key in _ALOHA.cameras.items() if view != "secondary"},
        action=(*_ALOHA.action, Field("action", ("base_linear", "base_angular"), columns=slice(14, 16))),
        aliases=["aloha_mobile"],
    ),
    "fmb_dataset": CatalogEntry(
        robot="Franka",
        rate=10,
        cameras={
            "primary": "observation/image_side_1",
            "secondary": "observation/image_side_2",
            "wrist": "observation/image_wrist_1",
        },
        depth={
            "primary": "observation/image_side_1_depth",
            "secondary": "observation/image_side_2_depth",
            "wrist": "observation/image_wrist_1_depth",
        },
        action=_DELTA_ACTION,
        state=(Field("observation/eef_pose", XYZ + QUATERNION), Field("observation/state_gripper_pose", GRIPPER)),
        language=INSTRUCTION,
        aliases=["fmb"],
        notes="any4lerobot takes its cameras for BGR. Octo and OpenVLA do not, nor does this recipe.",
    ),
    "dobbe": CatalogEntry(
        robot="Hello Stretch",
        rate=3.75,
        cameras={"wrist": "observation/wrist_image"},
        action=_DELTA_ACTION,
        state=_POSE_STATE,
        language=INSTRUCTION,
        openvla={"cameras": {"primary": "observation/wrist_image"}, "state": _POSE_STATE},
    ),
    "roboset": CatalogEntry(
        robot="Franka",
        rate=5,
        cameras={
            "primary": "observation/image_left",
            "secondary": "observation/image_right",
            "wrist": "observation/image_wrist",
        },
        action=(Field("action", joints(7), columns=slice(7)), gripper("action", convert=clip_and_invert_gripper)),
        state=ARM_AND_GRIPPER,
        language=INSTRUCTION,
        aliases=["robo_set"],
    ),
    "rh20t": CatalogEntry(
        robot="Flexiv",
        rate=10,
        cameras={
            "primary": "observation/image_front",
            "secondary": "observation/image_side_right",
            "wrist": "observation/image_wrist",
        },
        action=(Field("action/tcp_base", XYZ + RPY), gripper("action/gripper")),
        state=(_RH20T_STATE := (Field("observation/tcp_base", XYZ + RPY), Field("observation/gripper_width", GRIPPER))),
        language=INSTRUCTION,
        openvla={"state": _RH20T_STATE},
    ),
    "mujoco_manip": CatalogEntry(
        robot="simulated",
        cameras=FRONT,
        action=(DELTA_POSE, gripper("action", convert=invert_byte_gripper)),
        language=INSTRUCTION,
    ),
}
