"""TFDS as the authority: writing with it, reading with it, and comparing what it reads with ours."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

import rlds_bridge as rb

F = tfds.features


def random_value(feature, rng):
    if isinstance(feature, F.FeaturesDict):
        return {key: random_value(child, rng) for key, child in feature.items()}
    if isinstance(feature, F.Sequence):
        count = feature._length or int(rng.integers(1, 4))
        return [random_value(feature.feature, rng) for _ in range(count)]
    return random_array(feature.shape, np.dtype(feature.np_dtype), rng)


def random_array(shape, dtype, rng):
    shape = [int(rng.integers(1, 4)) if size is None else size for size in shape]
    if dtype.kind in "OUS":
        words = [["", "pick", "größe", "a\0"][n].encode() for n in rng.integers(0, 4, int(np.prod(shape)))]
        return np.array(words, object).reshape(shape)[()]
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind == "f":
        return rng.normal(size=shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def write_with_tfds(folder, features, examples, per_shard=2):
    folder.mkdir(parents=True, exist_ok=True)
    identity = tfds.core.DatasetIdentity("made", tfds.core.Version("1.0.0"), str(folder), "")
    info = tfds.core.DatasetInfo(builder=identity, features=features)
    info.set_file_format("tfrecord")
    writer = tfds.core.SequentialWriter(info, per_shard)
    writer.initialize_splits(["train"])
    writer.add_examples({"train": examples})
    writer.close_all()
    return folder


def read_with_tfds(folder, split="train"):
    """Episodes in file order, as dicts with a list of dicts under "steps"."""
    config = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    episodes = tfds.builder_from_directory(str(folder)).as_dataset(split=split, read_config=config)
    return [{**_numpy({**e, "steps": {}}), "steps": [_numpy(step) for step in e["steps"]]} for e in episodes]


def _numpy(value):
    if isinstance(value, Mapping):
        return {key: _numpy(child) for key, child in value.items()}
    return [_numpy(row) for row in value] if isinstance(value, tf.RaggedTensor) else value.numpy()


def assert_episode(ours, theirs):
    assert len(ours) == len(theirs["steps"])
    assert_value(ours.metadata, {key: value for key, value in theirs.items() if key != "steps"}, "")
    for t, step in enumerate(theirs["steps"]):
        assert_value(at(ours.steps, t), step, f"step {t}")


def at(tree, t):
    return {key: at(value, t) if isinstance(value, dict) else value[t] for key, value in tree.items()}


def assert_value(ours, theirs, path):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys(), path
        for key in theirs:
            assert_value(ours[key], theirs[key], f"{path}/{key}")
    elif isinstance(ours, rb.Frames) and np.ndim(theirs) == 3:  # one image in the metadata
        assert len(ours) == 1
        assert_value(ours[0], theirs, path)
    elif isinstance(theirs, bytes):
        assert ours == theirs, path
    elif isinstance(theirs, list) or theirs.dtype == object or np.dtype(getattr(ours, "dtype", object)).kind == "O":
        assert len(ours) == len(theirs), path
        for one, other in zip(ours, theirs, strict=True):
            assert_value(one, other, path)
    else:
        np.testing.assert_array_equal(np.asarray(ours), theirs, path, strict=True)
