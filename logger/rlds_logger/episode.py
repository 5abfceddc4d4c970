"""The episode being recorded: what it remembers between calls, and the journal records that each call adds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rlds_logger.checking import BufferPool, CheckedValue
from rlds_logger.journal import RecordType
from rlds_logger.layout import RecordingLayout, ValuesByKey
from rlds_logger.steps import Observation, Transition
from rlds_logger.write_requests import PendingRecord


class EpisodeUpdate(NamedTuple):
    """A call that passed every check: its records, and the episode's state once they are queued."""

    records: list[PendingRecord]
    step_metadata: ValuesByKey
    episode_metadata: ValuesByKey
    steps: int
    ended: bool


@dataclass
class OpenEpisode:
    """An episode between `reset` and its saving. Until its first step it exists only here, and not on disk.

    The `prepare_` methods check a call and change nothing, so a refused call leaves no trace. `apply` accepts it.
    """

    first_observation: Observation
    first_episode_metadata: dict[str, Any]
    """What was set before the first step, when the schema may still be unknown."""
    step_metadata: ValuesByKey = field(default_factory=dict)
    """The latest value of each key, which is repeated until a call gives another."""
    episode_metadata: ValuesByKey = field(default_factory=dict)
    steps: int = 0
    ended: bool = False
    """Whether its last step was taken, with `keep_open`."""

    def prepare_step(self, layout: RecordingLayout, transition: Transition, buffers: BufferPool) -> EpisodeUpdate:
        """The update for one step, with the caller's arrays copied into `buffers`."""
        if not self.steps:
            before = self._prepare_start(layout, transition.episode_metadata)
        elif transition.episode_metadata:
            before = self.prepare_metadata(layout, transition.episode_metadata)
        else:
            before = EpisodeUpdate([], self.step_metadata, self.episode_metadata, self.steps, self.ended)

        step_metadata = before.step_metadata | layout.check_step_metadata(transition.observation)
        values = layout.check_outcome(transition.action, transition.reward, transition.discount)
        values += layout.check_observation(transition.observation.value)
        copies = [buffers.copy(value) for value in values]
        records = [*before.records, PendingRecord(RecordType.ROW, copies + _flatten(step_metadata))]
        if transition.ends_episode:
            records.append(PendingRecord(RecordType.TERMINATED if transition.terminated else RecordType.TRUNCATED))
        return EpisodeUpdate(records, step_metadata, before.episode_metadata, self.steps + 1, transition.ends_episode)

    def prepare_metadata(self, layout: RecordingLayout, given: Mapping[str, Any]) -> EpisodeUpdate:
        """The update for episode metadata that is set after the first step."""
        episode_metadata = self.episode_metadata | layout.check_episode_metadata(given)
        records = [PendingRecord(RecordType.METADATA, _flatten(episode_metadata))]
        return EpisodeUpdate(records, self.step_metadata, episode_metadata, self.steps, self.ended)

    def apply(self, update: EpisodeUpdate) -> None:
        """Take on the state of an update whose records are queued."""
        self.step_metadata = update.step_metadata
        self.episode_metadata = update.episode_metadata
        self.steps = update.steps
        self.ended = update.ended

    def _prepare_start(self, layout: RecordingLayout, given: Mapping[str, Any]) -> EpisodeUpdate:
        """The records that precede the first step: all episode metadata, and the first observation."""
        step_metadata = layout.blank_step_metadata() | layout.check_step_metadata(self.first_observation)
        first_row = layout.check_observation(self.first_observation.value) + _flatten(step_metadata)
        episode_metadata = layout.blank_episode_metadata()
        episode_metadata |= layout.check_episode_metadata({**self.first_episode_metadata, **given})
        records = [
            PendingRecord(RecordType.METADATA, _flatten(episode_metadata)),
            PendingRecord(RecordType.ROW, first_row),
        ]
        return EpisodeUpdate(records, step_metadata, episode_metadata, steps=0, ended=False)


def _flatten(values: ValuesByKey) -> list[CheckedValue]:
    return [value for leaves in values.values() for value in leaves]
