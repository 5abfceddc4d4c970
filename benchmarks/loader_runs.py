"""Our side of loader.py."""

import itertools
import multiprocessing
import os
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import pretraining
import rlds_bridge as rb
from measuring import peak_megabytes, samples_per_second, serve, since_start, tree_megabytes
from rlds_bridge.core.cpus import usable_cores
from rlds_bridge.pipeline.timings import Stopwatch

WARM_UP_SECONDS = 4  # as for Octo; by then the decoding processes are up


def _mixture(corpus: str, batched: bool, size: int = pretraining.BATCH) -> Any:
    from rlds_bridge import octo

    return pretraining.mixture(octo, octo, corpus, size if batched else None)


def _loader(corpus: str, batched: bool, workers: int, threads: int | None = None) -> Any:
    from torch.utils.data import DataLoader

    dataset = rb.TorchRLDSDataset(_mixture(corpus, batched), threads=threads)
    return DataLoader(dataset, None if batched else pretraining.BATCH, num_workers=workers)


def _used(loader: Any) -> Iterator[Any]:
    """Touch every page of each batch, as copying it to a GPU would. Shared memory is mapped only then."""
    for batch in loader:
        for part, view in itertools.product(("observation", "task"), ("image_primary", "image_wrist")):
            batch[part][view].numpy().reshape(-1)[::4096].sum()
        yield batch


def stream(corpus: str, batched: bool, workers: int, seconds: float, threads: int | None = None) -> dict[str, Any]:
    loader = _loader(corpus, batched, workers, threads)
    batches = _used(loader)
    next(batches)
    first = since_start()
    samples_per_second(batches, WARM_UP_SECONDS)
    loader.dataset.timings(reset=True)
    rate = samples_per_second(batches, seconds)
    return {"first": first, "rate": rate, "shares": loader.dataset.timings().shares}


def own_time(corpus: str, size: int, seconds: float) -> float:
    """The microseconds of CPU that a sample takes in the training process, with the DataLoader's and the system's."""
    from torch.utils.data import DataLoader

    batches = iter(DataLoader(rb.TorchRLDSDataset(_mixture(corpus, True, size)), None))
    samples_per_second(batches, WARM_UP_SECONDS)
    start = time.perf_counter()
    cpu_start = time.process_time()
    rate = samples_per_second(batches, seconds)
    return (time.process_time() - cpu_start) / (time.perf_counter() - start) / rate * 1e6


def beside_python(corpus: str, one_core_rate: float, seconds: float, threads: int | None = None) -> float:
    """The share of its speed that a training step of pure Python keeps, if it takes twice a core's time for a batch."""

    def step(rounds: int) -> None:
        total = 0
        for number in range(rounds):
            total += number * number

    seconds_per_round = min(timeit.repeat(lambda: step(100_000), number=1, repeat=20)) / 100_000
    rounds = int(2 * pretraining.BATCH / one_core_rate / seconds_per_round)
    batches = iter(_loader(corpus, True, 0, threads))
    samples_per_second(batches, WARM_UP_SECONDS)

    def time_of_steps(fetch: Callable[[], object]) -> float:
        moments = []
        for _ in range(15):
            fetch()
            step(rounds)
            moments.append(time.perf_counter())
        return moments[-1] - moments[4]  # from when the loader has just as much ready as in the steady state

    shares = []
    deadline = time.perf_counter() + 2 * seconds
    while time.perf_counter() < deadline:
        shares.append(time_of_steps(lambda: None) / time_of_steps(lambda: next(batches)))
    return median(shares)


def floor(corpus: str, seconds: float) -> dict[str, float]:
    """Only the JPEG decodes that the same samples need, from memory, in one process per core."""
    from rlds_bridge.pipeline.image_requests import BLANK

    stream = _mixture(corpus, False).stream
    count = 1024
    (samples,) = stream.samples([np.arange(count)], Stopwatch())
    refs = np.concatenate([request.refs.ravel() for request in samples.images])
    files = stream.source.store.files
    jpegs = [files[ref["file"]].read_ranges([(ref["offset"], ref["size"])])[0] for ref in refs if ref["file"] != BLANK]
    with multiprocessing.Pool(usable_cores()) as pool:
        images = sum(pool.starmap(_decode_for, [(jpegs, seconds)] * usable_cores()))
    return {"rate": images * count / len(jpegs), "images": len(jpegs) / count}


def _decode_for(jpegs: list[bytes], seconds: float) -> float:
    import simplejpeg

    start = time.perf_counter()
    count = 0
    while time.perf_counter() - start < seconds:
        simplejpeg.decode_jpeg(jpegs[count % len(jpegs)], fastdct=True)
        count += 1
    return count / (time.perf_counter() - start)


def cold(corpus: str, batched: bool, workers: int, rounds: int) -> dict[str, float]:
    """The same samples twice: just after evicting the shards, and again once they are cached."""
    import psutil

    loader = _loader(corpus, batched, workers)
    samples_per_second(iter(loader), WARM_UP_SECONDS)
    count = 150
    spent = np.zeros(2)
    read = np.zeros(2)
    for epoch in range(rounds):
        loader.dataset.set_epoch(epoch)
        for shard in Path(corpus).glob("*/*/*.tfrecord*"):
            with shard.open("rb") as file:
                os.fsync(file.fileno())  # dirty pages would stay
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        for warm in (0, 1):
            batches = _used(loader)
            next(batches)
            start = time.perf_counter()
            before = psutil.disk_io_counters().read_bytes
            for _ in itertools.islice(batches, count):
                pass
            spent[warm] += time.perf_counter() - start
            read[warm] += psutil.disk_io_counters().read_bytes - before
            del batches
    samples = rounds * count * pretraining.BATCH
    return {"cold": samples / spent[0], "warm": samples / spent[1], "kilobytes": read[0] / samples / 1024}


def memory(corpus: str, seconds: float) -> list[float]:
    batches = _used(_loader(corpus, True, 0))
    readings = []
    samples_per_second(batches, 5)
    for _ in range(30):
        samples_per_second(batches, seconds / 30)
        readings.append(tree_megabytes())
    return readings


def index(corpus: str) -> dict[str, float]:
    from rlds_bridge.formats.policy import BadDataPolicy
    from rlds_bridge.formats.registry import open_checked
    from rlds_bridge.index.build import load_index
    from rlds_bridge.index.columns import RecipeColumns

    start = time.perf_counter()
    for name in pretraining.NAMES:
        load_index(open_checked(Path(corpus, name)), RecipeColumns(rb.RECIPES[name]), BadDataPolicy(), rebuild=True)
    return {"seconds": time.perf_counter() - start, "memory": peak_megabytes()}


def positions(steps: int) -> float:
    """Microseconds to draw one position, in 25 simulated datasets with episodes of 20 to 180 steps."""
    from rlds_bridge.pipeline.order import Order

    rng = np.random.default_rng(0)
    order = Order([rng.integers(20, 181, steps // 2500) for _ in range(25)], seed=0, limit=100)
    weights = rng.random(25)
    blocks = itertools.count(0, 512)
    times = timeit.repeat(lambda: order.mixture(next(blocks) + np.arange(512), weights, True), number=200, repeat=7)
    return min(times) / 200 / 512 * 1e6


if __name__ == "__main__":
    serve(globals())
