"""Time each image kernel on one core, as a multiple of the time to decode one of the corpus's JPEGs."""

import argparse
import itertools
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

import rlds_bridge as rb
from measuring import machine, row
from rlds_bridge.images import augment, kernel
from rlds_bridge.images.resize import resize_into

IMAGES = 16
COLOUR = [rb.RandomBrightness(), rb.RandomContrast(), rb.RandomSaturation(), rb.RandomHue()]
CROP = rb.RandomResizedCrop()
DECODE = "decode a 256x256 JPEG"

Work = Callable[[int], object]
"""One job, done for the image of this number."""


def transform(images: Sequence[NDArray[np.uint8]], side: int, steps: Sequence[augment.Augmentation]) -> Work:
    """Resize to a square if need be, and augment, as the loader does."""
    out = np.empty((side, side, 3), np.uint8)
    codes = augment.codes(steps)
    parameters = augment.parameters(steps, np.random.default_rng(0).random((len(steps), 4, len(images))))

    def work(number: int) -> None:
        image = images[number]
        if image.shape != out.shape:
            resize_into(image, out)
            image = out
        if steps:
            kernel.augment(image.reshape(side, -1), out.reshape(side, -1), codes, parameters[number])

    return work


def microseconds(jobs: dict[str, Work], rounds: int) -> dict[str, float]:
    """Each job's mean over the images, of the best of so many rounds. Jobs take turns, so noise hits all alike."""
    best = {name: [np.inf] * IMAGES for name in jobs}
    for _, number, (name, work) in itertools.product(range(rounds), range(IMAGES), jobs.items()):
        start = time.perf_counter()
        work(number)
        best[name][number] = min(best[name][number], time.perf_counter() - start)
    return {name: 1e6 * float(np.mean(seconds)) for name, seconds in best.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the folder that corpus.py wrote")
    parser.add_argument("--rounds", type=int, default=30)
    arguments = parser.parse_args()

    dataset = rb.open_dataset(arguments.corpus / "bridge_dataset")
    jpegs = [dataset[number].steps["observation"]["image_0"].encoded(0) for number in range(IMAGES)]
    small = [simplejpeg.decode_jpeg(jpeg) for jpeg in jpegs]
    large = [np.array(Image.fromarray(image).resize((640, 480))) for image in small]
    jobs: dict[str, Work] = {
        DECODE: lambda number: simplejpeg.decode_jpeg(jpegs[number], fastdct=True),
        "Octo's primary camera: crop and four colour steps": transform(small, 256, [CROP, *COLOUR]),
        "Octo's wrist camera: resize to 128x128, four colour steps": transform(small, 128, COLOUR),
        "crop": transform(small, 256, [CROP]),
        "four colour steps": transform(small, 256, COLOUR),
        "resize 256x256 to 128x128": transform(small, 128, []),
        "resize 640x480 to 256x256": transform(large, 256, []),
        "resize 640x480 to 224x224": transform(large, 224, []),
    }
    print(machine())
    times = microseconds(jobs, arguments.rounds)
    for name, taken in times.items():
        row(name, f"{taken / times[DECODE]:.2f} decodes", f"{taken:.0f} µs")


if __name__ == "__main__":
    main()
