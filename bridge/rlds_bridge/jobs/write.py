"""Step 4: have the workers make each episode's result, and write the results in order to the staging folder."""

import contextlib
import copy
import re
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

from tqdm import tqdm

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.parallel import in_order, run_units
from rlds_bridge.formats.identity import Identities
from rlds_bridge.formats.policy import SKIP_HINT, BadDataPolicy, Cause, Skipped
from rlds_bridge.formats.provenance import PROVENANCE, named_folder
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.formats.writer import Encoded, Encoder
from rlds_bridge.jobs import checkpoints
from rlds_bridge.jobs.change import CopyEpisode, Earlier, EncodeEpisode, Plan, Result, source_digest
from rlds_bridge.jobs.choose import Unit
from rlds_bridge.jobs.job import Job, Report
from rlds_bridge.jobs.sources import JobSource
from rlds_bridge.jobs.staging import Staging
from rlds_bridge.storage.pinned import PinnedFile
from rlds_bridge.storage.writing import atomic_write

_Json = TypeVar("_Json")
_Results = Generator[Iterable[Result | Skipped], None, None]
"""For each unit in order, the result of each of its episodes."""


def write_draft(job: Job, sources: Sequence[JobSource], units: Sequence[Unit], plan: Plan, staging: Staging) -> Report:
    """Write the whole dataset in `staging.draft`, with the record of how it was made."""
    worker = _Worker(plan.process, [source.policy for source in sources])
    run = _run_with_checkpoints if plan.fingerprint else _run_in_memory
    tally = _Tally(sources, Report(plan.mapping, []), plan.earlier)
    files = {file for unit in units for file in unit.files()}
    with _unchanged(files), contextlib.closing(run(job, worker, units, plan, staging)) as results:
        if plan.earlier and isinstance(plan.writer, Encoder):
            plan.writer.append(staging.draft, plan.earlier.reader, tally.kept_episodes(units, results))
        else:
            plan.writer.write(staging.draft, tally.kept_episodes(units, results))
    report = tally.report
    report.notes = plan.notes + tally.notes()
    details = "\n".join([plan.mapping, *(note for note in report.notes if note not in plan.mapping)])
    provenance = {**plan.provenance, "notes": report.notes, "skipped": report.skipped, **tally.provenance()}
    if not job.is_link:
        readers = [source.reader for source in sources]
        details = without_local_paths(details, readers)
        provenance = without_local_paths(provenance, readers)
    origin = f"{plan.origin}\n`{PROVENANCE}` has the details, and the {len(report.skipped)} episodes that were skipped."
    plan.writer.write_card(staging.draft, origin, details)
    staging.write_provenance(provenance)
    return report


def without_local_paths(content: _Json, sources: Sequence[DatasetReader]) -> _Json:
    """Text or JSON values, in which each local source has only its folder's name. A dataset may be published."""
    if isinstance(content, Mapping):
        return cast(_Json, {key: without_local_paths(value, sources) for key, value in content.items()})
    if isinstance(content, list):
        return cast(_Json, [without_local_paths(value, sources) for value in content])
    if not isinstance(content, str):
        return content
    folders = {
        path for reader in sources for path in (reader.path, *(shard.path.parent for shard in reader.shards[:1]))
    }
    parents = {str(named_folder(folder).parent).rstrip("/") for folder in folders if isinstance(folder, Path)}
    text: str = content
    for parent in sorted(filter(None, parents), key=len):
        text = re.sub(rf"(?<![\w/:]){re.escape(parent)}(/|(?![\w-]))", lambda match: "" if match[1] else ".", text)
    return cast(_Json, text)


@dataclass(frozen=True)
class _Worker:
    """All that a worker needs beside its unit. It writes nothing, so it runs anywhere."""

    process: EncodeEpisode | CopyEpisode
    policies: Sequence[BadDataPolicy]

    def results(self, unit: Unit) -> list[Result | Skipped]:
        return list(self._each_result(unit))

    def checkpoint(self, unit: Unit) -> bytes:
        with _unchanged(unit.files()):
            return checkpoints.pack(self._each_result(unit))

    def _each_result(self, unit: Unit) -> Iterator[Result | Skipped]:
        policy = self.policies[unit.source]
        for episode in unit.episodes:
            yield policy.apply(lambda episode: self.process(unit.source, episode), episode)


def _run_in_memory(job: Job, worker: _Worker, units: Sequence[Unit], plan: Plan, staging: Staging) -> _Results:
    """Work in threads, a little ahead of the writer. Copying is too quick to be worth saving."""
    with (
        tqdm(total=_episode_count(units), desc=plan.verb, unit=" episodes", delay=1) as progress,
        contextlib.closing(in_order(worker.results, units, job.target.workers)) as results,
    ):
        for own in results:
            progress.update(len(own))
            yield own


def _run_with_checkpoints(job: Job, worker: _Worker, units: Sequence[Unit], plan: Plan, staging: Staging) -> _Results:
    """Run the units that have no checkpoint yet, in any order and anywhere, and save each as it finishes."""
    pending = {number: unit for number, unit in enumerate(units) if not staging.checkpoint(number).exists()}
    total = _episode_count(units)
    done = total - _episode_count(pending.values())
    with (
        tqdm(total=total, initial=done, desc=plan.verb, unit=" episodes", smoothing=0) as progress,
        contextlib.closing(run_units(worker.checkpoint, pending, job.target.workers, job.ray)) as finished,
    ):
        for wanted in range(len(units)):
            while not staging.checkpoint(wanted).exists():
                number, checkpoint = next(finished)
                atomic_write(staging.checkpoint(number), [checkpoint])
                progress.update(len(pending[number].episodes))
            yield checkpoints.read(staging.checkpoint(wanted))


class _Tally:
    """Accounts for every episode on its way to the writer."""

    def __init__(self, sources: Sequence[JobSource], report: Report, earlier: Earlier | None) -> None:
        self.report = report
        self._sources = sources
        self._is_appending = earlier is not None
        self._trimmed: int = earlier.provenance["trimmed"] if earlier else 0
        self._ids: dict[str, dict[str, list[str]]] = copy.deepcopy(earlier.provenance["episodes"]) if earlier else {}
        """By source and split, those of the episodes that were encoded."""

    def kept_episodes(self, units: Sequence[Unit], results: _Results) -> Iterator[Encoded[Any]]:
        """The episodes to write. The report is complete when they end."""
        report = self.report
        places = [self._place_of(source.reader) for source in self._sources]
        for unit, own in zip(units, results, strict=True):
            reader, policy = self._sources[unit.source]
            for episode, result in zip(unit.episodes, own, strict=True):
                report.read += 1
                if isinstance(result, Skipped):
                    if result.cause is Cause.DAMAGED and not policy.skip_bad:  # saved by a run that had skip_bad
                        raise DataError(f"{result.reason} {SKIP_HINT}")
                    label = episode.label if len(self._sources) == 1 else f"{reader.path}, {episode.label}"
                    report.skipped.append(f"{label}: {result.reason}")
                    continue
                report.written += 1
                report.frames += result.steps
                self._trimmed += result.trimmed
                if result.id:
                    self._ids.setdefault(places[unit.source], {}).setdefault(episode.split, []).append(result.id)
                yield Encoded(result.value, episode, unit.source)
        if not (report.written or self._is_appending):
            raise ConfigError(f"Every episode was skipped, so there is none to write. The first: {report.skipped[0]}")

    def _place_of(self, reader: DatasetReader) -> str:
        """Under what a source's ids are listed: as before, if it has only moved since an earlier conversion."""
        if self._ids:
            first = Identities(reader).listed_as(0).id
            for place, by_split in self._ids.items():
                if any(id.partition("/")[0] == first for listed in by_split.values() for id in listed):
                    return place
        return source_digest(reader)

    def provenance(self) -> dict[str, Any]:
        """What a later `convert --append` needs."""
        return {"trimmed": self._trimmed, "episodes": self._ids} if self._ids else {}

    def notes(self) -> list[str]:
        if not self._trimmed:
            return []
        return [f"The final observation of {self._trimmed} episodes is left out: no action was taken from it."]


@contextlib.contextmanager
def _unchanged(files: Iterable[PinnedFile]) -> Iterator[None]:
    """Raise `DataChangedError` if a file was changed under the work, whether that failed for it or not."""
    with contextlib.ExitStack() as stack:
        for file in files:
            stack.enter_context(file.unchanged())
        yield


def _episode_count(units: Iterable[Unit]) -> int:
    return sum(len(unit.episodes) for unit in units)
