"""The cameras of a pipeline, matched against what each dataset stores."""

from collections.abc import Sequence
from dataclasses import dataclass

from rlds_bridge.core.errors import ConfigError, choices
from rlds_bridge.core.schema import ImageSpec
from rlds_bridge.images.augment import Augmentation, RandomRot90
from rlds_bridge.index.layout import ImageColumn
from rlds_bridge.pipeline.config import Camera
from rlds_bridge.pipeline.sources import Member

OXE_VIEWS = ("primary", "secondary", "wrist")


@dataclass(frozen=True)
class View:
    name: str
    kind: str  # "image" or "depth"
    size: tuple[int, ...]
    augment: Sequence[Augmentation]
    columns: Sequence[tuple[int, ImageColumn] | None]  # for each dataset, like the next two
    partners: Sequence[int | None]  # the column that it changes places with
    bgr: Sequence[bool]

    @property
    def key(self) -> str:
        return f"{self.kind}_{self.name}"

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.size, 3) if self.kind == "image" else self.size

    @property
    def dtype(self) -> str:
        return "uint8" if self.kind == "image" else "float32"


def resolve(camera: Camera, kind: str, members: Sequence[Member], *, train: bool, lenient: bool) -> View:
    """With `lenient`, a view that no dataset has is padding rather than a likely mistake."""
    columns = [member.image_column(kind, camera.name) for member in members]
    stored = {member.name: column[1].in_blobs for member, column in zip(members, columns, strict=True) if column}
    known = {name for member in members for name in member.views[kind]}
    if not stored and (not lenient) and (not camera.size or camera.name not in OXE_VIEWS):
        raise ConfigError(
            f"No dataset has the {kind} view {camera.name!r}. {choices(camera.name, known)} "
            "To load no images, pass cameras=[]."
        )
    for name, spec in stored.items():
        if kind != "depth" and (spec.dtype != "uint8" or (not isinstance(spec, ImageSpec) and spec.shape[2:] != (3,))):
            raise ConfigError(f"{name}: the camera {camera.name!r} must be uint8 colour, found {spec}. Is it depth?")
    sizes = {name: spec.shape[:2] for name, spec in stored.items()}
    height, width = camera.size or next(iter(sizes.values()), (1, 1))
    if not (camera.size or (height and width and (len(set(sizes.values())) <= 1))):
        raise ConfigError(f"The {kind} view {camera.name!r} has no one size: {sizes}. Give it a size to be resized to.")
    assert height and width
    if height != width and RandomRot90() in camera.augment:
        raise ConfigError(f"RandomRot90 needs a square image, and {camera.name!r} is {height} by {width}.")
    partners = [_partner(member, kind, camera.name) if train else None for member in members]
    bgr = [bool(column and column[1].key in member.bgr) for member, column in zip(members, columns, strict=True)]
    return View(camera.name, kind, (height, width), camera.augment if train else (), columns, partners, bgr)


def _partner(member: Member, kind: str, view: str) -> int | None:
    if view not in member.swap:
        return None
    names = member.swap if member.swap[0] == view else member.swap[::-1]
    # `rlds_bridge.octo` keeps a recipe's views that were not asked for under other names.
    own, other = (member.image_column(kind, name) or member.image_column(kind, f"_{name}") for name in names)
    if not (own and other):
        return None
    if own[1][1:] != other[1][1:]:
        raise ConfigError(f"{member.name}: the views {member.swap} are stored differently, so they cannot swap.")
    return other[0]
