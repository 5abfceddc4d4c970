"""What `fit`, float output and a choice of views cost the loader, beside a plain camera.

The figure is CPU time for a sample, with everything in one thread.
"""

import argparse
import itertools
import tempfile
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import rlds_bridge as rb
from measuring import machine, row

BATCH = 32
BATCHES_PER_ROUND = 16  # the loader builds 512 samples at once
EPISODES = 8
STEPS = 16
STORED_SIZES = [(180, 320), (480, 640)]
VIEWS = {"primary": "image_0", "secondary": "image_1"}
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
PLAIN = rb.Camera("primary", (224, 224))


def to_floats(sample: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
    """What `mean` and `std` do, as a user would write it."""
    pixels = np.moveaxis(sample["observation"]["image_primary"], -1, -3).astype(np.float32, order="C")
    pixels /= 255
    pixels -= np.array(MEAN, np.float32)[:, None, None]
    pixels /= np.array(STD, np.float32)[:, None, None]
    sample["observation"]["image_primary"] = pixels
    return sample


def pipelines(source: rb.Source) -> dict[str, rb.Pipeline]:
    """By label. The first is the plain one."""
    cameras = {
        "stretch": PLAIN,
        "pad": replace(PLAIN, fit="pad"),
        "crop": replace(PLAIN, fit="crop"),
        "choose_from two views": replace(PLAIN, choose_from=list(VIEWS)),
        "mean and std": replace(PLAIN, mean=MEAN, std=STD),
    }
    built_in = {label: rb.Pipeline([source], cameras=[camera]) for label, camera in cameras.items()}
    return built_in | {"the same floats from a NumPy transform": replace(built_in["stretch"], transforms=[to_floats])}


def write_source(corpus: Path, folder: Path, size: tuple[int, int]) -> rb.Source:
    """Some of the corpus's frames as JPEGs of this size. Both views have the same, so that they cost the same."""
    dataset = rb.open_dataset(corpus / "bridge_dataset")
    episodes = []
    for number in range(EPISODES):
        stored = dataset[number].steps["observation"]["image_0"]
        frames = np.array([Image.fromarray(stored[step]).resize(size[::-1]) for step in range(min(STEPS, len(stored)))])
        action = np.random.default_rng(number).random((len(frames), 7), np.float32)
        episodes.append(rb.Episode({"observation": dict.fromkeys(VIEWS.values(), frames), "action": action}))
    specs = dict.fromkeys(VIEWS.values(), rb.ImageSpec((*size, 3), "uint8", "jpeg"))
    schema = rb.Schema({"observation": specs, "action": rb.TensorSpec((7,), "float32")})
    recipe = rb.Recipe(cameras={view: f"observation/{key}" for view, key in VIEWS.items()})
    return rb.Source(rb.write_rlds(folder, episodes, name="frames", schema=schema), recipe=recipe, split="train")


def microseconds(by_label: Mapping[str, rb.Pipeline], rounds: int) -> dict[str, float]:
    """Each pipeline's best round. They take turns, so noise hits all alike."""
    streams = {label: iter(rb.NumpyDataset(each, batch_size=BATCH, threads=0)) for label, each in by_label.items()}
    best = dict.fromkeys(streams, np.inf)
    for _, (label, batches) in itertools.product(range(rounds), streams.items()):
        start = time.thread_time()
        for _ in range(BATCHES_PER_ROUND):
            next(batches)
        best[label] = min(best[label], time.thread_time() - start)
    return {label: 1e6 * seconds / (BATCH * BATCHES_PER_ROUND) for label, seconds in best.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the folder that corpus.py wrote")
    parser.add_argument("--rounds", type=int, default=6)
    arguments = parser.parse_args()

    print(machine())
    for height, width in STORED_SIZES:
        with tempfile.TemporaryDirectory() as folder:
            source = write_source(arguments.corpus, Path(folder) / "frames", (height, width))
            times = microseconds(pipelines(source), arguments.rounds)
        print(f"JPEGs of {width}x{height} to 224x224")
        for label, taken in times.items():
            row(label, f"{taken:.0f} µs", f"{taken / times['stretch']:.2f} of stretch")


if __name__ == "__main__":
    main()
