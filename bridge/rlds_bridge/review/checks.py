"""What can be wrong with one episode."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import DataError
from rlds_bridge.core.frames import Frames, is_images
from rlds_bridge.core.language import find_instructions
from rlds_bridge.core.lazy_tensor import LazyTensor
from rlds_bridge.core.schema import fits
from rlds_bridge.core.tree import flatten
from rlds_bridge.formats.mp4.video import VideoFrames
from rlds_bridge.recipes.recipe import Recipe, StandardizedEpisode, standardize

ERRORS = ("damaged", "metadata", "image", "nan", "flags")
WARNINGS = ("frozen", "black", "constant", "idle", "instruction", "gap", "duplicate", "empty")
_BOOKKEEPING = ("index", "episode_index", "task_index", "timestamp", "capture_time_ns")
_LEAST_STEPS = 10  # of a frozen or idle stretch, unless it is the whole episode
_FROZEN_SECONDS = 1
_IDLE_SECONDS = 2
_VIDEO_NOISE = 0.2  # grey levels by which the frames of a still video differ
_BLACK = 12  # grey levels, above a covered lens's noise
_GAP = 2.5  # periods: more than one step was missed


class Flaw(NamedTuple):
    kind: str
    step: int | None
    text: str


@dataclass
class Examined:
    flaws: list[Flaw] = field(default_factory=list)
    content: bytes = b""
    """Equal for two episodes that differ only in when they were recorded and where they lie."""
    standard: StandardizedEpisode | None = None


def examine(episode: Episode, recipe: Recipe | None, rate: float | None) -> Examined:
    """`recipe` must keep each step's number."""
    if not len(episode):
        return Examined([Flaw("empty", None, "it has no steps")])
    flaws = list[Flaw]()
    content = hashlib.sha256()
    steps = flatten(episode.steps)
    for key, values in steps.items():
        if is_images(values):
            flaws += _camera(key, values, rate, content)
        else:
            flaws += _tensor(key, values, content)
    standard = standardize(recipe, episode) if recipe else None
    flaws += [*_flags(steps, len(episode)), *_gaps(steps, rate), *(_idle(standard, rate) if standard else ())]
    if (texts := find_instructions(episode.steps)) is not None and (
        blank := [t for t, text in enumerate(texts) if not text.strip()]
    ):
        flaws.append(Flaw("instruction", blank[0], f"{len(blank)} of {len(texts)} steps have no instruction"))
    return Examined(flaws, content.digest(), standard)


def _tensor(key: str, values: Any, content: Any) -> Iterator[Flaw]:
    finite = []
    for block in (step[None] for step in values) if isinstance(values, LazyTensor) else [values]:
        if block.dtype.kind == "f":
            finite += np.isfinite(block).reshape(len(block), -1).all(axis=1).tolist()
        if key not in _BOOKKEEPING:
            content.update(repr(block.tolist()).encode() if block.dtype == object else block.tobytes())
    if not all(finite):
        yield Flaw("nan", finite.index(False), f"{key} holds NaN or infinity, in {finite.count(False)} steps")


def _camera(key: str, frames: Frames, rate: float | None, content: Any) -> Iterator[Flaw]:
    black = np.zeros(len(frames), bool)
    same = np.zeros(len(frames), bool)
    previous = None
    noise = _VIDEO_NOISE if isinstance(frames, VideoFrames) else 0
    t = -1
    try:
        for t, pixels in enumerate(frames):
            if not fits(pixels.shape, frames.shape[1:]):
                yield Flaw("image", t, f"{key} has shape {pixels.shape}, where the schema says {frames.shape[1:]}")
                return
            content.update(np.ascontiguousarray(pixels))
            black[t] = not (pixels > (_BLACK if pixels.dtype == np.uint8 else 0)).any()
            if previous is not None and previous.shape == pixels.shape:
                same[t] = np.array_equal(pixels, previous) or bool(
                    noise and np.abs(pixels[::2, ::2].astype(np.float32) - previous[::2, ::2]).mean() < noise
                )
            previous = pixels
    except DataError as error:
        yield Flaw("image", t + 1, f"{key} does not decode: {error}")
        return
    if runs := _runs(black, 1):
        yield Flaw("black", runs[0].start, f"{key} is black in {black.sum()} of {len(frames)} steps")
    for run in _runs(same & ~black, _least(rate, _FROZEN_SECONDS, len(frames))):
        yield Flaw("frozen", run.start, f"{key} repeats the frame before for {len(run)} steps")


def _flags(steps: dict[str, Any], count: int) -> Iterator[Flaw]:
    for key, step in (("is_first", 0), ("is_last", count - 1)):
        if isinstance(flags := steps.get(key), np.ndarray) and flags.shape == (count,):  # noqa: SIM102
            if len(wrong := np.flatnonzero(flags.astype(bool) != (np.arange(count) == step))):
                yield Flaw(
                    "flags", int(wrong[0]), f"{key} is {bool(flags[wrong[0]])}, and must be true at step {step} alone"
                )


def _gaps(steps: dict[str, Any], rate: float | None) -> Iterator[Flaw]:
    key, unit = ("capture_time_ns", 1e-9) if "capture_time_ns" in steps else ("timestamp", 1)
    times = steps.get(key)
    if isinstance(times, np.ndarray) and times.ndim == 1 and len(times) > 1 and (unit != 1 or times.dtype.kind == "f"):
        waits = np.diff(times) * unit
        period = max(float(np.median(waits)), 1 / (rate or 100))
        if len(odd := np.flatnonzero((waits > _GAP * period) | (waits < 0))):
            text = (
                f"{waits[odd[0]]:.3f} s passed since the step before, where {period:.3f} s is usual ({len(odd)} times)"
            )
            yield Flaw("gap", int(odd[0]) + 1, text)


def _idle(standard: StandardizedEpisode, rate: float | None) -> Iterator[Flaw]:
    """The command stays the same, and either the robot does too or the command is no motion."""
    action, state = (v.values.reshape(len(v.values), -1) for v in (standard.action, standard.state))
    with np.errstate(invalid="ignore"):
        held, still = (
            np.abs(np.diff(v, axis=0, prepend=np.nan)).max(axis=1, initial=0) < 1e-4 for v in (action, state)
        )
    is_zero = ~action[:, : -1 if action.shape[1] > 3 else None].any(axis=1)  # an arm's gripper may stay open
    for run in _runs(held & (is_zero | (still & bool(state.size))), _least(rate, _IDLE_SECONDS, len(action))):
        yield Flaw("idle", run.start - 1, f"nothing moves for {len(run) + 1} steps")


def _least(rate: float | None, seconds: float, count: int) -> int:
    return min(max(_LEAST_STEPS, round(seconds * (rate or 0))), max(count - 1, 3))


def _runs(flags: NDArray[np.bool_], least: int) -> list[range]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()
    return [range(start, stop) for start, stop in edges if stop - start >= least]
