"""Shuffle quality, index size, start-up and memory at `oxe_magic_soup`'s size, simulated. See docs/performance.md."""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rlds_bridge as rb
from measuring import machine, measure, row, serve, since_start
from rlds_bridge.formats.policy import BadDataPolicy
from rlds_bridge.formats.registry import open_checked
from rlds_bridge.formats.rlds.reader import describe
from rlds_bridge.index.build import load_index
from rlds_bridge.index.cache import IndexCache
from rlds_bridge.index.columns import RecipeColumns
from rlds_bridge.index.layout import EPISODE, FILES, MANIFEST
from rlds_bridge.pipeline.block_order import BlockOrder
from rlds_bridge.pipeline.order import Order
from rlds_bridge.pipeline.timings import Stopwatch
from rlds_bridge.recipes.mixes import MIXES

WEIGHTS = MIXES["oxe_magic_soup"]
# In the mix's order: the episodes in use, and about how many steps each has.
SIZES = [
    (87_212, 43), (209_880, 12), (60_064, 36), (3_603, 66), (1_085, 72), (1_647, 26), (1_995, 94), (484, 42),
    (150, 510), (1_000, 98), (1_003, 325), (442_226, 16), (570, 630), (50, 680), (456, 98), (5_100, 770),
    (150, 26), (240, 1470), (559, 500), (43_264, 139), (104, 86), (631, 230), (1_500, 240), (415, 150),
    (135, 185),
]  # fmt: skip
LIMIT = 100
BUFFER = 500_000
BATCH = 2048  # Octo's pretraining settings
_Numbers = NDArray[np.int64]


def lengths() -> list[_Numbers]:
    rng = np.random.default_rng(0)
    return [rng.integers(mean - mean // 2, mean + mean // 2 + 1, count) for count, mean in SIZES]


def buffered(own: list[_Numbers], weights: NDArray[np.float64], count: int) -> tuple[_Numbers, _Numbers]:
    """Octo's way at its best: episodes in a perfect shuffle, a dataset drawn for each frame, then the buffer."""
    rng = np.random.default_rng(1)
    dataset = rng.choice(len(own), BUFFER + count, p=weights)
    episode = np.empty_like(dataset)
    for at, sizes in enumerate(own):
        slots = sizes.clip(0, LIMIT)
        wanted = np.count_nonzero(dataset == at)
        order = np.concatenate([rng.permutation(len(sizes)) for _ in range(wanted // slots.sum() + 1)])
        episode[dataset == at] = order.repeat(slots[order])[:wanted]
    held = list(range(BUFFER))
    taken = []
    for arriving, slot in enumerate(rng.integers(0, BUFFER, count).tolist(), BUFFER):
        taken.append(held[slot])
        held[slot] = arriving
    return dataset[taken], episode[taken]


def quality() -> None:
    own = lengths()
    count = 1000 * BATCH
    weights = np.array(list(WEIGHTS.values())) * [sizes.sum() for sizes in own]
    weights /= weights.sum()
    order = Order(own, 0, LIMIT)
    numbers = np.arange(count)
    default = rb.Blocks()
    orders = {
        "global order": order.mixture(numbers, weights, True)[:2],
        f"buffer of {BUFFER:,}": buffered(own, weights, count),
    }
    for window in (default.window, 1 << 19):
        orders[f"block order, window of {window:,}"] = BlockOrder(order, weights, 0, window, default.lanes).step_refs(
            numbers
        )[:2]
    print(f"Shuffle quality over 1000 batches of {BATCH}: distinct episodes a batch; mixture error (total variation)")
    for name, (dataset, episode) in orders.items():
        distinct = np.mean([len(np.unique(batch)) for batch in (dataset << 32 | episode).reshape(-1, BATCH)])
        counts = np.array([np.bincount(batch, minlength=len(own)) for batch in dataset.reshape(-1, BATCH)])
        errors = [
            np.abs(counts.reshape(-1, n, len(own)).mean(axis=1) / BATCH - weights).sum(axis=1).mean() / 2
            for n in (1, 100)
        ]
        row(name, f"{distinct:.0f}", f"{errors[0]:.2%} a batch, {errors[1]:.2%} over 100")


def enlarge(small: Path, target: Path, sizes: _Numbers) -> None:
    """A dataset that lists this many episodes, with empty shards, and an index whose rows repeat a small one's."""
    reader = open_checked(small)
    columns = RecipeColumns(rb.RECIPES[small.name])
    model = load_index(reader, columns, BadDataPolicy())
    target.mkdir(parents=True)
    shutil.copy(Path(str(reader.path), "features.json"), target)
    counts = [len(part) for part in np.array_split(sizes, min(1024, len(sizes) // 2))]
    (target / "dataset_info.json").write_text(json.dumps(describe(small.name, "1.0.0", {"train": (counts, 0)})))
    for shard in open_checked(target).shards:
        Path(str(shard.path)).touch()

    episodes = np.zeros(len(sizes), EPISODE)
    episodes["length"] = episodes["kept"] = sizes
    episodes["blob_bytes"] = 40 * bool(model.layout.texts)
    steps = np.resize(model.steps, sizes.sum())
    steps["kept_step"] = np.arange(len(steps)) - (np.cumsum(sizes) - sizes).repeat(sizes)
    blobs = np.zeros(episodes["blob_bytes"].sum(), np.uint8)
    cache = IndexCache(open_checked(target), columns.fingerprint().digest, BadDataPolicy())
    with cache.building(), cache.new_index() as folder:
        for name, table in zip(FILES, (episodes, steps, np.resize(model.min_max, len(sizes)), blobs), strict=True):
            table.tofile(folder / name)
        manifest = json.loads((model.folder / MANIFEST).read_text())
        manifest["bytes"] = {name: (folder / name).stat().st_size for name in FILES}
        (folder / MANIFEST).write_text(json.dumps(manifest))


def start(data: str, blocks: bool) -> dict[str, float]:
    """All but the pixels: opening the mixture, then making 200,000 samples from step 300,000 on."""
    cameras = [rb.Camera("primary", (256, 256)), rb.Camera("wrist", (128, 128))]
    options: dict[str, Any] = {
        "window": 2,
        "goal": rb.Goal(),
        "subsample_length": LIMIT,
        "blocks": rb.Blocks() if blocks else None,
    }
    kind = rb.TorchRLDSDataset
    imported = since_start()
    before = _private_megabytes()
    dataset: Any = kind(rb.Pipeline(rb.oxe_mix("oxe_magic_soup", data), cameras=cameras, **options))
    chunks = (300_000 * BATCH + np.arange(at, at + 256) for at in range(0, 200_000, 256))
    samples = dataset._rank_stream.stream.samples(chunks, Stopwatch())
    next(samples)
    first = since_start()
    begun = time.perf_counter()
    rate = sum(map(len, samples)) / (time.perf_counter() - begun)
    return {"imported": imported, "first": first, "rate": rate, "before": before, "after": _private_megabytes()}


def _private_megabytes() -> float:
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path, help="a small copy of each dataset, from tests/peers/datasets.py")
    options = parser.parse_args()
    print(machine())
    quality()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RLDS_BRIDGE_CACHE"] = f"{scratch}/cache"
        own = lengths()
        for name, sizes in zip(WEIGHTS, own, strict=True):
            enlarge(options.samples / name, Path(scratch, "data", name), sizes)
        steps = sum(map(np.sum, own))
        size = sum(path.stat().st_size for path in Path(scratch).glob("cache/index/*/*/*"))
        print(f"{sum(map(len, own)):,} episodes, {steps:,} steps")
        row("index", f"{size / 1e9:.2f} GB", f"{size / steps:.0f} bytes a step, mapped and shared by a machine's ranks")
        for blocks in (False, True):
            got = measure("scale.py", "start", data=f"{scratch}/data", blocks=blocks)
            note = f"{got['imported']:.1f} s in imports; private MB: {got['before']:.0f} then, {got['after']:.0f} now"
            row(
                f"first samples, {'block' if blocks else 'global'} order",
                f"{got['first']:.1f} s",
                f"{note}; {got['rate']:.0f} samples/s without pixels",
            )


if __name__ == "__main__":
    serve(globals()) if sys.argv[-1].startswith("{") else main()
