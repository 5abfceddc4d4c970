"""Files whose bytes are refused once the file is no longer the one that was opened."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from rlds_bridge.core.errors import DataChangedError, DataError
from rlds_bridge.core.frames import ByteRange
from rlds_bridge.storage.files import Location, read_ranges, status
from rlds_bridge.storage.remote import FileStatus, Remote


@dataclass(frozen=True)
class PinnedFile:
    """A file as it was when first looked at. Offsets into it mean nothing in a later version."""

    path: Location

    @functools.cached_property
    def status(self) -> FileStatus | None:
        """The size and version that reads are held to. None if the file was missing."""
        return status(self.path)

    def read_ranges(self, ranges: Sequence[ByteRange]) -> list[bytes]:
        """The bytes of each range. Raises `DataChangedError` if the file was changed, replaced or removed."""
        pinned = self.status
        try:
            chunks = read_ranges(self.path, ranges)
        except DataError:
            self._check_unchanged(pinned)
            raise
        self._check_unchanged(pinned)  # after the read, so that no change can fall between the two
        return chunks

    def __str__(self) -> str:
        return str(self.path)

    def _check_unchanged(self, pinned: FileStatus | None) -> None:
        current = status(Remote(self.path.url) if isinstance(self.path, Remote) else self.path)
        if current != pinned:
            change = "changed or replaced" if current else "removed"
            raise DataChangedError(f"{self.path} was {change} while in use. Restore it, or open the dataset again.")
