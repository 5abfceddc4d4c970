"""SIGKILL a recorder at random moments, and check what comes back. See docs/performance.md."""

import argparse
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import rlds_bridge as rb
from rlds_logger import EpisodeLogger, recover
from rlds_logger.background import MAX_LAG_SECONDS

# The logger bounds the time between the first and the last step that is lost. The first is older at the kill by
# however long the loop has been held up since, so this check on its age leaves some room.
MAX_LOST_AGE = MAX_LAG_SECONDS + 0.1
RATE = 60


def record(folder: Path, session: int) -> None:
    """Record until killed, and print each event with its episode, step and time for the parent."""
    rng = random.Random(session)
    frame = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)

    def tell(*words: object) -> None:
        os.write(1, f"{' '.join(map(str, words))} {time.monotonic()}\n".encode())

    warnings.simplefilter("ignore")
    tell("opening", 0, 0)
    logger = EpisodeLogger(folder, rate=RATE)
    for episode_id in itertools.count(1000 * session):
        logger.reset({"id": [episode_id, 0], "image": frame})
        for t in range(1, rng.randint(2, 50)):
            logger.step([episode_id, t], {"id": [episode_id, t], "image": frame})
            tell("stepped", episode_id, t)
            time.sleep(1 / RATE)
        fate = rng.choices(["saved", "discarded", "undone"], [4, 1, 1])[0]
        tell("ending", episode_id, 0)
        if fate == "discarded":
            logger.discard()
        else:
            logger.end_episode()
        if fate == "undone":
            logger.undo()
        tell(fate, episode_id, 0)


def read_episodes(folder: Path) -> dict[int, tuple[int, bool]]:
    """Each episode's steps and whether it is marked as recovered, by id. Reading checks every checksum."""
    found = {}
    for episode in rb.open_dataset(folder) if (folder / "dataset_info.json").exists() else []:
        ids = episode.steps["observation"]["id"].tolist()
        episode_id = ids[0][0]
        check(episode_id not in found, f"episode {episode_id} is there twice")
        check(ids == [[episode_id, t] for t in range(len(ids))], f"episode {episode_id} has a gap")
        check(episode.steps["action"].tolist() == [*ids[1:], [0, 0]], f"episode {episode_id} has shifted actions")
        found[episode_id] = len(ids) - 1, bool(episode.metadata["episode_metadata"]["recovered"])
    return found


def check(condition: Any, fault: str) -> None:
    if not condition:
        raise SystemExit(f"FAILED: {fault}")


def kill_one(folder: Path, session: int, delay: float) -> tuple[list[list[str]], float]:
    """Kill a recorder after `delay`. Returns its events and the time of the kill."""
    command = [sys.executable, __file__, "--victim", str(folder), str(session)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as victim:
        assert victim.stdout is not None
        check(victim.stdout.readline(), "the recorder did not start")
        time.sleep(delay)
        check(victim.poll() is None, "the recorder stopped by itself")
        killed = time.monotonic()
        victim.kill()
        return [line.split() for line in victim.stdout], killed


def audit(events: list[list[str]], killed: float, found: dict[int, tuple[int, bool]]) -> float:
    """Check what came back against the events. Returns the age, at the kill, of the oldest step that is lost."""
    loss = 0.0
    for episode_id, group in itertools.groupby(events, lambda event: int(event[1])):
        history = list(group)
        times = [float(when) for word, _, _, when in history if word == "stepped"]
        fate = history[-1][0]
        steps, recovered = found.get(episode_id, (0, True))
        if fate == "saved":
            check(
                (steps, recovered) == (len(times), False),
                f"finished episode {episode_id} came back as {found.get(episode_id)}",
            )
        elif fate in ("discarded", "undone"):
            check(episode_id not in found, f"{fate} episode {episode_id} came back")
        elif fate == "stepped":
            check(recovered, f"open episode {episode_id} is not marked")
            loss = max([loss, *(killed - when for when in times[steps:])])
    check(loss <= MAX_LOST_AGE, f"{loss:.3f} s of an open episode were lost")
    return loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--victim", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.victim:
        record(Path(options.victim[0]), int(options.victim[1]))
    rng = random.Random(0)
    losses = []
    total = 0
    partial = 0
    for first in range(0, options.kills, 5):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            sessions = []
            for session in range(first, min(first + 5, options.kills)):
                # Short delays land in the recovery that opening a logger does.
                sessions.append(kill_one(folder, session, rng.uniform(0, rng.choice([0.03, 1.5, 1.5]))))
                read_episodes(folder)  # it must open with no repair
            recover(folder)
            check(not recover(folder), "a second recovery found more")
            found = read_episodes(folder)
            losses += [audit(events, killed, found) for events, killed in sessions]
            total += len(found)
            partial += sum(recovered for _, recovered in found.values())
    print(f"{len(losses)} kills: {total} episodes came back, {partial} of them partial, and no finished one was lost.")
    print(f"The oldest step lost from an open episode was {max(losses) * 1000:.0f} ms old.")


if __name__ == "__main__":
    main()
