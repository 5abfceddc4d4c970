"""How a user names episodes: by the numbers that `verify` and the viewer show, as in "1,3", "0-9" and "val:2"."""

import re
from collections.abc import Iterable, Mapping
from typing import TypeAlias, TypeVar

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.formats.reader import DatasetReader

Episodes: TypeAlias = int | str | Iterable[int | str]
"""A number in "train", text such as "1,3", "0-9", "val:2", "val:all" or "all", or several of these."""
_Value = TypeVar("_Value")
_PART = re.compile(r"(?:([\w-]+)\s*:\s*)?(?:(all)|(\d{1,8})(?:\s*-\s*(\d{1,8}))?)")


def episode_numbers(reader: DatasetReader, given: Episodes, where: str) -> list[int]:
    """The numbers, within the whole dataset, of the episodes that an argument names."""
    if isinstance(given, str):
        return _parse(reader, given, where)
    if isinstance(given, Iterable):
        return [number for part in given for number in episode_numbers(reader, part, where)]
    return [reader.number_of(given, None, where)]


def by_episode(reader: DatasetReader, given: Mapping[int | str, _Value] | None, where: str) -> dict[int, _Value]:
    """By number, the value that an argument gives each episode. Of two for one episode, the later counts."""
    if not isinstance(given, Mapping | None):
        raise ConfigError(f'{where} is a dict by episode, such as {{2: ...}} or {{"all": ...}}; found {given!r:.80}.')
    return {number: value for key, value in (given or {}).items() for number in episode_numbers(reader, key, where)}


def _parse(reader: DatasetReader, text: str, where: str) -> list[int]:
    numbers: list[int] = []
    split = None  # it holds until another is named, so "val:1,3" is two of val
    for part in text.split(","):
        match = _PART.fullmatch(part.strip())
        if not match or (match[4] and int(match[4]) < int(match[3])):
            raise ConfigError(f"{where}: expected episodes such as 1,3 or 0-9 or val:2 or all; found {part!r}.")
        split = match[1] or split
        if match[2] and split is None:
            numbers += range(reader.episode_count)
        elif match[2] and split:
            reader.number_of(0, split, where)
            numbers += reader.spans[split]
        else:
            first, last = (reader.number_of(int(end), split, where) for end in (match[3], match[4] or match[3]))
            numbers += range(first, last + 1)
    return numbers
