"""The loader on an S3 server with a delay on every request, beside the local disk. See docs/performance.md."""

import argparse
import itertools
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import pretraining
import rlds_bridge as rb
from measuring import machine, measure, row, serve
from object_store import serving
from rlds_bridge.formats.registry import open_checked
from rlds_bridge.formats.rlds import tfrecord


def stream(corpus: str, workers: int, window: int, samples: int) -> dict[str, Any]:
    from torch.utils.data import DataLoader

    from rlds_bridge import octo

    blocks = rb.Blocks(window=window, lanes=16) if window else None
    mixture = pretraining.mixture(octo, octo, corpus, pretraining.BATCH, blocks=blocks)
    batches = iter(DataLoader(rb.TorchRLDSDataset(mixture), None, num_workers=workers))
    visited = {(d, e) for d, e, _ in next(batches)["sample_id"].tolist()}
    start = time.perf_counter()
    for batch in itertools.islice(batches, samples // pretraining.BATCH):
        visited |= {(d, e) for d, e, _ in batch["sample_id"].tolist()}
    return {"rate": samples / (time.perf_counter() - start), "visited": list(visited)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="built by corpus.py, with more steps than --samples")
    parser.add_argument("--delay", type=float, default=0.03)
    parser.add_argument("--window", type=int, default=4096)
    parser.add_argument("--samples", type=int, default=24_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 2])
    options = parser.parse_args()
    corpus = options.corpus.resolve()
    shards = [open_checked(corpus / name).splits["train"] for name in pretraining.NAMES]
    sizes = [[span.size for shard in own for span in tfrecord.spans(shard.path)] for own in shards]
    print(machine())
    with tempfile.TemporaryDirectory() as scratch, serving(corpus.parent) as proxy:
        os.environ["RLDS_BRIDGE_CACHE"] = scratch
        url = f"s3://{corpus.name}"

        def run(place: object, workers: int, window: int, samples: int = options.samples) -> dict[str, float]:
            proxy.bytes = 0
            result = measure("remote.py", "stream", corpus=place, workers=workers, window=window, samples=samples)
            return {"rate": result["rate"], "fetched": proxy.bytes / sum(sizes[d][e] for d, e in result["visited"])}

        for place in (corpus, url):
            run(place, 0, options.window, 16)  # builds the indexes
        proxy.delay = options.delay
        for workers in options.workers:
            setups = [(corpus, 0), (corpus, options.window), (url, options.window)]
            rounds = [[run(place, workers, window) for place, window in setups] for _ in range(options.rounds)]
            plain, near, far = (median(result["rate"] for result in column) for column in zip(*rounds, strict=True))
            print(f"num_workers={workers}")
            row("local, global order", f"{plain:.0f} samples/s")
            row("local, block order", f"{near:.0f} samples/s")
            note = f"{far / max(plain, near):.0%} of local; fetched {rounds[0][2]['fetched']:.2f}x the episodes visited"
            row(f"S3 with {options.delay * 1000:.0f} ms a request, block order", f"{far:.0f} samples/s", note)


if __name__ == "__main__":
    serve(globals()) if sys.argv[-1].startswith("{") else main()
