"""Octo's pretraining settings, given unchanged to Octo and to `rlds_bridge.octo`."""

from typing import Any

NAMES = ("bridge_dataset", "fractal20220817_data", "utaustin_mutex")
BATCH = 16

_COLOUR: dict[str, Any] = {
    "random_brightness": [0.1],
    "random_contrast": [0.9, 1.1],
    "random_saturation": [0.9, 1.1],
    "random_hue": [0.05],
}
_CROP_AND_COLOUR = {"random_resized_crop": {"scale": [0.8, 1.0], "ratio": [0.9, 1.1]}, **_COLOUR}


def members(oxe: Any, corpus: str) -> Any:
    mix = [(name, 1.0) for name in NAMES]
    return oxe.make_oxe_dataset_kwargs_and_weights(mix, corpus, load_camera_views=("primary", "wrist"))


def mixture(
    builders: Any, oxe: Any, corpus: str, batch_size: int | None, many_threads: bool = True, **more: Any
) -> Any:
    """`many_threads` is the thread counts of Octo's example; otherwise tf.data chooses."""
    augment = {"primary": _CROP_AND_COLOUR, "wrist": _COLOUR}
    return builders.make_interleaved_dataset(
        *members(oxe, corpus),
        train=True,
        shuffle_buffer_size=1000,
        batch_size=batch_size,
        balance_weights=True,
        traj_transform_kwargs={
            "goal_relabeling_strategy": "uniform",
            "window_size": 2,
            "action_horizon": 4,
            "subsample_length": 100,
        },
        frame_transform_kwargs={
            "image_augment_kwargs": {view: {**steps, "augment_order": list(steps)} for view, steps in augment.items()},
            "resize_size": {"primary": (256, 256), "wrist": (128, 128)},
            "num_parallel_calls": 200 if many_threads else -1,
        },
        traj_transform_threads=48 if many_threads else None,
        traj_read_threads=48 if many_threads else None,
        **more,
    )
