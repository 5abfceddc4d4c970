"""The cameras of a pipeline, matched against what each dataset stores."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.schema import ImageSpec, LeafSpec
from rlds_bridge.images import augment
from rlds_bridge.images.normalize import parse_normalize
from rlds_bridge.pipeline.camera import Camera
from rlds_bridge.pipeline.config import Pipeline
from rlds_bridge.pipeline.image_requests import BatchField, ImageOutput, PixelFormat
from rlds_bridge.pipeline.sources import IndexedSource
from rlds_bridge.pipeline.transforms import CameraAugmentations
from rlds_bridge.pipeline.view_choice import ViewChoice

OXE_VIEWS = ("primary", "secondary", "wrist")


class StoredView(NamedTuple):
    """Where each dataset has one view of the recipes."""

    keys: Sequence[str | None]
    """For each dataset, its key in the index. None where the dataset lacks it."""
    swapped_keys: Sequence[str | None]
    """Likewise, the camera that takes its place in half of all training samples."""


@dataclass(frozen=True)
class View:
    """One camera of the samples, and where each dataset has it."""

    name: str
    output: ImageOutput
    augmentations: CameraAugmentations
    candidates: Sequence[StoredView]
    """Its one view, or those of `choice`."""
    choice: ViewChoice | None
    deciding: Sequence[StoredView]
    """The images that `choice` looks for: the candidates' own, or for depth the colour ones that it follows."""

    def keys_read(self, dataset: int) -> set[str]:
        """Every key of a dataset that its samples may show. The block order fetches all of them for each episode."""
        return {key for view in self.candidates for key in (view.keys[dataset], view.swapped_keys[dataset]) if key}


def resolve_views(pipeline: Pipeline, sources: Sequence[IndexedSource], *, train: bool) -> list[View]:
    """The pipeline's colour cameras, then its depth cameras."""
    colour = [_resolve(camera, "image", pipeline, sources, train) for camera in pipeline.cameras]
    return colour + [_resolve(camera, "depth", pipeline, sources, train) for camera in pipeline.depth]


def _resolve(camera: Camera, kind: str, pipeline: Pipeline, sources: Sequence[IndexedSource], train: bool) -> View:
    augmentations = CameraAugmentations(camera.augment if train else (), pipeline.seed)
    output = _output(camera, kind, _stored_specs(camera, kind, sources), pipeline, augmentations)
    if not camera.choose_from:
        only = [_stored_view(sources, kind, camera.name, train)]
        return View(camera.name, output, augmentations, only, None, only)
    in_colour = sharing_views(camera, pipeline.cameras)
    rivals = in_colour if kind == "image" else sharing_views(camera, pipeline.depth)
    names = [rival.name for rival in rivals]
    if camera.name in (colour_names := [other.name for other in in_colour]):
        names = colour_names
    choice = ViewChoice(
        (in_colour or rivals)[0].choose_from, names.index(camera.name), pipeline.seed if train else None
    )
    candidates = [_stored_view(sources, kind, view, train) for view in choice.views]
    deciding = [_stored_view(sources, "image" if in_colour else kind, view, train) for view in choice.views]
    return View(camera.name, output, augmentations, candidates, choice, deciding)


def sharing_views(camera: Camera, others: Sequence[Camera]) -> list[Camera]:
    """Those that choose from the same views."""
    return [other for other in others if set(other.choose_from) == set(camera.choose_from)]


def _stored_view(sources: Sequence[IndexedSource], kind: str, view: str, train: bool) -> StoredView:
    swapped_keys = [_swapped_key(source, kind, view) if train else None for source in sources]
    return StoredView([source.camera(kind, view) for source in sources], swapped_keys)


def _stored_specs(camera: Camera, kind: str, sources: Sequence[IndexedSource]) -> dict[str, LeafSpec]:
    """How each dataset stores the camera's views, by a name for messages."""
    views = camera.choose_from or [camera.name]
    specs = {}
    for source, view in itertools.product(sources, views):
        if (key := source.camera(kind, view)) is not None:
            specs[f"{source.name}/{view}" if camera.choose_from else source.name] = source.index.layout.images[key].spec
    return specs


def _output(
    camera: Camera, kind: str, specs: dict[str, LeafSpec], pipeline: Pipeline, augmentations: CameraAugmentations
) -> ImageOutput:
    shape: tuple[int, ...] = frame_size(camera, kind, specs)
    normalize = parse_normalize(camera.mean, camera.std)
    if kind == "image":
        check_colour(camera, specs)
        pixel_format = PixelFormat.RGB
        shape = (*shape, 3)
    elif normalize:
        raise ConfigError(f"mean and std are for colour cameras. Leave them out for the depth view {camera.name!r}.")
    else:
        pixel_format = PixelFormat.UNIT_DEPTH if pipeline.conventions.unit_depth else PixelFormat.DEPTH
    key = f"{kind}_{camera.name}"
    targets = [BatchField(("observation", key), pipeline.observations)]
    if pipeline.goal:
        targets.append(BatchField(("task", key), None))
    return ImageOutput(
        key,
        pixel_format,
        shape,
        tuple(targets),
        augmentations=augment.codes(augmentations.while_decoding),
        reduced_decode=camera.reduced_decode,
        fit=camera.fit,
        normalize=normalize,
        normalizes_later=normalize is not None and augmentations.has_user_step,
    )


def frame_size(camera: Camera, kind: str, specs: dict[str, LeafSpec]) -> tuple[int, int]:
    """The size of a camera's images in samples. `specs` says how each dataset stores them."""
    stored = {name: spec.shape[:2] for name, spec in specs.items()}
    height, width = camera.size or next(iter(stored.values()), (1, 1))
    if not height or not width or (camera.size is None and len(set(stored.values())) > 1):
        raise ConfigError(
            f"The {kind} view {camera.name!r} has no one size: {stored}. Give it a size to be resized to."
        )
    if height != width and augment.RandomRot90() in camera.augment:
        raise ConfigError(f"RandomRot90 needs a square image, and {camera.name!r} is {height} by {width}.")
    return height, width


def check_colour(camera: Camera, specs: dict[str, LeafSpec]) -> None:
    """Raise unless each dataset stores the camera in colour."""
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
