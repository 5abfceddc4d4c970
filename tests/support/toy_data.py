"""Datasets whose every value tells which episode and step it belongs to, and the outside test data."""

import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rlds_bridge as rb
from rlds_bridge.core.tree import flatten

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the outside test data (../shared/data) is absent")


def fixture(name):
    """A published schema with made-up values, and perhaps Octo's output on it."""
    return SHARED / ("oxe" if (SHARED / "oxe" / name).is_dir() else "oxe_more") / name


def episode(number, length, *, width=3, wrist=True, text=None, side=8):
    """Pixels are (episode + 1, step, camera); the state and the action start with (episode, step)."""
    t = np.arange(length)
    ids = np.column_stack([np.full(length, number), t]).astype(np.float32)
    vector = np.hstack([ids, np.sin(number + t[:, None] * np.arange(1, width - 1), dtype=np.float32)])

    def camera(which):
        colours = np.column_stack([ids + [1, 0], np.full(length, which)]).astype(np.uint8)  # noqa: RUF005
        return np.broadcast_to(colours[:, None, None], (length, side, side, 3))

    observation = {"image": camera(100), "state": vector + 0.5}
    if wrist:
        observation["wrist_image"] = camera(200)
    instruction = f"task {number}" if text is None else text
    steps = {"observation": observation, "action": vector, "language_instruction": [instruction] * length}
    return rb.Episode(steps, {"success": number % 2 == 0})


def write(folder, lengths=(5, 3, 7, 4), *, name="toy", val=(2, 3), shard_bytes=3000, **options):
    splits = {"train": [episode(n, length, **options) for n, length in enumerate(lengths)]}
    if val:
        splits["val"] = [episode(n, length, **options) for n, length in enumerate(val)]
    return rb.write_rlds(Path(folder) / name, splits, name=name, shard_bytes=shard_bytes)


def raw(path, **options):
    return rb.Source(path, normalization=None, **options)


def head(iterable, count):
    return list(itertools.islice(iterable, count))


def ids(items):
    """The sample ids of samples or of batches, as one list of tuples."""
    return [tuple(row) for item in items for row in np.asarray(item["sample_id"]).reshape(-1, 3).tolist()]


def first_batch(pipeline, size=256, **options):
    batch = next(iter(rb.TorchRLDSDataset(pipeline, batch_size=size, **options)))
    return {key: np.asarray(value) for key, value in flatten(batch).items()}


def assert_same(left, right):
    assert len(left) == len(right)
    for one, other in zip(map(flatten, left), map(flatten, right), strict=True):
        assert one.keys() == other.keys()
        for key in one:
            assert type(one[key]) is type(other[key]), key
            np.testing.assert_array_equal(np.asarray(one[key]), np.asarray(other[key]), key, strict=True)


def python(code, *arguments, **options):
    """Run a fresh interpreter, and give what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
