"""Step 4: have the workers make each episode's result, and write the results in order to the staging folder."""

import contextlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.parallel import in_order, run_units
from rlds_bridge.formats.policy import SKIP_HINT, BadDataPolicy, Cause, Skipped
from rlds_bridge.formats.provenance import PROVENANCE
from rlds_bridge.formats.writer import Encoded
from rlds_bridge.jobs import checkpoints
from rlds_bridge.jobs.change import CopyEpisode, EncodeEpisode, Plan, Result
from rlds_bridge.jobs.choose import Unit
from rlds_bridge.jobs.job import Job, Report
from rlds_bridge.jobs.sources import JobSource
from rlds_bridge.jobs.staging import Staging
from rlds_bridge.storage.pinned import PinnedFile
from rlds_bridge.storage.writing import atomic_write

_Results = Generator[Iterable[Result | Skipped], None, None]
"""For each unit in order, the result of each of its episodes."""


def write_draft(job: Job, sources: Sequence[JobSource], units: Sequence[Unit], plan: Plan, staging: Staging) -> Report:
    """Write the whole dataset in `staging.draft`, with the record of how it was made."""
    worker = _Worker(plan.process, [source.policy for source in sources])
    run = _run_with_checkpoints if plan.fingerprint else _run_in_memory
    tally = _Tally(sources, Report(plan.mapping, []))
    files = {file for unit in units for file in unit.files()}
    with _unchanged(files), contextlib.closing(run(job, worker, units, plan, staging)) as results:
        plan.writer.write(staging.draft, tally.kept_episodes(units, results))
    report = tally.report
    report.notes = plan.notes + tally.notes()
    details = [plan.mapping, *(note for note in report.notes if note not in plan.mapping)]
    origin = f"{plan.origin}\n`{PROVENANCE}` has the details, and the {len(report.skipped)} episodes that were skipped."
    plan.writer.write_card(staging.draft, origin, "\n".join(details))
    staging.write_provenance({**plan.provenance, "notes": report.notes, "skipped": report.skipped})
    return report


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

    def __init__(self, sources: Sequence[JobSource], report: Report) -> None:
        self.report = report
        self._sources = sources
        self._trimmed = 0

    def kept_episodes(self, units: Sequence[Unit], results: _Results) -> Iterator[Encoded[Any]]:
        """The episodes to write. The report is complete when they end."""
        report = self.report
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
                yield Encoded(result.value, episode, unit.source)
        if not report.written:
            raise ConfigError(f"Every episode was skipped, so there is none to write. The first: {report.skipped[0]}")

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
