"""The inferred recipe on the layouts that other projects publish."""

import numpy as np
import pytest

import rlds_bridge as rb
from rlds_bridge.core.tree import nested
from support.toy_data import first_batch

STEPS = 4


def image(level):
    return rb.ImageSpec((8, 8, 3)), np.full((STEPS, 8, 8, 3), level, np.uint8)


def tensor(shape, dtype, level, encoding="none"):
    stored = (STEPS, *(size or 8 for size in shape))
    return rb.TensorSpec(shape, dtype, encoding), np.full(stored, level, dtype)


def vector(*values):
    return rb.TensorSpec((len(values),)), np.tile(np.float32(values), (STEPS, 1))


def sample_of(folder, columns, **options):
    schema = rb.Schema(nested({key: spec for key, (spec, _) in columns.items()}))
    steps = nested({key: values for key, (_, values) in columns.items()})
    rb.write_rlds(folder / "set", [rb.Episode(steps)], name="set", schema=schema)
    source = rb.Source(folder / "set", split="train", normalization=None)
    return {key: value[0] for key, value in first_batch(rb.Pipeline([source], **options), 1).items()}


ACTION = vector(1, 2)
LAYOUTS = {
    "openpi's LIBERO": {"actions": ACTION, "state": vector(3, 4), "image": image(10), "wrist_image": image(20)},
    "openpi's DROID": {
        "actions": ACTION,
        "joint_position": vector(3),
        "gripper_position": vector(4),
        "exterior_image_1_left": image(10),
        "exterior_image_2_left": image(99),
        "wrist_image_left": image(20),
    },
    "GR00T": {
        "action.arm": vector(1),
        "action.hand": vector(2),
        "state.arm": vector(3),
        "state.hand": vector(4),
        "video.ego_view": image(10),
        "video.wrist_view": image(20),
    },
    "InternVLA": {
        "actions.joint.position": ACTION,
        "states.joint.position": vector(3, 4),
        "images.rgb.head": image(10),
        "images.rgb.hand_left": image(20),
    },
    "cameras beside the observation": {
        "action": ACTION,
        "observation.state": vector(3, 4),
        "goal_image": image(99),
        "image": image(10),
        "wrist_image": image(20),
    },
    "cameras as tensors": {
        "action": ACTION,
        "observation.state": vector(3, 4),
        "observation.rgb": tensor((8, 8, 3), "uint8", 10),
        "observation.wrist": tensor((8, 8, 3), "uint8", 20, "zlib"),
    },
    "an image before a tensor, and depth of any size": {
        "action": ACTION,
        "observation.state": vector(3, 4),
        "observation.a_mask": tensor((8, 8, 3), "uint8", 99),
        "observation.depth": tensor((None, None), "float32", 5, "zlib"),
        "observation.top": image(10),
        "observation.wrist": image(20),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_streams_without_a_recipe(tmp_path, layout):
    sample = sample_of(tmp_path, LAYOUTS[layout], cameras=["primary", "wrist"], proprio=True)
    assert sample["action"].ravel().tolist() == [1, 2]
    assert sample["observation/proprio"].ravel().tolist() == [3, 4]
    assert set(sample["observation/image_primary"].flat) == {10}
    assert set(sample["observation/image_wrist"].flat) == {20}


@pytest.mark.parametrize("depth", [tensor((8, 8, 1), "uint16", 900), tensor((None, None), "float32", 900, "zlib")])
def test_depth_that_is_a_tensor_loads_when_it_is_asked_for(tmp_path, depth):
    sample = sample_of(tmp_path, {"action": ACTION, "observation.depth": depth}, cameras=[], depth=["primary"])
    np.testing.assert_array_equal(sample["observation/depth_primary"], np.full((1, 8, 8), 900))


def test_a_camera_that_is_a_tensor_converts_to_a_camera(tmp_path):
    sample_of(tmp_path, LAYOUTS["cameras as tensors"])
    rb.convert(tmp_path / "set", tmp_path / "converted", fps=10, cameras="images", workers=1)
    images = rb.open_dataset(tmp_path / "converted")[0].steps["observation"]["images"]
    assert sorted(np.asarray(frames).max() for frames in images.values()) == [10, 20]
