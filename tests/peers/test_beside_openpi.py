"""`ports.openpi` beside the saved answers of openpi's own loaders and statistics script."""

import json

import numpy as np
import pytest

import rlds_bridge as rb
from rlds_bridge import ports
from rlds_bridge.ports.openpi_configs import CONFIGS

from . import datasets, lerobot_v2
from .comparing import ANSWERS, assert_close
from .inputs import digest
from .openpi_stand_in import data_config
from .port_layouts import DROID_RANGES, OPENPI_DATASETS
from .questions import folded, middle_mark

THEIRS = ANSWERS["openpi"]["configs"]
DEFAULT_PROMPTS = {"aloha": "uncap the pen", "aloha_sim": "Transfer cube"}
pytestmark = pytest.mark.parametrize("config", CONFIGS)


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    """`ports.openpi` on the dataset that openpi was asked about."""
    folder = tmp_path_factory.mktemp("openpi")
    for name, asked in ANSWERS["openpi"]["inputs"].items():
        assert digest(name) == asked, "Run ask_openpi.py."
        if name == "openpi/droid":
            datasets.write(folder / "openpi", name)
        else:
            lerobot_v2.write(folder / name, name)
    (folder / "ranges.json").write_text(json.dumps(DROID_RANGES))

    def make(config, **options):
        name = OPENPI_DATASETS[config]
        ranges = folder / "ranges.json" if name == "droid" else None
        return ports.openpi(config, folder / "openpi" / name, ranges=ranges, **options)

    return make


def in_passes(dataset, count):
    for epoch in range(count):
        dataset.set_epoch(epoch)
        yield from dataset


def test_its_model_transforms_get_what_they_get_in_openpi(config, port):
    theirs = THEIRS[config]
    dataset = rb.NumpyDataset(port(config, data_config=data_config(config)), repeat=False, threads=0)
    passes = 30 if OPENPI_DATASETS[config] == "droid" else 1  # which draws cameras and instructions
    images = {}
    prompts = {}
    for sample in in_passes(dataset, passes):
        place = str(middle_mark(sample["image"]["base_0_rgb"]) % 1000)
        assert_close(folded(sample["actions"]), theirs["samples"][place]["actions"], f"actions of {place}")
        assert_close(sample["state"], theirs["samples"][place]["state"], f"state of {place}")
        marks = tuple(middle_mark(sample["image"][slot]) for slot in sorted(sample["image"]))
        images.setdefault(place, set()).add(marks)
        prompts.setdefault(place, set()).add(sample.get("prompt", DEFAULT_PROMPTS.get(OPENPI_DATASETS[config])))
    assert images == {place: set(map(tuple, seen["images"])) for place, seen in theirs["samples"].items()}
    assert prompts == {place: set(seen["prompts"]) for place, seen in theirs["samples"].items()}
    assert sample["image_mask"] == theirs["image_mask"]
    assert sample["image"]["base_0_rgb"].shape == (224, 224, 3)
    assert sample["image"]["base_0_rgb"].any(axis=(1, 2)).nonzero()[0][[0, -1]].tolist() == theirs["picture_rows"]
    assert theirs["tokenized_state"] in (0, len(sample["state"]))


def test_its_statistics_file_gives_its_padded_samples(config, port, tmp_path):
    theirs = THEIRS[config]
    (tmp_path / "norm_stats.json").write_text(json.dumps(theirs["norm_stats.json"]))
    pipeline = port(config, statistics=tmp_path / "norm_stats.json")
    (batch,) = rb.NumpyDataset(pipeline, batch_size=100, shuffle=False, repeat=False, threads=0)
    states = batch["observation"]["proprio"][:, 0]
    assert {"actions": list(batch["action"].shape[1:]), "state": list(states.shape[1:])} == theirs["shapes"]
    for actions, state, expected in zip(batch["action"], states, theirs["samples"].values(), strict=True):
        for key, ours in (("actions", folded(actions)), ("state", state)):
            assert_close(ours, np.pad(expected[key], (0, len(ours) - len(expected[key]))), key)


def test_our_statistics_file_is_its(config, port, tmp_path):
    (statistics,) = rb.NumpyDataset(port(config)).statistics.values()
    statistics.save(tmp_path / "norm_stats.json", format="openpi")
    saved = json.loads((tmp_path / "norm_stats.json").read_text())["norm_stats"]
    pipeline = port(config, normalization=None)
    (batch,) = rb.NumpyDataset(pipeline, batch_size=100, shuffle=False, repeat=False, threads=0)
    raw = {"actions": batch["action"], "state": batch["observation"]["proprio"]}
    for key, theirs in THEIRS[config]["norm_stats.json"]["norm_stats"].items():
        for name in ("mean", "std"):
            assert saved[key][name] == pytest.approx(theirs[name], abs=1e-4), (key, name)  # it sums in float32
        # openpi's quantile is the edge of one of 5,000 bins, and ours lies between two values. Their ranks agree.
        values = raw[key].reshape(-1, raw[key].shape[-1])[:, : len(theirs["mean"])]
        bin_width = np.ptp(values, axis=0) / 5000 + 1e-6
        for name, share in (("q01", 0.01), ("q99", 0.99)):
            lowest = np.quantile(values, max(0, share - 1 / len(values)), axis=0, method="lower")
            highest = np.quantile(values, min(1, share + 1 / len(values)), axis=0, method="higher")
            assert np.all((lowest - bin_width <= theirs[name]) & (theirs[name] <= highest + bin_width)), (key, name)
            assert_close(saved[key][name], np.quantile(values, share, axis=0), f"{name} of {key}")
