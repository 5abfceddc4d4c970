"""The recorder with two 640x480 cameras of real footage at 30 Hz. See docs/performance.md."""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import av
import numpy as np
import psutil

from measuring import machine, row
from rlds_bridge import ImageSpec
from rlds_bridge.core import codecs
from rlds_logger import EpisodeLogger

RATE = 30
ACTION = np.zeros(7, np.float32)


def footage(folder: Path) -> Iterator[dict[str, Any]]:
    """Endless observations, with the first frames of two videos as cameras."""
    cameras = []
    for path in sorted(folder.rglob("*.mp4"))[:2]:
        with av.open(str(path)) as video:
            frames = itertools.islice(video.decode(video=0), 60)
            cameras.append([frame.to_ndarray(width=640, height=480, format="rgb24") for frame in frames])
    if len(cameras) < 2:
        raise SystemExit(f"Expected two .mp4 files under {folder}, found {len(cameras)}.")
    return itertools.cycle([{"image": a, "wrist_image": b, "state": ACTION} for a, b in zip(*cameras, strict=False)])


class CopyOnly:
    """A baseline that does the least any recorder must do in a step. Its tail is the machine's own jitter."""

    def reset(self, observation: dict[str, Any]) -> None:
        self._buffers = {key: value.copy() for key, value in observation.items()}

    def step(self, action: Any, observation: dict[str, Any], reward: float, terminated: bool) -> None:
        for key, value in observation.items():
            self._buffers[key][...] = value


def timed_steps(logger: EpisodeLogger | CopyOnly, frames: Iterator[Any], steps: int) -> Iterator[float]:
    """Milliseconds in each `step` of one episode. The last one ends it."""
    logger.reset(next(frames))
    start = time.perf_counter()
    for t in range(1, steps + 1):
        time.sleep(max(0, start + t / RATE - time.perf_counter()))
        before = time.perf_counter()
        logger.step(ACTION, next(frames), 0.0, terminated=t == steps)
        yield (time.perf_counter() - before) * 1000


def step_cost(frames: Iterator[Any], image_format: Literal["jpeg", "png"], count: int, steps: int) -> None:
    """Print the time and CPU of a step, beside those of only copying and of only encoding."""
    print(f"{count} episodes of {steps} steps, {image_format.upper()}")
    samples = [next(frames) for _ in range(30)]
    spec = ImageSpec((480, 640, 3), format=image_format)
    start = time.process_time()
    for sample, camera in itertools.product(samples, ("image", "wrist_image")):
        codecs.encode(spec, sample[camera])
    encoding_cores = (time.process_time() - start) / len(samples) * RATE
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(record=True) as caught:
        wall = time.perf_counter()
        cpu = time.process_time()
        with EpisodeLogger(folder, rate=RATE, image_format=image_format) as logger:
            times = np.array([list(timed_steps(logger, frames, steps)) for _ in range(count)])
        cores = (time.process_time() - cpu) / (time.perf_counter() - wall)
    within = times[:, :-1]
    ends = times[:, -1]
    row("step", f"p99 {np.quantile(within, 0.99):.2f} ms", f"median {np.median(within):.2f}, worst {within.max():.1f}")
    copying = np.array([list(timed_steps(CopyOnly(), frames, steps)) for _ in range(count)])
    row("only copying the frames", f"p99 {np.quantile(copying, 0.99):.2f} ms", f"median {np.median(copying):.2f}")
    row("the step that ends an episode", f"worst {ends.max():.1f} ms", f"median {np.median(ends):.1f}")
    row(
        "CPU, all threads",
        f"{cores:.2f} cores",
        f"{cores / encoding_cores:.2f}x the encoding alone; {len(caught)} warnings",
    )


def long_episode(frames: Iterator[Any], seconds: int) -> None:
    """Print how time and memory develop through one long episode, and what saving it takes."""
    print(f"One episode of {seconds} s")
    process = psutil.Process()
    with tempfile.TemporaryDirectory() as folder, EpisodeLogger(folder, rate=RATE) as logger:
        steps = [(spent, process.memory_info().rss / 2**20) for spent in timed_steps(logger, frames, seconds * RATE)]
        times, memory = np.array(steps).T
        start = time.perf_counter()
        peak = 0.0
        while not Path(folder, "dataset_info.json").exists():
            peak = max(peak, process.memory_info().rss / 2**20)
            time.sleep(0.02)
        saving = time.perf_counter() - start
        size = sum(shard.stat().st_size for shard in Path(folder).glob("*.tfrecord*")) / 2**20
    row("step", f"p99 {np.quantile(times[:-1], 0.99):.2f} ms", f"the last, which ends it: {times[-1]:.1f} ms")
    tenths = np.array_split(memory, 10)
    first = np.median(tenths[0])
    last = np.median(tenths[-1])
    row("memory (RSS), last tenth against first", f"{last - first:+.1f} MB", f"{peak - first:+.1f} MB while saving")
    row("saving, in the background", f"{saving:.1f} s", f"{size:.0f} MB")


def many_episodes(frames: Iterator[Any], count: int) -> None:
    """Print an episode's cost in a full folder and a new one. They take turns, so that drift is in both."""

    def episode(logger: EpisodeLogger) -> Any:
        marks = [time.perf_counter()]
        logger.reset(next(frames))
        logger.step(ACTION, next(frames))
        logger.step(ACTION, next(frames), terminated=True)
        marks.append(time.perf_counter())
        logger.flush()
        return np.diff([*marks, time.perf_counter()]) * 1000

    print(f"Episodes of 2 steps, after {count} of them")
    with tempfile.TemporaryDirectory() as root, EpisodeLogger(f"{root}/a") as full, EpisodeLogger(f"{root}/b") as new:
        for _ in range(count):
            episode(full)
        late, early = np.median([(episode(full), episode(new)) for _ in range(100)], axis=0)
    for at, label in enumerate(("in the control loop", "saving, in the background")):
        row(label, f"{late[at]:.1f} ms", f"{late[at] / early[at]:.2f}x a new folder's")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("footage", type=Path, help="a folder with two .mp4 files")
    parser.add_argument("--long", type=int, default=600, help="seconds of the long episode; 0 for none")
    parser.add_argument("--many", type=int, default=2000, help="episodes in one folder")
    options = parser.parse_args()
    print(machine())
    code = "import sys, rlds_logger; print([name for name in ('torch', 'tensorflow') if name in sys.modules])"
    start = time.perf_counter()
    heavy = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip()
    row("starting Python and importing rlds_logger", f"{time.perf_counter() - start:.2f} s", f"heavy modules: {heavy}")
    frames = footage(options.footage)
    step_cost(frames, "jpeg", 10, 90)
    step_cost(frames, "png", 2, 90)
    many_episodes(frames, options.many)
    if options.long:
        long_episode(frames, options.long)


if __name__ == "__main__":
    main()
