"""This checkout beside another one of rlds-bridge, taking turns, through the public API. See docs/performance.md."""

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import pretraining
import rlds_bridge as rb
from measuring import machine, measure, row, samples_per_second, serve

SECONDS = 4
MERGED_COPIES = 16


def loader(corpus: str, batched: bool, workers: int) -> float:
    """Seconds for 1,000 samples with Octo's pretraining settings."""
    from torch.utils.data import DataLoader

    from rlds_bridge import octo

    dataset = rb.TorchRLDSDataset(pretraining.mixture(octo, octo, corpus, pretraining.BATCH if batched else None))
    return _streaming(iter(DataLoader(dataset, None if batched else pretraining.BATCH, num_workers=workers)))


def lerobot_stream(root: str) -> float:
    """Seconds for 1,000 items with two frames from each camera."""
    cameras = rb.open_dataset(root).schema.steps["observation"]["images"]
    deltas = {f"observation.images.{name}": [-0.05, 0] for name in cameras}
    stream = rb.LeRobotStream(root, delta_timestamps=deltas, batch_size=pretraining.BATCH)
    return _streaming(batch for _ in range(100) for batch in stream)


def convert(source: str, output: str) -> float:
    """Seconds to convert a dataset, imports included."""
    start = time.perf_counter()
    rb.convert(source, output)
    return time.perf_counter() - start


def merge(source: str, output: str) -> float:
    """Seconds to merge copies of a dataset, imports included."""
    start = time.perf_counter()
    rb.merge([source] * MERGED_COPIES, output)
    return time.perf_counter() - start


def _streaming(batches: Iterator[Any]) -> float:
    def touched() -> Iterator[Any]:
        for batch in batches:
            for part in (batch, batch.get("observation", {}), batch["task"] if "observation" in batch else {}):
                for key in filter(lambda key: "image" in key, part):
                    np.asarray(part[key]).reshape(-1)[::4096].sum()  # shared memory is mapped only when touched
            yield batch

    next(batches)
    samples_per_second(touched(), SECONDS)  # until any decoding processes are up
    return 1000 / samples_per_second(touched(), SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="what corpus.py built")
    parser.add_argument("other", type=Path, help="the root of another checkout")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="measure only the rows whose names have this text")
    options = parser.parse_args()
    print(f"{machine()}; medians of {options.rounds}, this checkout and then the other")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RLDS_BRIDGE_CACHE"] = f"{scratch}/cache"
        rlds = options.corpus / "utaustin_mutex"
        lerobot = Path(scratch, "lerobot")
        output = Path(scratch, "output")
        rb.convert(rlds, lerobot)
        cases: dict[str, tuple[str, dict[str, Any]]] = {
            "loader, whole batches, no workers": ("loader", {"corpus": options.corpus, "batched": True, "workers": 0}),
            "loader, whole batches, 2 workers": ("loader", {"corpus": options.corpus, "batched": True, "workers": 2}),
            "loader, default collate, no workers": (
                "loader",
                {"corpus": options.corpus, "batched": False, "workers": 0},
            ),
            "LeRobotStream, no workers": ("lerobot_stream", {"root": lerobot}),
            "convert to LeRobot": ("convert", {"source": rlds, "output": output}),
            "convert to RLDS": ("convert", {"source": lerobot, "output": output}),
            "merge LeRobot": ("merge", {"source": lerobot, "output": output}),
            "merge RLDS": ("merge", {"source": rlds, "output": output}),
        }
        checkouts = [Path(__file__).resolve().parents[1], options.other.resolve()]
        for label, (function, arguments) in cases.items():
            if options.only not in label:
                continue
            seconds: list[list[float]] = [[], []]
            for number in range(options.rounds):
                for side in (0, 1) if number % 2 else (1, 0):
                    os.environ["PYTHONPATH"] = str(checkouts[side] / "bridge")
                    os.sync()  # so that neither side pays for the other's writes
                    seconds[side].append(measure("regression.py", function, **arguments))
                    shutil.rmtree(output, ignore_errors=True)
            ours, theirs = map(median, seconds)
            ratios = [other / own for own, other in zip(*seconds, strict=True)]
            note = f"{median(ratios):.2f}x as fast ({min(ratios):.2f} to {max(ratios):.2f})"
            row(label, f"{ours:.2f} s, {theirs:.2f} s", note)


if __name__ == "__main__":
    serve(globals()) if sys.argv[-1].startswith("{") else main()
