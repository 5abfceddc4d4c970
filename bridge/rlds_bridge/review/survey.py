"""Reading and checking every episode in the background, for the viewer's list. What is in sight comes first."""

import contextlib
import functools
import importlib.metadata
import itertools
import json
import threading
import time
from collections.abc import Sequence
from typing import Any

from rlds_bridge.core.errors import BridgeError, DataChangedError
from rlds_bridge.formats.reader import DatasetReader, EpisodeRef
from rlds_bridge.review.checks import ERRORS, Flaw
from rlds_bridge.review.contents import row_json
from rlds_bridge.review.verification import episode_checker
from rlds_bridge.storage.cache import cache_folder, digest

_QUIET_SECONDS = 0.25  # after a request for frames, which would otherwise share the GIL with this
_Row = dict[str, Any]


class Survey:
    """One thread reads all episodes, and then checks them as `verify` does. Results are cached for the next start."""

    def __init__(self, reader: DatasetReader) -> None:
        self.log: list[_Row] = []
        """Fields of rows, each with the episode's `number`, in the order in which they were found. It only grows."""
        self.read: set[int] = set()
        self.checked: set[int] = set()
        self.wanted: Sequence[int] = ()
        """The open episode, and then those in sight in the list."""
        self._reader = reader
        self._check = episode_checker(reader)
        self._cache = cache_folder("reviews") / f"{digest(str(reader.path))}.jsonl"
        self._keys: dict[int, str] = {}
        self._findings: dict[int, list[_Row]] = {}
        self._first_with_content: dict[str, int] = {}
        self._busy_until = 0.0
        self._stopped = threading.Event()
        threading.Thread(target=self._run, name="survey", daemon=True).start()

    def pause(self) -> None:
        """Make way for something that the user is waiting for."""
        self._busy_until = time.monotonic() + _QUIET_SECONDS

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        with contextlib.suppress(DataChangedError):  # the dataset is opened again, with a new survey
            self._load()
            count = self._reader.episode_count
            unread = (number for number in range(count) if number not in self.read)
            unchecked = (number for number in range(count) if number not in self.checked)
            while not self._stopped.wait(max(0, self._busy_until - time.monotonic())):
                wanted = [number for number in self.wanted if number < count]
                by_urgency = itertools.chain(
                    ((self._read, number) for number in wanted if number not in self.read),
                    ((self._verify, number) for number in wanted[:1] if number not in self.checked),
                    ((self._read, number) for number in unread),
                    ((self._verify, number) for number in wanted if number not in self.checked),
                    ((self._verify, number) for number in unchecked),
                )
                for work, number in itertools.islice(by_urgency, 1):
                    work(number)
                if len(self.read) == len(self.checked) == count:
                    return

    def _load(self) -> None:
        """Take over what an earlier survey found in files that have not changed since."""
        if not self._cache.exists():
            return
        saved: dict[str, _Row] = {}
        for line in self._cache.read_bytes().splitlines():
            with contextlib.suppress(ValueError):  # a kill may have cut the last one short
                key, row = json.loads(line)
                saved.setdefault(key, {}).update(row)
        for episode in self._reader.episodes():
            if row := saved.get(self._key(episode)):
                self._add(episode.number, row)

    def _read(self, number: int) -> None:
        episode = self._reader.episode(number)
        try:
            self._save(episode, row_json(episode.read().episode))
        except DataChangedError:
            raise
        except BridgeError as error:
            self._add(number, {"tasks": [], "findings": [_finding(Flaw("damaged", None, str(error)))]})

    def _verify(self, number: int) -> None:
        episode = self._reader.episode(number)
        try:
            check = self._check(episode)
        except DataChangedError:
            raise
        except BridgeError as error:
            self._add(number, {"findings": [_finding(Flaw("damaged", None, str(error)))]})
            return
        row = {"findings": list(map(_finding, check.flaws)), "content": check.digest.hex()}
        if any(flaw.kind == "damaged" for flaw in check.flaws):  # a store may only have been out of reach
            self._add(number, row)
        else:
            self._save(episode, row)

    def _save(self, episode: EpisodeRef, row: _Row) -> None:
        self._add(episode.number, row)
        with contextlib.suppress(OSError):  # without a cache it is only slower next time
            self._cache.parent.mkdir(parents=True, exist_ok=True)
            with self._cache.open("a") as file:
                file.write(json.dumps([self._key(episode), row]) + "\n")

    def _add(self, number: int, row: _Row) -> None:
        self.log.append({"number": number, **{name: value for name, value in row.items() if name != "content"}})
        if "tasks" in row:
            self.read.add(number)
        if "findings" not in row:
            return
        self._findings[number] = row["findings"]
        if row.get("content") and (other := self._first_with_content.setdefault(row["content"], number)) != number:
            first, later = sorted((number, other))
            self._first_with_content[row["content"]] = first
            duplicate = Flaw("duplicate", None, f"it is the same as {self._reader.episode(first).label}")
            self.log.append({"number": later, "findings": [*self._findings[later], _finding(duplicate)]})
        self.checked.add(number)

    def _key(self, episode: EpisodeRef) -> str:
        """What changes whenever an episode's row could."""
        if episode.number not in self._keys:
            reader = self._reader
            is_part = episode.position in reader.parts.get(episode.split, ())
            shared = [_release(), reader.signature, reader.rate, reader.action_keys, reader.state_keys, is_part]
            self._keys[episode.number] = digest([shared, episode.record, episode.shard.signature([episode.record])])
        return self._keys[episode.number]


@functools.cache
def _release() -> str:
    return importlib.metadata.version("rlds-bridge")


def _finding(flaw: Flaw) -> _Row:
    return {**flaw._asdict(), "severity": "error" if flaw.kind in ERRORS else "warning"}
