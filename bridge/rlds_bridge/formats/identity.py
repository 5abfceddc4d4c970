"""Knowing an episode by its content, so that a list of them holds when others are added, deleted or moved."""

import collections
import functools
from typing import NamedTuple

from rlds_bridge.core.errors import DataChangedError, DataError
from rlds_bridge.formats.provenance import edited_ids
from rlds_bridge.formats.reader import DatasetReader


class ListedAs(NamedTuple):
    """How a list names an episode."""

    split: str
    position: int
    id: str | None
    """A checksum, and after "#" which of several equal episodes it is. None for one that could not be read."""


class Identities:
    """The ids of one dataset's episodes. They are read as they are needed, and once."""

    def __init__(self, reader: DatasetReader) -> None:
        self._reader = reader
        self._checksums: dict[int, str | None] = {}

    def listed_as(self, number: int) -> ListedAs:
        """An episode's name in a list, without reading any other."""
        episode = self._reader.episode(number)
        return ListedAs(episode.split, episode.position, self._checksum(number))

    @functools.cached_property
    def all(self) -> list[str | None]:
        """Every episode's id, by its number."""
        seen: collections.Counter[str | None] = collections.Counter()
        ids = []
        for checksum in map(self._checksum, range(self._reader.episode_count)):
            seen[checksum] += 1
            ids.append(f"{checksum}#{seen[checksum]}" if checksum and seen[checksum] > 1 else checksum)
        return ids

    def find(self, listed: ListedAs) -> int | None:
        """The number that a listed episode has now. None if it is gone, or another tool than `edit` changed it."""
        span = self._reader.spans.get(listed.split, range(0))
        if 0 <= listed.position < len(span) and self._checksum(span[listed.position]) == listed.id:
            return span[listed.position]
        if listed.id is None:
            return None
        checksum, separator, copy = listed.id.partition("#")
        edited = f"{self._edited.get(checksum)}{separator}{copy}"
        return self._numbers.get(listed.id, self._numbers.get(edited))

    @functools.cached_property
    def _edited(self) -> dict[str, str]:
        return edited_ids(self._reader.path)

    @functools.cached_property
    def _numbers(self) -> dict[str | None, int]:
        return {id: number for number, id in enumerate(self.all)}

    def _checksum(self, number: int) -> str | None:
        if number not in self._checksums:
            episode = self._reader.episode(number)
            try:
                self._checksums[number] = episode.shard.identity(episode.record, episode.schema)
            except DataChangedError:
                raise
            except DataError:
                self._checksums[number] = None
        return self._checksums[number]
