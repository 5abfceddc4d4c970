"""The recorder. Its calls check and copy a step; everything slow happens in `background`."""

import threading
import time
import warnings
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import TracebackType
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.spec_inference import as_array, snapshot
from rlds_bridge.formats.rlds.writer import writable_columns
from rlds_bridge.storage.files import PathLike
from rlds_logger import journal, shutdown
from rlds_logger.background import MAX_LAG, Background, Request, Then
from rlds_logger.checking import Copier, Value
from rlds_logger.layout import Declared, Layout, differences, new_schema
from rlds_logger.opening import open_store
from rlds_logger.specs import to_spec

Metadata = Mapping[str, Any] | None
_Values = dict[str, list[Value]]


class _Moment(NamedTuple):
    """An observation, and what is stored in the same step."""

    observation: Any
    metadata: Mapping[str, Any]
    instruction: str | None
    timestamp: float


@dataclass
class _Take:
    """The open episode. Until its first step, it exists only here."""

    first: _Moment
    first_metadata: dict[str, Any]
    steps: int = 0
    step_values: _Values = field(default_factory=dict)
    episode_values: _Values = field(default_factory=dict)


class EpisodeLogger:
    """Records episodes into `log_dir` as RLDS, after any that it already holds.

    Args:
        name: The dataset's name. By default the folder's existing one, or "recording".
        rate: The intended steps per second, kept for conversion. Real capture times are stored anyway.
        instruction: The language instruction, until `reset` or `step` gives another.
        image_format: "jpeg" (quality 95, the default) or "png" for colour images. Depth is always lossless.
        observation_spec: A Gymnasium space, dm_env spec, TFDS feature or `rlds_bridge` spec, or a dict
            of them; likewise the other specs. What is not declared is inferred from the first step.

    A call that raises `DataError` records nothing, and the episode goes on. `RecordingError` means that
    saving failed. Calls may come from several threads.
    """

    _BARE: ClassVar[bool] = False
    _TAKES_OVER: ClassVar[bool] = False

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
        step_metadata_spec: Metadata = None,
        episode_metadata_spec: Metadata = None,
        split: str = "train",
        version: str = "1.0.0",
    ) -> None:
        if image_format not in (None, "jpeg", "png"):
            raise ConfigError(f"image_format is 'jpeg' or 'png'; found {image_format!r}.")
        given = {
            "observation": observation_spec,
            "action": action_spec,
            "step_metadata": step_metadata_spec or {},
            "episode_metadata": episode_metadata_spec or {},
        }
        specs: dict[str, Any] = {
            k: None if v is None else to_spec(v, k, lossy=image_format != "png") for k, v in given.items()
        }
        self._declared = Declared(**specs, image_format=image_format, bare=self._BARE)
        store = open_store(log_dir, name, version, split, rate, take_over=self._TAKES_OVER)
        self._path = store.path
        self._stored = store.schema
        self._identity = (
            store.info["name"] if store.info else name or "recording",
            version,
            split,
            rate and float(rate),
        )
        self._earlier = sum(store.lengths(split))
        self._finished = 0
        self._instruction = instruction
        self._layout: Layout | None = None
        self._declared_layout: Layout | None = None
        self._header = b""
        self._copier = Copier()
        self._take: _Take | None = None
        self._closed = self._warned = False
        self._lock = threading.RLock()  # a signal handler may call in while its thread is inside a call
        self._background = Background(store, split)
        shutdown.watch(self._background)
        self._finalizer = weakref.finalize(self, shutdown.finish_unattended, self._background)
        self._finalizer.atexit = False  # `shutdown` does that, after the application's later handlers
        if self._declared.observation is not None and self._declared.action is not None:
            try:
                self._declared_layout = self._negotiate(None, None, {}, {})
            except BaseException:
                self.close()
                raise

    @property
    def path(self) -> Path:
        return self._path

    @property
    def episodes(self) -> int:
        """The episodes that the folder held, plus those finished since and not taken back."""
        return self._earlier + self._finished

    @property
    def recording(self) -> bool:
        """Whether an episode is open, so that `step` may be called."""
        return self._take is not None

    def reset(
        self,
        observation: Any,
        *,
        instruction: str | None = None,
        metadata: Metadata = None,
        episode_metadata: Metadata = None,
        timestamp: float | None = None,
    ) -> None:
        """Begin an episode. One that is open is saved as truncated, or dropped if it has no step."""
        moment = self._moment(observation, metadata, instruction, timestamp)
        with self._lock:
            self._check_usable()
            self._check_start(moment, episode_metadata or {})
            take = _Take(moment._replace(observation=snapshot(observation)), snapshot(episode_metadata or {}))
            self._end(None)
            self._take = take
            self._instruction = moment.instruction or ""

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
        metadata: Metadata = None,
        episode_metadata: Metadata = None,
        timestamp: float | None = None,
    ) -> None:
        """Record `action`, taken from the previous observation, and the `observation` that followed.

        `reward` defaults to 0, and `discount` to 1, or 0 on termination. `metadata`, `instruction` and
        `timestamp` (Unix seconds, by default now) go with the new observation. Metadata that is left out
        keeps its last value in the episode, and starts as zero or empty.
        """
        moment = self._moment(observation, metadata, instruction, timestamp)
        self._step(action, reward, discount, terminated, truncated, moment, snapshot(episode_metadata or {}))

    def set_episode_metadata(self, **values: Any) -> None:
        """Set metadata of the open episode, such as `success=True`."""
        with self._lock:
            take = self._open_take()
            if not take.steps:
                self._check_start(take.first, {**take.first_metadata, **values})
                take.first_metadata.update(snapshot(values))
                return
            assert self._layout is not None
            changed = {**take.episode_values, **self._layout.episode_metadata(snapshot(values))}
            self._background.submit(Request([(journal.METADATA, _flat(changed))]))
            take.episode_values = changed

    def end_episode(self, *, terminated: bool = False, **metadata: Any) -> None:
        """Save the open episode, if there is one, with any last metadata such as `success=True`."""
        with self._lock:
            self._check_usable()
            if metadata and self._take:
                self.set_episode_metadata(**metadata)
            self._end(journal.TERMINATED if terminated else None)

    def discard(self) -> None:
        """Drop the open episode, if there is one. Nothing of it stays on disk."""
        with self._lock:
            self._check_usable()
            request = self._background.submit(Request(then=Then.DISCARD))
            self._take = None
            self._wait(request)

    def undo(self) -> bool:
        """Remove the episode that this logger finished last, and wait for that. False if there is none."""
        with self._lock:
            self._check_usable()
            if not self._finished:
                return False
            self._finished -= 1
            self._wait(self._background.submit(Request(then=Then.UNDO)))
            return True

    def flush(self) -> None:
        """Wait until every finished episode is in the dataset, and every step so far is safe from a power cut."""
        with self._lock:
            self._check_usable()
            self._wait(self._background.submit(Request(then=Then.FLUSH)))

    def close(self) -> None:
        """Save the open episode, wait for everything, and unlock the folder. Calling it again does nothing."""
        take = self._take
        self._take = None
        self._closed = True
        self._finished += bool(take and take.steps)
        shutdown.finish(self._background)
        self._pass_on_notices()
        if self._background.failure and not self._background.failure_reported:
            raise self._background.error() from self._background.failure

    def __enter__(self) -> "EpisodeLogger":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def _moment(self, observation: Any, metadata: Metadata, instruction: str | None, timestamp: Any) -> _Moment:
        now = time.time() if timestamp is None else snapshot(timestamp)
        return _Moment(
            observation, snapshot(metadata or {}), self._instruction if instruction is None else instruction, now
        )

    def _step(
        self,
        action: Any,
        reward: Any,
        discount: Any,
        terminated: Any,
        truncated: Any,
        moment: _Moment,
        given: Mapping[str, Any],
        hold: bool = False,
    ) -> None:
        """With `hold`, an episode that ends stays open for metadata until the next `end_episode`."""
        terminated = bool(_number(terminated, "terminated", 0))
        truncated = bool(_number(truncated, "truncated", 0))
        outcome = action, _number(reward, "reward", 0), _number(discount, "discount", not terminated)
        ending = journal.TERMINATED if terminated else journal.TRUNCATED if truncated else None
        with self._lock:
            take = self._open_take()
            if self._background.make_room() and not self._warned:
                self._warned = True
                self._background.notices.append(
                    f"Saving is more than {MAX_LAG} s behind, so the control loop is waiting for it; no frame is "
                    "dropped. Use JPEG, smaller images or a faster disk."
                )
            self._check_usable()
            first = take.first
            records = []
            if not take.steps:
                given = {**take.first_metadata, **given}
            layout = self._layout or self._negotiate(
                first.observation, action, {**moment.metadata, **first.metadata}, given
            )
            step_values = take.step_values
            episode_values = take.episode_values
            if not take.steps:
                step_values = layout.blank_step_metadata() | layout.step_metadata(*first[1:])
                episode_values = layout.blank_episode_metadata()
                records.append((journal.ROW, layout.observation(first.observation) + _flat(step_values)))
            if given or not take.steps:
                episode_values = episode_values | layout.episode_metadata(given)
                records.insert(0, (journal.METADATA, _flat(episode_values)))
            step_values = step_values | layout.step_metadata(*moment[1:])
            theirs = layout.outcome(*outcome) + layout.observation(moment.observation)
            records.append((journal.ROW, [*map(self._copier.copy, theirs), *_flat(step_values)]))

            # Everything is checked: from here on the step is accepted.
            if self._layout is None:
                self._layout = layout
                self._header = journal.Header(*self._identity, layout.schema).record()
            request = Request([*records, (ending, [])] if ending else records, None if take.steps else self._header)
            if ending and not hold:
                request.then = Then.SAVE
            # Before our own state changes: if Ctrl-C came between, the journal must not be the one behind.
            self._background.submit(request)
            take.step_values = step_values
            take.episode_values = episode_values
            take.steps = take.steps + 1
            self._instruction = moment.instruction or ""
            if request.then is Then.SAVE:
                self._take = None
                self._finished = self._finished + 1
            if ending:
                self._wait(request)

    def _end(self, ending: bytes | None) -> None:
        take = self._take
        self._take = None
        if take and take.steps:
            self._finished += 1
            self._wait(self._background.submit(Request([(ending, [])] if ending else [], then=Then.SAVE)))

    def _wait(self, request: Request) -> None:
        """Once an episode's end is in its journal, no kill can lose it."""
        self._background.wait(request)
        self._raise_failure()

    @property
    def _has_success(self) -> bool:
        return self._stored is None or Layout(self._stored, self._declared).has_episode_key("success")

    def _check_action(self, action: Any) -> None:
        """For wrappers: an action that would be refused must not reach the environment first."""
        if layout := self._layout or self._declared_layout:
            layout.outcome(action, 0, 0)

    def _check_start(self, moment: _Moment, episode_metadata: Mapping[str, Any]) -> None:
        layout = self._layout or self._negotiate(
            moment.observation, 0.0, moment.metadata, episode_metadata, "steps/action"
        )
        layout.observation(moment.observation)
        layout.step_metadata(*moment[1:])
        layout.episode_metadata(episode_metadata)

    def _negotiate(
        self, observation: Any, action: Any, step: Mapping[str, Any], episode: Mapping[str, Any], *unknown: str
    ) -> Layout:
        """The layout that these first values would give."""
        schema = new_schema(self._declared, observation, action, step, episode)
        if self._stored is None:
            writable_columns(schema)
        elif found := differences(self._stored, schema, self._declared, skip=unknown):
            lines = "".join(f"\n  {line}" for line in found)
            raise DataError(f"{self._path} has a different schema:{lines}\nRecord into another folder, or match it.")
        return Layout(self._stored or schema, self._declared)

    def _open_take(self) -> _Take:
        self._check_usable()
        if self._take is None:
            raise ConfigError("No episode is open: none was begun, or it has ended. Call reset(observation) first.")
        return self._take

    def _check_usable(self) -> None:
        if self._closed or self._background.finished:
            raise ConfigError("This logger is closed. Open a new one to go on.")
        if not self._background.is_ours:
            raise ConfigError("A logger works only in the process that opened it, not after a fork.")
        self._raise_failure()
        self._pass_on_notices()

    def _raise_failure(self) -> None:
        if self._background.failure:
            raise self._background.error() from self._background.failure

    def _pass_on_notices(self) -> None:
        while self._background.notices:
            warnings.warn(self._background.notices.popleft(), stacklevel=5)


def _flat(values: _Values) -> list[Value]:
    return [value for group in values.values() for value in group]


def _number(value: Any, key: str, default: float) -> np.float32:
    """A float32 from None, a Python or NumPy number, or an array or tensor of one element."""
    try:
        item = as_array(value).item()
        if not isinstance(item, str | bytes):
            return np.float32(default if item is None else item)
    except (ValueError, TypeError):
        pass
    raise DataError(f"{key!r}: expected one number or None, found {value!r:.80}.")
