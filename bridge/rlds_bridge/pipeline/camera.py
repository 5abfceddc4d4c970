"""`Camera`, the description of one view of the samples."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.validation import freeze_list
from rlds_bridge.images.augment import Augmentation
from rlds_bridge.images.fit import Fit, check_fit
from rlds_bridge.images.normalize import parse_normalize
from rlds_bridge.images.resize import check_size
from rlds_bridge.pipeline.user_functions import ImageFunction, freeze_functions


@dataclass(frozen=True)
class Camera:
    """One view, which samples hold as `image_NAME` or `depth_NAME`. It is masked where a dataset lacks it."""

    name: str
    """A view of the recipes, such as "primary" or "wrist". With `choose_from`, any name."""
    size: tuple[int, int] | None = None
    """(height, width) to resize to. By default the stored size, which all datasets must then share."""
    augment: Sequence[Augmentation | ImageFunction] = ()
    """Applied in this order, after resizing, in training only. Each is a built-in augmentation or any
    `f(images, rng)`, which gets one sample's window and goal as uint8 (N, H, W, 3) and returns that shape and type.
    `rng` is a NumPy `Generator` keyed by the seed and the sample's number."""
    _: KW_ONLY
    fit: Fit = "stretch"
    """What happens to an image whose aspect ratio is not that of `size`. "stretch" distorts it, "pad" centres it
    between black bars, and "crop" fills `size` with its middle."""
    mean: float | Sequence[float] | None = None
    """With `std`, makes the images float32 (..., 3, H, W), as `(pixel / 255 - mean) / std` after all augmentations.
    It is one number, or one for each of red, green and blue. A masked image is black, converted like any other."""
    std: float | Sequence[float] | None = None
    """The deviation that goes with `mean`, likewise of pixels from 0 to 1."""
    choose_from: Sequence[str] = ()
    """Views of which each training sample draws one, uniformly among those that have an image at its step. Validation
    takes the first of those. Cameras that choose from the same views get different ones, and are masked if none is
    left. A depth camera with a colour camera's name and views shows the view that that one drew."""
    reduced_decode: bool = False
    """Decode a JPEG at a half, a quarter or an eighth of its size, where that divides both of its sides and leaves at
    least the resized image's size. It is faster, and the pixels differ slightly from TensorFlow's and from
    `resize_image`'s."""

    def __post_init__(self) -> None:
        if not isinstance(self.reduced_decode, bool):
            raise ConfigError(f"Camera.reduced_decode is True or False; found {self.reduced_decode!r}.")
        if self.size is not None:
            check_size(self.size)
            object.__setattr__(self, "size", tuple(map(int, self.size)))
        check_fit(self.fit)
        if self.fit != "stretch" and self.size is None:
            raise ConfigError(f"The camera {self.name!r} has fit={self.fit!r} but no size. Give it (height, width).")
        freeze_functions(self, "augment", "images", Augmentation)
        if normalize := parse_normalize(self.mean, self.std):
            object.__setattr__(self, "mean", normalize.mean)
            object.__setattr__(self, "std", normalize.std)
        freeze_list(self, "choose_from", str)
        if len(set(self.choose_from)) != len(self.choose_from):
            raise ConfigError(f"Camera.choose_from names a view twice: {list(self.choose_from)}.")
