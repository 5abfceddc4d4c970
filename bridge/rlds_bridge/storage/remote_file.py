"""A remote file as a file object, for Parquet's many small reads."""

import io
import os
from collections.abc import Callable, Hashable

from rlds_bridge.core.working_set import WorkingSet

_BLOCK_BYTES = 8 << 20
_TAIL_BYTES = 256 << 10  # the footer, which is often all that is wanted of a large file

_blocks = WorkingSet[bytes](spare=8)
_tails = WorkingSet[bytes](spare=32)


class RemoteFile(io.RawIOBase):
    """Reads in large blocks, the latest of which serve whoever opens the file next.

    Args:
        fetch: Gives the bytes at an offset, of a size.
        identity: The same for the same version of the same file.
    """

    def __init__(self, fetch: Callable[[int, int], bytes], size: int, identity: Hashable) -> None:
        self._fetch = fetch
        self._size = size
        self._identity = identity
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def read(self, size: int = -1) -> bytes:
        stop = self._size if size < 0 else min(self._size, self._position + size)
        parts = []
        while self._position < stop:
            start, block = self._block_at(self._position)
            parts.append(block[self._position - start : stop - start])
            self._position = min(stop, start + len(block))
        return b"".join(parts)

    def _block_at(self, position: int) -> tuple[int, bytes]:
        """The block that holds a position, and where it starts."""
        tail = self._size - _TAIL_BYTES if self._size > _BLOCK_BYTES else self._size
        if position >= tail:
            return tail, _tails.get(self._identity, lambda: self._fetch(tail, _TAIL_BYTES))
        start = position - position % _BLOCK_BYTES
        return start, _blocks.get((self._identity, start), lambda: self._fetch(start, min(_BLOCK_BYTES, tail - start)))
