"""A small generated dataset to try things on."""

import filecmp
import itertools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.formats.rlds.writer import write_rlds
from rlds_bridge.storage.files import PathLike, local_path

_NAME = "reach"
_SIDE = 128
_COLOURS = {"red": (220, 50, 50), "green": (50, 180, 80), "blue": (60, 90, 220)}


def write_demo_dataset(path: PathLike, episodes: int = 20) -> Path:
    """Write a small RLDS dataset in which a white dot moves to a coloured one, and return its folder.

    Each step has a 128 by 128 image, a position, a two-dimensional action and an instruction. The data is the same
    every time.

    Args:
        path: A new or empty folder, or one that already holds this very dataset, which is then left as it is.
            Anything else raises `ConfigError`: nothing is overwritten.
        episodes: How many episodes to write, each of 20 to 29 steps.
    """
    if episodes < 1:
        raise ConfigError(f"episodes is 1 or more; found {episodes}.")
    folder = local_path(path)
    if folder.is_dir() and any(folder.iterdir()) and _holds_demo(folder, episodes):
        return folder
    return write_rlds(folder, _episodes(episodes), name=_NAME)


def _holds_demo(folder: Path, episodes: int) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        names = os.listdir(write_rlds(scratch, _episodes(episodes), name=_NAME))
        same, _, _ = filecmp.cmpfiles(scratch, folder, names, shallow=False)
    return same == names


def _episodes(count: int) -> Iterator[Episode]:
    rng = np.random.default_rng(0)
    axis = np.linspace(0, 1, _SIDE)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1)
    for name, colour in itertools.islice(itertools.cycle(_COLOURS.items()), count):
        start, target = rng.uniform(0.1, 0.9, (2, 2))
        positions = np.linspace(start, target, rng.integers(20, 30), dtype=np.float32)
        images = np.full((len(positions), _SIDE, _SIDE, 3), 40, np.uint8)
        images[:, np.linalg.norm(grid - target, axis=-1) < 0.08] = colour
        images[np.linalg.norm(grid - positions[:, None, None], axis=-1) < 0.04] = 255
        step = np.arange(len(positions))
        yield Episode(
            {
                "observation": {"image": images, "position": positions},
                "action": np.diff(positions, axis=0, append=positions[-1:]),
                "language_instruction": [f"reach the {name} dot"] * len(positions),
                "is_first": step == 0,
                "is_last": step == step[-1],
                "is_terminal": step == step[-1],
            }
        )
