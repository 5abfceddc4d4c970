"""`LeRobotStream` and `merge` beside LeRobot's own. Run it where lerobot is installed. See docs/performance.md."""

import argparse
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import rlds_bridge as rb
from measuring import machine, measure, peak_megabytes, row, serve, since_start

BATCH = 16
WORKERS = 2


def stream(root: str, kind: str) -> float:
    """Items a second over one whole shuffled pass after its first batch, with two frames from each camera."""
    from torch.utils.data import DataLoader

    from rlds_bridge.formats.registry import open_checked

    folder: Any = open_checked(root)
    cameras = [name for name, feature in folder.description.features.items() if feature.is_camera]
    deltas = {name: [-1 / folder.rate, 0] for name in cameras}
    if kind in ("pyav", "torchcodec"):
        from lerobot.datasets.lerobot_dataset import LeRobotDataset

        order = [int(item["index"]) for item in rb.LeRobotStream(root)]
        theirs = LeRobotDataset("local/set", root=root, delta_timestamps=deltas, video_backend=kind)
        loader: Any = DataLoader(theirs, BATCH, sampler=order, num_workers=WORKERS)
    elif kind == "collated":
        loader = DataLoader(rb.LeRobotStream(root, delta_timestamps=deltas), BATCH, num_workers=WORKERS)
    else:
        ours = rb.LeRobotStream(root, delta_timestamps=deltas, batch_size=BATCH)
        loader = DataLoader(ours, None, num_workers=WORKERS * (kind == "batched"))
    batches = iter(loader)
    count = 0
    next(batches)
    start = time.perf_counter()
    for batch in batches:
        count += len(batch["index"])
        for name in cameras:
            batch[name].numpy().reshape(-1)[::1024].sum()  # shared memory is mapped only when touched
    return count / (time.perf_counter() - start)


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
        "threads": "LeRobotStream, whole batches, threads",
    }
    runs = [{kind: measure("lerobot_data.py", "stream", root=root, kind=kind) for kind in kinds} for _ in range(rounds)]
    rates = {kind: median(run[kind] for run in runs) for kind in kinds}
    for kind, label in kinds.items():
        row(
            label,
            f"{rates[kind]:.0f} items/s",
            f"{rates[kind] / max(rates['pyav'], rates['torchcodec']):.2f}x LeRobot's best",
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
