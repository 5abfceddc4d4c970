"""The catalogue's entries whose names start with a to c, in alphabetical order."""

from dataclasses import replace

from rlds_bridge.recipes.converts import (
    euler_angles,
    invert_gripper,
)
from rlds_bridge.recipes.entry import CatalogEntry
from rlds_bridge.recipes.fields import (
    ALOHA_JOINTS,
    ARM_AND_GRIPPER,
    AUSTIN_ACTION,
    AXIS_ANGLE,
    CLOSEDNESS,
    DELTA_POSE,
    FRONT,
    FRONT_AND_WRIST,
    FRONT_AND_WRIST_KEYS,
    GRIPPER,
    HAND_CAMERA,
    INSTRUCTION,
    OBSERVED_INSTRUCTION,
    POSE,
    QUATERNION,
    ROTATION,
    RPY,
    RT1_ACTION,
    STATE,
    TRANSLATION,
    XYZ,
    delta,
    gripper,
    joints,
)
from rlds_bridge.recipes.recipe import Constant, Field
from rlds_bridge.recipes.transforms import (
    RelabelFromStates,
    RelabelJointDeltas,
    Subsample,
    rename_depth_key,
)

_BRIDGE_DATASET = CatalogEntry(
    robot="WidowX",
    rate=5,
    transform=RelabelFromStates(),
    cameras={"primary": "observation/image_0", "secondary": "observation/image_1"},
    action=(DELTA_POSE, gripper("action")),
    state=(Field(STATE, XYZ + RPY + GRIPPER),),
    language=INSTRUCTION,
    notes="The action is the motion between states, so the last step goes.",
    openvla={"transform": RelabelFromStates(skip_first=1)},
)
_JOINT_ACTION = (Field("action", delta(*joints(7)), columns=slice(7)), gripper("action", convert=invert_gripper))
_CLOSED = Field("observation/gripper", "gripper_closed")


def _aloha_arm(side: str, first: int) -> tuple[Field, Field]:
    names = tuple(f"{side}_{name}" for name in joints(6))
    opening = Field("action", f"{side}_gripper", columns=first + 6, normalize=False, absolute=True)
    return Field("action", names, columns=slice(first, first + 6), absolute=True), opening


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
    state=(Field(STATE, ALOHA_JOINTS),),
    language=INSTRUCTION,
    notes="Every fifth step of 50 Hz.",
)
_BRIDGE = replace(_BRIDGE_DATASET, transform=RelabelFromStates(skip_first=1), openvla={})
_GNM = CatalogEntry(
    cameras={"wrist": "observation/image"},
    action=(Field("action", delta("x", "y")), Constant(delta("z", *RPY)), Constant(GRIPPER, 0, normalize=False)),
    state=(
        Field("observation/position", ("x", "y")),
        Constant(("z", "roll", "pitch")),
        Field("observation/yaw", "yaw"),
    ),
    language=INSTRUCTION,
)

A_TO_C = {
    "aloha_dagger_dataset": _ALOHA,
    "aloha_mobile_dataset": replace(
        _ALOHA,
        robot="Mobile ALOHA",
        cameras={view: key for view, key in _ALOHA.cameras.items() if view != "secondary"},
        action=(
            *_ALOHA.action,
            Field("action", ("base_linear", "base_angular"), columns=slice(14, 16), absolute=False),
        ),
        aliases=["aloha_mobile"],
    ),
    "aloha_static_dataset": _ALOHA,
    "asu_table_top_converted_externally_to_rlds": CatalogEntry(
        robot="UR5",
        rate=12.5,
        cameras=FRONT,
        action=(Field("action", joints(6), columns=slice(6)), gripper("action")),
        state=(Field("ground_truth_states/EE", XYZ + RPY), Field(STATE, GRIPPER, columns=-1)),
        language=INSTRUCTION,
        notes="Its own description says the action is in joint space, and Octo takes it for a pose.",
    ),
    "austin_buds_dataset_converted_externally_to_rlds": CatalogEntry(
        robot="Franka",
        rate=20,
        cameras=FRONT_AND_WRIST,
        action=AUSTIN_ACTION,
        state=ARM_AND_GRIPPER,
    ),
    "austin_sailor_dataset_converted_externally_to_rlds": CatalogEntry(
        robot="Franka",
        rate=20,
        cameras=FRONT_AND_WRIST,
        action=AUSTIN_ACTION,
        state=(Field(STATE, XYZ + QUATERNION + GRIPPER),),
    ),
    "austin_sirius_dataset_converted_externally_to_rlds": CatalogEntry(
        robot="Franka",
        rate=20,
        cameras=FRONT_AND_WRIST,
        action=AUSTIN_ACTION,
        state=ARM_AND_GRIPPER,
    ),
    "bc_z": CatalogEntry(
        robot="Google Robot",
        rate=10,
        cameras=FRONT,
        action=(
            Field("action/future/xyz_residual", delta(*XYZ), columns=slice(3)),
            Field("action/future/axis_angle_residual", delta(*AXIS_ANGLE), columns=slice(3)),
            gripper("action/future/target_close", 0, invert_gripper),
        ),
        state=(
            Field("observation/present/xyz", XYZ),
            Field("observation/present/axis_angle", AXIS_ANGLE),
            Field("observation/present/sensed_close", "gripper_closed"),
        ),
        language=OBSERVED_INSTRUCTION,
        notes="Each step stores the next ten actions, of which the first is taken.",
    ),
    "berkeley_autolab_ur5": CatalogEntry(
        robot="UR5",
        rate=5,
        transform=rename_depth_key,
        cameras={**FRONT, "wrist": "observation/hand_image"},
        depth={"primary": "observation/depth"},
        action=RT1_ACTION,
        state=(Field("observation/robot_state", (*XYZ, *QUATERNION, "gripper_closed"), columns=slice(6, 14)),),
        language=OBSERVED_INSTRUCTION,
        bgr=["observation/hand_image"],
    ),
    "berkeley_cable_routing": CatalogEntry(
        robot="Franka",
        rate=10,
        cameras={**FRONT, "secondary": "observation/top_image", "wrist": "observation/wrist45_image"},
        action=(TRANSLATION, ROTATION, Constant(GRIPPER, 0, normalize=False)),
        state=(Field("observation/robot_state", joints(7)),),
    ),
    "berkeley_fanuc_manipulation": CatalogEntry(
        robot="Fanuc Mate",
        rate=10,
        cameras=FRONT_AND_WRIST,
        action=(DELTA_POSE, gripper(STATE, 6, invert_gripper)),
        state=(Field(STATE, joints(6) + GRIPPER, columns=slice(7)),),
        language=INSTRUCTION,
        bgr=FRONT_AND_WRIST_KEYS,
        notes="No gripper command is stored, so its state stands in.",
    ),
    "berkeley_gnm_cory_hall": replace(_GNM, robot="RC car", rate=5),
    "berkeley_gnm_recon": replace(_GNM, robot="Jackal", rate=3),
    "berkeley_gnm_sac_son": replace(_GNM, robot="TurtleBot 2", rate=10),
    "berkeley_mvp_converted_externally_to_rlds": CatalogEntry(
        robot="xArm",
        rate=5,
        cameras=HAND_CAMERA,
        action=_JOINT_ACTION,
        state=(Field("observation/pose", XYZ + QUATERNION), _CLOSED),
        language=INSTRUCTION,
    ),
    "berkeley_rpt_converted_externally_to_rlds": CatalogEntry(
        robot="Franka",
        rate=10,
        stored_rate=30,
        transform=RelabelJointDeltas(stride=3),
        cameras=HAND_CAMERA,
        action=_JOINT_ACTION,
        state=(Field("observation/joint_pos", joints(7)), _CLOSED),
        language=INSTRUCTION,
        notes="Every third step of 30 Hz, with the motion between them as the action.",
    ),
    "bridge": replace(
        _BRIDGE,
        cameras=FRONT,
        language=OBSERVED_INSTRUCTION,
        aliases=["bridge_oxe"],
        notes="The older and smaller copy in the OXE bucket. Its first and last steps go.",
    ),
    "bridge_dataset": _BRIDGE_DATASET,
    "bridge_orig": replace(
        _BRIDGE, notes="OpenVLA's name for `bridge_dataset`. The first step, whose action is zeros, goes too."
    ),
    "cmu_franka_exploration_dataset_converted_externally_to_rlds": CatalogEntry(
        robot="Franka",
        rate=10,
        cameras={"primary": "observation/highres_image"},
        action=(POSE, gripper("action", 6)),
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
    "cmu_stretch": CatalogEntry(
        robot="Hello Stretch",
        rate=10,
        cameras=FRONT,
        action=(DELTA_POSE, gripper("action", 6)),
        state=(Field(STATE, XYZ, columns=slice(3)), Constant(RPY), Field(STATE, GRIPPER, columns=-1)),
        language=INSTRUCTION,
    ),
    "columbia_cairlab_pusht_real": CatalogEntry(
        robot="UR5",
        rate=10,
        cameras=FRONT_AND_WRIST,
        action=(TRANSLATION, ROTATION, gripper(CLOSEDNESS)),
        state=(Field("observation/robot_state", ("x", "y")),),
        language=OBSERVED_INSTRUCTION,
        notes="The gripper is the stored pulse: 1 closes and 0 holds.",
    ),
}
