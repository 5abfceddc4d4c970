"""The forms of episodes and images that `write_rlds` takes."""

import io

import numpy as np
import pytest
from PIL import Image

import rlds_bridge as rb
from support.lerobot_sets import meta
from support.marked_frames import mark, picture, read_mark


def encoded(pixels, format):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), format, quality=95)
    return buffer.getvalue()


def steps(count=3):
    return [
        {
            "observation": {
                "raw": picture(mark(0, t)),
                "jpeg": encoded(picture(mark(1, t)), "JPEG"),
                "png": np.frombuffer(encoded(picture(mark(2, t)), "PNG"), np.uint8),
            },
            "action": np.float32([t, 1]),
            "language_instruction": "wipe",
        }
        for t in range(count)
    ]


def test_tfds_reads_a_list_of_steps_with_encoded_images_and_flags(tmp_path):
    from support.tfds_oracle import read_with_tfds

    episodes = [steps(), rb.Episode(steps(2))]
    root = rb.write_rlds(tmp_path / "set", episodes, name="set", rate=15, image_format="jpeg", add_flags=True)
    first, second = read_with_tfds(root)
    assert [[read_mark(step["observation"][key]) for key in ("raw", "jpeg", "png")] for step in first["steps"]] == [
        [mark(camera, t) for camera in range(3)] for t in range(3)
    ]
    assert [(step["is_first"], step["is_last"]) for step in second["steps"]] == [(True, False), (False, True)]
    ours = rb.open_dataset(root)
    assert {key: spec.format for key, spec in ours.schema.steps["observation"].items()} == {
        "raw": "jpeg",
        "jpeg": "jpeg",
        "png": "png",
    }
    assert ours[0].steps["observation"]["jpeg"].encoded(1) == steps()[1]["observation"]["jpeg"]
    rb.convert(root, tmp_path / "out", cameras="images")
    assert meta(tmp_path / "out")["fps"] == 15


def test_a_step_with_other_keys_is_named(tmp_path):
    odd = steps()
    del odd[2]["observation"]["png"]
    with pytest.raises(rb.DataError, match="Episode 1 of 'train' cannot be written: step 2, observation/"):
        rb.write_rlds(tmp_path / "set", [steps(), odd], name="set", rate=15)
    assert not list((tmp_path / "set").iterdir())
