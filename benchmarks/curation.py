"""What an edit costs beside a full copy, and how soon the viewer opens. See docs/performance.md."""

import argparse
import functools
import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import rlds_bridge as rb
from corpus import find_videos, jpegs
from measuring import machine, row

CAMERAS = ("top", "wrist")
DISTINCT_TAKES = 10  # of LeRobot's, which are then merged over and over, since encoding all would take an hour


def takes(footage: Path, count: int, steps: int) -> Iterator[rb.Episode]:
    """Episodes of two cameras of real footage and two arms."""
    images = [itertools.cycle(jpegs(video)) for video in find_videos(footage)[-len(CAMERAS) :]]
    rng = np.random.default_rng(0)
    for number in range(count):
        joints = rng.normal(0, 0.01, (steps, 14)).cumsum(axis=0).astype(np.float32)
        cameras = {name: [next(own) for _ in range(steps)] for name, own in zip(CAMERAS, images, strict=True)}
        values = {"observation": {**cameras, "joints": joints}, "action": joints + 0.01}
        yield rb.Episode({**values, "language_instruction": [f"task {number % 5}"] * steps}, {"success": False})


def datasets(footage: Path, folder: Path, count: int, steps: int) -> Iterator[tuple[str, Path]]:
    """A recording, with a shard for each take, and then as many takes in LeRobot."""
    options: dict[str, Any] = {"name": "takes", "rate": 30, "add_flags": True, "shard_bytes": 1}
    yield "RLDS", rb.write_rlds(folder / "rlds", takes(footage, count, steps), **options)
    shutil.rmtree(folder / "rlds")
    rb.convert(rb.write_rlds(folder / "few", takes(footage, DISTINCT_TAKES, steps), **options), folder / "converted")
    rb.merge([folder / "converted"] * (count // DISTINCT_TAKES), folder / "lerobot")
    yield "LeRobot v3.0", folder / "lerobot"


def seconds(work: Callable[[], object]) -> float:
    """How long it takes until the result is on disk."""
    os.sync()
    start = time.perf_counter()
    work()
    os.sync()
    return time.perf_counter() - start


def measure_edits(label: str, root: Path) -> None:
    copy = root.with_name("copy")
    gigabytes = sum(path.stat().st_size for path in root.rglob("*")) / 1e9
    plain = seconds(lambda: shutil.copytree(root, copy))
    shutil.rmtree(copy)
    merged = seconds(lambda: rb.merge([root], copy))
    shutil.rmtree(copy)
    print(f"{label}, {gigabytes:.1f} GB")
    row("a full copy by merge", f"{merged:.2f} s")
    row("a full copy of the files", f"{plain:.2f} s")
    edits: dict[str, Callable[[int], object]] = {
        "a new instruction for one take": lambda run: rb.edit(root, task={run: f"relabelled {run}"}),
        "success for one take": lambda run: rb.edit(root, success={run: True}),
        "deleting one take": lambda run: rb.edit(root, delete=0),
    }
    for name, edit in edits.items():
        took = median(seconds(functools.partial(edit, run)) for run in range(3))
        row(name, f"{took:.2f} s", f"{took / merged:.1%} of the merge, {took / plain:.1%} of the files' copy")


def measure_viewer(label: str, root: Path) -> None:
    """From starting the command until a browser shows the list and the first episode's cameras."""
    from playwright.sync_api import sync_playwright

    command = [sys.executable, "-m", "rlds_bridge", "view", str(root), "--serve", "--port", "0"]
    times = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for run in range(3):
            page = browser.new_page()
            environment = {name: value for name, value in os.environ.items() if "DISPLAY" not in name}
            environment["RLDS_BRIDGE_CACHE"] = str(root.with_name(f"cache-{root.name}-{run}"))
            start = time.perf_counter()
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
                assert server.stdout is not None
                page.goto(re.findall(r"http://\S+", server.stdout.readline())[0])
                page.wait_for_function("() => document.querySelectorAll('#cameras img[src]').length === 2", polling=10)
                times.append(time.perf_counter() - start)
                page.close()
                server.terminate()
    row(f"{label}: view --serve, until the first frames show", f"{median(times):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("footage", type=Path, help="a folder with at least two .mp4 files")
    parser.add_argument("--takes", type=int, default=1000, help="for the edits")
    parser.add_argument("--steps", type=int, default=300, help="of each of those")
    parser.add_argument("--viewed", type=int, default=10_000, help="takes of 10 steps, for the viewer")
    options = parser.parse_args()
    print(machine())
    runs = [(measure_edits, options.takes, options.steps), (measure_viewer, options.viewed, 10)]
    for measure, count, steps in (run for run in runs if run[1]):
        with tempfile.TemporaryDirectory() as folder:
            for label, root in datasets(options.footage, Path(folder), count, steps):
                measure(label, root)


if __name__ == "__main__":
    main()
