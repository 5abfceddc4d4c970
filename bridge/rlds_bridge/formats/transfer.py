"""The interface through which `download` takes a dataset of any format, file by file."""

import abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.schema import LeafSpec
from rlds_bridge.formats.provenance import DOWNLOAD_RECORD
from rlds_bridge.storage.files import Location, children, refuse_lfs_pointer
from rlds_bridge.storage.pinned import PinnedFile
from rlds_bridge.storage.streaming import FileStream, listed_checksum

Chunks: TypeAlias = Iterator[bytes | NDArray[np.uint8]]
OnBytes: TypeAlias = Callable[[int], None]
_LONGEST_LFS_POINTER = 1024


class Rewrite(Protocol):
    """A change to some keys of the steps, made as the episodes stream by. It must pickle."""

    @property
    def specs(self) -> Mapping[str, LeafSpec]:
        """The new spec of each key that changes."""

    def __call__(self, episode: Episode) -> Mapping[str, Sequence[Any]] | None:
        """The new values of those keys, from an episode that has only them and its metadata. None drops it."""


@dataclass(frozen=True)
class Part:
    """One file of a download. This class copies it as it is."""

    name: str
    """Its path within the new dataset."""
    source: PinnedFile

    @property
    def is_verbatim(self) -> bool:
        """Whether the result is the source's file, byte for byte."""
        return True

    @property
    def fetched_bytes(self) -> int:
        """About how much of the source is read."""
        return self.source.size

    def chunks(self, on_bytes: OnBytes, threads: int) -> Chunks:
        """The new file's content, made with up to `threads` threads. Raises a `DataError` for a wrong checksum."""
        stream = FileStream(self.source.path, self.source.size, on_bytes)
        checksum = listed_checksum(self.source.path)
        for piece in checksum.checked_rest(stream) if checksum else stream.rest():
            if stream.size < _LONGEST_LFS_POINTER:
                refuse_lfs_pointer(piece.tobytes(), "it")
            yield piece

    def growth(self) -> float:
        """About how many bytes are written for each that is read."""
        return 1.0


class Transfer(abc.ABC):
    """The files of one dataset that is to be downloaded."""

    parts: Sequence[Part]

    @abc.abstractmethod
    def describe(self, folder: Path, finished: Mapping[str, Path]) -> None:
        """Write into `folder` the metadata that depends on the parts. `finished` has each part's file, by name."""


class FolderTransfer(Transfer):
    """Every file under a folder, whatever the format. Hidden ones are a version control system's, or a cache's."""

    def __init__(self, root: Location) -> None:
        self.parts = [Part(name, PinnedFile(path)) for name, path in _files(root, "") if name != DOWNLOAD_RECORD]

    def describe(self, folder: Path, finished: Mapping[str, Path]) -> None:
        """The metadata is among the parts."""


def _files(folder: Location, prefix: str) -> Iterator[tuple[str, Location]]:
    for child in children(folder):
        if child.is_dir():
            yield from _files(child, f"{prefix}{child.name}/")
        else:
            yield f"{prefix}{child.name}", child
