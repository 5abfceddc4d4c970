"""The catalogue's entries whose names start with s to z, in alphabetical order."""

from rlds_bridge.recipes.converts import binarize_gripper, clip_and_invert_gripper, clip_gripper, invert_gripper
from rlds_bridge.recipes.entry import CatalogEntry, padding
from rlds_bridge.recipes.fields import (
    ARM_AND_GRIPPER,
    AUSTIN_ACTION,
    CLOSEDNESS,
    DELTA_ACTION,
    DELTA_POSE,
    FRONT,
    FRONT_AND_WRIST,
    FRONT_AND_WRIST_KEYS,
    GRIPPER,
    HAND_CAMERA,
    INSTRUCTION,
    OBSERVED_INSTRUCTION,
    POSE,
    POSE_STATE,
    QUATERNION,
    ROTATION,
    RPY,
    STATE,
    TRANSLATION,
    XYZ,
    YAW_IN_ROLLS_PLACE,
    YPR,
    YPR_ACTION,
    delta,
    gripper,
    joints,
    position_and_yaw,
)
from rlds_bridge.recipes.recipe import Constant, Field

_TRANSLATION_ACTION = (Field("action", delta(*XYZ), columns=slice(3)), Constant(delta(*RPY)))
_TWO_VIEWS = {"primary": "observation/image_1", "secondary": "observation/image_2"}
_TWO_DEPTHS = {"primary": "observation/depth_1", "secondary": "observation/depth_2"}
_PR2 = CatalogEntry(
    robot="PR2", rate=10, cameras=FRONT, action=(POSE, gripper("action", 6)), state=POSE_STATE, language=INSTRUCTION
)
_TDROID = CatalogEntry(
    robot="Franka",
    rate=5,
    cameras={"primary": "observation/static_image"},
    depth={"primary": "observation/static_depth_image"},
    action=(DELTA_POSE, gripper("action", convert=binarize_gripper)),
    state=(
        Field("observation/cartesian_position", XYZ + RPY, columns=slice(6)),
        Field("observation/gripper_position", GRIPPER, columns=-1),
    ),
    language=INSTRUCTION,
)
_TDROID_TASKS = (
    "carrot_in_bowl",
    "pour_corn_in_pot",
    "flip_pot_upright",
    "move_object_onto_plate",
    "knock_object_over",
    "cover_object_with_towel",
)

S_TO_Z = {
    "stanford_hydra_dataset_converted_externally_to_rlds": CatalogEntry(
        robot="Franka",
        rate=10,
        cameras=FRONT_AND_WRIST,
        action=(DELTA_POSE, gripper("action", convert=invert_gripper)),
        state=(Field(STATE, XYZ + RPY + GRIPPER, columns=(0, 1, 2, 7, 8, 9, -3)),),
        bgr=FRONT_AND_WRIST_KEYS,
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
    "stanford_mask_vit_converted_externally_to_rlds": CatalogEntry(
        robot="Sawyer",
        cameras=FRONT,
        action=position_and_yaw("action", delta(*XYZ, "yaw"), False),
        state=position_and_yaw("observation/end_effector_pose", (*XYZ, "yaw"), True),
        language=INSTRUCTION,
        notes=f"{YAW_IN_ROLLS_PLACE} The gripper is -1 to open and 1 to close.",
    ),
    "stanford_robocook_converted_externally_to_rlds": CatalogEntry(
        robot="Franka",
        rate=5,
        cameras=_TWO_VIEWS,
        depth=_TWO_DEPTHS,
        action=DELTA_ACTION,
        state=POSE_STATE,
        language=INSTRUCTION,
        notes="The action holds velocities, the gripper's too.",
    ),
    "taco_play": CatalogEntry(
        robot="Franka",
        rate=15,
        cameras={"primary": "observation/rgb_static", "wrist": "observation/rgb_gripper"},
        depth={"primary": "observation/depth_static", "wrist": "observation/depth_gripper"},
        action=(
            Field("action/rel_actions_world", delta(*XYZ, *RPY), columns=slice(6)),
            gripper("action/rel_actions_world", convert=clip_gripper),
        ),
        state=(Field("observation/robot_obs", XYZ + RPY + joints(1), columns=(0, 1, 2, 3, 4, 5, 7)),),
        language=OBSERVED_INSTRUCTION,
        notes="As in Octo, the state ends with the first joint, and not the gripper's width beside it.",
        openvla={
            "state": (
                Field("observation/robot_obs", XYZ + RPY, columns=slice(6)),
                padding(1),
                Field("observation/robot_obs", joints(1), columns=7),
            )
        },
    ),
    **{f"tdroid_{task}": _TDROID for task in _TDROID_TASKS},
    "tokyo_u_lsmo_converted_externally_to_rlds": CatalogEntry(
        robot="Cobotta",
        rate=10,
        cameras=FRONT,
        action=(POSE, gripper("action")),
        state=(Field(STATE, XYZ + RPY + GRIPPER, columns=(*range(6), -1)),),
        language=INSTRUCTION,
    ),
    "toto": CatalogEntry(
        robot="Franka",
        rate=30,
        cameras=FRONT,
        action=(TRANSLATION, ROTATION, gripper("action/open_gripper")),
        state=(Field(STATE, joints(7)),),
    ),
    "ucsd_kitchen_dataset_converted_externally_to_rlds": CatalogEntry(
        robot="xArm",
        rate=2,
        cameras=FRONT,
        action=(POSE, gripper("action", 6)),
        state=(Field(STATE, joints(7), columns=slice(7)),),
        language=INSTRUCTION,
    ),
    "ucsd_pick_and_place_dataset_converted_externally_to_rlds": CatalogEntry(
        robot="xArm",
        rate=3,
        cameras=FRONT,
        action=(*_TRANSLATION_ACTION, gripper("action")),
        state=POSE_STATE,
        language=INSTRUCTION,
        notes="The action holds velocities and the gripper's torque.",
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
    "utaustin_mutex": CatalogEntry(
        robot="Franka",
        rate=20,
        cameras=FRONT_AND_WRIST,
        action=AUSTIN_ACTION,
        state=ARM_AND_GRIPPER,
        bgr=FRONT_AND_WRIST_KEYS,
    ),
    "utokyo_pr2_opening_fridge_converted_externally_to_rlds": _PR2,
    "utokyo_pr2_tabletop_manipulation_converted_externally_to_rlds": _PR2,
    "utokyo_xarm_bimanual_converted_externally_to_rlds": CatalogEntry(
        robot="xArm, two",
        rate=10,
        cameras=FRONT,
        action=(Field("action", XYZ + YPR, columns=slice(7, 13)), gripper("action")),
        state=(Field("observation/pose_r", XYZ + YPR),),
        language=INSTRUCTION,
        notes="The right arm only. Octo raises on it.",
    ),
    "utokyo_xarm_pick_and_place_converted_externally_to_rlds": CatalogEntry(
        robot="xArm",
        rate=10,
        cameras={**FRONT, "secondary": "observation/image2", **HAND_CAMERA},
        action=YPR_ACTION,
        state=(Field("observation/end_effector_pose", XYZ + YPR),),
        language=INSTRUCTION,
        notes="Octo raises on it with proprio.",
    ),
    "viola": CatalogEntry(
        robot="Franka",
        rate=20,
        cameras={"primary": "observation/agentview_rgb", "wrist": "observation/eye_in_hand_rgb"},
        action=(TRANSLATION, ROTATION, gripper(CLOSEDNESS, convert=clip_and_invert_gripper)),
        state=(Field("observation/joint_states", joints(7)), Field("observation/gripper_states", GRIPPER)),
    ),
}
