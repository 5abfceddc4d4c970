"""`ports.openvla_oft` beside the saved answers of OpenVLA-OFT's own `RLDSDataset`."""

import itertools
import json

import numpy as np
import pytest

import rlds_bridge as rb
from rlds_bridge import ports

from .comparing import ANSWERS, assert_close
from .datasets import write
from .inputs import digest
from .port_layouts import OFT_MIXES
from .questions import folded, middle_mark

ROBOTS = ANSWERS["oft"]["robots"]
pytestmark = pytest.mark.parametrize("robot", OFT_MIXES)


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("oft")
    for name, asked in ANSWERS["oft"]["inputs"].items():
        assert digest(name) == asked, "Run ask_oft.py."
        write(folder, name)
    return folder


def dataset_of(robot, data_dir, **options):
    """Its samples are what OFT's batch transform would be given."""
    pipeline = ports.openvla_oft(
        robot, data_dir, OFT_MIXES[robot], image_size=(8, 8), augment=False, batch_transform=dict, **options
    )
    return rb.NumpyDataset(pipeline, threads=0)


def assert_same_samples(dataset, theirs):
    seen = {}
    for sample in itertools.islice(dataset, 1500):
        name = f"{sample['dataset_name'].decode()} {sample['task']['language_instruction'].decode()}"
        observation = sample["observation"]
        if name not in seen:
            assert_close(folded(sample["action"]), theirs["samples"][name]["action"], f"action of {name}")
            assert_close(observation["proprio"][0], theirs["samples"][name]["proprio"], f"proprio of {name}")
        images = seen.setdefault(name, {})
        for key in (key for key in observation if key.startswith("image_")):
            images[key] = sorted({*images.get(key, ()), middle_mark(observation[key][0])})
    assert seen == {name: sample["images"] for name, sample in theirs["samples"].items()}
    assert {"action": list(sample["action"].shape), "proprio": list(observation["proprio"].shape)} == theirs["shapes"]
    assert [key for key in observation if "wrist" in key] == theirs["wrists"]  # the order of the model's channels


def test_the_samples_and_weights_are_ofts(robot, data_dir):
    dataset = dataset_of(robot, data_dir)
    assert_same_samples(dataset, ROBOTS[robot])
    assert dataset.weights == pytest.approx(ROBOTS[robot]["weights"], abs=1e-5)


def test_its_statistics_file_gives_its_samples(robot, data_dir, tmp_path):
    path = tmp_path / "dataset_statistics.json"
    path.write_text(json.dumps(ROBOTS[robot]["dataset_statistics.json"]))
    assert_same_samples(dataset_of(robot, data_dir, statistics=path), ROBOTS[robot])


def test_our_statistics_file_has_all_of_its(robot, data_dir, tmp_path):
    dataset_of(robot, data_dir).save_statistics(tmp_path / "dataset_statistics.json")
    saved = json.loads((tmp_path / "dataset_statistics.json").read_text())
    assert saved.keys() == ROBOTS[robot]["dataset_statistics.json"].keys()
    for name, theirs in ROBOTS[robot]["dataset_statistics.json"].items():
        for count in ("num_transitions", "num_trajectories"):
            assert saved[name][count] == theirs[count]
        for vector in ("action", "proprio"):
            ours = {"mask": np.ones_like(theirs[vector]["mean"]), **saved[name][vector]}  # as OFT reads it
            for key, values in theirs[vector].items():
                assert_close(np.array(ours[key], float), np.array(values, float), f"{name} {vector} {key}")
