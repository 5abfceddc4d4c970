"""`MapDataset` under a shuffling sampler beside `TorchRLDSDataset`, with the same workers and batch size.

Both have Octo's pretraining settings. Runs alternate, and each figure is their median. The CPU time is that of all
processes, and so means something on a busy machine too.
"""

import argparse
import contextlib
import itertools
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import psutil
from torch.utils.data import DataLoader, Dataset

import pretraining
import rlds_bridge as rb
from measuring import machine, row, samples_per_second
from rlds_bridge import octo
from rlds_bridge.core.cpus import usable_cores

WARM_UP_SECONDS = 2
LENGTH = 1_000_000  # so that no run restarts its workers


class OneAtATime(Dataset[Any]):
    """A wrapper without `__getitems__`, as openpi puts around a dataset."""

    def __init__(self, dataset: rb.MapDataset) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Any:
        return self._dataset[index]


def cpu_seconds() -> float:
    """Of this process and of all that run below it."""
    this = psutil.Process()
    total = 0.0
    for process in [this, *this.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])  # with that of children that have ended
    return total


def speed(loader: DataLoader[Any], seconds: float) -> tuple[float, float]:
    """Samples for each second, and for each second of CPU time."""
    batches: Iterator[Any] = itertools.chain.from_iterable(itertools.repeat(loader))
    next(batches)
    samples_per_second(batches, WARM_UP_SECONDS)
    cpu_start = cpu_seconds()
    start = time.perf_counter()
    rate = samples_per_second(batches, seconds)
    return rate, rate * (time.perf_counter() - start) / (cpu_seconds() - cpu_start)


def compare(mixture: Any, workers: int, size: int, seconds: float, runs: int) -> None:
    mapped = rb.MapDataset(mixture, length=LENGTH)
    streamed = rb.TorchRLDSDataset(mixture, batch_size=size)
    one_at_a_time = OneAtATime(mapped)
    results: dict[str, list[tuple[float, float]]] = {}
    for run in range(runs):
        streamed.set_epoch(run)
        loaders = {
            "TorchRLDSDataset": DataLoader(streamed, None, num_workers=workers),
            "MapDataset": DataLoader(mapped, size, shuffle=True, num_workers=workers),
            "MapDataset, one index at a time": DataLoader(one_at_a_time, size, shuffle=True, num_workers=workers),
        }
        for name, loader in loaders.items():
            results.setdefault(name, []).append(speed(loader, seconds))
    print(f"num_workers={workers}, batches of {size}")
    medians = {name: [median(column) for column in zip(*found, strict=True)] for name, found in results.items()}
    best_rate, best_cpu_rate = medians["TorchRLDSDataset"]
    for name, (rate, cpu_rate) in medians.items():
        note = f"{rate / best_rate:4.0%};  {cpu_rate:5.0f} for a second of CPU, {cpu_rate / best_cpu_rate:4.0%}"
        row(name, f"{rate:.0f} samples/s", note)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the folder that corpus.py wrote")
    parser.add_argument("--workers", type=int, nargs="+", default=[usable_cores(), 0])
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[8, 32])
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    mixture = pretraining.mixture(octo, octo, str(options.corpus), None)
    print(machine())
    for workers, size in itertools.product(options.workers, options.batch_sizes):
        compare(mixture, workers, size, options.seconds, options.runs)


if __name__ == "__main__":
    main()
