"""The episodes of a link whose rows are its own, and whose images are in one file of its source."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core import codecs
from rlds_bridge.core.errors import DataError
from rlds_bridge.core.frames import EncodedFrames, Frames, object_array
from rlds_bridge.core.schema import ImageSpec
from rlds_bridge.formats.lerobot.depth_images import encode_depth, fits_16_bits
from rlds_bridge.formats.lerobot.features import Feature
from rlds_bridge.formats.lerobot.link import FILE_COLUMN, Link
from rlds_bridge.formats.lerobot.shard import ParquetShard
from rlds_bridge.storage.pinned import PinnedFile


@dataclass(frozen=True, eq=False, repr=False)
class ConvertedFrames(Frames):
    """A linked camera whose stored bytes are not yet the feature's images: they are BGR, or tensors."""

    stored: EncodedFrames
    bgr: bool

    def all_encoded(self) -> list[bytes]:
        return [codecs.encode(self.spec, pixels) for pixels in self]

    def __len__(self) -> int:
        return len(self.stored)

    def __iter__(self) -> Iterator[NDArray[Any]]:
        for pixels in self.stored:
            if self.dtype == np.uint16 and not fits_16_bits(pixels):
                found = f"{pixels.min()} to {pixels.max()}"
                raise DataError(f"{self.stored.source}: expected depth from 0 to 65535 mm, found {found}.")
            yield np.ascontiguousarray(pixels[..., ::-1] if self.bgr else pixels, self.dtype)

    def _select(self, steps: Any) -> "ConvertedFrames":
        return replace(self, stored=self.stored[steps])


@dataclass(frozen=True, eq=False, kw_only=True)
class LinkedShard(ParquetShard):
    """Its `file` is the source's, so that an index points to the images there."""

    link: Link

    @functools.cached_property
    def file(self) -> PinnedFile:
        return PinnedFile(self.link.source / self._file_name)

    def files(self, records: Sequence[int] | None = None) -> list[PinnedFile]:
        return [self.file, self.rows.file]

    def check(self, records: Sequence[int] | None = None) -> None:
        self._checked_file.check_present()
        self.rows.file.check_present()

    def unlisted_records(self) -> str | None:
        is_last = self.entries[-1].index + 1 == self.end_index  # thousands of shards may share the rows' file
        return super().unlisted_records() if is_last else None

    def stored_columns(self, record: int) -> dict[str, Any]:
        columns = super().stored_columns(record)
        for name in self.link.cameras:
            camera = self.description.features[name]
            frames = self._frames(camera, columns[name])
            encoded = list(map(encode_depth, frames)) if camera.depth_unit else frames.all_encoded()
            columns[name] = object_array(encoded)
        return columns

    @property
    def _file_name(self) -> str:
        return self.entries[0].fields[FILE_COLUMN]

    @functools.cached_property
    def _checked_file(self) -> PinnedFile:
        self.link.check_file(self._file_name, self.file)
        return self.file

    def _frames(self, camera: Feature, column: NDArray[Any]) -> Frames:
        if camera.name not in self.link.cameras:
            return super()._frames(camera, column)
        spec, bgr = self.link.cameras[camera.name]
        stored = EncodedFrames(spec, self.file, column[:, 0], column[:, 1])
        if isinstance(spec, ImageSpec) and spec.dtype == camera.spec.dtype and not bgr:
            return replace(stored, spec=camera.spec)
        return ConvertedFrames(camera.spec, stored, bgr)
