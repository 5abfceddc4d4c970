"""The checks that `verify` makes of one episode."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import DataChangedError, DataError
from rlds_bridge.core.frames import Frames, is_images
from rlds_bridge.core.language import find_instructions
from rlds_bridge.core.lazy_tensor import LazyTensor
from rlds_bridge.core.schema import fits
from rlds_bridge.core.timing import clock_fault, rate_fault
from rlds_bridge.core.tree import Tree, flatten
from rlds_bridge.formats.mp4.seeking import is_spliced, unreachable_steps
from rlds_bridge.formats.mp4.video import VideoFrames
from rlds_bridge.recipes.recipe import Recipe, StandardizedEpisode, Vector, standardize

ERRORS = ("damaged", "metadata", "image", "nan", "flags")
WARNINGS = (
    *("stale", "frozen", "black", "constant", "idle", "instruction", "gap", "duplicate", "empty", "seek"),
    *("unrecovered", "missing", "clock", "rate", "part"),
)
_NOT_CONTENT = ("index", "episode_index", "task_index", "timestamp", "capture_time_ns")
_MIN_STEPS = 10  # of a frozen or idle stretch, unless it is the whole episode
_FROZEN_SECONDS = 1
_IDLE_SECONDS = 2
_VIDEO_NOISE = 0.2  # grey levels by which the frames of a still video differ
_BLACK = 12  # grey levels, above a covered lens's noise
_GAP = 2.5  # periods: more than one step was missed
_STILL = 1e-4  # the change of an action or a state that counts as none

_AddToDigest: TypeAlias = Callable[[Any], None]


class Flaw(NamedTuple):
    """One thing that is wrong with an episode."""

    kind: str
    """One of `ERRORS` and `WARNINGS`."""
    step: int | None
    """Where it first shows. None if it is about the whole episode."""
    text: str


@dataclass
class EpisodeCheck:
    """An episode's flaws, and what the checks across episodes need of it."""

    flaws: list[Flaw] = field(default_factory=list)
    digest: bytes = b""
    """Equal for two episodes that differ only in when they were recorded and where they lie. Empty if unread."""
    action: Vector | None = None


def check_episode(episode: Episode, recipe: Recipe | None, rate: float | None) -> EpisodeCheck:
    """Decode all of an episode and check it. `recipe` finds its action and state, and must keep each step's number."""
    if not len(episode):
        return EpisodeCheck([Flaw("empty", None, "it has no steps")])
    flaws: list[Flaw] = []
    digest = hashlib.sha256()
    steps = flatten(episode.steps)
    for key, values in steps.items():
        if is_images(values):
            flaws += _check_camera(key, values, rate, digest.update)
        else:
            flaws += _check_tensor(key, values, digest.update)
    flaws += _check_flags(steps, len(episode))
    flaws += _check_times(steps, rate)
    standard = standardize(recipe, episode) if recipe else None
    if standard:
        flaws += _check_motion(standard, rate)
    flaws += _check_instructions(steps)
    return EpisodeCheck(flaws, digest.digest(), standard.action if standard else None)


def _check_tensor(key: str, values: NDArray[Any] | LazyTensor, add_to_digest: _AddToDigest) -> Iterator[Flaw]:
    # A large tensor goes a step at a time, so that it is never in memory whole.
    blocks = (step[None] for step in values) if isinstance(values, LazyTensor) else [values]
    finite: list[bool] = []
    for block in blocks:
        if block.dtype.kind == "f":
            finite += np.isfinite(block).reshape(len(block), -1).all(axis=1).tolist()
        if key not in _NOT_CONTENT:
            add_to_digest(repr(block.tolist()).encode() if block.dtype == object else block.tobytes())
    if not all(finite):
        yield Flaw("nan", finite.index(False), f"{key} holds NaN or infinity, in {finite.count(False)} steps")


def _check_camera(key: str, frames: Frames, rate: float | None, add_to_digest: _AddToDigest) -> Iterator[Flaw]:
    black = np.zeros(len(frames), bool)
    repeated = np.zeros(len(frames), bool)
    noise = _VIDEO_NOISE if isinstance(frames, VideoFrames) else 0
    previous = None
    t = -1
    try:
        for t, pixels in enumerate(frames):
            if not fits(pixels.shape, frames.shape[1:]):
                yield Flaw("image", t, f"{key} has shape {pixels.shape}, where the schema says {frames.shape[1:]}")
                return
            add_to_digest(np.ascontiguousarray(pixels))
            black[t] = not (pixels > (_BLACK if pixels.dtype == np.uint8 else 0)).any()
            repeated[t] = previous is not None and _looks_same(pixels, previous, noise)
            previous = pixels
    except DataChangedError:
        raise
    except DataError as error:
        yield Flaw("image", t + 1, f"{key} does not decode: {error}")
        return
    missing = frames.missing
    if missing.any():
        yield Flaw("missing", int(missing.argmax()), f"{key} gave no frame in {missing.sum()} of {len(frames)} steps")
    repeated &= ~missing
    black &= ~missing
    if black.any():
        yield Flaw("black", int(black.argmax()), f"{key} is black in {black.sum()} of {len(frames)} steps")
    for run in _long_runs(repeated & ~black, _FROZEN_SECONDS, rate):
        yield Flaw("frozen", run.start, f"{key} repeats the frame before for {len(run)} steps")
    if isinstance(frames, VideoFrames):
        yield from _check_seeking(key, frames)


def _check_seeking(key: str, frames: VideoFrames) -> Iterator[Flaw]:
    fix = "`rlds-bridge merge SRC -o DST` writes a copy that it can read"
    if is_spliced(frames):
        yield Flaw("image", 0, f"{key} starts in an open GOP after another encoding, so LeRobot loses frames. {fix}")
    elif steps := unreachable_steps(frames):
        yield Flaw("seek", steps[0], f"{key} has {len(steps)} frames that LeRobot cannot seek to. {fix}")


def _looks_same(pixels: NDArray[Any], other: NDArray[Any], noise: float) -> bool:
    if np.array_equal(pixels, other):
        return True
    if not noise or pixels.shape != other.shape:
        return False
    return bool(np.abs(pixels[::2, ::2].astype(np.float32) - other[::2, ::2]).mean() < noise)


def _check_flags(steps: Tree, count: int) -> Iterator[Flaw]:
    for key, step in (("is_first", 0), ("is_last", count - 1)):
        flags = steps.get(key)
        if not isinstance(flags, np.ndarray) or flags.shape != (count,):
            continue
        wrong = np.flatnonzero(flags.astype(bool) != (np.arange(count) == step))
        if len(wrong):
            at = int(wrong[0])
            yield Flaw("flags", at, f"{key} is {bool(flags[at])}, and must be true at step {step} alone")


def _check_times(steps: Tree, rate: float | None) -> Iterator[Flaw]:
    waits = _seconds_between_steps(steps)
    if waits is None:
        return
    times: Any = steps.get("timestamp")
    if "capture_time_ns" not in steps and (fault := clock_fault(float(np.abs(np.nan_to_num(times)).max()))):
        yield Flaw("clock", None, fault)
        return
    if fault := rate_fault(len(waits), float(waits.sum()), rate):
        yield Flaw("rate", None, fault)
    period = max(float(np.median(waits)), 1 / (rate or 100))
    odd = np.flatnonzero((waits > _GAP * period) | (waits < 0))
    if len(odd):
        at = int(odd[0])
        text = f"{waits[at]:.3f} s passed since the step before, where {period:.3f} s is usual ({len(odd)} times)"
        yield Flaw("gap", at + 1, text)


def _seconds_between_steps(steps: Tree) -> NDArray[Any] | None:
    times = steps.get("capture_time_ns", steps.get("timestamp"))
    if not isinstance(times, np.ndarray) or times.ndim != 1 or len(times) < 2:
        return None
    if "capture_time_ns" in steps:
        return np.diff(times) * 1e-9
    return np.diff(times) if times.dtype.kind == "f" else None  # whole numbers are in some unknown unit


def _check_motion(standard: StandardizedEpisode, rate: float | None) -> Iterator[Flaw]:
    """Find idle stretches: the command stays the same, and either the robot does too or the command is no motion."""
    count = len(standard.action.values)
    action = standard.action.values.reshape(count, -1)
    state = standard.state.values.reshape(count, -1)
    motion = action[:, :-1] if action.shape[1] > 3 else action  # an arm's gripper may stay open
    at_rest = ~motion.any(axis=1)
    if state.size:
        at_rest |= _unchanged(state)
    for run in _long_runs(_unchanged(action) & at_rest, _IDLE_SECONDS, rate):
        yield Flaw("idle", run.start - 1, f"nothing moves for {len(run) + 1} steps")


def _unchanged(rows: NDArray[np.float32]) -> NDArray[np.bool_]:
    """For each row, whether it is the same as the one before."""
    with np.errstate(invalid="ignore"):
        return np.abs(np.diff(rows, axis=0, prepend=np.nan)).max(axis=1, initial=0) < _STILL


def _check_instructions(steps: Tree) -> Iterator[Flaw]:
    texts = find_instructions(steps)
    blank = [t for t, text in enumerate(texts) if not text.strip()]
    if blank:
        yield Flaw("instruction", blank[0], f"{len(blank)} of {len(texts)} steps have no instruction")


def _long_runs(flags: NDArray[np.bool_], seconds: float, rate: float | None) -> list[range]:
    """The stretches of steps in which `flags` holds for so many seconds, or for all of a short episode."""
    whole_episode = max(len(flags) - 1, 3)
    min_steps = min(max(_MIN_STEPS, round(seconds * (rate or 0))), whole_episode)
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()
    return [range(start, stop) for start, stop in edges if stop - start >= min_steps]
