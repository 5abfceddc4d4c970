"""The fetch stage for LeRobot's items, whose pixels must be those that LeRobot would decode."""

from collections.abc import Sequence
from typing import Any

import simplejpeg

from rlds_bridge.core import codecs, limits
from rlds_bridge.core.frames import ByteRange
from rlds_bridge.core.schema import ImageSpec
from rlds_bridge.images.planar import swap_red_and_blue
from rlds_bridge.pipeline.decode import StoredImage
from rlds_bridge.pipeline.fetch import Fetcher, Packets
from rlds_bridge.pipeline.image_requests import Encoding, ImageRef


class LeRobotFetcher(Fetcher):
    """Hands on as pixels the two kinds of image that the decode stage would treat otherwise than LeRobot.

    LeRobot decodes a JPEG with Pillow, whose exact DCT is a few levels from TensorFlow's fast one. And a link may
    have a camera that is stored as BGR.
    """

    def fetch(self, refs: Sequence[ImageRef], extent: ByteRange) -> Any:
        fetched = super().fetch(refs, extent)
        if isinstance(fetched, Packets):
            return fetched
        return [
            _as_in_lerobot(data, self.store.encodings[ref.encoding]) for ref, data in zip(refs, fetched, strict=True)
        ]


def _as_in_lerobot(data: bytes, encoding: Encoding) -> StoredImage:
    if encoding.bgr:
        return swap_red_and_blue(codecs.decode(encoding.spec, data))  # as a conversion decodes it
    if not (isinstance(encoding.spec, ImageSpec) and encoding.spec.shape[2] == 3 and codecs.is_jpeg(data)):
        return data
    try:
        limits.check_pixels(*simplejpeg.decode_jpeg_header(data, strict=False)[:2])
        return simplejpeg.decode_jpeg(data, "RGB", fastdct=False, strict=codecs.lacks_jpeg_end(data))
    except codecs.IMAGE_ERRORS:
        return data  # the decode stage says what is wrong with it
