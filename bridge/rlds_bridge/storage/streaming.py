"""Reading a whole file from start to end, in few requests and little memory."""

import base64
import hashlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import DataError
from rlds_bridge.storage.files import Location, read_ranges
from rlds_bridge.storage.remote import Remote

_BLOCK = 16 << 20


class FileStream:
    """A file's bytes in order.

    Args:
        path: The file.
        size: Its size.
        on_bytes: Told the size of each block that arrives. It may raise to stop the reading.
        read_ahead: Whether the whole file will be wanted. The next block then arrives while this one is in use.
    """

    def __init__(self, path: Location, size: int, on_bytes: Callable[[int], None], *, read_ahead: bool = True) -> None:
        self.path = path
        self.size = size
        self.position = 0
        self._on_bytes = on_bytes
        self._read_ahead = read_ahead
        self._ahead: Future[NDArray[np.uint8]] | None = None
        self._block = np.empty(0, np.uint8)  # an array, since the CRC library takes its views but not a memoryview

    def pieces(self, count: int) -> Iterator[NDArray[np.uint8]]:
        """The next `count` bytes, as views of the blocks that they arrive in."""
        if self.position + count > self.size:
            raise DataError(
                f"the file is truncated: expected at least {self.position + count} bytes, found {self.size}"
            )
        while count:
            if not len(self._block):
                self._block = self._next_block(count)
                self._on_bytes(len(self._block))
            piece = self._block[:count]
            self._block = self._block[count:]
            self.position += len(piece)
            count -= len(piece)
            yield piece

    def read(self, count: int) -> bytes:
        return b"".join(piece.data for piece in self.pieces(count))

    def rest(self) -> Iterator[NDArray[np.uint8]]:
        return self.pieces(self.size - self.position)

    def _next_block(self, wanted: int) -> NDArray[np.uint8]:
        if not self._read_ahead:
            return self._fetch(self.position, min(_BLOCK, wanted))
        block = self._ahead.result() if self._ahead else self._fetch(self.position, _BLOCK)
        if (end := self.position + len(block)) < self.size:
            pool = ThreadPoolExecutor(1)
            self._ahead = pool.submit(self._fetch, end, _BLOCK)
            pool.shutdown(wait=False)
        return block

    def _fetch(self, offset: int, most: int) -> NDArray[np.uint8]:
        return np.frombuffer(read_ranges(self.path, [(offset, min(most, self.size - offset))])[0], np.uint8)


class Checksum(NamedTuple):
    """What a store says that a file's content hashes to."""

    kind: str
    """One of "sha256", "crc32c", or "git" for the SHA-1 of a Git blob."""
    digest: bytes

    def checked_rest(self, stream: FileStream) -> Iterator[NDArray[np.uint8]]:
        """All of a new stream. Raises at its end if it does not match."""
        hasher: Any
        if self.kind == "git":
            hasher = hashlib.sha1(b"blob %d\0" % stream.size, usedforsecurity=False)
        else:
            hasher = hashlib.sha256() if self.kind == "sha256" else google_crc32c.Checksum()
        for piece in stream.rest():
            hasher.update(piece)
            yield piece
        if hasher.digest() != self.digest:
            raise DataError(f"its {self.kind} checksum is {hasher.digest().hex()}, not the listed {self.digest.hex()}")


def listed_checksum(path: Location) -> Checksum | None:
    """The checksum that the Hub or Cloud Storage lists for a file. S3's ETag is not always one."""
    entry = path._entry() if isinstance(path, Remote) else {}
    if lfs := entry.get("lfs"):
        return Checksum("sha256", bytes.fromhex(lfs["sha256"]))
    if len(entry.get("blob_id") or "") == 2 * hashlib.sha1(usedforsecurity=False).digest_size:
        return Checksum("git", bytes.fromhex(entry["blob_id"]))
    if crc := entry.get("crc32c"):
        return Checksum("crc32c", base64.b64decode(crc))
    return None
