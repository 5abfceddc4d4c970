"""Sizes past which input is refused before memory is spent on it. All lie far above any real dataset's."""

from rlds_bridge.core.errors import DataError

RECORD_BYTES = 2**31 - 1  # protobuf's own
PIXELS = 2**26  # twice an 8K frame
JPEG_SIDE = 65_500  # libjpeg's own
TENSOR_BYTES = 2**30  # one value, decompressed
ROW_GROUP_BYTES = 2**33  # of Parquet, decompressed
EPISODES = 2**24
SCHEMA_DEPTH = 32
VIDEO_FRAMES = 2**25  # in one file: twelve days at 30 Hz


def check_pixels(height: int, width: int) -> None:
    """Refuse an image that is past `PIXELS`."""
    if height * width > PIXELS:
        raise DataError(f"an image of {height} by {width} is past the limit of {PIXELS} pixels")
