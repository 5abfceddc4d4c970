"""A unit of work: some records of one shard in, one string of bytes out. It writes nothing, so it runs anywhere."""

import io
import json
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import DataError
from rlds_bridge.core.schema import Schema
from rlds_bridge.formats.lerobot.features import EncodedEpisode
from rlds_bridge.formats.reader import Shard


class Unit(NamedTuple):
    split: str
    shard: Shard
    records: tuple[int, ...]
    first_of_split: int

    def episode(self, record: int) -> int:
        """A record's number within its split."""
        return self.shard.first + record - self.first_of_split


class Outcome(NamedTuple):
    packed: EncodedEpisode | None
    skipped: str = ""
    damaged: bool = False
    lost_final_observation: bool = False


@dataclass(frozen=True)
class Job:
    """All that a worker needs besides its unit."""

    schema: Schema
    pack: Callable[[Episode, str], Outcome]
    excluded: frozenset[int]
    skip_bad: bool

    def __call__(self, unit: Unit) -> bytes:
        buffer = io.BytesIO()
        entries = []
        with zipfile.ZipFile(buffer, "w") as archive:  # for its checksums; nothing here is pickled
            for at, record in enumerate(unit.records):
                outcome = self._convert(unit, record)
                entries.append({**outcome._asdict(), "packed": outcome.packed and _store(archive, at, outcome.packed)})
            archive.writestr("outcomes.json", json.dumps(entries))
        return buffer.getvalue()

    def _convert(self, unit: Unit, record: int) -> Outcome:
        label = f"{unit.split} episode {unit.episode(record)}"
        try:
            outcome = Outcome(None, "it is on the list of bad episodes")
            if unit.shard.first + record not in self.excluded:
                outcome = self.pack(unit.shard.read(record, self.schema).episode, unit.shard.where(record))
        except DataError as error:
            if not self.skip_bad:
                raise
            outcome = Outcome(None, str(error), damaged=True)
        if outcome.packed is None:
            return outcome._replace(skipped=f"{label}: {outcome.skipped}")
        outcome.packed.metadata |= {"source/split": unit.split, "source/episode": unit.episode(record)}
        return outcome


def outcomes(path: Path) -> Iterator[Outcome]:
    with zipfile.ZipFile(path) as archive:
        for entry in json.loads(archive.read("outcomes.json")):
            yield Outcome(**{**entry, "packed": entry["packed"] and _load(archive, entry["packed"])})


def _store(archive: zipfile.ZipFile, number: int, packed: EncodedEpisode) -> dict[str, Any]:
    def put(name: str, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            with archive.open(f"{number}/{name}", "w", force_zip64=True) as file:
                np.save(file, value, allow_pickle=False)
            return {"array": f"{number}/{name}"}
        if isinstance(value, bytes):
            archive.writestr(f"{number}/{name}", value)
            return {"bytes": f"{number}/{name}"}
        return [item if isinstance(item, str) else put(f"{name}/{t}", item) for t, item in enumerate(value)]

    parts = {"columns": packed.columns, "pixels": packed.pixels}
    stored = {
        part: {k: put(f"{part}/{at}", v) for at, (k, v) in enumerate(items.items())} for part, items in parts.items()
    }
    return {"tasks": packed.tasks, "metadata": packed.metadata, **stored}


def _load(archive: zipfile.ZipFile, entry: dict[str, Any]) -> EncodedEpisode:
    def get(value: Any) -> Any:
        if isinstance(value, list):
            return [item if isinstance(item, str) else get(item) for item in value]
        return np.load(io.BytesIO(archive.read(value["array"]))) if "array" in value else archive.read(value["bytes"])

    columns, pixels = ({key: get(value) for key, value in entry[part].items()} for part in ("columns", "pixels"))
    return EncodedEpisode(entry["tasks"], columns, pixels, metadata=entry["metadata"])
