import numpy as np
import pytest
import simplejpeg

from rlds_bridge.core import codecs
from rlds_bridge.images.jpeg_headers import plain_jpeg_sizes
from support.jpegs import damaged_images, encoded, odd_images, picture

PIXELS = picture(0, 20, 36)


def sizes_of(images):
    sizes = np.array([len(image) for image in images])
    data = np.frombuffer(bytearray(b"".join(images)), np.uint8)
    return plain_jpeg_sizes(data, np.cumsum(sizes) - sizes, sizes).tolist()


def test_plain_jpegs_give_their_size():
    images = [encoded(PIXELS, subsampling=kind) for kind in ("4:4:4", "4:2:2", "4:2:0")]
    images += [encoded(PIXELS, optimize=True), encoded(PIXELS, restart_marker_blocks=1)]
    images += [encoded(PIXELS, comment=encoded(picture(1))), simplejpeg.encode_jpeg(PIXELS, 100)]
    assert sizes_of(images) == [[20, 36]] * len(images)


def test_all_others_are_left_to_the_cpu():
    others = odd_images(PIXELS) | damaged_images(PIXELS) | {"empty": b"", "tiny": encoded(picture(0, 4, 4))}
    others["4:1:1"] = simplejpeg.encode_jpeg(PIXELS, colorsubsampling="411")
    assert dict(zip(others, sizes_of(others.values()), strict=True)) == {name: [0, 0] for name in others}


@pytest.mark.parametrize("options", [{}, {"restart_marker_blocks": 1, "optimize": True}])
def test_whatever_passes_as_plain_is_no_damage_to_the_cpu(options):
    """Otherwise the GPU might decode an image that the CPU names or masks. A wrong size would overrun its memory."""
    whole = encoded(PIXELS, **options)
    rng = np.random.default_rng(0)
    changed = [whole[:at] + b"\xff\xd9" for at in range(len(whole))]
    for at in range(len(whole)):
        values = {0, 1, 0xFF, whole[at] ^ 1, whole[at] ^ 0x10, *rng.integers(256, size=4).tolist()}
        changed += [whole[:at] + bytes([value]) + whole[at + 1 :] for value in values]
    passed = [(image, size) for image, size in zip(changed, sizes_of(changed), strict=True) if size[0]]
    assert len(changed) / 10 < len(passed) < len(changed)
    for image, size in passed:
        assert list(codecs.decode_image(image, 3).shape[:2]) == size
