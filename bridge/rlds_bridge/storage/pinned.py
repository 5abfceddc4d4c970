"""Files whose bytes are refused once the file is no longer the one that was opened."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rlds_bridge.core.errors import DataChangedError, DataError
from rlds_bridge.core.frames import ByteRange
from rlds_bridge.storage.files import Location, read_ranges, refuse_lfs_pointer, status
from rlds_bridge.storage.remote import FileStatus, Remote

_LONGEST_LFS_POINTER = 1024


@dataclass(frozen=True)
class PinnedFile:
    """A file as it was when first looked at. Offsets into it mean nothing in a later version."""

    path: Location

    @functools.cached_property
    def status(self) -> FileStatus | None:
        """The size and version that reads are held to. None if the file was missing."""
        return status(self.path)

    @property
    def size(self) -> int:
        """The pinned size, or 0 if the file was missing."""
        return self.status.size if self.status else 0

    def read_ranges(self, ranges: Sequence[ByteRange]) -> list[bytes]:
        """The bytes of each range. Raises `DataChangedError` if the file was changed, replaced or removed."""
        pinned = self.status
        try:
            return read_ranges(self.path, ranges)
        finally:
            self._compare(pinned)  # `unchanged`, without its cost for every image

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Around reads of `path`: raise `DataChangedError` if they may have seen another version than the pinned one.

        That also takes the place of a `DataError`, since another version's bytes look like damage.
        """
        pinned = self.status
        try:
            yield
        except DataError:
            self._compare(pinned)
            raise
        self._compare(pinned)  # after the reads, so that no change can fall between the two

    def check_present(self, what: str | None = None) -> None:
        """Pin the file, and refuse it if it is missing or is a Git LFS pointer. `what` names it in the error."""
        what = what or str(self)
        if self.status is None:
            raise DataError(f"{what} is missing, though the dataset's metadata lists it. Download it again.")
        if self.size < _LONGEST_LFS_POINTER:
            refuse_lfs_pointer(self.read_ranges([(0, self.size)])[0], what)

    def __str__(self) -> str:
        return str(self.path)

    def _compare(self, pinned: FileStatus | None) -> None:
        if isinstance(self.path, Remote):
            self.path.check_unchanged()  # no request: it holds each answer to the version that it first saw
            return
        current = status(self.path, fresh=True)
        if current != pinned:
            change = "changed or replaced" if current else "removed"
            raise DataChangedError(f"{self.path} was {change} while in use. Restore it, or open the dataset again.")
