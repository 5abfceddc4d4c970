"""`rlds-bridge convert` beside the encoder floor: decoding and SVT-AV1, nothing else. See docs/performance.md."""

import argparse
import contextlib
import io
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import av
import psutil
import simplejpeg
from av.video.reformatter import VideoReformatter

import rlds_bridge as rb
from measuring import machine, row
from rlds_bridge.core.cpus import usable_cores
from rlds_bridge.core.tree import leaves

SETTINGS = {"g": "2", "crf": "30", "preset": "12"}


def encode(jpegs: list[bytes], parameters: str) -> None:
    converter = VideoReformatter()
    with av.open(io.BytesIO(), "w", format="mp4") as container:
        stream: Any = container.add_stream("libsvtav1", 20, options={**SETTINGS, "svtav1-params": parameters})
        stream.height, stream.width = simplejpeg.decode_jpeg_header(jpegs[0])[:2]
        stream.pix_fmt = "yuv420p"
        for jpeg in jpegs:
            frame = av.VideoFrame.from_numpy_buffer(simplejpeg.decode_jpeg(jpeg, fastdct=True), "rgb24")
            container.mux(stream.encode(converter.reformat(frame, format="yuv420p", threads=1)))
        container.mux(stream.encode(None))


def floor(videos: list[list[bytes]], processes: int) -> float:
    """From memory, with the processes already started. A single one leaves the threading to the encoder."""
    with multiprocessing.Pool(processes) as pool:
        start = time.perf_counter()
        pool.starmap(encode, [(video, "fast-decode=0" + ":lp=1" * (processes > 1)) for video in videos], chunksize=1)
        return time.perf_counter() - start


def ours(source: Path) -> tuple[float, float]:
    """The whole command's seconds, and the peak of its processes' summed RSS in MB."""
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        peak = 0
        command = [sys.executable, "-m", "rlds_bridge", "convert", str(source), f"{scratch}/out"]
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(one.memory_info().rss for one in [process, *process.children(recursive=True)]))
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(0.5)
        if process.returncode:
            raise SystemExit(f"{' '.join(command)} failed.")
        return time.perf_counter() - start, peak / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="a dataset of JPEG cameras, such as one that corpus.py built")
    parser.add_argument("--large", type=Path, help="the same, built with --repeat 10")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ["SVT_LOG"] = "1"
    episodes = rb.open_dataset(options.dataset, "all")
    videos = [leaf.all_encoded() for e in episodes for _, leaf in leaves(e.steps) if isinstance(leaf, rb.Frames)]
    print(f"{machine()}; {sum(map(len, videos))} frames")
    rounds = [(floor(videos, 1), floor(videos, usable_cores()), *ours(options.dataset)) for _ in range(options.rounds)]
    single, parallel, seconds, memory = map(median, zip(*rounds, strict=True))
    row("floor, one encoder at a time", f"{single:.1f} s")
    row("floor, one encoder per core", f"{parallel:.1f} s")
    row(
        "rlds-bridge convert",
        f"{seconds:.1f} s",
        f"{seconds / min(single, parallel):.2f}x the floor; peak {memory:.0f} MB",
    )
    if options.large:
        large, memory = ours(options.large)
        row("rlds-bridge convert, large", f"{large:.1f} s", f"{large / seconds:.1f}x the time; peak {memory:.0f} MB")


if __name__ == "__main__":
    main()
