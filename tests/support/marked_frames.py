"""Recordings with an id drawn into every frame, in blocks that survive video compression."""

import numpy as np

import rlds_bridge as rb
from rlds_logger import EpisodeLogger

BARS = np.array([(0, 0, 0), (255, 255, 255), (200, 40, 40), (40, 60, 200)], np.uint8)
BITS = 18


def picture(number, size=(64, 96)):
    """Three rows of six black or white blocks, over a row of colour bars."""
    blocks = np.zeros((4, 12, 3), np.uint8)
    blocks[:3] = (255 * (number >> np.arange(BITS) & 1)).reshape(3, 6, 1).repeat(2, axis=1)
    blocks[3] = BARS.repeat(3, axis=0)
    return blocks[np.arange(size[0]) * 4 // size[0]][:, np.arange(size[1]) * 12 // size[1]]


def read_mark(image):
    """The id in an (H, W, 3) image from 0 to 255, having checked its colours and range."""
    image = np.asarray(image, float)
    height, width = image.shape[:2]
    strip = image[height * 13 // 16 : height * 15 // 16 + 1]  # the middles of the bars, clear of their edges
    bars = np.array(
        [strip[:, (4 * n + 1) * width // 16 : (4 * n + 3) * width // 16].mean(axis=(0, 1)) for n in range(4)]
    )
    # H.264 at LeRobot's crf moves a flat colour by up to 10. A wrong range or matrix moves it by 14 or more.
    assert np.abs(bars - BARS).max() <= (12 if min(height, width) >= 64 else 40), bars
    blocks = image[(2 * np.arange(3) + 1) * height // 8][:, (2 * np.arange(6) + 1) * width // 12]
    return int(((blocks.mean(axis=2).ravel() > 127) << np.arange(BITS)).sum())


def mark(episode, t, camera=0):
    return 2 * (1000 * episode + t) + camera


def depth(episode, t):
    return (np.arange(48).reshape(6, 8, 1) * 1000 + 10 * episode + t).astype(np.uint16)


def state(episode, t):
    return np.array([episode, t, np.sin(episode + 3 * t)], np.float32)


def task(episode, t):
    return f"größe {episode % 2}" if t < 3 else "let go"


def record(folder, lengths=(5, 1, 8, 4), *, rate=10, wrist=(64, 64), with_depth=False, split="train", first=0):
    """Even episodes terminate and succeed."""

    def seen(e, t):
        images = {"front": picture(mark(e, t)), "wrist": picture(mark(e, t, 1), wrist)}
        maps = {"depth": depth(e, t), "range": depth(e, t) / np.float32(1000)} if with_depth else {}
        return {**images, **maps, "joints": state(e, t), "pose": np.full((2, 2), t / 3)}

    with EpisodeLogger(folder, "marked", rate=rate, image_format="png", split=split) as logger:
        for e, length in enumerate(lengths, first):
            logger.reset(seen(e, 0), instruction=task(e, 0), timestamp=1.7e9 + e, episode_metadata={"who": f"desk {e}"})
            for t in range(1, length + 1):
                action = {"arm": -state(e, t - 1), "grip": np.float32(t % 2)}
                logger.step(action, seen(e, t), t / 4, instruction=task(e, t), timestamp=1.7e9 + e + t / 8)
            logger.end_episode(terminated=e % 2 == 0, success=e % 2 == 0)
    return folder


def expected_rows(lengths=(5, 1, 8, 4)):
    """The exact values of each converted row, by feature."""
    return [
        {
            "episode_index": e,
            "frame_index": t,
            "action": [*-state(e, t), (t + 1) % 2],
            "observation.state": state(e, t),
            "next.reward": (t + 1) / 4,
            "next.done": t == length - 1,
            "next.terminated": t == length - 1 and e % 2 == 0,
            "capture_time_ns": (1_700_000_000 + e) * 10**9 + t * 125_000_000,
        }
        for e, length in enumerate(lengths)
        for t in range(length)
    ]


def long_dataset(folder, episodes, length):
    """One small camera, with frames numbered through the whole dataset."""
    steps = (
        {"observation": [picture(e * length + t, (64, 64)) for t in range(length)], "action": np.ones(length)}
        for e in range(episodes)
    )
    return rb.write_rlds(folder, map(rb.Episode, steps), name="long", shard_bytes=1)
