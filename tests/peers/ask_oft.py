"""Run OpenVLA-OFT's own `RLDSDataset` on the generated datasets, and save its answers.

Nothing here imports rlds_bridge. Run it in OFT's environment, from the tests folder:

    python -m peers.ask_oft OFT_CHECKOUT DLIMP_OPENVLA_CHECKOUT
"""

import argparse
import itertools
import json
import multiprocessing
import sys
import tempfile
from pathlib import Path

import tensorflow as tf

from . import ask, inputs
from .port_layouts import OFT_MIXES, PORT_LAYOUTS
from .questions import folded, middle_mark, rounded

DRAWS = 1500  # its stream is endless, and this many show every sample in each of its forms


def answer(robot, data_dir, checkouts):
    """Every distinct sample by dataset and instruction, which names its step, with the weights and the statistics."""
    sys.argv = [robot]  # OFT takes its constants from the command line, on import
    sys.path[:0] = map(str, checkouts)
    from prismatic.vla.datasets import RLDSDataset
    from prismatic.vla.datasets.rlds.utils.data_utils import save_dataset_statistics

    ask.keep_tfds_local()
    tf.random.set_seed(0)
    dataset = RLDSDataset(data_dir, OFT_MIXES[robot], dict, resize_resolution=(8, 8), shuffle_buffer_size=1)
    samples = {}
    for sample in itertools.islice(dataset, DRAWS):
        name = f"{sample['dataset_name'].decode()} {sample['task']['language_instruction'].decode()}"
        observation = sample["observation"]
        images = {key: value for key, value in observation.items() if key.startswith("image_")}
        numbers = {"action": folded(sample["action"]), "proprio": rounded(observation["proprio"][0])}
        seen = samples.setdefault(name, {**numbers, "images": {key: [] for key in images}})["images"]
        for key, window in images.items():
            seen[key] = sorted({*seen[key], middle_mark(window[0])})
    save_dataset_statistics(dataset.dataset_statistics, data_dir)
    return {
        "shapes": {"action": sample["action"].shape, "proprio": observation["proprio"].shape},
        "wrists": [key for key in observation if "wrist" in key],
        "weights": dict(zip(dataset.dataset_statistics, rounded(dataset.dataset.sample_weights), strict=True)),
        "samples": dict(sorted(samples.items())),
        "dataset_statistics.json": json.loads((data_dir / "dataset_statistics.json").read_text()),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path, help="OpenVLA-OFT's source")
    parser.add_argument("dlimp", type=Path, help="the source of the dlimp that it uses")
    options = parser.parse_args()
    names = [name for name in PORT_LAYOUTS if name.startswith("oft/")]
    versions = {"oft": ask.commit(options.checkout), "dlimp": ask.commit(options.dlimp), "tensorflow": tf.__version__}
    robots = {}
    with tempfile.TemporaryDirectory() as data_dir:
        for name in names:
            ask.write(data_dir, name, inputs.episodes(name))
        for robot in OFT_MIXES:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                robots[robot] = pool.apply(answer, (robot, Path(data_dir), [options.checkout, options.dlimp]))
    digests = {name: inputs.digest(name) for name in names}
    ask.save(ask.ANSWERS / "oft.json", {"versions": versions, "inputs": digests, "robots": robots})


if __name__ == "__main__":
    main()
