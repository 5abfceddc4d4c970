"""`EpisodeLogger`, the calls of a control loop. They check and copy a step; all slow work is in `background`."""

import functools
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from rlds_bridge.core.codecs import JPEG_QUALITY
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.spec_inference import snapshot
from rlds_bridge.core.text import warn
from rlds_bridge.storage.files import PathLike
from rlds_logger import shutdown
from rlds_logger.background import BackgroundWriter
from rlds_logger.checking import BufferPool
from rlds_logger.episode import EpisodeUpdate, OpenEpisode
from rlds_logger.images import ImageOptions
from rlds_logger.journal import JournalHeader, RecordType
from rlds_logger.layout import RecordingLayout
from rlds_logger.negotiation import SchemaNegotiator
from rlds_logger.opening import DEFAULT_NAME, open_store
from rlds_logger.pace import PaceWatch
from rlds_logger.robot import RobotDescription
from rlds_logger.specs import declare_specs
from rlds_logger.steps import Observation, Transition, as_number
from rlds_logger.store import check_room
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
        image_format: "jpeg" (the default) or "png" for colour images. Depth is always lossless.
        jpeg_quality: From 1 to 100. Frames that come as JPEG bytes are stored as they are.
        bgr: Whether colour pixels come as BGR, as from OpenCV, or the cameras whose do. They are stored as RGB.
        robot: The robot's type, such as "so101_follower".
        names: By key, such as "action" or "joints", the names of its dimensions.
        action_keys: The keys that make up the action, in order. By default all of it, by name.
        state_keys: The keys of the observation that make up the state, in order. By default all vectors, by name.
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
        jpeg_quality: int = JPEG_QUALITY,
        bgr: bool | Collection[str] = False,
        robot: str | None = None,
        names: Mapping[str, Sequence[str]] | None = None,
        action_keys: Sequence[str] = (),
        state_keys: Sequence[str] = (),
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
        images = ImageOptions(jpeg_quality, bgr)
        store = open_store(log_dir, name, version, split, rate, move_other_dataset=move_other_dataset)
        try:
            self._negotiator = SchemaNegotiator(declared, images, store.schema, store.path)
            self._robot = RobotDescription(
                robot, names or {}, action_keys, state_keys, store.recording_info, store.path
            )
            if store.schema:
                self._robot.fields(store.schema)
        except BaseException:
            store.close()
            raise
        self._path = store.path
        name = store.name or name or DEFAULT_NAME
        self._make_header = functools.partial(JournalHeader, name, version, split, float(rate) if rate else None)
        self._header = b""
        self._earlier_episodes = sum(store.shard_lengths(split))
        self._earlier_shards = len(store.shard_lengths(split))
        self._finished_episodes = 0
        self._has_just_saved = False
        """Whether an episode was saved, and none has been begun, discarded or undone since."""
        self._ended_by_step = False
        self._pace = PaceWatch(rate)
        self._missed_cameras: set[str] = set()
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
                A camera may also be the bytes of a JPEG or a PNG, or None if it gave no frame.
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
            check_room(self._path, self._earlier_shards + self._finished_episodes)
            self._episode = episode
            self._has_just_saved = False
            self._instruction = first.instruction or ""
            self._warn_of_pace(first, 0)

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
            self._fix_schema(layout)
            # Everything is checked: from here on the step is accepted.
            self._instruction = observed.instruction or ""
            self._submit_step(episode, update, save=update.ended and not keep_open)
            self._warn_of_missing_frames(update)
            self._warn_of_pace(observed, update.steps)

    def set_episode_metadata(self, **values: Any) -> None:
        """Set metadata, such as `success=True`, of the open episode or else of the one that has just ended.

        Raises `ConfigError` if there is neither.
        """
        with self._lock:
            if self._episode is None and self._has_just_saved:
                self.set_last_episode_metadata(**values)
                return
            episode = self._open_episode()
            layout = self._negotiator.layout
            if layout and episode.steps:
                update = episode.prepare_metadata(layout, snapshot(values))
                self._writer.submit(Command.CONTINUE, update.records)
                episode.apply(update)
            else:
                self._negotiator.check_start(episode.first_observation, {**episode.first_episode_metadata, **values})
                episode.first_episode_metadata.update(snapshot(values))

    def set_last_episode_metadata(self, **values: Any) -> None:
        """Set metadata of the episode that this logger finished last, even if another is open, and wait for that.

        Raises `ConfigError` if there is none.
        """
        with self._lock:
            self._check_usable()
            if self._episode and self._episode.ended:
                self.set_episode_metadata(**values)
                return
            layout = self._negotiator.layout
            if layout is None or not self._finished_episodes:
                raise ConfigError("This logger has finished no episode. Label earlier ones with `rlds-bridge edit`.")
            leaves = [leaf for own in layout.check_episode_metadata(values).values() for leaf in own]
            self._writer.amend([feature for leaf in leaves for feature in leaf.encode()])

    def end_episode(self, *, terminated: bool = False, **metadata: Any) -> None:
        """Save the open episode, if there is one and it has a step. Returns once it is safe from a kill.

        Args:
            terminated: Mark its last observation as terminal.
            **metadata: Last episode metadata, such as `success=True`. If a step has just ended the episode,
                it is set all the same.
        """
        with self._lock:
            self._check_usable()
            # A second call, as in a `finally` block, must not overrule the first.
            if metadata and (self._episode or (self._has_just_saved and self._ended_by_step)):
                self.set_episode_metadata(**metadata)
            elif metadata:
                warn(
                    f"No episode is open, and no step has just ended one, so none gets {', '.join(metadata)}.",
                    stacklevel=2,
                )
            self._save_episode(terminated=terminated)
            self._ended_by_step = False

    def discard(self) -> None:
        """Drop the open episode, if there is one. Nothing of it stays on disk."""
        with self._lock:
            self._check_usable()
            receipt = self._writer.submit(Command.DISCARD)
            self._has_just_saved = False
            self._episode = None
            self._writer.wait(receipt)

    def undo(self) -> bool:
        """Remove the episode that this logger finished last, and wait for that. Returns False if there is none."""
        with self._lock:
            self._check_usable()
            if not self._finished_episodes:
                return False
            self._finished_episodes -= 1
            self._has_just_saved = False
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
            self._header = self._make_header(layout.schema, self._robot.fields(layout.schema)).encode()
            self._negotiator.layout = layout

    def _submit_step(self, episode: OpenEpisode, update: EpisodeUpdate, *, save: bool) -> None:
        header = b"" if episode.steps else self._header
        # Submit before the episode changes: if Ctrl-C came between, the journal must not be the one behind.
        receipt = self._writer.submit(Command.SAVE if save else Command.CONTINUE, update.records, header)
        episode.apply(update)
        if save:
            self._episode = None
            self._finished_episodes += 1
            self._has_just_saved = True
            self._ended_by_step = True
        if update.ended:
            self._writer.wait(receipt)  # once the ending is in the journal, no kill can lose the episode

    def _save_episode(self, *, terminated: bool = False) -> None:
        episode = self._episode
        self._episode = None
        if episode and episode.steps:
            self._finished_episodes += 1
            self._has_just_saved = True
            records = [PendingRecord(RecordType.TERMINATED)] if terminated else []
            self._writer.wait(self._writer.submit(Command.SAVE, records))

    def _warn_of_pace(self, observation: Observation, steps: int) -> None:
        if warning := self._pace.observe(observation.timestamp, steps):
            warn(warning, stacklevel=3)

    def _warn_of_missing_frames(self, update: EpisodeUpdate) -> None:
        for value in (value for record in update.records for value in record.values if value.is_missing):
            if value.column.key not in self._missed_cameras:
                self._missed_cameras.add(value.column.key)
                key = value.column.key.removeprefix("steps/")
                warn(f"{key} gave no whole frame. The step is kept, and that frame is marked as missing.", stacklevel=3)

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
