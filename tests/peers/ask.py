"""Run Octo's or OpenVLA's own loader on the generated datasets, and save its answers.

TFDS writes the datasets and nothing here imports rlds_bridge, so the answers owe nothing to the code under test.
It needs Python 3.10, TensorFlow 2.15, TFDS 4.9.3, tensorflow-graphics, huggingface-hub and Pillow, and git checkouts
of the peer and of its dlimp, whose commits the answers record. From the tests folder:

    python -m peers.ask octo OCTO_CHECKOUT DLIMP_CHECKOUT
    python -m peers.ask openvla OPENVLA_CHECKOUT DLIMP_OPENVLA_CHECKOUT
"""

import argparse
import importlib
import json
import logging
import re
import subprocess
import sys
import tempfile
import types
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from . import inputs, questions
from .inputs import flatten, map_leaves, marks
from .port_layouts import ALL_LAYOUTS
from .questions import VIEWS, describe, rounded

ANSWERS = Path(__file__).with_name("answers")
IN_ORDER = {"train": True, "shuffle": False, "num_parallel_reads": 1, "num_parallel_calls": 1}


class Octo:
    """Octo's loader, on the datasets in `data_dir`."""

    optional = "proprio"

    def __init__(self, checkout, data_dir):
        sys.path.insert(0, str(checkout))
        self.loader = importlib.import_module("octo.data.dataset")
        self.oxe = importlib.import_module("octo.data.oxe")
        self.names = sorted(self.oxe.OXE_DATASET_CONFIGS)
        self.data_dir = data_dir

    def episodes(self, name):
        return inputs.episodes(name)

    def recipe(self, name, with_optional):
        """Every step as its transform leaves it, not normalised."""
        kwargs = self.oxe.make_oxe_dataset_kwargs(
            name, self.data_dir, VIEWS, load_depth=True, load_proprio=with_optional
        )
        dataset, _ = self.loader.make_dataset_from_rlds(**kwargs, **IN_ORDER, skip_norm=True)
        answer = columns(joined(dataset.iterator(), np.concatenate))
        return {**answer, "action_normalization_mask": kwargs["action_normalization_mask"]}

    def mixes(self):
        expand = self.oxe.make_oxe_dataset_kwargs_and_weights
        return {mix: weights(*expand(mix, self.data_dir)) for mix in self.oxe.OXE_NAMED_MIXES}

    def pipelines(self):
        answers = {}
        for case, (normalization, trajectory_options) in questions.OCTO_PIPELINES.items():
            kwargs = self.oxe.make_oxe_dataset_kwargs(
                questions.PIPELINE_DATASET,
                self.data_dir,
                tuple(questions.PIPELINE_SIZES),
                load_proprio=True,
                action_proprio_normalization_type=normalization,
            )
            dataset = self.loader.make_single_dataset(
                {**kwargs, "shuffle": False},
                train=True,
                traj_transform_kwargs=trajectory_options,
                frame_transform_kwargs={"resize_size": questions.PIPELINE_SIZES},
            )
            steps = joined(shortest_first(dataset), np.concatenate)
            answers[case] = {
                "steps": {key: describe(array) for key, array in steps.items()},
                "statistics": {key: rounded(array) for key, array in flatten(dataset.dataset_statistics).items()},
            }
        return answers


class OpenVLA:
    """OpenVLA's loader, on the datasets in `data_dir`."""

    optional = "secondary"

    def __init__(self, checkout, data_dir):
        # The packages above its loader import torch and transformers, which the loader does not need.
        for package in ("prismatic", "prismatic.overwatch", "prismatic.vla", "prismatic.vla.datasets"):
            sys.modules[package] = types.ModuleType(package)
            sys.modules[package].__path__ = [str(checkout / package.replace(".", "/"))]
        sys.modules["prismatic.overwatch"].initialize_overwatch = logging.getLogger
        self.loader = importlib.import_module("prismatic.vla.datasets.rlds.dataset")
        self.oxe = importlib.import_module("prismatic.vla.datasets.rlds.oxe")
        self.names = sorted(self.oxe.materialize.OXE_DATASET_CONFIGS)
        self.data_dir = data_dir

    def episodes(self, name):
        """OpenVLA expects a copy of Kuka from which the failures were taken beforehand."""
        return [(steps, metadata) for steps, metadata in inputs.episodes(name) if metadata.get("success", True)]

    def recipe(self, name, with_optional):
        """Every step that it trains on, normalised as in its training, and the bounds of that normalisation."""
        views = VIEWS if with_optional else ("primary", "wrist")
        kwargs = self.oxe.materialize.make_oxe_dataset_kwargs(
            name, self.data_dir, views, load_depth=True, action_proprio_normalization_type="bounds_q99"
        )
        step_filter = kwargs.pop("dataset_frame_transform_kwargs", {})
        tf.random.set_seed(0)  # DROID's exterior cameras change places at random
        dataset, statistics = self.loader.make_dataset_from_rlds(**kwargs, **IN_ORDER)
        dataset = self.loader.apply_trajectory_transforms(dataset, train=True, num_parallel_calls=1)
        dataset = self.loader.apply_per_dataset_frame_transforms(dataset.flatten(num_parallel_calls=1), **step_filter)
        samples = joined(dataset.iterator(), np.stack)
        steps = {key: array[:, 0] if array.ndim > 1 else array for key, array in samples.items()}
        bounds = {kind: rounded([statistics[kind]["q01"], statistics[kind]["q99"]]) for kind in ("action", "proprio")}
        return {**columns(steps), "bounds": bounds}

    def mixes(self):
        expand = self.oxe.get_oxe_dataset_kwargs_and_weights
        return {mix: weights(*expand(self.data_dir, pairs)) for mix, pairs in self.oxe.OXE_NAMED_MIXTURES.items()}

    def pipelines(self):
        answers = {}
        for normalization in questions.OPENVLA_NORMALIZATIONS:
            kwargs = self.oxe.materialize.make_oxe_dataset_kwargs(
                questions.PIPELINE_DATASET,
                self.data_dir,
                tuple(questions.PIPELINE_SIZES),
                action_proprio_normalization_type=normalization,
            )
            dataset, _, _ = self.loader.make_single_dataset(
                {**kwargs, "shuffle": False},
                train=True,
                traj_transform_kwargs={
                    "window_size": questions.OPENVLA_WINDOW,
                    "future_action_window_size": questions.OPENVLA_FUTURE_ACTIONS,
                },
                frame_transform_kwargs={"resize_size": questions.PIPELINE_SIZES},
            )
            steps = joined(shortest_first(dataset), np.concatenate)
            answers[normalization] = {key: describe(array) for key, array in steps.items()}
        return answers


def shortest_first(dataset):
    """Its episodes in their stored order, which tf.data's threads do not keep."""
    return sorted(dataset.iterator(), key=lambda episode: len(episode["action"]))


def joined(trees, join):
    flat = [map_leaves(lambda leaf, _: as_array(leaf), flatten(tree)) for tree in trees]
    return {key: join([tree[key] for tree in flat]) for key in sorted(flat[0])}


def as_array(leaf):
    return np.array(leaf, object) if isinstance(leaf, bytes) else np.asarray(leaf)


def columns(steps):
    """What is saved of a dataset's steps. A view that is blank throughout is left out."""
    answer = {
        "timestep": rounded(steps["observation/timestep"]),
        "action": rounded(steps["action"]),
        "language": [text.decode() for text in steps["task/language_instruction"]],
        "pictures": {},
    }
    if "observation/proprio" in steps:
        answer["proprio"] = rounded(steps["observation/proprio"])
    for key, array in steps.items():
        if key.startswith(("observation/image_", "observation/depth_")) and any(marks(array)):
            answer["pictures"][key.removeprefix("observation/")] = marks(array)
    return answer


def weights(datasets, values):
    return {dataset["name"]: value for dataset, value in zip(datasets, values, strict=True)}


def write(data_dir, name, episodes):
    def feature(key, _):
        dtype = np.str_ if key.dtype == "string" else np.dtype(key.dtype).type
        if key.encoding == "png":
            return tfds.features.Image(shape=key.shape, dtype=dtype, encoding_format="png")
        return tfds.features.Tensor(shape=key.shape, dtype=dtype, encoding=key.encoding)

    def example(steps, metadata):
        length = len(next(iter(flatten(steps).values())))
        return {"steps": [map_leaves(lambda column, _, t=t: column[t], steps) for t in range(length)], **metadata}

    layout = ALL_LAYOUTS[name]
    name = name.rpartition("/")[2]
    features = {"steps": tfds.features.Dataset(map_leaves(feature, layout.steps))}
    features.update(map_leaves(feature, layout.metadata))
    folder = Path(data_dir, name, "1.0.0")
    folder.mkdir(parents=True)
    identity = tfds.core.DatasetIdentity(name, tfds.core.Version("1.0.0"), str(folder), "")
    info = tfds.core.DatasetInfo(builder=identity, features=tfds.features.FeaturesDict(features))
    info.set_file_format("tfrecord")
    writer = tfds.core.SequentialWriter(info, max_examples_per_shard=100)
    writer.initialize_splits(["train"])
    writer.add_examples({"train": [example(*episode) for episode in episodes]})
    writer.close_all()


def ask(peer, name):
    """The peer's answer for one dataset. If it raises, that is recorded, and it is asked for less."""
    answer = {"inputs": inputs.digest(name)}
    for with_optional in (True, False):
        try:
            return {**answer, **peer.recipe(name, with_optional)}
        except (KeyError, TypeError, ValueError) as error:
            print(f"{name} raises: {str(error).strip().splitlines()[-1].strip()}", flush=True)
            answer["raises"] = f"with {peer.optional}" if with_optional else "always"
    return answer


def keep_tfds_local():
    """By name, TFDS would ask its public bucket about these datasets."""
    tfds.builder = lambda name, data_dir, **_: tfds.builder_from_directory(f"{data_dir}/{name}/1.0.0")


def commit(checkout):
    return subprocess.check_output(["git", "-C", checkout, "rev-parse", "--short=8", "HEAD"], text=True).strip()


def save(path, sections):
    """JSON with one dataset, mix or case on each line, so that a change shows which."""
    blocks = []
    for title, entries in sections.items():
        lines = [f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'))}" for key, value in entries.items()]
        blocks.append(json.dumps(title) + ":{\n" + ",\n".join(lines) + "\n}")
    text = "{\n" + ",\n".join(blocks) + "\n}\n"
    path.write_text(re.sub(r"\.0(?=[,\]])", "", text))  # 1.0 as 1, to keep the file small


def main():
    peers = {"octo": Octo, "openvla": OpenVLA}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peer", choices=peers)
    parser.add_argument("checkout", type=Path, help="the peer's source")
    parser.add_argument("dlimp", type=Path, help="the source of the dlimp that the peer uses")
    options = parser.parse_args()
    versions = {
        options.peer: commit(options.checkout),
        "dlimp": commit(options.dlimp),
        "tensorflow": tf.__version__,
        "tfds": tfds.__version__,
    }
    sys.path.insert(0, str(options.dlimp))
    keep_tfds_local()
    with tempfile.TemporaryDirectory() as data_dir:
        peer = peers[options.peer](options.checkout, data_dir)
        recipes = {}
        for name in peer.names:
            write(data_dir, name, peer.episodes(name))
            recipes[name] = ask(peer, name)
        sections = {"versions": versions, "recipes": recipes, "mixes": peer.mixes(), "pipelines": peer.pipelines()}
    save(ANSWERS / f"{options.peer}.json", sections)


if __name__ == "__main__":
    main()
