"""The datasets on which `rlds_bridge.ports` is compared with OpenVLA-OFT and openpi, and what each is asked."""

from dataclasses import replace

from .layouts import LAYOUTS, RGB, TEXT, Layout, doubles, floats, plain

SOME_TEXT = replace(TEXT, holds="text or none")


def _labelled_in_part(layout, lengths):
    return replace(layout, steps={**layout.steps, "language_instruction": SOME_TEXT}, lengths=lengths)


def _libero(*lengths):
    return _labelled_in_part(plain(floats(7), image=RGB, wrist_image=RGB, state=floats(8)), lengths)


def _droid():
    action = {
        "cartesian_velocity": doubles(6, holds="droid pauses"),
        "joint_position": doubles(7),
        "gripper_position": doubles(1),
    }
    known = LAYOUTS["droid"]
    observation = {**known.steps["observation"], "joint_position": doubles(7)}
    steps = {**known.steps, "action": doubles(7), "action_dict": action, "observation": observation}
    about = {**known.metadata["episode_metadata"], "recording_folderpath": replace(TEXT, holds="folder")}
    return _labelled_in_part(Layout(steps, {"episode_metadata": about}), (9, 26, 10, 12, 8))


def _lerobot(**features):
    """One episode is longer than pi0's 50 actions, and one is shorter than any chunk."""
    return Layout({**features, "task": TEXT}, lengths=(3, 53))


def _aloha(*cameras):
    images = {f"observation.images.{camera}": RGB for camera in cameras}
    return _lerobot(**images, **{"observation.state": floats(14), "action": floats(14)})


_OFT_ALOHA = plain(floats(14), image=RGB, left_wrist_image=RGB, right_wrist_image=RGB, state=floats(14))
PORT_LAYOUTS = {
    # With 20 episodes the last 5% is one of them. An episode of 7 steps holds no chunk of 8.
    "oft/libero_spatial_no_noops": _libero(9, 7, *[8] * 17, 11),
    "oft/libero_object_no_noops": _libero(8, 12),
    "oft/libero_goal_no_noops": _libero(30, 9),
    "oft/libero_10_no_noops": _libero(8, 10, 9),
    "oft/aloha1_fold_shorts_20_demos": _labelled_in_part(_OFT_ALOHA, (25, 24, 31)),
    "oft/bridge_orig": _labelled_in_part(plain(floats(7), image_0=RGB, image_1=RGB, state=floats(7)), (8, 6, 9, 12)),
    "oft/droid": _droid(),
    "openpi/droid": _droid(),
    "openpi/libero": _lerobot(image=RGB, wrist_image=RGB, state=floats(8), actions=floats(7)),
    "openpi/aloha": _aloha("cam_high", "cam_low", "cam_left_wrist", "cam_right_wrist"),
    "openpi/aloha_sim": _aloha("top"),
    "openpi/small_droid": _lerobot(
        exterior_image_1_left=RGB,
        exterior_image_2_left=RGB,
        wrist_image_left=RGB,
        joint_position=floats(7),
        gripper_position=floats(1),
        actions=floats(8),
    ),
}
ALL_LAYOUTS = {**LAYOUTS, **PORT_LAYOUTS}

OFT_MIXES = {
    "libero": "libero_4_task_suites_no_noops",
    "aloha": "aloha1_fold_shorts_20_demos",
    "bridge": "bridge_orig",
    "droid": "droid",
}
OPENPI_DATASETS = {
    "pi0_libero": "libero",
    "pi0_libero_low_mem_finetune": "libero",
    "pi0_fast_libero": "libero",
    "pi0_fast_libero_low_mem_finetune": "libero",
    "pi05_libero": "libero",
    "pi0_aloha_pen_uncap": "aloha",
    "pi05_aloha_pen_uncap": "aloha",
    "pi0_aloha_sim": "aloha_sim",
    "pi0_fast_full_droid_finetune": "droid",
    "pi05_full_droid_finetune": "droid",
    "pi05_droid_finetune": "small_droid",
}
# openpi's file of the steps that are not idle. It lists the failed episode 2, and lacks episode 4.
DROID_RANGES = {
    "takes/0--lab/success/take.h5": [[1, 5]],
    "takes/1--lab/success/take.h5": [[0, 3], [14, 26]],
    "takes/2--lab/failure/take.h5": [[0, 10]],
    "takes/3--lab/success/take.h5": [[6, 11]],
}
