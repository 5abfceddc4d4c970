"""Verifying a dataset: every episode is read, decoded and checked."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from tqdm import tqdm

from rlds_bridge.core.cpus import usable_cores
from rlds_bridge.core.errors import ConfigError, DataChangedError, DataError
from rlds_bridge.core.language import instruction_key
from rlds_bridge.core.parallel import in_order
from rlds_bridge.core.text import printable
from rlds_bridge.core.tree import flatten
from rlds_bridge.formats.policy import Correcting
from rlds_bridge.formats.reader import DatasetReader, EpisodeRef
from rlds_bridge.formats.registry import datasets_under, is_dataset, open_reader
from rlds_bridge.recipes.catalogue import stored_rate
from rlds_bridge.recipes.infer import inferred_recipe
from rlds_bridge.recipes.recipe import Recipe
from rlds_bridge.review.checks import ERRORS, EpisodeCheck, Flaw, check_episode
from rlds_bridge.storage.files import PathLike, location


class Finding(NamedTuple):
    """One thing that is wrong with a dataset."""

    kind: str
    """One of `ERRORS` and `WARNINGS`."""
    text: str
    episode: EpisodeRef | None = None
    """None if it is about the whole dataset."""
    step: int | None = None
    """None if it is about the whole episode."""

    def __str__(self) -> str:
        episode = "all episodes" if self.episode is None else self.episode.label
        step = "all steps" if self.step is None else f"step {self.step}"
        return f"{episode}, {step}: {self.text} [{self.kind}]"


@dataclass
class VerificationReport:
    """A dataset's findings, and which of them count as errors."""

    reader: DatasetReader
    strict: bool
    """Whether warnings count as errors."""
    findings: list[Finding] = field(default_factory=list)

    def severity(self, finding: Finding) -> Literal["error", "warning"]:
        return "error" if self.strict or finding.kind in ERRORS else "warning"

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if self.severity(finding) == "error"]

    @property
    def bad_episodes(self) -> set[int]:
        """The numbers, within the whole dataset, of the episodes that have an error of their own."""
        return {error.episode.number for error in self.errors if error.episode and error.kind != "metadata"}

    def summary(self) -> str:
        """The counts, on one line."""
        errors = len(self.errors)
        return (
            f"{self.reader.path}: {self.reader.episode_count} episodes, {len(self.bad_episodes)} bad; "
            f"{errors} errors, {len(self.findings) - errors} warnings."
        )

    def to_json(self) -> dict[str, Any]:
        """What `verify --json` prints for the dataset."""
        findings = [
            {
                "severity": self.severity(finding),
                "kind": finding.kind,
                "split": finding.episode.split if finding.episode else None,
                "episode": finding.episode.position if finding.episode else None,
                "step": finding.step,
                "text": finding.text,
            }
            for finding in self.findings
        ]
        return {
            "path": str(self.reader.path),
            "episodes": self.reader.episode_count,
            "errors": len(self.errors),
            "findings": findings,
        }


def open_datasets(paths: Iterable[PathLike]) -> list[DatasetReader]:
    """The datasets at these paths. A path that is not a dataset stands for those under it."""
    readers: list[DatasetReader] = []
    for path in map(location, paths):
        children = [] if is_dataset(path) else datasets_under(path)
        readers += map(open_reader, children or [path])
    return readers


def verify(reader: DatasetReader) -> Iterator[Finding]:
    """Everything that is wrong with a dataset, as it is found."""
    if reader.unrecovered:
        yield Finding("unrecovered", reader.unrecovered)
    for problem in reader.problems:
        yield Finding("stale" if problem.harmless else "metadata", problem.text)
    if instruction_key(flatten(reader.schema.steps)) is None:
        yield Finding("instruction", "the schema has no instruction")

    first_with_content: dict[bytes, EpisodeRef] = {}
    action_min = np.array(np.inf)
    action_max = np.array(-np.inf)
    action_names: list[str] = []
    for episode, check in _check_all(reader):
        for flaw in check.flaws:
            yield Finding(flaw.kind, flaw.text, episode, flaw.step)
        if check.digest in first_with_content:
            yield Finding("duplicate", f"it is the same as {first_with_content[check.digest].label}", episode)
        elif check.digest:
            first_with_content[check.digest] = episode
        if check.action is not None:
            action_names = [dimension.name for dimension in check.action.dimensions]
            action_min = np.minimum(action_min, check.action.values.min(axis=0))
            action_max = np.maximum(action_max, check.action.values.max(axis=0))
    for at in np.flatnonzero(action_min == action_max):
        yield Finding("constant", f"action dimension {at} ({action_names[at]}) is always {action_min[at]:g}")


def episode_checker(reader: DatasetReader) -> Callable[[EpisodeRef], EpisodeCheck]:
    """The function that reads and checks one of a dataset's episodes."""
    try:
        recipe = inferred_recipe(reader)  # a built-in one might drop steps, and so misnumber them
    except ConfigError:  # there is no action to check
        recipe = None
    return functools.partial(_read_and_check, reader, recipe, stored_rate(reader))


def _check_all(reader: DatasetReader) -> Iterator[tuple[EpisodeRef, EpisodeCheck]]:
    reader.prefetch_stats()
    episodes = list(reader.episodes())
    checks = in_order(episode_checker(reader), episodes, usable_cores())
    progress = tqdm(checks, printable(f"Verifying {reader.name}"), len(episodes), delay=1)
    return zip(episodes, progress, strict=True)


def _read_and_check(
    reader: DatasetReader, recipe: Recipe | None, rate: float | None, episode: EpisodeRef
) -> EpisodeCheck:
    try:
        check = check_episode(episode.read().episode, recipe, rate)
        if isinstance(episode.shard, Correcting):
            check.flaws += [Flaw("stale", None, text) for text in episode.shard.corrections_of(episode.record)]
        if episode.position in reader.parts.get(episode.split, ()):
            check.flaws.append(Flaw("part", None, "it is one part of a take that was too large for one episode"))
        ends_shard = episode.record + 1 == episode.shard.count
        if ends_shard and (unlisted := episode.shard.unlisted_records()):
            check.flaws.append(Flaw("metadata", None, unlisted))
    except DataChangedError:
        raise
    except DataError as error:
        return EpisodeCheck([Flaw("damaged", None, str(error))])
    return check
