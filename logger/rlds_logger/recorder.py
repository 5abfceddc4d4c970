"""`EpisodeLogger`, the calls of a control loop. They check and copy a step; all slow work is in `background`."""

import functools
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.spec_inference import snapshot
from rlds_bridge.storage.files import PathLike
from rlds_logger import shutdown
from rlds_logger.background import BackgroundWriter
from rlds_logger.checking import BufferPool
from rlds_logger.episode import EpisodeUpdate, OpenEpisode
from rlds_logger.journal import JournalHeader, RecordType
from rlds_logger.layout import RecordingLayout
from rlds_logger.negotiation import SchemaNegotiator
from rlds_logger.opening import DEFAULT_NAME, open_store
from rlds_logger.specs import declare_specs
from rlds_logger.steps import Observation, Transition, as_number
from rlds_logger.write_requests import Command, PendingRecord


class EpisodeLogger:
    """A recorder of episodes into an RLDS folder, after any that the folder already holds.

    Opening it locks the folder and recovers what a killed recorder left. Leaving its `with` block closes it.
    Calls may come from several threads. One that raises `DataError` records nothing, and the episode goes on.
    `RecordingError` means that the folder is in use or that saving failed.

    Args:
        log_dir: A local folder, created if absent.
        name: The dataset's name. By default the folder's existing one, or "recording".
        rate: The intended steps per second, kept for conversion. Real capture times are stored anyway.
        instruction: The language instruction, until `reset` or `step` gives another.
        image_format: "jpeg" (quality 95, the default) or "png" for colour images. Depth is always lossless.
        observation_spec: A Gymnasium space, dm_env spec, TFDS feature, dtype or `rlds_bridge` spec, or a dict
            of them. What is not declared is inferred from the first step.
        action_spec: The same for the action.
        step_metadata_spec: The same, by key, for the `metadata` of `reset` and `step`.
        episode_metadata_spec: The same, by key, for episode metadata.
        split: The split that episodes are added to.
        version: The version of a new dataset.
        envlogger_schema: Write envlogger's schema: no `timestamp`, `language_instruction`, `success` or
            `recovered` is added, and episode metadata lies beside `steps`, not under `episode_metadata`.
        move_other_dataset: If the folder holds a dataset of another name, move it to the subfolder
            `previous_<name>_<n>` with a warning, instead of raising `ConfigError`.
    """

    def __init__(
        self,
        log_dir: PathLike,
        name: str | None = None,
        *,
        rate: float | None = None,
        instruction: str = "",
        image_format: Literal["jpeg", "png"] | None = None,
        observation_spec: Any = None,
        action_spec: Any = None,
        step_metadata_spec: Mapping[str, Any] | None = None,
        episode_metadata_spec: Mapping[str, Any] | None = None,
        split: str = "train",
        version: str = "1.0.0",
        envlogger_schema: bool = False,
        move_other_dataset: bool = False,
    ) -> None:
        declared = declare_specs(
            observation_spec, action_spec, step_metadata_spec, episode_metadata_spec, image_format, envlogger_schema
        )
        store = open_store(log_dir, name, version, split, rate, move_other_dataset=move_other_dataset)
        try:
            self._negotiator = SchemaNegotiator(declared, store.schema, store.path)
        except BaseException:
            store.close()
            raise
        self._path = store.path
        name = store.name or name or DEFAULT_NAME
        self._make_header = functools.partial(JournalHeader, name, version, split, float(rate) if rate else None)
        self._header = b""
        self._earlier_episodes = sum(store.shard_lengths(split))
        self._finished_episodes = 0
        self._instruction = instruction
        self._episode: OpenEpisode | None = None
        self._buffers = BufferPool()
        self._closed = False
        self._lock = threading.RLock()  # a signal handler may call in while its thread is inside a call
        self._writer = BackgroundWriter(store, split)
        shutdown.register(self._writer, owner=self)

    @property
    def path(self) -> Path:
        """The dataset's folder: `log_dir`, or its newest version folder if the dataset is there."""
        return self._path

    @property
    def episodes(self) -> int:
        """The number of episodes that the split held, plus those finished since and not undone."""
        return self._earlier_episodes + self._finished_episodes

    @property
    def recording(self) -> bool:
        """Whether an episode is open: begun by `reset`, and not yet saved or discarded."""
        return self._episode is not None

    def reset(
        self,
        observation: Any,
        *,
        instruction: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        episode_metadata: Mapping[str, Any] | None = None,
        timestamp: float | None = None,
    ) -> None:
        """Begin an episode. One that is open is saved as truncated, or dropped if it has no step.

        Args:
            observation: An array, list, scalar, text, torch tensor or nested dict of them. It is copied.
            instruction: The language instruction from this observation on.
            metadata: Values to store in this observation's step. A key that is left out keeps its last value in
                the episode, and starts as zero or empty.
            episode_metadata: Values to store once for the episode.
            timestamp: When the observation was captured, in Unix seconds. By default the time of the call.
        """
        first = self._observe(observation, metadata, instruction, timestamp)
        with self._lock:
            self._check_usable()
            self._negotiator.check_start(first, episode_metadata or {})
            episode = OpenEpisode(first._replace(value=snapshot(observation)), snapshot(episode_metadata or {}))
            self._save_episode()
            self._episode = episode
            self._instruction = first.instruction or ""

    def step(
        self,
        action: Any,
        observation: Any,
        reward: Any = None,
        discount: Any = None,
        terminated: Any = False,
        truncated: Any = False,
        *,
        instruction: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        episode_metadata: Mapping[str, Any] | None = None,
        timestamp: float | None = None,
        keep_open: bool = False,
    ) -> None:
        """Record an action and the observation that followed. Raises `ConfigError` if no episode is open.

        A step that ends the episode returns once the episode is safe from a kill.

        Args:
            action: What was done from the previous observation. It is copied.
            observation: What followed. It and `instruction`, `metadata`, `episode_metadata` and `timestamp` are
                as in `reset`.
            reward: One number, by default 0.
            discount: One number, by default 1, or 0 on termination.
            terminated: Whether the episode ends here in a terminal state.
            truncated: Whether it ends here for another reason, such as a time limit.
            keep_open: If this step ends the episode, leave it open for metadata or `discard`, though not for
                steps. `end_episode`, `reset` or `close` then saves it with the ending given here.
        """
        observed = self._observe(observation, metadata, instruction, timestamp)
        terminated = bool(as_number(terminated, "terminated"))
        transition = Transition(
            action=action,
            observation=observed,
            terminated=terminated,
            truncated=bool(as_number(truncated, "truncated")),
            reward=as_number(reward, "reward"),
            discount=as_number(discount, "discount", default=0 if terminated else 1),
            episode_metadata=snapshot(episode_metadata or {}),
        )
        with self._lock:
            episode = self._open_episode()
            if episode.ended:
                raise ConfigError("The episode has had its last step. Call reset(observation) to begin another.")
            self._writer.wait_for_room()
            self._check_usable()
            layout = self._negotiator.layout_for_step(episode, transition)
            update = episode.prepare_step(layout, transition, self._buffers)
            # Everything is checked: from here on the step is accepted.
            self._fix_schema(layout)
            self._instruction = observed.instruction or ""
            self._submit_step(episode, update, save=update.ended and not keep_open)

    def set_episode_metadata(self, **values: Any) -> None:
        """Set metadata of the open episode, such as `success=True`. Raises `ConfigError` if none is open."""
        with self._lock:
            episode = self._open_episode()
            layout = self._negotiator.layout
            if layout and episode.steps:
                update = episode.prepare_metadata(layout, snapshot(values))
                self._writer.submit(Command.CONTINUE, update.records)
                episode.apply(update)
            else:
                self._negotiator.check_start(episode.first_observation, {**episode.first_episode_metadata, **values})
                episode.first_episode_metadata.update(snapshot(values))

    def end_episode(self, *, terminated: bool = False, **metadata: Any) -> None:
        """Save the open episode, if there is one and it has a step. Returns once it is safe from a kill.

        Args:
            terminated: Mark its last observation as terminal.
            **metadata: Last episode metadata, such as `success=True`.
        """
        with self._lock:
            self._check_usable()
            if metadata and self._episode:
                self.set_episode_metadata(**metadata)
            self._save_episode(terminated=terminated)

    def discard(self) -> None:
        """Drop the open episode, if there is one. Nothing of it stays on disk."""
        with self._lock:
            self._check_usable()
            receipt = self._writer.submit(Command.DISCARD)
            self._episode = None
            self._writer.wait(receipt)

    def undo(self) -> bool:
        """Remove the episode that this logger finished last, and wait for that. Returns False if there is none."""
        with self._lock:
            self._check_usable()
            if not self._finished_episodes:
                return False
            self._finished_episodes -= 1
            self._writer.wait(self._writer.submit(Command.UNDO))
            return True

    def flush(self) -> None:
        """Wait until every finished episode is in the dataset, and every step so far is safe from a power cut."""
        with self._lock:
            self._check_usable()
            self._writer.wait(self._writer.submit(Command.FLUSH))

    def close(self) -> None:
        """Save the open episode, wait for everything, and unlock the folder. Calling it again does nothing."""
        episode = self._episode
        self._episode = None
        self._closed = True
        if episode and episode.steps:
            self._finished_episodes += 1
        shutdown.close(self._writer)
        self._writer.emit_warnings(stacklevel=2)
        self._writer.raise_if_failed(unless_reported=True)

    def check_action(self, action: Any) -> Any:
        """Return a copy of `action` for `step`, or raise the `DataError` that `step` would. It records nothing.

        A wrapper calls it before the environment, which may act on a bad action or change a good one in place.
        Nothing is checked while no episode is open, or until the specs or the first step have given the schema.
        """
        action = snapshot(action)
        if self.recording:
            self._negotiator.check_action(action)
        return action

    def accepts_episode_metadata(self, key: str) -> bool:
        """Whether episode metadata may have `key`. A new folder takes any until its first step fixes the schema."""
        return self._negotiator.accepts_episode_metadata(key)

    def __enter__(self) -> "EpisodeLogger":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _observe(
        self, value: Any, metadata: Mapping[str, Any] | None, instruction: str | None, timestamp: float | None
    ) -> Observation:
        return Observation(
            value=value,
            timestamp=time.time() if timestamp is None else snapshot(timestamp),
            metadata=snapshot(metadata or {}),
            instruction=self._instruction if instruction is None else instruction,
        )

    def _fix_schema(self, layout: RecordingLayout) -> None:
        if self._negotiator.layout is None:
            self._header = self._make_header(layout.schema).encode()
            self._negotiator.layout = layout

    def _submit_step(self, episode: OpenEpisode, update: EpisodeUpdate, *, save: bool) -> None:
        header = b"" if episode.steps else self._header
        # Submit before the episode changes: if Ctrl-C came between, the journal must not be the one behind.
        receipt = self._writer.submit(Command.SAVE if save else Command.CONTINUE, update.records, header)
        episode.apply(update)
        if save:
            self._episode = None
            self._finished_episodes += 1
        if update.ended:
            self._writer.wait(receipt)  # once the ending is in the journal, no kill can lose the episode

    def _save_episode(self, *, terminated: bool = False) -> None:
        episode = self._episode
        self._episode = None
        if episode and episode.steps:
            self._finished_episodes += 1
            records = [PendingRecord(RecordType.TERMINATED)] if terminated else []
            self._writer.wait(self._writer.submit(Command.SAVE, records))

    def _open_episode(self) -> OpenEpisode:
        self._check_usable(stacklevel=4)
        if self._episode is None:
            raise ConfigError("No episode is open: none was begun, or it has ended. Call reset(observation) first.")
        return self._episode

    def _check_usable(self, stacklevel: int = 3) -> None:
        """Raise unless calls can be recorded, and pass on the background's warnings."""
        if self._closed or self._writer.closed:
            raise ConfigError("This logger is closed. Open a new one to go on.")
        if self._writer.in_forked_child:
            raise ConfigError("A logger works only in the process that opened it, not after a fork.")
        self._writer.raise_if_failed()
        self._writer.emit_warnings(stacklevel)
