"""The local folder that a stream's remote images are fetched into, and how large it must be."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.pipeline.config import Blocks, DiskCache
from rlds_bridge.storage.files import local_path
from rlds_bridge.storage.range_cache import RangeCache

REMOTE_LOOKAHEAD = 1024
"""The samples whose reads start before they are decoded: a second or more of work, which outlasts a retry."""
_WINDOWS_KEPT = 3  # the open blocks, those being fetched, and episodes that reach into the next
_LEAST_BYTES = 512 << 20


class RemoteCache(NamedTuple):
    """Where a stream keeps what it fetched."""

    ranges: RangeCache
    is_temporary: bool


def open_remote_cache(
    readers: Sequence[DatasetReader],
    bytes_per_sample: Callable[[], float],
    blocks: Blocks | None,
    disk_cache: DiskCache | None,
    world_size: int,
) -> RemoteCache | None:
    """The user's cache, or a temporary one that holds this rank's part of the window. None if all data is local."""
    if all(isinstance(reader.path, Path) for reader in readers):
        return None
    if disk_cache:
        return RemoteCache(RangeCache(local_path(disk_cache.path), int(disk_cache.gigabytes * 1e9)), False)
    samples = REMOTE_LOOKAHEAD + (blocks.window / math.gcd(blocks.lanes, world_size) if blocks else 0)
    return RemoteCache(RangeCache(None, max(_LEAST_BYTES, int(_WINDOWS_KEPT * samples * bytes_per_sample()))), True)
