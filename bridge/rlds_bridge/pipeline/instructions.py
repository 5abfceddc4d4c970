"""Instructions that a user gives by episode, in place of the stored ones."""

import collections
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.storage.files import PathLike, location, read_whole

_ByEpisode: TypeAlias = Mapping[int, str | Sequence[str]]
Instructions: TypeAlias = PathLike | _ByEpisode | Mapping[str, _ByEpisode]
"""By episode of the training split, or by split and then episode, one instruction or several. Or that as JSON."""
_EXAMPLE = '{"0": "lift the cup", "1": ["open the jar", "unscrew the lid"]}'


def read_instructions(given: Instructions | None, reader: DatasetReader) -> dict[int, list[bytes]]:
    """By the number of each episode that is listed, its instructions. A blank one is none."""
    if given is None:
        return {}
    if not isinstance(given, Mapping | str | os.PathLike):
        raise ConfigError(f"instructions is a JSON file or a dict by episode, such as {_EXAMPLE}; found {given!r:.80}.")
    where = "instructions" if isinstance(given, Mapping) else str(given)
    content: Mapping[Any, Any] = given if isinstance(given, Mapping) else _read_file(given)
    instructions: dict[int, list[bytes]] = {}
    for key, value in content.items():
        is_split = isinstance(value, Mapping) and not str(key).isdecimal()
        for position, texts in value.items() if is_split else [(key, value)]:
            position = int(position) if isinstance(position, str) and position.strip().isdecimal() else position
            number = reader.number_of(position, key if is_split else None, where)
            if number in instructions:
                raise DataError(f"{where} has episode {position} twice. Give it one list of instructions.")
            instructions[number] = _encoded(texts, f"{where}, episode {position}")
    return instructions


def _encoded(texts: Any, where: str) -> list[bytes]:
    listed = texts if isinstance(texts, list | tuple) else [texts]
    if not all(isinstance(text, str) for text in listed):
        raise DataError(f"{where}: expected text or a list of texts, as in {_EXAMPLE}; found {texts!r:.80}.")
    try:
        return [text.encode() for text in listed if text.strip()]
    except UnicodeEncodeError as error:
        raise DataError(f"{where}: {texts!r:.80} is not valid text ({error}). Type it again.") from None


def _read_file(path: PathLike) -> dict[str, Any]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if repeated := [key for key, count in collections.Counter(key for key, _ in pairs).items() if count > 1]:
            raise DataError(f"{path} has {repeated[0]!r} twice. Give it one list of instructions.")
        return dict(pairs)

    data = read_whole(location(path))
    try:
        content = json.loads(data, object_pairs_hook=without_repeats)
    except DataError:
        raise
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 ({error}). Save it in that encoding.") from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON ({error}). Expected a form such as {_EXAMPLE}.") from None
    if not isinstance(content, dict):
        raise DataError(f"{path} holds a JSON {type(content).__name__}. Expected a form such as {_EXAMPLE}.")
    return content
