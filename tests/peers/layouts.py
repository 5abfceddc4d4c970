"""The keys of each dataset that a peer reads, with their types and shapes. Pictures are shrunk to 4 by 6."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

SIZE = (4, 6)
LONG = "_converted_externally_to_rlds"


@dataclass(frozen=True)
class Key:
    """One value of a step. `holds` tells inputs.py what to fill it with."""

    shape: tuple = ()
    dtype: str = "float32"
    encoding: str = "none"
    holds: str = "numbers"


@dataclass(frozen=True)
class Layout:
    """The steps and the metadata of a dataset, and the lengths of the episodes to make.

    If `published`, the keys are those of the dataset's published schema. Otherwise they are the ones that the peers'
    source reads, with the shapes that it implies.
    """

    steps: Mapping
    metadata: Mapping = field(default_factory=dict)
    published: bool = True
    lengths: tuple = (1, 3, 5, 9)


def floats(*shape, **options):
    return Key(shape, **options)


def doubles(*shape, **options):
    return Key(shape, "float64", **options)


def command(width):
    """An action whose last column works the gripper."""
    return floats(width, holds="gripper")


TEXT = Key(dtype="string", holds="text")
FLAG = Key(dtype="bool")
RGB = Key((*SIZE, 3), "uint8", "png", "colour")
DEPTH = Key(SIZE, holds="depth")
DEPTH_PNG = Key((*SIZE, 1), "uint16", "png", "depth")
DEPTH_INTEGERS = Key((*SIZE, 1), "int32", holds="depth")
PULSE = floats(holds="pulses")
PULSE_VECTOR = floats(1, holds="pulses")
QUATERNION_ACTION = floats(8, holds="quaternion")
MOTION = {"world_vector": floats(3), "rotation_delta": floats(3)}


def plain(action, **observation):
    """The layout of most datasets: one action vector, with the instruction beside it."""
    return Layout({"action": action, "observation": observation, "language_instruction": TEXT})


def nested(action, **observation):
    """RT-1's layout: the action is a dict, and the instruction is part of the observation."""
    return Layout({"action": action, "observation": {**observation, "natural_language_instruction": TEXT}})


def one_camera(action, state):
    return plain(command(action), image=RGB, state=floats(state))


def two_cameras(action, state):
    return plain(command(action), image=RGB, wrist_image=RGB, state=floats(state))


def pulsed(pulse, **observation):
    return nested({**MOTION, "gripper_closedness_action": pulse}, **observation)


def from_source(layout):
    return replace(layout, published=False)


def longer(layout):
    """For a recipe that keeps only every third or fifth step."""
    return replace(layout, lengths=(1, 7, 15, 26))


def bridge(layout):
    """OpenVLA raises on a Bridge episode of one step."""
    return replace(layout, lengths=(2, 3, 5, 9))


def droid():
    action = {"cartesian_velocity": doubles(6, holds="droid velocity"), "gripper_position": doubles(1)}
    observation = {
        "exterior_image_1_left": RGB,
        "exterior_image_2_left": RGB,
        "wrist_image_left": RGB,
        "cartesian_position": doubles(6),
        "gripper_position": doubles(1),
    }
    texts = dict.fromkeys(["language_instruction", "language_instruction_2", "language_instruction_3"], TEXT)
    metadata = {"episode_metadata": {"file_path": replace(TEXT, holds="outcome")}}
    return Layout({"action_dict": action, "observation": observation, **texts}, metadata)


_ALOHA = longer(plain(floats(14), cam_high=RGB, cam_low=RGB, cam_right_wrist=RGB, state=floats(14)))
_BRIDGE = bridge(plain(command(7), image_0=RGB, image_1=RGB, state=floats(7)))
_GNM = plain(doubles(2), image=RGB, position=doubles(2), yaw=doubles(1), state=doubles(3))
_KUKA = pulsed(
    PULSE_VECTOR,
    image=RGB,
    gripper_closed=floats(1, encoding="zlib"),
    **{"clip_function_input/base_pose_tool_reached": floats(7, encoding="zlib")},
)
_TDROID = plain(
    command(7), static_image=RGB, static_depth_image=DEPTH, cartesian_position=floats(6), gripper_position=floats(1)
)

LAYOUTS = {
    "aloha_dagger_dataset": from_source(_ALOHA),
    "aloha_mobile_dataset": longer(plain(floats(16), cam_high=RGB, cam_right_wrist=RGB, state=floats(14))),
    "aloha_static_dataset": from_source(_ALOHA),
    f"asu_table_top{LONG}": Layout({**one_camera(7, 7).steps, "ground_truth_states": {"EE": floats(6)}}),
    f"austin_buds_dataset{LONG}": two_cameras(7, 24),
    f"austin_sailor_dataset{LONG}": two_cameras(7, 8),
    f"austin_sirius_dataset{LONG}": two_cameras(7, 8),
    "bc_z": nested(
        {
            "future/xyz_residual": floats(30),
            "future/axis_angle_residual": floats(30),
            "future/target_close": Key((10,), "int64"),
        },
        image=RGB,
        **{"present/xyz": floats(3), "present/axis_angle": floats(3), "present/sensed_close": floats(1)},
    ),
    "berkeley_autolab_ur5": pulsed(
        PULSE, image=RGB, hand_image=RGB, image_with_depth=replace(DEPTH_PNG, dtype="float32"), robot_state=floats(15)
    ),
    "berkeley_cable_routing": nested(MOTION, image=RGB, top_image=RGB, wrist45_image=RGB, robot_state=floats(7)),
    "berkeley_fanuc_manipulation": plain(floats(6), image=RGB, wrist_image=RGB, state=floats(13)),
    "berkeley_gnm_cory_hall": _GNM,
    "berkeley_gnm_recon": _GNM,
    "berkeley_gnm_sac_son": _GNM,
    f"berkeley_mvp{LONG}": plain(command(8), hand_image=RGB, pose=floats(7), gripper=FLAG),
    f"berkeley_rpt{LONG}": longer(plain(floats(8), hand_image=RGB, joint_pos=floats(7), gripper=FLAG)),
    "bridge_dataset": _BRIDGE,
    "bridge_orig": _BRIDGE,
    "bridge_oxe": bridge(nested({**MOTION, "open_gripper": FLAG}, image=RGB, state=floats(7))),
    f"cmu_franka_exploration_dataset{LONG}": plain(floats(8), highres_image=RGB),
    "cmu_play_fusion": one_camera(9, 8),
    "cmu_playing_with_food": from_source(plain(QUATERNION_ACTION, image=RGB, finger_vision_1=RGB, state=floats(6))),
    "cmu_stretch": one_camera(8, 4),
    "columbia_cairlab_pusht_real": pulsed(PULSE, image=RGB, wrist_image=RGB, robot_state=floats(2)),
    f"dlr_edan_shared_control{LONG}": one_camera(7, 7),
    f"dlr_sara_grid_clamp{LONG}": one_camera(7, 12),
    f"dlr_sara_pour{LONG}": one_camera(7, 6),
    "dobbe": plain(command(7), wrist_image=RGB, state=floats(7)),
    "droid": droid(),
    "droid_wipe": from_source(droid()),
    "fmb_dataset": plain(
        command(7),
        image_side_1=RGB,
        image_side_2=RGB,
        image_wrist_1=RGB,
        image_side_1_depth=DEPTH,
        image_side_2_depth=DEPTH,
        image_wrist_1_depth=DEPTH,
        eef_pose=floats(7),
        state_gripper_pose=floats(),
    ),
    "fractal20220817_data": pulsed(PULSE_VECTOR, image=RGB, base_pose_tool_reached=floats(7), gripper_closed=floats(1)),
    f"furniture_bench_dataset{LONG}": plain(QUATERNION_ACTION, image=RGB, wrist_image=RGB, state=floats(35)),
    "gnm_dataset": from_source(longer(_GNM)),
    f"iamlab_cmu_pickup_insert{LONG}": plain(QUATERNION_ACTION, image=RGB, wrist_image=RGB, state=floats(20)),
    "imperialcollege_sawyer_wrist_cam": two_cameras(8, 1),
    "jaco_play": nested(
        {"world_vector": floats(3), "gripper_closedness_action": PULSE_VECTOR},
        image=RGB,
        image_wrist=RGB,
        end_effector_cartesian_pos=floats(7),
    ),
    f"kaist_nonprehensile{LONG}": one_camera(20, 21),
    "kuka": replace(_KUKA, metadata={"success": replace(FLAG, holds="outcome")}),
    "language_table": Layout(
        {
            "action": floats(2),
            "observation": {
                "rgb": RGB,
                "effector_translation": floats(2),
                "instruction": Key((512,), "int32", holds="text codes"),
            },
        }
    ),
    "libero_10_no_noops": from_source(two_cameras(7, 8)),
    "libero_goal_no_noops": from_source(two_cameras(7, 8)),
    "libero_object_no_noops": from_source(two_cameras(7, 8)),
    "libero_spatial_no_noops": two_cameras(7, 8),
    f"maniskill_dataset{LONG}": plain(
        command(7),
        image=RGB,
        wrist_image=RGB,
        depth=DEPTH_PNG,
        wrist_depth=DEPTH_PNG,
        state=floats(18),
        tcp_pose=floats(7),
    ),
    "mujoco_manip": from_source(plain(command(7), image=RGB)),
    "nyu_door_opening_surprising_effectiveness": pulsed(PULSE_VECTOR, image=RGB),
    f"nyu_franka_play_dataset{LONG}": plain(
        floats(15),
        image=RGB,
        image_additional_view=RGB,
        depth=DEPTH_INTEGERS,
        depth_additional_view=DEPTH_INTEGERS,
        state=floats(13),
    ),
    f"nyu_rot_dataset{LONG}": one_camera(7, 7),
    "rh20t": from_source(
        plain(
            {"tcp_base": floats(6), "gripper": FLAG},
            image_front=RGB,
            image_side_right=RGB,
            image_wrist=RGB,
            tcp_base=floats(6),
            gripper_width=floats(),
        )
    ),
    "robo_net": from_source(plain(command(5), image=RGB, image1=RGB, state=floats(5))),
    "roboset": plain(command(8), image_left=RGB, image_right=RGB, image_wrist=RGB, state=floats(8)),
    "roboturk": pulsed(PULSE_VECTOR, front_rgb=RGB),
    f"stanford_hydra_dataset{LONG}": two_cameras(7, 27),
    f"stanford_kuka_multimodal_dataset{LONG}": plain(
        command(4),
        image=RGB,
        depth_image=replace(DEPTH, shape=(*SIZE, 1)),
        ee_position=floats(3),
        ee_orientation=floats(4),
    ),
    f"stanford_mask_vit{LONG}": plain(command(5), image=RGB, end_effector_pose=floats(5)),
    f"stanford_robocook{LONG}": plain(
        command(7), image_1=RGB, image_2=RGB, depth_1=DEPTH, depth_2=DEPTH, state=floats(7)
    ),
    "taco_play": nested(
        {"rel_actions_world": command(7)},
        rgb_static=RGB,
        rgb_gripper=RGB,
        depth_static=DEPTH,
        depth_gripper=DEPTH,
        robot_obs=floats(15),
    ),
    "tdroid_carrot_in_bowl": from_source(_TDROID),
    "tdroid_cover_object_with_towel": from_source(_TDROID),
    "tdroid_flip_pot_upright": from_source(_TDROID),
    "tdroid_knock_object_over": from_source(_TDROID),
    "tdroid_move_object_onto_plate": from_source(_TDROID),
    "tdroid_pour_corn_in_pot": from_source(_TDROID),
    f"tokyo_u_lsmo{LONG}": one_camera(7, 13),
    "toto": nested({**MOTION, "open_gripper": FLAG}, image=RGB, state=floats(7)),
    f"ucsd_kitchen_dataset{LONG}": one_camera(8, 21),
    f"ucsd_pick_and_place_dataset{LONG}": one_camera(4, 7),
    "uiuc_d3field": plain(floats(3), image_1=RGB, image_2=RGB, depth_1=DEPTH_PNG, depth_2=DEPTH_PNG),
    "utaustin_mutex": two_cameras(7, 24),
    f"utokyo_pr2_opening_fridge{LONG}": one_camera(8, 7),
    f"utokyo_pr2_tabletop_manipulation{LONG}": one_camera(8, 7),
    f"utokyo_xarm_bimanual{LONG}": plain(command(14), image=RGB, pose_r=floats(6)),
    f"utokyo_xarm_pick_and_place{LONG}": plain(
        command(7), image=RGB, image2=RGB, hand_image=RGB, end_effector_pose=floats(6)
    ),
    "viola": pulsed(PULSE, agentview_rgb=RGB, eye_in_hand_rgb=RGB, joint_states=floats(7), gripper_states=floats(1)),
}

# Names that neither peer knows, each with the peers' name for the same data.
ALIASES = {
    "aloha_mobile": "aloha_mobile_dataset",
    "bridge": "bridge_oxe",
    "droid_100": "droid",
    "fmb": "fmb_dataset",
    "robo_set": "roboset",
}
