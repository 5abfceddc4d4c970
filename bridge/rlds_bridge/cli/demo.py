"""Generate a small dataset and stream training batches from it."""

import argparse
import itertools
import os
import tempfile
import time
from pathlib import Path

import rlds_bridge as rb
from rlds_bridge.cli.output import say
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.tree import leaves


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="?", type=Path, metavar="PATH", help="stream this dataset instead")
    parser.add_argument("--output", type=Path, help="keep the dataset in this folder (default: a temporary one)")
    parser.add_argument("--batches", type=int, default=50, help="how many batches to stream (default: 50)")


def run(options: argparse.Namespace) -> None:
    if options.batches < 1:
        raise ConfigError(f"--batches is 1 or more; found {options.batches}.")
    if options.data:
        if options.output is not None:
            raise ConfigError("Give either PATH or --output, not both.")
        _stream(options.data, options.batches)
        return
    with tempfile.TemporaryDirectory() as scratch:
        if options.output is None:
            os.environ["RLDS_BRIDGE_CACHE"] = scratch  # the index is of no use once the data is gone
        path = rb.write_demo_dataset(options.output or Path(scratch, "reach"))
        say(f"Wrote {len(rb.open_dataset(path))} episodes to {path}")
        _stream(path, options.batches)


def _stream(path: Path, count: int) -> None:
    from torch.utils.data import DataLoader

    camera = rb.Camera("primary", (96, 96), [rb.RandomResizedCrop(), rb.RandomBrightness(), rb.RandomHue()])
    pipeline = rb.Pipeline([rb.Source(path)], cameras=[camera], proprio=True, window=2, horizon=4, goal=rb.Goal())
    batches = iter(DataLoader(rb.TorchRLDSDataset(pipeline, batch_size=16), batch_size=None))
    say("Each batch holds:")
    for key, value in leaves(next(batches)):
        content = f"{value[0]!r}, ..." if isinstance(value, list) else f"{list(value.shape)} {value.dtype}"
        say(f"  {key:42} {content}")
    start = time.perf_counter()
    samples = sum(len(batch["action"]) for batch in itertools.islice(batches, count))
    say(f"Streamed {count} batches at {samples / (time.perf_counter() - start):.0f} samples/s.")
