"""The loader beside Octo and the decode floor, with Octo's pretraining settings. See docs/performance.md."""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

from measuring import machine, measure, row
from rlds_bridge.core.cpus import usable_cores

CORES = usable_cores()
DEFAULT = "whole batches, num_workers=0"
OCTOS_EXAMPLE = "default collate, num_workers=0 (Octo's example)"
ONE_CORE = "whole batches, on one core (threads=0)"
SETUPS: dict[str, dict[str, Any]] = {
    DEFAULT: {"batched": True, "workers": 0},
    f"whole batches, num_workers={CORES}": {"batched": True, "workers": CORES},
    OCTOS_EXAMPLE: {"batched": False, "workers": 0},
    f"default collate, num_workers={CORES}": {"batched": False, "workers": CORES},
    f"whole batches, threads={CORES + 1}": {"batched": True, "workers": 0, "threads": CORES + 1},
    ONE_CORE: {"batched": True, "workers": 0, "threads": 0},
}
ours = functools.partial(measure, "loader_runs.py")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder that corpus.py built")
    parser.add_argument("--large", type=Path, help="the same, built with --repeat 10")
    parser.add_argument("--octo-python", default=sys.executable, help="an interpreter that can import octo")
    parser.add_argument("--seconds", type=float, default=10, help="length of each timing")
    parser.add_argument("--rounds", type=int, default=3, help="timings per set-up, taken in turn")
    parser.add_argument("--soak", type=float, default=600, help="seconds over which memory is watched")
    parser.add_argument("--only", choices=["speed", "memory"], help="measure just this")
    options = parser.parse_args()
    found = subprocess.run([options.octo_python, "-c", "import octo.data.dataset"], capture_output=True)
    octo = None if found.returncode else functools.partial(measure, "loader_octo.py", python=options.octo_python)
    print(machine(), "" if octo else "(Octo is not importable, so it is left out)")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RLDS_BRIDGE_CACHE"] = scratch
        # Octo writes its statistics beside the data, so both sides read through links.
        corpora = [
            linked(path, Path(scratch, str(n))) for n, path in enumerate([options.corpus, options.large]) if path
        ]
        if options.only != "memory":
            indexing(corpora, octo)
            streaming(corpora[0], octo, options)
            if options.large:
                cold_cache(corpora[1])
            positions()
        if options.only != "speed":
            memory(corpora, options.soak)


def positions() -> None:
    print("Drawing a position")
    small, large = (ours("positions", steps=steps) for steps in (10**4, 10**9))
    row("10^4 steps", f"{small:.2f} us")
    row("10^9 steps", f"{large:.2f} us", f"{large / small:.2f}x")


def linked(corpus: Path, target: Path) -> Path:
    for file in corpus.absolute().glob("*/*/*"):
        link = target / file.relative_to(corpus.absolute())
        link.parent.mkdir(parents=True, exist_ok=True)
        if not file.name.startswith("dataset_statistics"):
            link.symlink_to(file)
    return target


def indexing(corpora: list[Path], octo: Any) -> None:
    print("Indexing, from the page cache")
    for corpus in corpora:
        size = f"{sum(file.stat().st_size for file in corpus.glob('*/*/*')) / 2**20:.0f} MB"
        mine = [ours("index", corpus=corpus) for _ in range(2)][1]
        row(f"ours, {size}", f"{mine['seconds']:.2f} s", f"peak {mine['memory']:.0f} MB")
        if octo:
            theirs = octo("statistics", corpus=corpus)
            note = f"peak {theirs['memory']:.0f} MB; ours is {theirs['seconds'] / mine['seconds']:.1f}x as fast"
            row(f"Octo's statistics pass, {size}", f"{theirs['seconds']:.2f} s", note)


def streaming(corpus: Path, octo: Any, options: argparse.Namespace) -> None:
    runs = {name: functools.partial(ours, "stream", **setup) for name, setup in SETUPS.items()}
    runs["decode floor"] = functools.partial(ours, "floor")
    if octo:
        runs["Octo, its example's threads"] = functools.partial(octo, "stream", many_threads=True)
        runs["Octo, autotuned threads"] = functools.partial(octo, "stream", many_threads=False)
    os.environ["NUMBA_CACHE_DIR"] = str(corpus.parent / "numba")
    compiling = ours("stream", corpus=corpus, seconds=0.1, batched=True, workers=0)["first"]
    results: dict[str, list[Any]] = {name: [] for name in runs}
    for _ in range(options.rounds):
        for name, run in runs.items():
            results[name].append(run(corpus=corpus, seconds=options.seconds))

    def middle(name: str, key: str) -> float:
        return median(result[key] for result in results[name])

    peers = [name for name in runs if name.startswith("Octo")]
    print(f"Streaming, {middle('decode floor', 'images'):.2f} images a sample")
    for name in runs:
        rate = middle(name, "rate")
        rates = [result["rate"] for result in results[name]]
        note = f"({min(rates):.0f} to {max(rates):.0f}) {rate / middle('decode floor', 'rate'):.0%} of the floor"
        note += f", {rate / max(middle(peer, 'rate') for peer in peers):.1f}x Octo" if peers else ""
        row(name, f"{rate:.0f} samples/s", note)
    print(f"Of {CORES} times one core's rate")
    for name in (DEFAULT, OCTOS_EXAMPLE):
        share = middle(name, "rate") / (CORES * middle(ONE_CORE, "rate"))
        row(name, f"{share:.0%}")
    row("stages", "", ", ".join(f"{stage} {share:.0%}" for stage, share in results[DEFAULT][-1]["shares"].items()))
    print("CPU time in the training process")
    for size in (16, 64, 256):
        row(
            f"batches of {size}",
            f"{ours('own_time', corpus=corpus, size=size, seconds=options.seconds):.0f} us a sample",
        )
    print("Speed that a training step of pure Python keeps")
    for name, threads in (("the default", None), (f"threads={CORES + 1}", CORES + 1)):
        settings = {"one_core_rate": middle(ONE_CORE, "rate"), "seconds": options.seconds, "threads": threads}
        row(name, f"{ours('beside_python', corpus=corpus, **settings):.0%}")
    print("First batch, process start included")
    firsts = {name: middle(name, "first") for name in [*SETUPS, *peers]}
    for name, first in {**firsts, "first run on a machine, which compiles the kernels": compiling}.items():
        row(name, f"{first:.1f} s", f"{first / min(firsts[peer] for peer in peers):.2f} of Octo's" if peers else "")


def cold_cache(corpus: Path) -> None:
    print("Cold page cache")
    for name, setup in list(SETUPS.items())[:2]:
        result = ours("cold", corpus=corpus, rounds=4, **setup)
        note = f"{result['cold'] / result['warm']:.0%} of warm; {result['kilobytes']:.0f} kB a sample came from disk"
        row(name, f"{result['cold']:.0f} samples/s", note)


def memory(corpora: list[Path], soak: float) -> None:
    print("Memory of all processes (PSS), by default")
    for corpus, label, seconds in zip(corpora, ("corpus", "large corpus"), (soak, soak / 10), strict=False):
        readings = ours("memory", corpus=corpus, seconds=seconds)
        note = f"median {median(readings[:10]):.0f} MB in the first third, {median(readings[-10:]):.0f} in the last"
        row(f"{label}, {seconds:.0f} s", f"peak {max(readings):.0f} MB", note)


if __name__ == "__main__":
    main()
