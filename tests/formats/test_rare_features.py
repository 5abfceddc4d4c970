"""TFDS's features beyond tensors, text and images."""

import json

import numpy as np
import pytest
import tensorflow as tf

import rlds_bridge as rb
from support.tfds_oracle import F, assert_episode, read_with_tfds, write_with_tfds


def written(folder, features, values):
    steps = F.Dataset({"action": F.Tensor(shape=(2,), dtype=np.float32), **features})
    example = {"steps": [{"action": np.float32([t, 1]), **values} for t in range(3)]}
    return write_with_tfds(folder / "made", F.FeaturesDict({"steps": steps}), [example])


def test_audio_boxes_and_translations_equal_tfds(tmp_path):
    features = {
        "sound": F.Audio(shape=(4,), dtype=np.int16),
        "box": F.BBoxFeature(),
        "words": F.Translation(["de", "en"]),
    }
    values = {
        "sound": np.int16([1, -2, 3, 4]),
        "box": F.BBox(0.1, 0.2, 0.3, 0.4),
        "words": {"de": "größe", "en": "size"},
    }
    folder = written(tmp_path, features, values)
    assert_episode(rb.open_dataset(folder)[0], read_with_tfds(folder)[0])


def with_feature(folder, change):
    path = folder / "features.json"
    content = json.loads(path.read_text())
    change(content["featuresDict"]["features"]["steps"]["sequence"]["feature"]["featuresDict"]["features"]["odd"])
    path.write_text(json.dumps(content))
    return folder


def test_bfloat16_is_float32(tmp_path):
    value = np.float32([1.5, -0.25]).astype(tf.bfloat16.as_numpy_dtype).astype(np.float32)
    folder = written(tmp_path, {"odd": F.Tensor(shape=(2,), dtype=np.float32)}, {"odd": value})
    with_feature(folder, lambda node: node["tensor"].update(dtype="bfloat16"))
    np.testing.assert_array_equal(rb.open_dataset(folder)[0].steps["odd"], np.tile(value, (3, 1)), strict=True)


@pytest.mark.parametrize(
    "change",
    [
        lambda node: node["tensor"].update(dtype="bfloat16"),
        lambda node: node["tensor"].update(dtype="complex64"),
        lambda node: node.update(audio={**node.pop("tensor"), "lazyDecode": True}),
        lambda node: node.update(jsonFeature=node.pop("tensor"), pythonClassName="lab.PointCloud"),
    ],
)
def test_a_feature_that_cannot_be_read_is_named_and_the_others_are_read(tmp_path, change):
    odd = F.Tensor(shape=(2,), dtype=np.float32, encoding="bytes")
    folder = with_feature(written(tmp_path, {"odd": odd}, {"odd": np.ones(2, np.float32)}), change)
    with pytest.warns(UserWarning, match="features.json: these cannot be read.*'steps/odd' is a"):
        steps = rb.open_dataset(folder)[0].steps
    assert list(steps) == ["action"] and steps["action"][:, 0].tolist() == [0, 1, 2]
