"""Real camera frames with made-up motion, for the tests that run inside a peer's environment."""

import itertools
from pathlib import Path

import av
import numpy as np
import pytest

FOOTAGE = Path(__file__).resolve().parents[3] / "shared/data/footage"


def frames(video, count, size=None):
    """Every fifth frame of a video, as uint8 (count, H, W, 3)."""
    if not FOOTAGE.is_dir():
        pytest.skip("the outside test data (../shared/data) is absent")
    height, width = size or (None, None)
    with av.open(FOOTAGE / video) as container:
        some = itertools.islice(container.decode(video=0), 0, 5 * count, 5)
        return np.stack([frame.to_ndarray(format="rgb24", width=width, height=height) for frame in some])


def motion(seed, steps, width):
    """A random walk between 0 and 1."""
    walk = np.random.default_rng(seed).normal(0, 0.1, (steps, width)).cumsum(axis=0)
    return (0.5 + np.sin(walk) / 2).astype(np.float32)
