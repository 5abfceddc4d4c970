"""One dataset under review: what the viewer's server answers with, and where it saves the marks."""

import functools
import secrets
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError, DataChangedError, DataError
from rlds_bridge.formats.history import last_change
from rlds_bridge.formats.identity import Identities, ListedAs
from rlds_bridge.formats.marks import Mark, read_marks, write_marks
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.formats.registry import open_checked
from rlds_bridge.review.contents import cameras, episode_json, thumbnails
from rlds_bridge.review.survey import Survey
from rlds_bridge.storage.files import status

_OPEN_EPISODES = 4
_MOST_FRAMES = 64  # in one answer


class Review:
    """Follows the dataset as it is recorded into or edited. Its methods may be called from several threads."""

    def __init__(self, reader: DatasetReader, marks_path: Path, skip_bad: bool) -> None:
        self._marks_path = marks_path
        self._skip_bad = skip_bad
        self._lock = threading.Lock()
        self._opened = _Opened(reader)
        self._marks()  # a file that holds something else is refused now, and never replaced

    def close(self) -> None:
        self._opened.survey.stop()

    def update(self, version: str, since: int, wanted: Sequence[int]) -> dict[str, Any]:
        """What is new for a page that has seen so much of the survey of this version of the dataset."""
        with self._lock:
            opened = self._current()
            marks = self._marks()
            numbers = opened.numbers_of(marks)
        reader = opened.reader
        survey = opened.survey
        since = since if version == opened.version else 0
        survey.wanted = wanted
        progress = {"read": len(survey.read), "checked": len(survey.checked)}
        rows = survey.log[since:]
        return {
            "version": opened.version,
            "name": reader.name,
            "splits": [[split, len(span)] for split, span in reader.spans.items()],
            "total": reader.episode_count,
            "problems": [*filter(None, [reader.unrecovered]), *(problem.text for problem in reader.problems)],
            **progress,
            "rows": rows,
            "since": since + len(rows),
            "marks": {number: marks[listed].to_json() for listed, number in numbers.items()},
        }

    def episode(self, number: int) -> dict[str, Any]:
        opened = self._opened
        opened.survey.pause()
        content = episode_json(opened.reader, opened.reader.episode(number), opened.episode(number))
        return {**content, "id": opened.identities.listed_as(number).id}

    def frames(self, number: int, camera: int, first: int, count: int) -> list[str]:
        opened = self._opened
        opened.survey.pause()
        episode = opened.episode(number)
        if isinstance(episode, DataError):
            raise episode
        images = list(cameras(opened.reader, episode).values())[camera]
        return thumbnails(images[first : first + min(count, _MOST_FRAMES)])

    def mark(self, number: int, id: str | None, changes: Mapping[str, Any]) -> None:
        """Change the mark of the episode that a page shows. It is on disk when this returns."""
        with self._lock:
            opened = self._current()
            if number >= opened.reader.episode_count or (listed := opened.identities.listed_as(number)).id != id:
                raise ConfigError("The dataset was edited, and that episode has moved or changed. Mark it again.")
            marks = self._marks()
            before: dict[str, Any] = {}
            for other, own in opened.numbers_of(marks).items():
                if own == number:
                    before |= marks.pop(other).to_json()
            marks[listed] = Mark.from_json(before | dict(changes))
            self._marks_path.parent.mkdir(parents=True, exist_ok=True)
            write_marks(self._marks_path, marks)

    def _marks(self) -> dict[ListedAs, Mark]:
        """Those in the file, which another viewer or an edit may have changed."""
        return read_marks(self._marks_path) if self._marks_path.exists() else {}

    def _current(self) -> "_Opened":
        if self._opened.state != _state(self._opened.reader):
            reader = open_checked(self._opened.reader.path, self._skip_bad)
            self._opened.survey.stop()
            self._opened = _Opened(reader)
        return self._opened


class _Opened:
    """One version of the dataset."""

    def __init__(self, reader: DatasetReader) -> None:
        self.reader = reader
        self.version = secrets.token_hex(8)
        self.state = _state(reader)
        self.identities = Identities(reader)
        self.survey = Survey(reader)
        self.episode = functools.lru_cache(_OPEN_EPISODES)(self._read)

    def numbers_of(self, marks: Mapping[ListedAs, Mark]) -> dict[ListedAs, int]:
        """The number of each marked episode that is still there."""
        found = {listed: self.identities.find(listed) for listed in marks}
        return {listed: number for listed, number in found.items() if number is not None}

    def _read(self, number: int) -> Episode | DataError:
        try:
            return self.reader.episode(number).read().episode
        except DataChangedError:
            raise
        except DataError as error:
            return error


def _state(reader: DatasetReader) -> object:
    """What changes when a local dataset is recorded into or edited."""
    if not isinstance(reader.path, Path):
        return None
    return [last_change(reader.path), *map(status, reader.metadata_files())]
