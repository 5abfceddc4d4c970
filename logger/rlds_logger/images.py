"""Camera frames as real rigs give them: encoded already, as BGR, or not at all."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from rlds_bridge.core import codecs
from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.schema import ImageSpec, fits

_JPEG_END = b"\xff\xd9"
_PNG_END = b"IEND"
_MOST_PADDING = 1024  # bytes other than zeros after a JPEG's end. An end before those is a thumbnail's.


@dataclass(frozen=True)
class ImageOptions:
    """The arguments of `EpisodeLogger` that say how pixels are encoded."""

    jpeg_quality: int = codecs.JPEG_QUALITY
    bgr: bool | Collection[str] = False

    def __post_init__(self) -> None:
        if isinstance(self.jpeg_quality, bool) or self.jpeg_quality not in range(1, 101):
            raise ConfigError(f"jpeg_quality is a whole number from 1 to 100; found {self.jpeg_quality!r}.")
        if isinstance(self.bgr, str):
            object.__setattr__(self, "bgr", [self.bgr])

    def bgr_keys(self, colour_keys: Collection[str]) -> set[str]:
        """Of these full paths, the ones that come as BGR."""
        if not isinstance(self.bgr, Collection):
            return set(colour_keys) if self.bgr else set()
        keys = set()
        for name in self.bgr:
            own = [key for key in colour_keys if key.endswith(f"/{name}")]
            if not own:
                known = [key.removeprefix("steps/") for key in colour_keys]
                raise ConfigError(f"bgr names {name!r}, and the colour cameras are {known}.")
            keys.update(own)
        return keys


@dataclass(frozen=True)
class ImageEncoder:
    """Encodes one camera's pixels."""

    spec: ImageSpec
    jpeg_quality: int
    is_bgr: bool

    def __call__(self, pixels: NDArray[Any]) -> bytes:
        if self.is_bgr:
            pixels = pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]
        return codecs.encode(self.spec, pixels, int(self.jpeg_quality))


def whole_image(spec: ImageSpec, data: bytes) -> bytes | None:
    """A JPEG or a PNG without its padding, or None if it was cut short. Raises if it is not of the spec's size."""
    if codecs.is_jpeg(data):
        end = data.rfind(_JPEG_END)
        if end < 0 or len(data[end:].rstrip(b"\0")) > _MOST_PADDING:
            return None
        data = data[: end + len(_JPEG_END)]
    elif _PNG_END not in data.rstrip(b"\0")[-16:]:
        return None
    try:
        found = codecs.spec_of_image(data)
    except DataError:
        return None
    if not fits(found.shape[:2], spec.shape[:2]) or found.dtype != spec.dtype:  # type: ignore[arg-type]
        raise DataError(f"expected {spec.dtype} of shape {spec.shape}, found an image of {found.dtype} {found.shape}")
    return data
