"""An RLDS dataset with every kind of camera that a link treats in its own way."""

from dataclasses import replace

import numpy as np

import rlds_bridge as rb

SIDE = 64
CAMERAS = {
    "jpeg": rb.ImageSpec((SIDE, SIDE, 3), format="jpeg"),
    "png": rb.ImageSpec((SIDE, SIDE, 3), format="png"),
    "tensor": rb.TensorSpec((SIDE, SIDE, 3), "uint8", "zlib"),
    "flipped": rb.ImageSpec((SIDE, SIDE, 3), format="jpeg"),
    "grey": rb.ImageSpec((SIDE, SIDE, 1), format="png"),
}
DEPTH = {
    "depth_png": rb.ImageSpec((SIDE, SIDE, 1), "uint16", "png"),
    "depth_bytes": rb.ImageSpec((SIDE, SIDE, 1), "uint8", "png"),
    "depth_float_png": rb.ImageSpec((SIDE, SIDE, 1), "float32", "png"),
    "depth_integers": rb.TensorSpec((SIDE, SIDE, 1), "int32"),
    "depth_tensor": rb.TensorSpec((SIDE, SIDE), "float32"),
}
COPIED = ["observation/flipped", "observation/grey"]


def every_second_step_and_a_flip(episode):
    observation = {key: values[::2] for key, values in episode.steps["observation"].items()}
    observation["flipped"] = np.asarray(observation["flipped"])[:, ::-1]
    others = {key: values[::2] for key, values in episode.steps.items() if key != "observation"}
    return replace(episode, steps={**others, "observation": observation})


RECIPE = rb.Recipe(
    action=[rb.Field("action")],
    cameras={name: f"observation/{name}" for name in CAMERAS},
    depth={name: f"observation/{name}" for name in DEPTH},
    language="language_instruction",
    transform=every_second_step_and_a_flip,
    rate=10,
)


def write_all_kinds(folder, lengths=(6, 2, 9)):
    """Noise, so that any difference between two decoders shows."""
    rng = np.random.default_rng(0)
    specs = CAMERAS | DEPTH

    def episode(number, length):
        observation = {
            name: (rng.random((length, *spec.shape)) * 255).astype(spec.dtype) for name, spec in specs.items()
        }
        action = rng.random((length, 2), np.float32)
        return rb.Episode(
            {"observation": observation, "action": action, "language_instruction": [f"t{number}"] * length}
        )

    steps = {"observation": specs, "action": rb.TensorSpec((2,), "float32"), "language_instruction": rb.TextSpec()}
    episodes = [episode(number, length) for number, length in enumerate(lengths)]
    rb.write_rlds(folder, episodes, name="kinds", schema=rb.Schema(steps), shard_bytes=700_000)
    return folder
