"""meta/link.json, which makes a LeRobot folder a link: a dataset whose images stay in another dataset, its source.

A link to an RLDS dataset has rows of its own, in which a linked camera is the offset and size of each image. A link
to a LeRobot dataset has only a copy of that one's meta folder.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c

from rlds_bridge.core.errors import DataChangedError, DataError
from rlds_bridge.core.schema import ImageSpec, LeafSpec, TensorSpec
from rlds_bridge.formats.lerobot.features import Feature
from rlds_bridge.formats.lerobot.metadata import INFO_NAME
from rlds_bridge.storage.files import Location, location, read_json
from rlds_bridge.storage.pinned import PinnedFile
from rlds_bridge.storage.writing import write_json

STORAGE_FORMAT = "rlds_bridge.lerobot_plugin"
"""What info.json calls a link. It is the plugin's name, so that LeRobot's error says what is yet to be loaded."""
LINK_NAME = "meta/link.json"
FILE_COLUMN = "source/file"
"""In the table of episodes, the source's file that has the episode's images."""
VERSION = 1
_CHECKSUM_BLOCK = 16 << 20


class LinkedCamera(NamedTuple):
    """How the source stores a camera's images."""

    spec: LeafSpec
    bgr: bool

    def to_json(self) -> dict[str, Any]:
        encoding = self.spec.format if isinstance(self.spec, ImageSpec) else self.spec.encoding
        return {"shape": self.spec.shape, "dtype": self.spec.dtype, "encoding": encoding, "bgr": self.bgr}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "LinkedCamera":
        kind = ImageSpec if content["encoding"] in ("jpeg", "png") else TensorSpec
        return cls(kind(tuple(content["shape"]), content["dtype"], content["encoding"]), bool(content["bgr"]))


class LinkedFile(NamedTuple):
    """A file of the source, as it was when the link was written."""

    size: int
    version: str
    """Its time stamp, or what the store has for one."""
    crc32c: int

    @classmethod
    def of(cls, file: PinnedFile) -> "LinkedFile":
        """The file as it is now, for which all of it is read."""
        assert file.status
        checksum = 0
        for offset in range(0, file.size, _CHECKSUM_BLOCK):
            (block,) = file.read_ranges([(offset, min(_CHECKSUM_BLOCK, file.size - offset))])
            checksum = google_crc32c.extend(checksum, block)
        return cls(file.size, file.status.version, checksum)


@dataclass(frozen=True, eq=False)
class Link:
    """The content of meta/link.json."""

    root: Location
    """The link's own folder."""
    source: Location
    source_episodes: int
    """How many the source had, whether or not they are in the link."""
    has_rows: bool
    """Whether the link has rows of its own, or only metadata."""
    cameras: Mapping[str, LinkedCamera]
    """By feature, the cameras for which those rows point into `files`."""
    files: Mapping[str, LinkedFile]
    """By their paths within the source."""

    @property
    def how_to_renew(self) -> str:
        """The end of a sentence that tells the user how to bring the link up to date."""
        return f"run `rlds-bridge link {self.source} {self.root} --overwrite`, with the options that you gave before"

    def check_file(self, name: str, file: PinnedFile) -> None:
        """Raise unless a file of the source is the one that was linked. With another time stamp, it is read to tell."""
        linked = self.files[name]
        if linked.version and file.status == (linked.size, linked.version):
            return
        if file.status is None:
            fault = "is missing"
        elif file.size != linked.size:
            fault = f"has {file.size} bytes, and had {linked.size}"
        elif LinkedFile.of(file).crc32c != linked.crc32c:
            fault = "has other content than it had"
        else:
            return
        raise DataChangedError(
            f"The source of the link {self.root} has changed since the link was written: {file} {fault}. "
            f"Restore the file, or {self.how_to_renew}."
        )

    def write(self, folder: Path) -> None:
        """Make a link of the finished LeRobot dataset in `folder`, which will be moved to `root`."""
        is_local = isinstance(self.source, Path)
        content = {
            "version": VERSION,
            "source": str(self.source),
            "relative_source": os.path.relpath(str(self.source.resolve()), str(self.root)) if is_local else None,
            "source_episodes": self.source_episodes,
            "has_rows": self.has_rows,
            "cameras": {name: camera.to_json() for name, camera in self.cameras.items()},
            "files": {name: file._asdict() for name, file in self.files.items()},
        }
        write_json(folder / LINK_NAME, content)
        write_json(folder / INFO_NAME, read_json(folder / INFO_NAME) | {"storage_format": STORAGE_FORMAT})


def read_link(root: Location) -> Link:
    """The link in this folder. Raises if its source is nowhere to be found."""
    path = root / LINK_NAME
    content = read_json(path)
    if content.get("version") != VERSION:
        raise DataError(
            f"{path} has version {content.get('version')!r}, and this release reads version {VERSION}. "
            "Upgrade rlds-bridge, or run `rlds-bridge link` again."
        )
    try:
        return Link(
            root,
            _find_source(root, content["source"], content["relative_source"]),
            int(content["source_episodes"]),
            bool(content["has_rows"]),
            {name: LinkedCamera.from_json(camera) for name, camera in content["cameras"].items()},
            {name: LinkedFile(**file) for name, file in content["files"].items()},
        )
    except (KeyError, TypeError, AttributeError) as error:
        raise DataError(f"{path} does not describe a link ({error!r}). Run `rlds-bridge link` again.") from None


def range_feature(camera: str) -> Feature:
    """The column that a link's rows have for a linked camera: each image's offset and size."""
    return Feature(camera, "int64", (2,))


def _find_source(root: Location, stated: str, relative: str | None) -> Location:
    """The source where it was, or else where it is if it was moved together with the link."""
    candidates = [location(stated)]
    if relative and isinstance(root, Path):
        candidates.append((root / relative).resolve())
    for candidate in candidates:
        # A web server need not list its folders, so a URL is taken at its word until a file is read.
        if not isinstance(candidate, Path) or candidate.is_dir():
            return candidate
    raise DataError(
        f'{root} is a link to {stated}, which is not there. If that dataset was moved, set "source" in '
        f"{root / LINK_NAME} to its new folder or URL."
    )
