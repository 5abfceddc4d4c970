"""The cameras of a pipeline, matched against what each dataset stores."""

from collections.abc import Sequence
from dataclasses import dataclass

from rlds_bridge.core.errors import ConfigError, choices
from rlds_bridge.core.schema import ImageSpec, LeafSpec
from rlds_bridge.images import augment
from rlds_bridge.pipeline.camera import Camera
from rlds_bridge.pipeline.config import Pipeline
from rlds_bridge.pipeline.image_requests import BatchField, ImageOutput, PixelFormat
from rlds_bridge.pipeline.sources import IndexedSource
from rlds_bridge.pipeline.transforms import CameraAugmentations

OXE_VIEWS = ("primary", "secondary", "wrist")


@dataclass(frozen=True)
class View:
    """One camera of the samples, and where each dataset has it."""

    name: str
    output: ImageOutput
    augmentations: CameraAugmentations
    keys: Sequence[str | None]
    """For each dataset, its key in the index. None where the dataset lacks it."""
    swapped_keys: Sequence[str | None]
    """Likewise, the camera that takes its place in half of all training samples."""


def resolve_views(pipeline: Pipeline, sources: Sequence[IndexedSource], *, train: bool) -> list[View]:
    """The pipeline's colour cameras, then its depth cameras."""
    colour = [_resolve(camera, "image", pipeline, sources, train) for camera in pipeline.cameras]
    return colour + [_resolve(camera, "depth", pipeline, sources, train) for camera in pipeline.depth]


def _resolve(camera: Camera, kind: str, pipeline: Pipeline, sources: Sequence[IndexedSource], train: bool) -> View:
    keys = [source.camera(kind, camera.name) for source in sources]
    specs = {s.name: s.index.layout.images[key].spec for s, key in zip(sources, keys, strict=True) if key is not None}
    may_be_padding = pipeline.conventions.pad_unknown_views or (camera.size and camera.name in OXE_VIEWS)
    if not specs and not may_be_padding:
        known = {name for source in sources for name in source.views[kind]}
        raise ConfigError(
            f"No dataset has the {kind} view {camera.name!r}. {choices(camera.name, known)} "
            "To load no images, pass cameras=[]."
        )
    shape: tuple[int, ...] = _size(camera, kind, specs)
    if kind == "image":
        _check_colour(camera, specs)
        pixel_format = PixelFormat.RGB
        shape = (*shape, 3)
    else:
        pixel_format = PixelFormat.UNIT_DEPTH if pipeline.conventions.unit_depth else PixelFormat.DEPTH
    key = f"{kind}_{camera.name}"
    targets = [BatchField(("observation", key), pipeline.observations)]
    if pipeline.goal:
        targets.append(BatchField(("task", key), None))
    augmentations = CameraAugmentations(camera.augment if train else (), pipeline.seed)
    codes = augment.codes(augmentations.while_decoding)
    output = ImageOutput(key, pixel_format, shape, tuple(targets), codes, camera.reduced_decode, camera.fit)
    swapped_keys = [_swapped_key(source, kind, camera.name) if train else None for source in sources]
    return View(camera.name, output, augmentations, keys, swapped_keys)


def _size(camera: Camera, kind: str, specs: dict[str, LeafSpec]) -> tuple[int, int]:
    stored = {name: spec.shape[:2] for name, spec in specs.items()}
    height, width = camera.size or next(iter(stored.values()), (1, 1))
    if not height or not width or (camera.size is None and len(set(stored.values())) > 1):
        raise ConfigError(
            f"The {kind} view {camera.name!r} has no one size: {stored}. Give it a size to be resized to."
        )
    if height != width and augment.RandomRot90() in camera.augment:
        raise ConfigError(f"RandomRot90 needs a square image, and {camera.name!r} is {height} by {width}.")
    return height, width


def _check_colour(camera: Camera, specs: dict[str, LeafSpec]) -> None:
    for name, spec in specs.items():
        if spec.dtype != "uint8" or not (isinstance(spec, ImageSpec) or spec.shape[2:] == (3,)):
            raise ConfigError(f"{name}: the camera {camera.name!r} must be uint8 colour, found {spec}. Is it depth?")


def _swapped_key(source: IndexedSource, kind: str, view: str) -> str | None:
    if view not in source.swap:
        return None
    own = source.camera(kind, view)
    other = source.camera(kind, source.swap[1 - source.swap.index(view)])
    if own is None or other is None:
        return None
    if source.index.layout.images[own].spec != source.index.layout.images[other].spec:
        raise ConfigError(f"{source.name}: the views {source.swap} are stored differently, so they cannot swap.")
    return other
