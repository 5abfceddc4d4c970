"""A pipeline that tells which samples a rank decodes, and whose augmentation is never the same twice."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import rlds_bridge as rb


@dataclass(frozen=True)
class LogAndScribble:
    """A toy image's first pixel is (episode + 1, step, camera). Workers append to the file too."""

    log: Path

    def __call__(self, images, rng):
        with self.log.open("a") as file:
            file.write(f"{images[0, 0, 0, 0] - 1} {images[0, 0, 0, 1]}\n")
        images = images.copy()
        images[:, -1] = rng.integers(0, 256, images[:, -1].shape)
        return images


def logged_pipeline(data, log):
    Path(log).write_text("")
    return rb.Pipeline([data], cameras=[rb.Camera("primary", augment=[LogAndScribble(Path(log))])])


def decoded(log):
    return [list(map(int, line.split())) for line in Path(log).read_text().splitlines()]


def rows(sample_id, images):
    """[episode, step, checksum of the pixels] for each sample of a batch."""
    return [
        [int(episode), int(step), zlib.crc32(np.asarray(image).tobytes())]
        for (_, episode, step), image in zip(np.asarray(sample_id), images, strict=True)
    ]


def rows_of(batch):
    return rows(batch["sample_id"], batch["observation"]["image_primary"])
