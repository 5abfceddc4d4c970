"""`Camera(mean=, std=)`, beside NumPy's arithmetic on the uint8 batches."""

from dataclasses import replace

import numpy as np
import pytest

import rlds_bridge as rb
from rlds_bridge.core.tree import flatten
from rlds_bridge.images.normalize import Normalize
from support.cameras import WAYS, batches, write_cameras
from support.jpegs import damaged_images, encoded, picture
from support.toy_data import assert_same

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def normalized(pixels, mean, std):
    return np.moveaxis((pixels / np.float32(255) - np.float32(mean)) / np.float32(std), -1, -3)


def expected_from(batch):
    flat = flatten(batch)
    is_image = {key: "/image_" in key and "pad_mask" not in key for key in flat}
    return {key: normalized(value, **IMAGENET) if is_image[key] else value for key, value in flat.items()}


def with_floats(pipeline):
    return replace(pipeline, cameras=[replace(camera, **IMAGENET) for camera in pipeline.cameras])


def invert_some(images, rng):
    assert images.dtype == np.uint8 and images.shape[-1] == 3
    return 255 - images if rng.random() < 0.5 else images


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("floats")
    jpegs = [encoded(picture(n, 19, 25)) for n in range(8)]
    pngs = [encoded(picture(n, 40, 30), "PNG") for n in range(4)]
    both = write_cameras(folder / "both", {"primary": jpegs, "wrist": jpegs[::-1]})
    return [both, write_cameras(folder / "one", {"primary": pngs}, format="png", bgr=True)]


@pytest.mark.parametrize("own", [[], [invert_some, rb.RandomHue()]], ids=["built in", "the user's"])
@pytest.mark.parametrize("way", WAYS)
def test_floats_are_the_uint8_batch_normalized_with_its_masked_images(sources, way, own):
    cameras = [rb.Camera("primary", (17, 21), [rb.RandomResizedCrop(), *own], fit="pad"), rb.Camera("wrist", None, own)]
    pipeline = rb.Pipeline(sources, cameras=cameras, window=2, goal=rb.Goal(), image_dropout=rb.ImageDropout(0.3))
    pixels = batches(pipeline, "no threads", count=16)
    assert not pixels[0]["observation"]["pad_mask_dict"]["image_wrist"].all()
    assert_same(batches(with_floats(pipeline), way, count=16), list(map(expected_from, pixels)))


def test_validation_skips_the_users_augmentation_but_not_the_floats(sources):
    pipeline = rb.Pipeline(sources, cameras=[rb.Camera("primary", (8, 8), [invert_some])])
    (pixels,) = rb.NumpyDataset(pipeline, False, batch_size=12)
    assert_same(list(rb.NumpyDataset(with_floats(pipeline), False, batch_size=12)), [expected_from(pixels)])


def test_a_transform_gets_the_floats(sources):
    def note(sample, rng):
        return {"seen": sample["observation"]["image_primary"].copy()}

    pipeline = with_floats(rb.Pipeline(sources, cameras=[rb.Camera("primary", (8, 9))]))
    (found,) = batches(replace(pipeline, transforms=[note]), "threads", 1)
    (expected,) = batches(pipeline, "threads", 1)
    np.testing.assert_array_equal(found["seen"], expected["observation"]["image_primary"], strict=True)


@pytest.mark.parametrize("own", [[], [invert_some]])
def test_a_damaged_image_is_black(tmp_path, own):
    images = [encoded(picture(0)), damaged_images(picture(1))["cut short"]] * 2
    source = write_cameras(tmp_path / "damaged", {"primary": images}, skip_bad=True)
    pipeline = rb.Pipeline([source], cameras=[rb.Camera("primary", None, own, mean=0.5, std=0.5)])
    with pytest.warns(UserWarning, match="masked"):
        (batch,) = batches(pipeline, "no threads", 1)
    is_damaged = batch["sample_id"][:, 2] % 2 == 1
    assert ((batch["observation"]["image_primary"] == -1).all(axis=(1, 2, 3, 4)) == is_damaged).all()


def test_decoding_processes_do_the_conversion(sources, monkeypatch):
    monkeypatch.delattr(Normalize, "write")
    pipeline = with_floats(rb.Pipeline(sources, cameras=[rb.Camera("primary", (8, 9), [rb.RandomHue()])]))
    assert batches(pipeline, "processes")[0]["observation"]["image_primary"].shape == (8, 1, 3, 8, 9)


@pytest.mark.parametrize("options", [IMAGENET, {"mean": 0.5, "std": 0.5}, {"mean": 0, "std": np.ones((3, 1, 1))}])
def test_inference_gets_the_loaders_floats(sources, options):
    def images(camera):
        (batch,) = rb.NumpyDataset(rb.Pipeline(sources[:1], cameras=[camera]), False, batch_size=8)
        return batch["observation"]["image_primary"]

    stored = images("primary")
    expected = images(rb.Camera("primary", (16, 16), fit="pad", **options))
    np.testing.assert_array_equal(rb.resize_image(stored, (16, 16), fit="pad", **options), expected, strict=True)
    np.testing.assert_array_equal(rb.resize_image(stored[3, 0], (16, 16), fit="pad", **options), expected[3, 0])


def test_every_level_of_every_channel():
    levels = np.arange(256, dtype=np.uint8).repeat(3).reshape(1, 256, 3)
    np.testing.assert_array_equal(rb.resize_image(levels, (1, 256), **IMAGENET), normalized(levels, **IMAGENET))


def test_a_contact_sheet_shows_floats_as_it_shows_pixels(tmp_path):
    images = [picture(n) for n in range(4)]
    for image in images:
        image[:2] = [[[0]], [[255]]]
    source = write_cameras(tmp_path / "full", {"primary": [encoded(image, "PNG") for image in images]}, format="png")
    pipeline = rb.Pipeline([source], window=2, goal=rb.Goal())
    sheets = [rb.contact_sheet(batches(each, "no threads")[0]) for each in (pipeline, with_floats(pipeline))]
    np.testing.assert_array_equal(*sheets)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mean": 0.5}, "both mean and std"),
        ({"mean": (123.7, 116.3, 103.5), "std": (58.4, 57.1, 57.4)}, "divide them by 255"),
        ({"mean": 0, "std": 255}, "divide them by 255"),
        ({"mean": 0.5, "std": (0.5, 0, 0.5)}, "std above 0"),
        ({"mean": (0.5, 0.5), "std": 1}, "one number, or three"),
        ({"mean": "imagenet", "std": 1}, "one number, or three"),
        ({"mean": 0, "std": np.nan}, "one number, or three"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(rb.ConfigError, match=message):
        rb.Camera("primary", **options)
    with pytest.raises(rb.ConfigError, match=message):
        rb.resize_image(picture(0), (8, 8), **options)


def test_depth_takes_no_mean(sources):
    with pytest.raises(rb.ConfigError, match="for colour cameras"):
        rb.NumpyDataset(rb.Pipeline(sources[:1], depth=[rb.Camera("primary", (8, 8), mean=0, std=1)]))
