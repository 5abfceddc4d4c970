"""From a measured run to what holds it back, and what to change."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlds_bridge.core import codecs
from rlds_bridge.core.errors import DataError
from rlds_bridge.core.schema import ImageSpec
from rlds_bridge.pipeline.decode import stored_images
from rlds_bridge.pipeline.fetch import Fetcher
from rlds_bridge.pipeline.image_requests import BLANK, ImageRef, ImageRequest
from rlds_bridge.pipeline.stream import Stream
from rlds_bridge.pipeline.timings import Stopwatch, Timings

_SAMPLES_LOOKED_AT = 256
_KEEPS_UP = 0.1  # the share of its time that a loop may wait
_SATURATED = 0.8  # of a core
_SLOW_STORAGE = 0.3  # of the work; from the page cache it is under a tenth
_USE_GPU = 'With an NVIDIA GPU, device="cuda" decodes JPEGs, resizes and augments there.'
_MORE_CORES = "Give each rank more cores, or load fewer images a sample: a shorter window, no goal or fewer cameras."


class StoredCamera(NamedTuple):
    """How one dataset stores the images of one of a stream's cameras."""

    key: str
    kind: str
    """One of "JPEG", "PNG", "video" and "tensor"."""
    size: tuple[int, ...]
    wanted_size: tuple[int, ...]

    @property
    def is_oversized(self) -> bool:
        """Whether both sides are at least twice what is wanted."""
        return all(side >= 2 * wanted for side, wanted in zip(self.size, self.wanted_size, strict=True))

    def __str__(self) -> str:
        stored, wanted = ("x".join(map(str, size)) for size in (self.size, self.wanted_size))
        return f"{self.key}: {stored} {self.kind}, loaded as {wanted}"


@dataclass(frozen=True)
class Run:
    """What was measured, and the settings that advice depends on."""

    timings: Timings
    own_cores: float
    """The cores that the loader kept busy within the training process."""
    cameras: Sequence[StoredCamera]
    is_remote: bool = False
    has_blocks: bool = False
    has_reduced_decode: bool = False
    has_other_decoders: bool = True
    """Whether other processes, or the GPU, did the decoding."""
    is_on_gpu: bool = False


class Diagnosis(NamedTuple):
    """What limits a run, and the changes that would help, the best first."""

    bottleneck: str
    changes: list[str]


def stored_cameras(stream: Stream) -> list[StoredCamera]:
    """The kinds of image among a stream's first samples. Their bytes tell, since a schema's word is often wrong."""
    (samples,) = stream.samples([np.arange(_SAMPLES_LOOKED_AT)], Stopwatch())
    fetcher = stream.fetcher()
    found = []
    for request in samples.images:
        rows = np.flatnonzero(request.refs["file"][:, 0] != BLANK)
        _, firsts = np.unique(request.refs["encoding"][rows, 0], return_index=True)
        for row in rows[firsts]:
            with contextlib.suppress(DataError):  # the loader has said so already, or will
                found.append(_stored_camera(fetcher, request, row))
    return list(dict.fromkeys(found))


def _stored_camera(fetcher: Fetcher, request: ImageRequest, row: int) -> StoredCamera:
    ref = ImageRef(*request.refs[row, 0].item())
    (image,) = stored_images(fetcher.fetch([ref], tuple(request.extents[row].tolist())))
    spec = fetcher.store.encodings[ref.encoding].spec
    if not isinstance(image, bytes):
        kind = "video"
        pixels = image
    elif isinstance(spec, ImageSpec):
        kind = "JPEG" if codecs.is_jpeg(image) else "PNG"
        pixels = codecs.decode_image(image, 3)
    else:
        kind = "tensor"
        pixels = codecs.decode(spec, image)
    return StoredCamera(request.output.key, kind, pixels.shape[:2], request.output.shape[:2])


def diagnose(run: Run) -> Diagnosis:
    """Name the bottleneck of a run."""
    shares = run.timings.shares
    if run.timings.waiting_share < _KEEPS_UP:
        return Diagnosis("the training step. The loader keeps up", [])
    if shares["fetch"] > _SLOW_STORAGE and not run.is_on_gpu:
        return Diagnosis("reading the files", list(_for_storage(run)))
    is_saturated = run.has_other_decoders and not run.is_on_gpu and run.own_cores > _SATURATED
    if is_saturated or not shares["decode"]:
        return Diagnosis("the training process, which puts the batches together", ["Use larger batches."])
    if run.is_on_gpu and all(camera.kind == "JPEG" for camera in run.cameras):
        return Diagnosis("reading and decoding JPEGs for the GPU", ["Use larger batches.", *_for_storage(run)])
    if shares["decode"] >= shares["augment"] or run.is_on_gpu:
        return Diagnosis("decoding", list(dict.fromkeys(_for_decoding(run))))
    return Diagnosis("resizing and augmenting", [*_for_size(run), _USE_GPU, _MORE_CORES])


def _for_storage(run: Run) -> Iterator[str]:
    if not run.has_blocks:
        yield "Pass Pipeline(blocks=Blocks()), which reads whole episodes ahead in place of single images."
    if run.is_remote:
        yield "Keep what is fetched with Pipeline(disk_cache=DiskCache(folder, gigabytes=...))."
    yield "Copy the data to a local SSD."


def _for_decoding(run: Run) -> Iterator[str]:
    for camera in run.cameras:
        if camera.kind != "JPEG":
            yield f"Store {camera.key} as JPEGs of the size you train on; {camera.kind} takes far longer to decode."
    yield from _for_size(run)
    if not run.is_on_gpu and any(camera.kind == "JPEG" for camera in run.cameras):
        yield _USE_GPU
    yield _MORE_CORES


def _for_size(run: Run) -> Iterator[str]:
    oversized = (camera.key for camera in run.cameras if camera.kind == "JPEG" and camera.is_oversized)
    for key in dict.fromkeys(oversized):
        if not run.has_reduced_decode:
            yield f"Give {key} Camera(reduced_decode=True), which decodes it at a part of its size."
        yield f"Store {key} at the size you train on."
