"""The datasets of `oxe_magic_soup`. Their values agree with Octo's.

Where Octo leaves an instruction out as uninformative, so does the recipe.
"""

from rlds_bridge.recipes.converts import (
    clip_and_invert_gripper,
    clip_gripper,
    euler_angles,
    invert_gripper,
    rel2abs_gripper,
)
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
from rlds_bridge.recipes.transforms import RelabelFromStates, decode_instruction, rename_depth_key, succeeded

_RT1_ACTION = (TRANSLATION, ROTATION, gripper(CLOSEDNESS, convert=rel2abs_gripper))
_AUSTIN_ACTION = (DELTA_POSE, gripper("action", convert=clip_and_invert_gripper))
_BOTH = tuple(FRONT_AND_WRIST.values())

SOUP = {
    "fractal20220817_data": CatalogEntry(
        robot="Google Robot",
        rate=3,
        cameras=FRONT,
        action=_RT1_ACTION,
        state=(
            Field("observation/base_pose_tool_reached", XYZ + QUATERNION),
            Field("observation/gripper_closed", "gripper_closed"),
        ),
        language=OBSERVED_INSTRUCTION,
    ),
    "kuka": CatalogEntry(
        robot="Kuka iiwa",
        rate=10,
        keep=succeeded,
        cameras=FRONT,
        action=_RT1_ACTION,
        state=(
            Field("observation/clip_function_input/base_pose_tool_reached", XYZ + QUATERNION),
            Field("observation/gripper_closed", "gripper_closed"),
        ),
        notes="Most episodes are failed grasps, and are left out.",
    ),
    "bridge_dataset": CatalogEntry(
        robot="WidowX",
        rate=5,
        transform=RelabelFromStates(),
        cameras={"primary": "observation/image_0", "secondary": "observation/image_1"},
        action=(DELTA_POSE, gripper("action")),
        state=(Field(STATE, XYZ + RPY + GRIPPER),),
        language=INSTRUCTION,
        notes="The action is the motion between states, so the last step goes.",
        openvla={"transform": RelabelFromStates(skip_first=1)},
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
    "jaco_play": CatalogEntry(
        robot="Jaco 2",
        rate=10,
        cameras={**FRONT, "wrist": "observation/image_wrist"},
        action=(TRANSLATION, Constant(delta(*RPY)), gripper(CLOSEDNESS, convert=rel2abs_gripper)),
        state=(Field("observation/end_effector_cartesian_pos", XYZ + QUATERNION),),
        language=OBSERVED_INSTRUCTION,
        openvla={
            "state": (
                Field("observation/end_effector_cartesian_pos", XYZ + QUATERNION[:3], columns=slice(6)),
                padding(1),
                Field("observation/end_effector_cartesian_pos", "qw", columns=-1),
            )
        },
    ),
    "berkeley_cable_routing": CatalogEntry(
        robot="Franka",
        rate=10,
        cameras={**FRONT, "secondary": "observation/top_image", "wrist": "observation/wrist45_image"},
        action=(TRANSLATION, ROTATION, Constant(GRIPPER, 0, normalize=False)),
        state=(Field("observation/robot_state", joints(7)),),
    ),
    "roboturk": CatalogEntry(
        robot="Sawyer",
        rate=10,
        cameras={"primary": "observation/front_rgb"},
        action=(TRANSLATION, ROTATION, gripper(CLOSEDNESS, convert=clip_and_invert_gripper)),
        notes="`is_last` is never set.",
    ),
    "nyu_door_opening_surprising_effectiveness": CatalogEntry(
        robot="Hello Stretch",
        rate=3,
        cameras={"wrist": "observation/image"},
        action=_RT1_ACTION,
    ),
    "viola": CatalogEntry(
        robot="Franka",
        rate=20,
        cameras={"primary": "observation/agentview_rgb", "wrist": "observation/eye_in_hand_rgb"},
        action=(TRANSLATION, ROTATION, gripper(CLOSEDNESS, convert=clip_and_invert_gripper)),
        state=(Field("observation/joint_states", joints(7)), Field("observation/gripper_states", GRIPPER)),
    ),
    "berkeley_autolab_ur5": CatalogEntry(
        robot="UR5",
        rate=5,
        transform=rename_depth_key,
        cameras={**FRONT, "wrist": "observation/hand_image"},
        depth={"primary": "observation/depth"},
        action=_RT1_ACTION,
        state=(Field("observation/robot_state", (*XYZ, *QUATERNION, "gripper_closed"), columns=slice(6, 14)),),
        language=OBSERVED_INSTRUCTION,
        bgr=["observation/hand_image"],
    ),
    "toto": CatalogEntry(
        robot="Franka",
        rate=30,
        cameras=FRONT,
        action=(TRANSLATION, ROTATION, gripper("action/open_gripper")),
        state=(Field(STATE, joints(7)),),
    ),
    "language_table": CatalogEntry(
        robot="xArm",
        rate=10,
        transform=decode_instruction,
        cameras={"primary": "observation/rgb"},
        action=(
            Field("action", delta("x", "y")),
            Constant(delta("z", *RPY)),
            Constant(GRIPPER, 1, normalize=False),
        ),
        state=(Field("observation/effector_translation", ("x", "y")),),
        language=INSTRUCTION,
    ),
    "stanford_hydra_dataset_converted_externally_to_rlds": CatalogEntry(
        robot="Franka",
        rate=10,
        cameras=FRONT_AND_WRIST,
        action=(DELTA_POSE, gripper("action", convert=invert_gripper)),
        state=(Field(STATE, XYZ + RPY + GRIPPER, columns=(0, 1, 2, 7, 8, 9, -3)),),
        bgr=_BOTH,
    ),
    "austin_buds_dataset_converted_externally_to_rlds": CatalogEntry(
        robot="Franka",
        rate=20,
        cameras=FRONT_AND_WRIST,
        action=_AUSTIN_ACTION,
        state=ARM_AND_GRIPPER,
    ),
    "nyu_franka_play_dataset_converted_externally_to_rlds": CatalogEntry(
        robot="Franka",
        rate=3,
        cameras={**FRONT, "secondary": "observation/image_additional_view"},
        depth={"primary": "observation/depth", "secondary": "observation/depth_additional_view"},
        action=(Field("action", delta(*XYZ, *RPY), columns=slice(7, 13)), gripper("action", 13, clip_gripper)),
        state=(Field(STATE, XYZ + RPY, columns=slice(7, 13)),),
    ),
    "furniture_bench_dataset_converted_externally_to_rlds": CatalogEntry(
        robot="Franka",
        rate=10,
        cameras=FRONT_AND_WRIST,
        action=(
            Field("action", delta(*XYZ), columns=slice(3)),
            Field("action", delta(*RPY), columns=slice(3, 7), convert=euler_angles),
            gripper("action", convert=clip_and_invert_gripper),
        ),
        state=(Field(STATE, XYZ + QUATERNION + GRIPPER, columns=(*range(7), -1)),),
        language=INSTRUCTION,
    ),
    "ucsd_kitchen_dataset_converted_externally_to_rlds": CatalogEntry(
        robot="xArm",
        rate=2,
        cameras=FRONT,
        action=(POSE, gripper("action", 6)),
        state=(Field(STATE, joints(7), columns=slice(7)),),
        language=INSTRUCTION,
    ),
    "austin_sailor_dataset_converted_externally_to_rlds": CatalogEntry(
        robot="Franka",
        rate=20,
        cameras=FRONT_AND_WRIST,
        action=_AUSTIN_ACTION,
        state=(Field(STATE, XYZ + QUATERNION + GRIPPER),),
    ),
    "austin_sirius_dataset_converted_externally_to_rlds": CatalogEntry(
        robot="Franka",
        rate=20,
        cameras=FRONT_AND_WRIST,
        action=_AUSTIN_ACTION,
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
    "dlr_edan_shared_control_converted_externally_to_rlds": CatalogEntry(
        robot="DLR EDAN",
        rate=5,
        cameras=FRONT,
        action=(Field("action", XYZ + YPR, columns=slice(6)), gripper("action", convert=invert_gripper)),
        state=(Field(STATE, XYZ + YPR + GRIPPER),),
        language=INSTRUCTION,
        openvla={"state": (Field(STATE, XYZ + YPR + GRIPPER), padding(1))},
    ),
    "iamlab_cmu_pickup_insert_converted_externally_to_rlds": CatalogEntry(
        robot="Franka",
        rate=20,
        cameras=FRONT_AND_WRIST,
        action=(
            Field("action", XYZ, columns=slice(3)),
            Field("action", RPY, columns=slice(3, 7), convert=euler_angles),
            gripper("action"),
        ),
        state=ARM_AND_GRIPPER,
        language=INSTRUCTION,
    ),
    "utaustin_mutex": CatalogEntry(
        robot="Franka",
        rate=20,
        cameras=FRONT_AND_WRIST,
        action=_AUSTIN_ACTION,
        state=ARM_AND_GRIPPER,
        bgr=_BOTH,
    ),
    "berkeley_fanuc_manipulation": CatalogEntry(
        robot="Fanuc Mate",
        rate=10,
        cameras=FRONT_AND_WRIST,
        action=(DELTA_POSE, gripper(STATE, 6, invert_gripper)),
        state=(Field(STATE, joints(6) + GRIPPER, columns=slice(7)),),
        language=INSTRUCTION,
        bgr=_BOTH,
        notes="No gripper command is stored, so its state stands in.",
    ),
    "cmu_stretch": CatalogEntry(
        robot="Hello Stretch",
        rate=10,
        cameras=FRONT,
        action=(DELTA_POSE, gripper("action", 6)),
        state=(Field(STATE, XYZ, columns=slice(3)), Constant(RPY), Field(STATE, GRIPPER, columns=-1)),
        language=INSTRUCTION,
    ),
}
