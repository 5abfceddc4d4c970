"""Where the examples get their commands: a terminal, or a script that stands in for a person."""

import argparse
import contextlib
import os
import re
import select
import sys
import termios
import tty
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rlds_logger import EpisodeLogger

HELP = "arrows move   R reset   S success   D discard   U undo   Q quit"
MOVES = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
_ARROWS = {"D": "left", "C": "right", "A": "up", "B": "down"}
# A special key is a whole escape sequence, whose letters must never be taken for commands.
_KEY = re.compile(r"\x1b(?:\[\[.|[\[O][0-9;]*(?P<final>.)?|.)?|(?P<letter>.)", re.DOTALL)


def parse_options(description: str | None) -> argparse.Namespace:
    """The command line that all the examples share."""
    parser = argparse.ArgumentParser(description=description, epilog=HELP)
    parser.add_argument("--log_dir", "--log-dir", required=True, help="episodes are added to this folder")
    parser.add_argument("--scripted", type=int, metavar="N", help="record N episodes without a person or a display")
    return parser.parse_args()


def apply_key(key: str, logger: EpisodeLogger) -> bool:
    """Do what a key asks of the recording. True if the scene should now be reset."""
    if key == "s":
        logger.end_episode(success=True)
    elif key == "d":
        logger.discard()
    elif key == "u":
        logger.discard()
        logger.undo()
    return key in ("r", "s", "d", "u")


def direction(keys: list[str]) -> NDArray[np.float32]:
    """The sum of the pressed arrows, as (right, down)."""
    total = np.zeros(2, np.float32)
    for key, move in MOVES.items():
        if key in keys:
            total += move
    return total


def scripted_keys(episodes: int | None) -> Iterator[list[str]]:
    """The keys of each tick, from someone who also fumbles: a double reset, and a discarded episode."""
    rng = np.random.default_rng(0)

    def wander() -> Iterator[list[str]]:
        for move in rng.choice(list(MOVES), 4):
            for _ in range(5):
                yield [str(move)]

    yield ["r"]
    yield ["r"]
    yield from wander()
    yield ["d"]
    for _ in range(episodes or 0):
        yield from wander()
        yield ["s"]
    yield ["q"]


@contextlib.contextmanager
def keyboard(scripted: int | None) -> Iterator[Iterator[list[str]]]:
    """Gives an endless iterator of the keys pressed since the last tick, or that of `scripted` episodes."""
    if scripted is not None:
        yield scripted_keys(scripted)
        return
    if not sys.stdin.isatty():
        raise SystemExit("There is no terminal to read keys from. Run this in one, or pass --scripted N.")
    settings = termios.tcgetattr(sys.stdin)
    try:
        tty.setcbreak(sys.stdin)
        print(HELP, flush=True)
        yield iter(_read_keys, None)
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSADRAIN, settings)
        print()


def _read_keys() -> list[str]:
    """The keys that wait in the terminal. The end of its input counts as Q."""
    if not select.select([sys.stdin], [], [], 0)[0]:
        return []
    text = os.read(sys.stdin.fileno(), 1024).decode(errors="ignore") or "q"
    keys = []
    for match in _KEY.finditer(text):
        if match["final"] in _ARROWS:  # with Shift or Ctrl too
            keys.append(_ARROWS[match["final"]])
        elif match["letter"]:
            keys.append(match["letter"].lower())
    return keys
