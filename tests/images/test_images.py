import os
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import rlds_bridge as rb
from rlds_bridge.core import codecs
from rlds_bridge.images import augment, kernel
from rlds_bridge.images.resize import resize_depth
from support.toy_data import SHARED, needs_shared

STRONG = [
    rb.RandomResizedCrop((0.3, 1), (0.7, 1.4)),
    rb.RandomBrightness(0.3),
    rb.RandomContrast(0.5, 1.5),
    rb.RandomSaturation(0, 2),
    rb.RandomHue(0.5),
    rb.RandomFlipLeftRight(),
    rb.RandomFlipUpDown(),
    rb.RandomRot90(),
]


@pytest.fixture(scope="module", params=["noise", *(pytest.param(n, marks=needs_shared) for n in ("tabletop", "droid"))])
def picture(request):
    if request.param == "noise":
        return np.random.default_rng(0).integers(0, 256, (131, 150, 3), np.uint8)
    with av.open(str(sorted(SHARED.glob(f"footage/{request.param}/*/*.mp4"))[0])) as video:
        return next(video.decode(video=0)).to_ndarray(format="rgb24")


def error(ours, theirs):
    assert ours.shape == theirs.shape
    return np.abs(ours.astype(float) - np.asarray(theirs, float))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"chroma_downsampling": False}, {"quality": 40}])
def test_jpeg_decoding_equals_tensorflows(picture, options):
    data = tf.io.encode_jpeg(picture, **options).numpy()
    np.testing.assert_array_equal(codecs.decode_image(data, 3), tf.io.decode_image(data))


@pytest.mark.parametrize("size", [(256, 256), (128, 128), (224, 97), (700, 650), (4, 4), (1, 1)])
def test_resizing(picture, size):
    expected = tf.image.resize(picture, size, "lanczos3", antialias=True).numpy().round().clip(0, 255)
    difference = error(rb.resize_image(picture, size), expected)
    assert difference.max() <= 1 and difference.mean() < 0.02
    depth = picture[..., :1].astype(np.float32)
    assert error(resize_depth(depth[..., 0], size), tf.image.resize(depth, size, antialias=True)[..., 0]).max() < 0.02


def with_tensorflow(image, steps, draws):
    image = tf.image.convert_image_dtype(image, tf.float32)
    for step, draw, given_ in zip(steps, draws[:, 0, 0], augment.parameters(steps, draws)[0], strict=True):
        image = {
            rb.RandomResizedCrop: lambda x, p, _: tf.image.crop_and_resize(x[None], [p], [0], x.shape[:2])[0],
            rb.RandomBrightness: lambda x, p, _: tf.image.adjust_brightness(x, p[0]),
            rb.RandomContrast: lambda x, p, _: tf.image.adjust_contrast(x, p[0]),
            rb.RandomSaturation: lambda x, p, _: tf.image.adjust_saturation(x, p[0]),
            rb.RandomHue: lambda x, p, _: tf.image.adjust_hue(x, p[0]),
            rb.RandomFlipLeftRight: lambda x, _, u: tf.image.flip_left_right(x) if u < 0.5 else x,
            rb.RandomFlipUpDown: lambda x, _, u: tf.image.flip_up_down(x) if u < 0.5 else x,
            rb.RandomRot90: lambda x, _, u: tf.image.rot90(x, int(4 * u)),
        }[type(step)](image, given_, draw)
        image = tf.clip_by_value(image, 0, 1)
    return tf.image.convert_image_dtype(image, tf.uint8, saturate=True)


def augmentation_error(picture, steps, draws):
    picture = np.ascontiguousarray(picture[:, : len(picture)] if rb.RandomRot90() in steps else picture)
    out, in_place = np.empty_like(picture), picture.copy()
    for source, target in ((picture, out), (in_place, in_place)):
        flat = source.reshape(len(out), -1), target.reshape(len(out), -1)
        kernel.augment(*flat, augment.codes(steps), augment.parameters(steps, draws)[0])
    np.testing.assert_array_equal(out, in_place)
    return error(out, with_tensorflow(picture, steps, draws))


@pytest.mark.parametrize("step", STRONG, ids=lambda step: type(step).__name__)
@pytest.mark.parametrize("draw", [0.02, 0.3, 0.6, 0.97])
def test_each_augmentation(picture, step, draw):
    difference = augmentation_error(picture, [step], np.full((1, 4, 1), draw))
    assert difference.max() <= 1 and difference.mean() < 0.05


@settings(max_examples=25)
@given(st.permutations(STRONG), st.integers(2, 8), st.integers(0, 99))
def test_any_order_of_augmentations(picture, steps, count, seed):
    assert augmentation_error(picture, steps[:count], np.random.default_rng(seed).random((count, 4, 1))).mean() < 1


def test_octos_pretraining_chain(picture):
    steps = [rb.RandomResizedCrop(), rb.RandomBrightness(), rb.RandomContrast(), rb.RandomSaturation(), rb.RandomHue()]
    assert augmentation_error(picture, steps, np.random.default_rng(0).random((5, 4, 1))).mean() < 0.35


@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 5, 3), (3, 1, 3)])
def test_tiny_images(shape):
    picture = np.full(shape, (200, 30, 90), np.uint8)
    assert augmentation_error(picture, STRONG[:7], np.full((7, 4, 1), 0.4)).max() <= 1
    assert (rb.resize_image([picture], (3, 2)) == (200, 30, 90)).all()


@pytest.mark.parametrize("factor", [0, 0.01, 1, 1.99, 2, 7.3, 100, 300, 1e5])
@pytest.mark.parametrize("step", [rb.RandomContrast, rb.RandomSaturation])
def test_extreme_factors(step, factor):
    picture = np.random.default_rng(0).integers(0, 256, (32, 64, 3), np.uint8)
    assert augmentation_error(picture, [step(factor, factor)], np.zeros((1, 4, 1))).max() <= 1


@pytest.mark.parametrize("draw", [0, 0.3, 0.999])
@pytest.mark.parametrize("step", [rb.RandomBrightness(3), rb.RandomResizedCrop((0.001, 0.01))], ids=["bright", "zoom"])
def test_extreme_brightness_and_zoom(picture, step, draw):
    assert augmentation_error(picture, [step], np.full((1, 4, 1), draw)).max() <= 1


@pytest.mark.parametrize("twelfths", range(13))
def test_hue_all_round_the_colour_cube(twelfths):
    levels = [0, 1, 2, 17, 100, 127, 128, 129, 200, 253, 254, 255]
    cube = np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(12, -1, 3).astype(np.uint8)
    assert augmentation_error(cube, [rb.RandomHue(0.5)], np.full((1, 4, 1), twelfths / 12)).max() <= 1


@pytest.mark.parametrize("draw", [0.02, 0.3, 0.6, 0.97])
def test_cropping_keeps_every_flat_grey(draw):
    steps = [rb.RandomResizedCrop()]
    parameters = augment.parameters(steps, np.full((1, 4, 1), draw))[0]
    for level in range(256):
        image = np.full((64, 3 * 64), level, np.uint8)
        kernel.augment(image, image, augment.codes(steps), parameters)
        assert (image == level).all()


@settings(max_examples=60)
@given(st.tuples(*[st.integers(1, 70)] * 4))
def test_odd_sizes(sides):
    picture = np.random.default_rng(0).choice(np.array([0, 90, 255], np.uint8), (*sides[:2], 3))
    expected = tf.image.resize(picture, sides[2:], "lanczos3", antialias=True).numpy().round().clip(0, 255)
    assert error(rb.resize_image(picture, sides[2:]), expected).max() <= 1
    for step in STRONG[:5]:
        assert augmentation_error(picture, [step], np.full((1, 4, 1), 0.7)).max() <= 1


def test_kernels_stay_inside_their_arrays_and_agree_on_every_processor(tmp_path):
    def checksum(**environment):
        command = [sys.executable, Path(__file__).with_name("fenced_kernels.py")]
        return int(subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, check=True).stdout)

    assert checksum() == checksum(NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path))


def test_draws_span_the_given_ranges():
    draws = np.random.default_rng(0).random((5, 4, 20_000))
    table = augment.parameters([rb.RandomResizedCrop((0.2, 0.5), (0.5, 2)), *STRONG[1:5]], draws)
    top, left, bottom, right = table[:, 0].T
    area, ratio = (bottom - top) * (right - left), (right - left) / (bottom - top)
    ranges = [(values.min(), values.max()) for values in (area, ratio, *table[:, 1:, 0].T)]
    np.testing.assert_allclose(ranges, [(0.2, 0.5), (0.5, 2), (-0.3, 0.3), (0.5, 1.5), (0, 2), (-0.5, 0.5)], atol=0.01)
    assert table[:, 0].min() >= 0 and table[:, 0].max() <= 1
