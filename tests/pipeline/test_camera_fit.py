"""`Camera(fit=)` in the loader. tests/images/test_fit.py checks `resize_image`, which is the oracle here."""

import numpy as np
import pytest
import simplejpeg
import tensorflow as tf

import rlds_bridge as rb
from support.cameras import WAYS, batches, source, write_cameras
from support.jpegs import encoded, picture

SIZE = (20, 24)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Wide JPEGs, tall PNGs with depth, and a video."""
    folder = tmp_path_factory.mktemp("fit")
    wide = write_cameras(folder / "wide", {"primary": [encoded(picture(n, 48, 96)) for n in range(4)]})
    images = [encoded(picture(n, 51, 30), "PNG") for n in range(4)]
    depth = np.array([picture(n, 51, 30)[..., :1] for n in range(4)], np.uint16) + 1
    tall = write_cameras(folder / "tall", {"primary": images}, depth={"primary": depth}, format="png")
    steps = {
        "observation": {"image": np.array([picture(n, 64, 128) for n in range(4)])},
        "action": np.eye(4, 2, dtype="f"),
    }
    rb.convert(rb.write_rlds(folder / "frames", [rb.Episode(steps)], name="frames"), folder / "video", fps=10)
    return [wide, tall, source(folder / "video")]


def stored_frames(source):
    (batch,) = rb.NumpyDataset(rb.Pipeline([source]), False, batch_size=4)
    return batch["observation"]["image_primary"][:, 0]


@pytest.mark.parametrize("fit", ["pad", "crop"])
@pytest.mark.parametrize("way", WAYS)
def test_windows_and_goals_are_resize_images_pixels(sources, fit, way):
    expected = np.array([rb.resize_image(stored_frames(source), SIZE, fit=fit) for source in sources])
    pipeline = rb.Pipeline(sources, cameras=[rb.Camera("primary", SIZE, fit=fit)], window=2, goal=rb.Goal())
    seen = set()
    for batch in batches(pipeline, way, count=20):  # enough for memory to be used again
        dataset = batch["sample_id"][:, 0]
        seen.update(dataset.tolist())
        observation = batch["observation"]
        np.testing.assert_array_equal(observation["image_primary"], expected[dataset[:, None], observation["timestep"]])
        np.testing.assert_array_equal(batch["task"]["image_primary"], expected[dataset, batch["task"]["timestep"]])
    assert seen == {0, 1, 2}


@pytest.mark.parametrize(("fit", "resized"), [("pad", (20, 11)), ("crop", (40, 24))])
def test_depth(sources, fit, resized):
    def depth(camera):
        (batch,) = rb.NumpyDataset(rb.Pipeline([sources[1]], cameras=[], depth=[camera]), False, batch_size=4)
        return batch["observation"]["depth_primary"][:, 0, ..., None]

    expected = tf.image.resize_with_crop_or_pad(tf.image.resize(depth("primary"), resized, antialias=True), *SIZE)
    np.testing.assert_allclose(depth(rb.Camera("primary", SIZE, fit=fit)), expected, atol=0.01)


@pytest.mark.parametrize(("fit", "factor"), [("pad", 4), ("crop", 2)])
def test_a_reduced_decode_goes_as_far_as_the_fit_allows(sources, fit, factor):
    pipeline = rb.Pipeline(sources[:1], cameras=[rb.Camera("primary", SIZE, fit=fit, reduced_decode=True)])
    found = next(iter(rb.NumpyDataset(pipeline, False)))["observation"]["image_primary"][0]
    jpeg = encoded(picture(0, 48, 96))
    reduced = simplejpeg.decode_jpeg(jpeg, fastdct=True, min_height=48 // factor, min_width=96 // factor)
    np.testing.assert_array_equal(found, rb.resize_image(reduced, SIZE, fit=fit))


def test_augmentations_get_the_padded_image(sources):
    def images(*augment):
        pipeline = rb.Pipeline(sources, cameras=[rb.Camera("primary", SIZE, augment, fit="pad")])
        return next(iter(rb.NumpyDataset(pipeline, batch_size=16)))["observation"]["image_primary"]

    expected = tf.image.adjust_contrast(images(), 0.5).numpy()
    assert np.abs(images(rb.RandomContrast(0.5, 0.5)).astype(int) - expected).max() <= 1
