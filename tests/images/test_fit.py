"""`fit="pad"` and `"crop"`, beside TensorFlow and Pillow."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

import rlds_bridge as rb
from rlds_bridge.images.resize import resize_depth
from support.jpegs import picture

FRAME = (224, 224)
# Stored size, resized size and corner, as openpi's `resize_with_pad` gives them in 224 by 224.
OPENPI = [
    ((480, 640), (168, 224), (28, 0)),
    ((180, 320), (126, 224), (49, 0)),
    ((640, 480), (224, 168), (0, 28)),
    ((171, 213), (179, 224), (22, 0)),
    ((128, 128), (224, 224), (0, 0)),
    ((100, 224), (100, 224), (62, 0)),
]


def with_tensorflow(image, resized, frame, method="lanczos3"):
    scaled = tf.image.resize(image, resized, method, antialias=True)
    return tf.image.resize_with_crop_or_pad(scaled, *frame).numpy()


def noise(*size):
    return np.random.default_rng(size).integers(0, 256, (*size, 3), np.uint8)


def assert_near(found, expected):
    assert found.shape == expected.shape
    assert np.abs(found - expected.clip(0, 255)).max() < 1


@pytest.mark.parametrize(("stored", "resized", "corner"), OPENPI)
def test_padding_has_openpis_geometry_and_tensorflows_pixels(stored, resized, corner):
    white = rb.resize_image(np.full((*stored, 3), 255, np.uint8), FRAME, fit="pad")
    expected = np.zeros_like(white)
    expected[corner[0] :, corner[1] :][: resized[0], : resized[1]] = 255
    np.testing.assert_array_equal(white, expected)
    assert_near(rb.resize_image(noise(*stored), FRAME, fit="pad"), with_tensorflow(noise(*stored), resized, FRAME))


@pytest.mark.parametrize(
    ("stored", "resized"),
    [((480, 640), (224, 298)), ((640, 480), (298, 224)), ((90, 161), (224, 400)), ((224, 301), (224, 301))],
)
def test_cropping_is_a_resize_and_then_the_middle(stored, resized):
    assert_near(rb.resize_image(noise(*stored), FRAME, fit="crop"), with_tensorflow(noise(*stored), resized, FRAME))


@pytest.mark.parametrize(("fit", "pillows"), [("pad", ImageOps.pad), ("crop", ImageOps.fit)])
@pytest.mark.parametrize("stored", [(120, 240), (240, 120)])
def test_pillow_agrees(fit, pillows, stored):
    image = picture(0, *stored)
    expected = np.asarray(pillows(Image.fromarray(image), (48, 64), Image.Resampling.LANCZOS), int)
    assert np.abs(rb.resize_image(image, (64, 48), fit=fit) - expected).max() <= 2


@settings(max_examples=80)
@given(st.tuples(*[st.integers(1, 70)] * 4), st.sampled_from(["pad", "crop"]))
def test_any_sizes_in_colour_and_depth(sides, fit):
    stored = np.array(sides[:2])
    frame = sides[2:]
    if fit == "pad":
        resized = (stored / (stored / frame).max()).astype(int).clip(1)
    else:
        resized = (stored * (frame / stored).max() + 1e-9).astype(int)
    image = noise(*sides[:2])
    assert_near(rb.resize_image(image, frame, fit=fit), with_tensorflow(image, resized, frame))
    depth = image[..., :1].astype(np.float32)
    expected = with_tensorflow(depth, resized, frame, "bilinear")[..., 0]
    np.testing.assert_allclose(resize_depth(depth[..., 0], frame, fit), expected, atol=0.02)


def test_mistakes_are_named():
    with pytest.raises(rb.ConfigError, match=r"no fit 'padded'.*pad"):
        rb.Camera("primary", FRAME, fit="padded")
    with pytest.raises(rb.ConfigError, match="no fit None"):
        rb.resize_image(noise(4, 4), FRAME, fit=None)
    with pytest.raises(rb.ConfigError, match="no size"):
        rb.Camera("primary", fit="pad")
