"""The loader's JPEG and PNG decoders, beside TensorFlow's and Pillow's."""

import io
import struct
import zlib

import av
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import rlds_bridge as rb
from rlds_bridge.core import codecs
from rlds_bridge.core.frames import EncodedFrames
from rlds_bridge.images import jpeg, png
from rlds_bridge.octo.transforms import frame_options
from support.toy_data import SHARED, needs_shared

GUARD = 77


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def png_of(filtered, height, width, *, interlaced=False):
    """An RGB PNG whose filtered rows are these bytes, in chunks of 50 bytes."""
    compressed = zlib.compress(filtered)
    header = chunk(b"IHDR", struct.pack(">II5B", width, height, 8, 2, 0, 0, interlaced))
    parts = [chunk(b"IDAT", compressed[first : first + 50]) for first in range(0, len(compressed), 50)]
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"tEXt", b"a\0b") + b"".join(parts) + chunk(b"IEND", b"")


def saved(image, **options):
    buffer = io.BytesIO()
    image.save(buffer, "PNG", **options)
    return buffer.getvalue()


def loaded(folder, images, spec, camera=None, **source_options):
    """What the loader gives for a dataset of these stored images."""
    steps = {
        "observation": {"image": EncodedFrames.in_memory(spec, images)},
        "action": np.zeros((len(images), 2), np.float32),
    }
    path = folder / "set"
    if not path.exists():
        rb.write_rlds(path, {"train": [rb.Episode(steps)]}, name="set")
    source = rb.Source(path, validation_split="train", normalization=None, **{"bgr": False, **source_options})
    pipeline = rb.Pipeline([source], cameras=[camera or "primary"], language=False)
    (batch,) = rb.NumpyDataset(pipeline, train=False, batch_size=len(images), threads=0)
    return batch["observation"]["image_primary"][np.argsort(batch["sample_id"][:, 2]), 0]


@settings(deadline=None, max_examples=150)
@given(
    filters=st.lists(st.integers(0, 4), min_size=1, max_size=12),
    width=st.integers(1, 70),
    spread=st.sampled_from([2, 5, 128]),  # small residuals make ties, which Paeth breaks in a set order
    seed=st.integers(0, 1000),
)
def test_every_png_filter_gives_pillows_pixels_and_writes_nothing_else(filters, width, spread, seed):
    rows = np.random.default_rng(seed).integers(-spread, spread, (len(filters), 1 + 3 * width)).astype(np.uint8)
    rows[:, 0] = filters
    data = png_of(rows.tobytes(), len(filters), width)
    size = len(filters) * width * 3
    memory = np.full(size + 8, GUARD, np.uint8)
    np.testing.assert_array_equal(png.decode_into(data, memory[:size]), Image.open(io.BytesIO(data)))
    assert (memory[size:] == GUARD).all()
    assert png.decode_into(data, memory[: size - 1]) is None


def test_every_kind_of_png_loads_as_tensorflow_decodes_it(tmp_path):
    rgb = Image.fromarray(noise(1, 2, 3))
    images = [saved(rgb.convert(mode)) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")]
    images.append(saved(rgb, transparency=rgb.getpixel((0, 0))))
    images.append(tf.io.encode_png(noise(1, 2, 3).astype(np.uint16) * 251).numpy())
    images.append(png_of(bytes([1, 10, 20, 30, 1, 40, 50, 60]), 1, 2, interlaced=True))
    expected = [tf.io.decode_png(data, 3) for data in images]
    np.testing.assert_array_equal(loaded(tmp_path, images, rb.ImageSpec((1, 2, 3))), expected)


@pytest.mark.parametrize("format", ["jpeg", "png"])
@pytest.mark.parametrize("bgr", [False, True])
def test_images_of_any_size_load_as_tensorflow_decodes_them_whatever_the_schema_says(tmp_path, format, bgr):
    encode = tf.io.encode_jpeg if format == "jpeg" else tf.io.encode_png
    sizes = [(40, 56), (56, 40), (17, 9), (1, 1), (2, 3), (80, 60), (40, 56)]
    images = [encode(noise(*size, 3)).numpy() for size in sizes] + [encode(noise(40, 56, 1)).numpy()]
    decoded = [tf.io.decode_image(data, 3).numpy()[..., :: -1 if bgr else 1] for data in images]
    expected = [image if image.shape == (40, 56, 3) else rb.resize_image(image, (40, 56)) for image in decoded]
    spec = rb.ImageSpec((40, 56, 3), format=format)
    np.testing.assert_array_equal(loaded(tmp_path, images, spec, bgr=bgr), expected)


def damaged_images():
    rows = bytes(4 * 13)
    whole = png_of(rows, 4, 4)
    at = whole.index(b"IDAT") + 8
    photo = codecs.encode(rb.ImageSpec((64, 64, 3), format="jpeg"), noise(64, 64, 3))
    size = photo.index(b"\xff\xc0") + 5
    return {
        "png cut short": whole[:at],
        "png without a size": whole[:18],
        "png with a changed byte": whole[:at] + bytes([whole[at] ^ 255]) + whole[at + 1 :],
        "png with an unknown filter": png_of(b"\5" + rows[1:], 4, 4),
        "png with half a row missing": png_of(rows[:-6], 4, 4),
        "png of no width": png_of(rows, 4, 0),
        "png past the limit": png_of(rows, 60_000, 60_000),
        "jpeg cut short": photo[:-300],
        "jpeg past the limit": photo[:size] + struct.pack(">HH", 65_500, 21_858) + photo[size + 4 :],
    }


@pytest.mark.parametrize("name", damaged_images())
@pytest.mark.parametrize("camera", [None, rb.Camera("primary", (2, 2), reduced_decode=True)])
def test_a_damaged_image_is_named(tmp_path, name, camera):
    spec = rb.ImageSpec((64, 64, 3), format=name.split()[0])
    images = [codecs.encode(spec, noise(64, 64, 3)), damaged_images()[name]]
    with pytest.raises(rb.DataError, match=r"step 1.*not a whole JPEG or PNG"):
        loaded(tmp_path, images, spec, camera)


def test_a_jpeg_whose_size_overflows_32_bits_writes_nothing():
    memory = np.full(1 << 22, GUARD, np.uint8)
    assert jpeg.decode_into(damaged_images()["jpeg past the limit"], memory[: 1 << 18]) is None
    assert (memory == GUARD).all()


@pytest.mark.parametrize(
    ("stored", "least", "decoded"),
    [
        ((480, 640), (224, 224), (240, 320)),
        ((480, 640), (256, 256), (480, 640)),
        ((480, 640), (120, 128), (120, 160)),
        ((480, 640), (16, 16), (60, 80)),
        ((480, 640), (16, 200), (240, 320)),
        ((180, 322), (16, 16), (90, 161)),
        ((171, 213), (16, 16), (171, 213)),
    ],
)
def test_a_jpeg_is_reduced_only_by_a_factor_of_both_sides(stored, least, decoded):
    data = tf.io.encode_jpeg(noise(*stored, 3)).numpy()
    expected = tf.io.decode_jpeg(data, ratio=stored[0] // decoded[0])
    assert expected.shape == (*decoded, 3)
    np.testing.assert_array_equal(jpeg.decode_into(data, np.empty(1 << 20, np.uint8), least), expected)


@needs_shared
@pytest.mark.parametrize("size", [(224, 224), (96, 128)])
def test_reduced_decoding_is_close_to_the_full_path_and_not_shifted(tmp_path, size):
    with av.open(str(SHARED / "footage/tabletop/001/cam_high.mp4")) as video:
        picture = next(video.decode(video=0)).to_ndarray(format="rgb24")
    spec = rb.ImageSpec(picture.shape, format="jpeg")
    images = [codecs.encode(spec, picture)]
    (full,) = loaded(tmp_path, images, spec, rb.Camera("primary", size)).astype(float)
    (reduced,) = loaded(tmp_path, images, spec, rb.Camera("primary", size, reduced_decode=True))
    error = np.abs(reduced - full).mean()
    assert 0 < error < 1.5
    for axis in (0, 1):
        for shift in (-1, 1):
            quarter_pixel_off = 0.75 * full + 0.25 * np.roll(full, shift, axis)
            assert error < np.abs(reduced - quarter_pixel_off).mean()


def test_reduced_decode_is_checked_and_reaches_octos_cameras():
    with pytest.raises(rb.ConfigError, match="True or False"):
        rb.Camera("primary", reduced_decode=2)
    with pytest.raises(rb.ConfigError, match="for colour cameras"):
        rb.Pipeline(["data"], depth=[rb.Camera("primary", reduced_decode=True)])
    options = frame_options(["primary"], ["primary"], resize_size=(8, 8), reduced_decode=True)
    assert options["cameras"] == [rb.Camera("primary", (8, 8), reduced_decode=True)]
    assert options["depth"] == [rb.Camera("primary")]
