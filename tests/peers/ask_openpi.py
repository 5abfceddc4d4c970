"""Run openpi's own statistics script and loaders on the generated datasets, and save their answers.

Nothing here imports rlds_bridge. Run it in openpi's environment with the group `rlds`, from the tests folder:

    python -m peers.ask_openpi OPENPI_CHECKOUT
"""

import argparse
import dataclasses
import itertools
import json
import runpy
import tempfile
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import tensorflow as tf
from openpi.training import config as configs
from openpi.training import data_loader

from . import ask, inputs, lerobot_v2
from .offline_openpi import local_config
from .port_layouts import DROID_RANGES, OPENPI_DATASETS, PORT_LAYOUTS
from .questions import folded, middle_mark, rounded

DROID_SAMPLES = 24  # those in `DROID_RANGES` of the episodes that succeeded
DROID_PASSES = 30  # which show every sample with each of its cameras and instructions


class DroidInOrder(data_loader.DroidRldsDataset):
    """openpi's DROID loader without its shuffle, so that the first samples are exactly one pass."""

    def __init__(self, **options):
        super().__init__(**options, shuffle_buffer_size=1, num_parallel_reads=1, num_parallel_calls=1)

    def __iter__(self):
        """Copies, since TensorFlow's arrays are read-only and openpi's `DeltaActions` writes to them."""
        return (jax.tree.map(np.copy, batch) for batch in super().__iter__())


def compute_norm_stats(checkout, config, frames):
    """Run openpi's script, with one batch of all frames so that it drops none. It writes into the dataset's folder."""
    script = runpy.run_path(str(checkout / "scripts/compute_norm_stats.py"))
    with mock.patch.object(configs, "get_config", return_value=dataclasses.replace(config, batch_size=frames)):
        script["main"](config.name, max_frames=frames)


def model_inputs(config):
    """What openpi's loader gives to `Observation.from_dict`, one sample at a time."""
    data_config = config.data.create(config.assets_dirs, config.model)
    horizon = config.model.action_horizon
    if data_config.rlds_data_dir is None:
        dataset = data_loader.create_torch_dataset(data_config, horizon, config.model)
        transformed = data_loader.transform_dataset(dataset, data_config)
        return [transformed[number] for number in range(len(dataset))]
    dataset = data_loader.create_rlds_dataset(data_config, horizon, batch_size=1)
    batches = data_loader.transform_iterable_dataset(dataset, data_config, is_batched=True)
    some = itertools.islice(batches, DROID_SAMPLES * DROID_PASSES)
    return (jax.tree.map(lambda leaf: leaf[0], batch) for batch in some)


def answer(config, folder):
    """Every distinct sample by its episode and step, with all images and prompts that it was seen with."""
    norm_stats = json.loads((folder / "norm_stats.json").read_text())
    widths = {key: len(statistics["mean"]) for key, statistics in norm_stats["norm_stats"].items()}
    samples = {}
    for sample in model_inputs(config):
        assert not sample["state"][widths["state"] :].any()
        assert not sample["actions"][:, widths["actions"] :].any()
        place = middle_mark(sample["image"]["base_0_rgb"]) % 1000
        numbers = {
            "actions": folded(sample["actions"][:, : widths["actions"]]),
            "state": rounded(sample["state"][: widths["state"]]),
        }
        seen = samples.setdefault(place, {**numbers, "images": [], "prompts": []})
        state_width, *text = sample["tokenized_prompt"][sample["tokenized_prompt_mask"]].tolist()
        seen["prompts"] = sorted({*seen["prompts"], bytes(text).decode()})
        seen["images"] = sorted(
            {*seen["images"], tuple(middle_mark(sample["image"][slot]) for slot in sorted(sample["image"]))}
        )
    data_config = config.data.create(config.assets_dirs, config.model)
    first, *deltas = data_config.data_transforms.inputs
    return {
        "shapes": {key: sample[key].shape for key in ("actions", "state")},
        "image_mask": {slot: bool(mask) for slot, mask in sample["image_mask"].items()},
        "picture_rows": rounded(sample["image"]["base_0_rgb"].any(axis=(1, 2)).nonzero()[0][[0, -1]]),
        "tokenized_state": state_width,
        "data_config": {
            "use_quantile_norm": data_config.use_quantile_norm,
            "prompt_from_task": data_config.prompt_from_task,
            "inputs": type(first).__name__,
            "model_type": first.model_type.name if hasattr(first, "model_type") else None,
            "adapt_to_pi": getattr(first, "adapt_to_pi", None),
            "delta_masks": [delta.mask for delta in deltas],
            "action_space": data_config.action_space and data_config.action_space.name,
        },
        "samples": dict(sorted(samples.items())),
        "norm_stats.json": norm_stats,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path, help="openpi's source")
    checkout = parser.parse_args().checkout
    ask.keep_tfds_local()
    tf.random.set_seed(0)
    data_loader.DroidRldsDataset = DroidInOrder
    names = [name for name in PORT_LAYOUTS if name.startswith("openpi/")]
    answers = {}
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        ranges = root / "ranges.json"
        ranges.write_text(json.dumps(DROID_RANGES))
        for name in names:
            if name == "openpi/droid":
                ask.write(root / "openpi", name, inputs.episodes(name))
            else:
                lerobot_v2.write(root / name, name)
        for name, dataset in OPENPI_DATASETS.items():
            folder = root / "openpi" / dataset
            config = local_config(name, folder, assets=folder, ranges=ranges)
            frames = DROID_SAMPLES if dataset == "droid" else sum(PORT_LAYOUTS[f"openpi/{dataset}"].lengths)
            compute_norm_stats(checkout, config, frames)
            answers[name] = answer(config, folder)
    versions = {"openpi": ask.commit(checkout), "jax": jax.__version__, "tensorflow": tf.__version__}
    digests = {name: inputs.digest(name) for name in names}
    ask.save(ask.ANSWERS / "openpi.json", {"versions": versions, "inputs": digests, "configs": answers})


if __name__ == "__main__":
    main()
