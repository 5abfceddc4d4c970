"""The fetch stage: from refs to the stored bytes of images, with reads started ahead of need."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rlds_bridge.core.errors import DataError
from rlds_bridge.core.frames import ByteRange
from rlds_bridge.formats.mp4.packets import PacketRun, PacketTable
from rlds_bridge.formats.mp4.video import Video
from rlds_bridge.pipeline.image_requests import BLANK, ImageRef, ImageRequest, ImageStore, IndexedVideo
from rlds_bridge.storage.files import read_ahead
from rlds_bridge.storage.pinned import PinnedFile
from rlds_bridge.storage.range_cache import RangeCache

_SAMPLES_BETWEEN_REMINDERS = 1024  # after which the cache is told again that an episode is in use


class Packets(NamedTuple):
    """The stored bytes that some frames of a video are decoded from."""

    video: Video
    entry: bytes
    runs: list[tuple[PacketRun, list[bytes]]]


@dataclass(frozen=True)
class Fetcher:
    """Reads images from local files, and from remote ones through `cache`."""

    store: ImageStore
    cache: RangeCache | None
    by_episode: bool
    """Whether the order will soon want the rest of each episode, which is then fetched as one range."""

    def fetch(self, refs: Sequence[ImageRef], extent: ByteRange) -> list[bytes] | Packets:
        """The bytes of one camera of one sample. No ref is blank. `extent` is that camera's in the whole episode."""
        source = self.store.files[refs[0].file]
        if isinstance(source, PinnedFile):
            ranges = [(ref.offset, ref.size) for ref in refs]
            if self.by_episode or isinstance(source.path, Path):
                return self._read(source, extent, ranges)
            return [self._read(source, byte_range, [byte_range])[0] for byte_range in ranges]
        table = _packet_table(source, refs[0])
        whole = table.extent() if self.by_episode and self.cache else None
        runs = table.runs([ref.frame for ref in refs])
        fetched = [(run, self._read(source.video.file, whole or run.extent(), run.ranges)) for run in runs]
        return Packets(source.video, table.entry, fetched)

    def prefetch(self, refs: Sequence[ImageRef], extent: ByteRange) -> None:
        """Let the disk or the network start on what `fetch` will read. Only a hint: `fetch` reports any fault."""
        source = self.store.files[refs[0].file]
        if isinstance(source, PinnedFile):
            file = source
            ranges = [extent] if self.by_episode else [(ref.offset, ref.size) for ref in refs]
        else:
            file = source.video.file
            table = _packet_table(source, refs[0])
            frames = [ref.frame for ref in refs]
            ranges = [table.extent()] if self.by_episode else [run.extent() for run in table.runs(frames)]
        if isinstance(file.path, Path):
            read_ahead(file.path, ranges)
        elif self.cache:
            for byte_range in ranges:
                self.cache.prefetch(file, byte_range)

    def _read(self, file: PinnedFile, extent: ByteRange, ranges: list[ByteRange]) -> list[bytes]:
        if self.cache is None or isinstance(file.path, Path):
            return file.read_ranges(ranges)
        return self.cache.read(file, extent, ranges)


class Prefetcher:
    """Starts the reads of the batches of one iteration, and of an episode's range only once."""

    def __init__(self, fetcher: Fetcher) -> None:
        self._fetcher = fetcher
        self._samples = 0
        self._started: set[tuple[int, int, int]] = set()

    def prefetch(self, requests: Sequence[ImageRequest]) -> None:
        """Start on the images of one batch."""
        self._samples += len(requests[0].refs) if requests else 0
        if self._samples > _SAMPLES_BETWEEN_REMINDERS:
            self._samples = 0
            self._started = set()
        for request in requests:
            for row, (offset, size) in zip(request.refs.tolist(), request.extents.tolist(), strict=True):
                refs = [ref for ref in map(ImageRef._make, row) if ref.file != BLANK]
                if refs and not (self._fetcher.by_episode and self._has_started(refs[0], offset)):
                    with contextlib.suppress(DataError):
                        self._fetcher.prefetch(refs, (offset, size))

    def _has_started(self, ref: ImageRef, extent_offset: int) -> bool:
        episode = (ref.file, ref.packet_table, extent_offset)
        has_started = episode in self._started
        self._started.add(episode)
        return has_started


def _packet_table(source: IndexedVideo, ref: ImageRef) -> PacketTable:
    return PacketTable.from_buffer(source.tables.blobs[ref.packet_table :])
