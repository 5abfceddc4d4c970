"""The catalogue's entries whose names start with d to r, in alphabetical order."""

from dataclasses import replace

from rlds_bridge.recipes.converts import (
    clip_and_invert_gripper,
    clip_gripper,
    euler_angles,
    invert_byte_gripper,
    invert_gripper,
    rel2abs_gripper,
)
from rlds_bridge.recipes.droid import droid_recipe
from rlds_bridge.recipes.entry import CatalogEntry, padding
from rlds_bridge.recipes.fields import (
    ARM_AND_GRIPPER,
    AXIS_ANGLE,
    CLOSEDNESS,
    DELTA_ACTION,
    DELTA_POSE,
    FRONT,
    FRONT_AND_WRIST,
    GRIPPER,
    INSTRUCTION,
    OBSERVED_INSTRUCTION,
    POSE_STATE,
    QUATERNION,
    ROTATION,
    RPY,
    RT1_ACTION,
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
from rlds_bridge.recipes.transforms import (
    RelabelLocalWaypoints,
    decode_instruction,
    succeeded,
)

_NOT_INVERTED = "The gripper is 1 when closed, as in Octo."
_SARA = CatalogEntry(
    robot="DLR SARA",
    rate=10,
    cameras=FRONT,
    action=YPR_ACTION,
    state=(Field(STATE, XYZ + YPR, columns=slice(6)),),
    language=INSTRUCTION,
)
_DROID = droid_recipe()
assert isinstance(_DROID, CatalogEntry)
_LIBERO_STATE = (
    Field(STATE, XYZ + AXIS_ANGLE, columns=slice(6)),
    Field(STATE, ("finger_0", "finger_1"), columns=slice(-2, None)),
)
_LIBERO = CatalogEntry(
    robot="Franka, simulated",
    rate=20,
    cameras=FRONT_AND_WRIST,
    action=(
        Field("action", delta(*XYZ, *AXIS_ANGLE), columns=slice(6)),
        gripper("action", convert=clip_and_invert_gripper),
    ),
    state=_LIBERO_STATE,
    language=INSTRUCTION,
    openvla={"state": (_LIBERO_STATE[0], padding(1), _LIBERO_STATE[1])},
)
_RH20T_STATE = (Field("observation/tcp_base", XYZ + RPY), Field("observation/gripper_width", GRIPPER))

D_TO_R = {
    "dlr_edan_shared_control_converted_externally_to_rlds": CatalogEntry(
        robot="DLR EDAN",
        rate=5,
        cameras=FRONT,
        action=(Field("action", XYZ + YPR, columns=slice(6)), gripper("action", convert=invert_gripper)),
        state=(Field(STATE, XYZ + YPR + GRIPPER),),
        language=INSTRUCTION,
        openvla={"state": (Field(STATE, XYZ + YPR + GRIPPER), padding(1))},
    ),
    "dlr_sara_grid_clamp_converted_externally_to_rlds": _SARA,
    "dlr_sara_pour_converted_externally_to_rlds": _SARA,
    "dobbe": CatalogEntry(
        robot="Hello Stretch",
        rate=3.75,
        cameras={"wrist": "observation/wrist_image"},
        action=DELTA_ACTION,
        state=POSE_STATE,
        language=INSTRUCTION,
        openvla={"cameras": {"primary": "observation/wrist_image"}, "state": POSE_STATE},
    ),
    "droid": _DROID,
    "droid_wipe": replace(
        _DROID,
        keep=None,
        swap=(),
        language=INSTRUCTION,
        aliases=(),
        notes="",
        cameras={"primary": _DROID.cameras["secondary"], "wrist": _DROID.cameras["wrist"]},
        openvla={"state": _DROID.state},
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
        action=DELTA_ACTION,
        state=(Field("observation/eef_pose", XYZ + QUATERNION), Field("observation/state_gripper_pose", GRIPPER)),
        language=INSTRUCTION,
        aliases=["fmb"],
        notes="any4lerobot takes its cameras for BGR. Octo and OpenVLA do not, nor does this recipe.",
    ),
    "fractal20220817_data": CatalogEntry(
        robot="Google Robot",
        rate=3,
        cameras=FRONT,
        action=RT1_ACTION,
        state=(
            Field("observation/base_pose_tool_reached", XYZ + QUATERNION),
            Field("observation/gripper_closed", "gripper_closed"),
        ),
        language=OBSERVED_INSTRUCTION,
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
    "gnm_dataset": CatalogEntry(
        robot="several, wheeled",
        transform=RelabelLocalWaypoints(stride=3),
        cameras=FRONT,
        action=(Field("action", ("forward", "left"), absolute=False),),
        state=(Field(STATE, ("x", "y", "yaw")),),
        language=INSTRUCTION,
        notes="Every third step. An episode that starts at rest has no scale, and counts as empty.",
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
    "imperialcollege_sawyer_wrist_cam": CatalogEntry(
        robot="Sawyer",
        rate=10,
        cameras=FRONT_AND_WRIST,
        action=(Field("action", delta(*XYZ, *YPR), columns=slice(6)), gripper("action", 6)),
        language=INSTRUCTION,
        notes="The action is in the gripper's frame.",
        openvla={"state": (padding(7), Field(STATE, GRIPPER))},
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
    "kaist_nonprehensile_converted_externally_to_rlds": CatalogEntry(
        robot="Franka",
        rate=10,
        cameras=FRONT,
        action=(Field("action", delta(*XYZ, *AXIS_ANGLE), columns=slice(6)), Constant(GRIPPER, 0, normalize=False)),
        state=(Field(STATE, XYZ + QUATERNION, columns=slice(-7, None)),),
        language=INSTRUCTION,
        notes="The 14 gains that each action also sets are left out.",
    ),
    "kuka": CatalogEntry(
        robot="Kuka iiwa",
        rate=10,
        keep=succeeded,
        cameras=FRONT,
        action=RT1_ACTION,
        state=(
            Field("observation/clip_function_input/base_pose_tool_reached", XYZ + QUATERNION),
            Field("observation/gripper_closed", "gripper_closed"),
        ),
        notes="Most episodes are failed grasps, and are left out.",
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
    **{f"libero_{suite}_no_noops": _LIBERO for suite in ("spatial", "object", "goal", "10")},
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
    "mujoco_manip": CatalogEntry(
        robot="simulated",
        cameras=FRONT,
        action=(DELTA_POSE, gripper("action", convert=invert_byte_gripper)),
        language=INSTRUCTION,
    ),
    "nyu_door_opening_surprising_effectiveness": CatalogEntry(
        robot="Hello Stretch",
        rate=3,
        cameras={"wrist": "observation/image"},
        action=RT1_ACTION,
    ),
    "nyu_franka_play_dataset_converted_externally_to_rlds": CatalogEntry(
        robot="Franka",
        rate=3,
        cameras={**FRONT, "secondary": "observation/image_additional_view"},
        depth={"primary": "observation/depth", "secondary": "observation/depth_additional_view"},
        action=(Field("action", delta(*XYZ, *RPY), columns=slice(7, 13)), gripper("action", 13, clip_gripper)),
        state=(Field(STATE, XYZ + RPY, columns=slice(7, 13)),),
    ),
    "nyu_rot_dataset_converted_externally_to_rlds": CatalogEntry(
        robot="xArm",
        rate=3,
        cameras=FRONT,
        action=DELTA_ACTION,
        state=POSE_STATE,
        language=INSTRUCTION,
        notes=_NOT_INVERTED,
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
        state=_RH20T_STATE,
        language=INSTRUCTION,
        openvla={"state": _RH20T_STATE},
    ),
    "robo_net": CatalogEntry(
        robot="several",
        rate=1,
        cameras={**FRONT, "secondary": "observation/image1"},
        action=position_and_yaw("action", delta(*XYZ, "yaw"), False),
        state=position_and_yaw(STATE, (*XYZ, "yaw"), True),
        language=INSTRUCTION,
        notes=YAW_IN_ROLLS_PLACE,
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
    "roboturk": CatalogEntry(
        robot="Sawyer",
        rate=10,
        cameras={"primary": "observation/front_rgb"},
        action=(TRANSLATION, ROTATION, gripper(CLOSEDNESS, convert=clip_and_invert_gripper)),
        notes="`is_last` is never set.",
    ),
}
