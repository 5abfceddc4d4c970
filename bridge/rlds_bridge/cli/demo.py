"""Generate a small dataset and stream training batches from it."""

import argparse
import itertools
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import rlds_bridge as rb
from rlds_bridge.cli.output import say
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.tree import leaves

_SIDE = 128
_COLOURS = {"red": (220, 50, 50), "green": (50, 180, 80), "blue": (60, 90, 220)}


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
        path = rb.write_rlds(options.output or Path(scratch, "reach"), _episodes(20), name="reach")
        say(f"Wrote {len(rb.open_dataset(path))} episodes to {path}")
        _stream(path, options.batches)


def _stream(path: Path, count: int) -> None:
    from torch.utils.data import DataLoader

    camera = rb.Camera("primary", (96, 96), [rb.RandomResizedCrop(), rb.RandomBrightness(), rb.RandomHue()])
    pipeline = rb.Pipeline([rb.Source(path)], cameras=[camera], proprio=True, window=2, horizon=4, goal=rb.Goal())
    batches = iter(DataLoader(rb.TorchRLDSDataset(pipeline, batch_size=16), batch_size=None))
    say("Each batch holds:")
    for key, value in leaves(next(batches)):
        say(
            f"  {key:42} " + (f"{value[0]!r}, ..." if isinstance(value, list) else f"{list(value.shape)} {value.dtype}")
        )
    start = time.perf_counter()
    samples = sum(len(batch["action"]) for batch in itertools.islice(batches, count))
    say(f"Streamed {count} batches at {samples / (time.perf_counter() - start):.0f} samples/s.")


def _episodes(count: int) -> Iterator[rb.Episode]:
    """A white dot moves to a coloured one."""
    rng = np.random.default_rng(0)
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, _SIDE)] * 2), axis=-1)
    for name, colour in itertools.islice(itertools.cycle(_COLOURS.items()), count):
        start, target = rng.uniform(0.1, 0.9, (2, 2))
        path = np.linspace(start, target, rng.integers(20, 30), dtype=np.float32)
        images = np.full((len(path), _SIDE, _SIDE, 3), 40, np.uint8)
        images[:, np.linalg.norm(grid - target, axis=-1) < 0.08] = colour
        images[np.linalg.norm(grid - path[:, None, None], axis=-1) < 0.04] = 255
        t = np.arange(len(path))
        yield rb.Episode(
            {
                "observation": {"image": images, "position": path},
                "action": np.diff(path, axis=0, append=path[-1:]),
                "language_instruction": [f"reach the {name} dot"] * len(path),
                "is_first": t == 0,
                "is_last": t == t[-1],
                "is_terminal": t == t[-1],
            }
        )
