"""marks.json: what an operator decided of each episode in the viewer. It changes nothing until `edit` applies it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.text import warn
from rlds_bridge.formats.identity import Identities, ListedAs
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.storage.files import Location, read_json
from rlds_bridge.storage.writing import write_json

MARKS_NAME = "marks.json"
"""The file's usual name, in the dataset's folder."""
MARKS_KEY = "marks"
_VERSION = 1


@dataclass(frozen=True)
class Mark:
    """What is to become of one episode. None leaves that as it is."""

    bad: bool = False
    success: bool | None = None
    task: str | None = None
    start: int | None = None
    """The first step to keep."""
    stop: int | None = None
    """The step after the last to keep."""

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Mark":
        """The mark that a file or the viewer states. Raises a `DataError` for any other value."""
        kinds = {"bad": bool, "success": bool, "task": str, "start": int, "stop": int}
        for name, value in content.items():
            if name not in kinds:
                raise DataError(f"a mark has {', '.join(kinds)}; found {name!r:.80}")
            if value is not None and (type(value) is not kinds[name] or (isinstance(value, int) and value < 0)):
                expected = {bool: "true or false", str: "text", int: "a step's number"}[kinds[name]]
                raise DataError(f"{name!r} is {expected}; found {value!r:.80}")
        mark = cls(**{name: value for name, value in content.items() if value is not None})
        if mark.stop is not None and mark.stop <= (mark.start or 0):
            raise DataError(f"'stop' must come after 'start'; found {mark.start or 0} and {mark.stop}")
        return mark

    def to_json(self) -> dict[str, Any]:
        """The fields that are set."""
        values = asdict(self)
        return {field.name: values[field.name] for field in fields(self) if values[field.name] != field.default}


def read_marks(path: Location) -> dict[ListedAs, Mark]:
    """A file's marks, under the names that their episodes had when they were made."""
    content = read_json(path)
    if not isinstance(content.get(MARKS_KEY), list):
        raise DataError(f"{path} holds no marks of `rlds-bridge view --serve`. Name another file.")
    if (version := content.get("version")) != _VERSION:
        raise DataError(f"{path} has version {version!r}, and {_VERSION} is known. Upgrade rlds-bridge.")
    marks = {}
    for number, entry in enumerate(content[MARKS_KEY], 1):
        own: Any = dict(entry) if isinstance(entry, dict) else {}
        listed = ListedAs(own.pop("split", None), own.pop("episode", None), own.pop("id", 0))
        try:
            if tuple(map(type, listed)) not in ((str, int, str), (str, int, type(None))):
                raise DataError(
                    f"it needs the 'split', 'episode' and 'id' that the viewer gave it; found {entry!r:.120}"
                )
            marks[listed] = Mark.from_json(own)
        except DataError as error:
            raise DataError(f"{path}, mark {number}: {error}. Fix it.") from None
    return marks


def write_marks(path: Path, marks: Mapping[ListedAs, Mark]) -> None:
    """Replace the file, at once. A mark with nothing set is left out."""
    entries = [
        {"split": listed.split, "episode": listed.position, "id": listed.id, **mark.to_json()}
        for listed, mark in sorted(marks.items(), key=lambda item: item[0][:2])
        if mark != Mark()
    ]
    write_json(path, {"version": _VERSION, MARKS_KEY: entries})


def marks_of_each(path: Location, readers: Sequence[DatasetReader]) -> list[dict[int, Mark]]:
    """For each dataset, the file's marks by episode number. Those whose episodes are gone are warned of."""
    marks = read_marks(path)
    owners = [reader for reader in readers if reader.path.resolve() == path.parent.resolve()]
    found: dict[DatasetReader, dict[int, Mark]] = {reader: {} for reader in readers}
    lost = set(marks)
    for reader in owners or readers:
        identities = Identities(reader)
        for listed, mark in marks.items():
            if (number := identities.find(listed)) is not None:
                found[reader][number] = mark
                lost.discard(listed)
    if marks and len(lost) == len(marks) and not owners:
        raise ConfigError(f"{path} marks no episode of {readers[0].path}. Use the marks of that dataset.")
    warn_of_lost(path, lost)
    return [found[reader] for reader in readers]


def warn_of_lost(path: Location, lost: set[ListedAs]) -> None:
    """Tell the user of listed episodes that the dataset no longer has."""
    if lost:
        labels = ", ".join(f"{split} episode {position}" for split, position in sorted(own[:2] for own in lost)[:10])
        warn(
            f"{len(lost)} episodes of {path} have since been deleted or changed, and no longer count: {labels}.",
            stacklevel=4,
        )
