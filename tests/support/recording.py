"""Recording episodes whose values tell their take and step, and reading that back."""

import numpy as np

import rlds_bridge as rb


def observation(take, t):
    return {"state": np.array([take, t], np.float32), "image": np.full((8, 8, 3), 10 * (t % 20), np.uint8)}


def record(logger, take, steps, **last):
    logger.reset(observation(take, 0))
    for t in range(steps):
        logger.step(
            np.array([take, t + 0.5], np.float32), observation(take, t + 1), t, **(last if t == steps - 1 else {})
        )


def stored(folder):
    """(take, actions, terminated, recovered) of each episode, having checked that it is well formed."""
    if not (folder / "dataset_info.json").exists():
        return []
    found = []
    for episode in rb.open_dataset(folder, "all"):
        steps, count = episode.steps, len(episode) - 1
        take = int(steps["observation"]["state"][0, 0])
        assert steps["observation"]["state"].tolist() == [[take, t] for t in range(count + 1)]
        assert steps["action"].tolist() == [[take, t + 0.5] for t in range(count)] + [[0, 0]]
        assert abs(int(steps["observation"]["image"][count][0, 0, 0]) - 10 * (count % 20)) <= 1
        assert steps["is_first"].tolist() == steps["is_last"][::-1].tolist() == [True] + [False] * count
        assert count and not steps["is_terminal"][:-1].any()
        found.append(
            (take, count, bool(steps["is_terminal"][-1]), bool(episode.metadata["episode_metadata"]["recovered"]))
        )
    return found


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
