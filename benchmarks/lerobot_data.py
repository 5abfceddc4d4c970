"""`LeRobotStream` and `merge` beside LeRobot's own. Run it where lerobot is installed. See docs/performance.md."""

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import rlds_bridge as rb
from measuring import machine, measure, peak_megabytes, row, serve, since_start

BATCH = 16
WORKERS = 2


def windows(root: str) -> dict[str, list[float]]:
    """The `delta_timestamps` that give two frames from each camera."""
    from rlds_bridge.formats.registry import open_checked

    folder: Any = open_checked(root)
    cameras = [name for name, feature in folder.description.features.items() if feature.is_camera]
    return {name: [-1 / folder.rate, 0] for name in cameras}


def second_pass(one_pass: Callable[[], int]) -> dict[str, float]:
    """Items a second, and CPU milliseconds an item, once a first pass has started all workers and decoders."""
    import psutil

    def cpu_seconds() -> float:
        this = psutil.Process()
        return sum(sum(process.cpu_times()[:2]) for process in [this, *this.children(recursive=True)])

    one_pass()
    cpu = cpu_seconds()
    start = time.perf_counter()
    count = one_pass()
    return {"rate": count / (time.perf_counter() - start), "cpu": (cpu_seconds() - cpu) / count * 1000}


def stream(root: str, kind: str) -> dict[str, float]:
    """The speed of a whole shuffled pass that gives uint8."""
    from torch.utils.data import DataLoader

    deltas = windows(root)
    options: dict[str, Any] = {"delta_timestamps": deltas, "return_uint8": True}
    workers: dict[str, Any] = {"num_workers": WORKERS, "persistent_workers": True}
    if kind in ("pyav", "torchcodec"):
        from lerobot.datasets.lerobot_dataset import LeRobotDataset

        theirs = LeRobotDataset("local/set", root=root, video_backend=kind, **options)
        loader: Any = DataLoader(theirs, BATCH, shuffle=True, **workers)
    elif kind == "collated":
        loader = DataLoader(rb.LeRobotStream(root, **options), BATCH, **workers)
    else:
        ours = rb.LeRobotStream(root, batch_size=BATCH, **options)
        loader = DataLoader(ours, None, **workers) if kind == "batched" else DataLoader(ours, None)

    def one_pass() -> int:
        count = 0
        for batch in loader:
            count += len(batch["index"])
            for name in deltas:
                batch[name].numpy().reshape(-1)[::4096].sum()  # shared memory is mapped only when touched
        return count

    return second_pass(one_pass)


def floor(root: str) -> dict[str, float]:
    """The speed of the video decoder alone, on the packets that a pass needs, in as many processes as workers."""
    videos = sorted(Path(root).glob("videos/*/*/*.mp4"))
    items = len(rb.LeRobotStream(root))
    with ProcessPoolExecutor(WORKERS) as pool:

        def one_pass() -> int:
            list(pool.map(decode_share, [videos] * WORKERS, range(WORKERS)))
            return items

        return second_pass(one_pass)


def decode_share(videos: list[Path], worker: int) -> None:
    """Decode what one worker's items need: from a keyframe to the item's frame. No colours are converted."""
    import av

    for path in videos:
        with av.open(path) as container:
            packets = [packet for packet in container.demux(video=0) if packet.size]
            decoder = container.streams.video[0].codec_context
            decoder.thread_count = 1
            for last in range(len(packets) * worker // WORKERS, len(packets) * (worker + 1) // WORKERS):
                first = max(last - 1, 0)
                while not packets[first].is_keyframe:
                    first -= 1
                for packet in packets[first : last + 1]:
                    decoder.decode(packet)


def merge(roots: list[str], output: str, theirs: bool) -> dict[str, float]:
    """The call alone, after either side's imports, and the whole process."""
    import pandas  # noqa: F401  # LeRobot imports it at once, and Arrow on first use wherever it is installed

    if theirs:
        from lerobot.datasets.aggregate import aggregate_datasets

        start = time.perf_counter()
        aggregate_datasets(
            [f"local/{at}" for at in range(len(roots))], "local/all", list(map(Path, roots)), Path(output)
        )
    else:
        function = rb.merge
        rb.open_dataset(roots[0], "all")  # a format's libraries are imported on first use
        start = time.perf_counter()
        function(roots, output)
    result = {"seconds": time.perf_counter() - start, "process": since_start(), "memory": peak_megabytes()}
    shutil.rmtree(output)
    return result


def streaming(root: Path, rounds: int) -> None:
    kinds = {
        "pyav": "LeRobotDataset, PyAV, 2 workers",
        "torchcodec": "LeRobotDataset, TorchCodec, 2 workers",
        "collated": "LeRobotStream, default collate, 2 workers",
        "batched": "LeRobotStream, whole batches, 2 workers",
        "default": "LeRobotStream, whole batches, no workers",
        "floor": "Floor: the video decoder alone, 2 processes",
    }

    def run(kind: str) -> Any:
        if kind == "floor":
            return measure("lerobot_data.py", "floor", root=root)
        return measure("lerobot_data.py", "stream", root=root, kind=kind)

    runs = [{kind: run(kind) for kind in kinds} for _ in range(rounds)]
    rates = {kind: median(run[kind]["rate"] for run in runs) for kind in kinds}
    best = max(rates["pyav"], rates["torchcodec"])
    for kind, label in kinds.items():
        cpu = median(run[kind]["cpu"] for run in runs)
        row(
            label,
            f"{rates[kind]:.0f} items/s",
            f"{rates[kind] / best:.2f}x LeRobot's best; {cpu:.2f} ms of CPU an item",
        )


def merging(root: Path, scratch: Path, rounds: int) -> None:
    copies = [shutil.copytree(root, scratch / str(number)) for number in range(160)]

    def run(count: int, theirs: bool) -> Any:
        os.sync()  # so that neither side pays for the other's writes
        return measure("lerobot_data.py", "merge", roots=copies[:count], output=scratch / "out", theirs=theirs)

    runs = [(run(16, True), run(16, False), run(160, False)) for _ in range(rounds)]
    theirs, small, large = (
        {key: median(r[key] for r in column) for key in column[0]} for column in zip(*runs, strict=True)
    )
    row("aggregate_datasets, 16 copies", f"{theirs['seconds']:.2f} s", f"peak {theirs['memory']:.0f} MB")
    note = f"{theirs['seconds'] / small['seconds']:.1f}x as fast; peak {small['memory']:.0f} MB"
    row("merge, 16 copies", f"{small['seconds']:.2f} s", note)
    row(
        "the same, with start-up on both sides",
        f"{small['process']:.2f} s",
        f"{theirs['process'] / small['process']:.1f}x as fast",
    )
    note = f"{large['seconds'] / small['seconds']:.1f}x the time; peak {large['memory']:.0f} MB"
    row("merge, 160 copies", f"{large['seconds']:.2f} s", note)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="a LeRobot v3.0 dataset")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["stream", "merge"])
    options = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(RLDS_BRIDGE_CACHE=f"{scratch}/cache", HF_HOME=f"{scratch}/hub", HF_HUB_OFFLINE="1")
        if options.only != "merge":
            streaming(options.dataset, options.rounds)
        if options.only != "stream":
            merging(options.dataset, Path(scratch), options.rounds)


if __name__ == "__main__":
    serve(globals()) if sys.argv[-1].startswith("{") else main()
