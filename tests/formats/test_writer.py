import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import rlds_bridge as rb
from rlds_bridge.core import varint
from support.tfds_oracle import assert_episode, assert_value, at, random_array, read_with_tfds
from support.toy_data import SHARED, episode, needs_shared

NUMBERS = ["bool", "uint8", "int8", "uint16", "int16", "int32", "int64", "float16", "float32"]
sizes = st.integers(1, 4)
shapes = st.lists(sizes, max_size=3).map(tuple)
plain = st.builds(rb.TensorSpec, shapes, st.sampled_from([*NUMBERS, "uint64", "string"])) | st.just(rb.TextSpec())
encoded = st.builds(
    rb.TensorSpec,
    st.lists(sizes | st.none(), max_size=3).map(tuple),
    st.sampled_from([*NUMBERS, "float64"]),
    st.sampled_from(["bytes", "zlib"]),
)
images = st.builds(
    lambda height, width, kind: rb.ImageSpec((height, width, kind[0]), kind[1]),
    sizes | st.none(),
    sizes,
    st.sampled_from([(1, "uint8"), (3, "uint8"), (4, "uint8"), (1, "uint16"), (3, "uint16"), (1, "float32")]),
)


def dicts(values, min_size=1):
    return st.dictionaries(st.sampled_from(["a", "b", "c/d", "é", "e.f"]), values, min_size=min_size, max_size=4)


sequences = st.builds(rb.SequenceSpec, plain | st.builds(rb.SequenceSpec, plain) | dicts(plain))
specs = st.recursive(plain | encoded | images | sequences, dicts, max_leaves=4)


def random_value(spec, rng, count=None):
    if isinstance(spec, dict):
        return {key: random_value(child, rng, count) for key, child in spec.items()}
    if isinstance(spec, rb.SequenceSpec) and isinstance(spec.item, dict):  # held as a dict of lists
        rows = [int(rng.integers(0, 3)) for _ in range(count or 1)]
        lists = {key: [random_value(child, rng, n) for n in rows] for key, child in spec.item.items()}
        return lists if count else at(lists, 0)
    if count is not None:
        return [random_value(spec, rng) for _ in range(count)]
    if isinstance(spec, rb.SequenceSpec):
        return random_value(spec.item, rng, spec.length or int(rng.integers(0, 3)))
    return random_array(spec.shape, np.dtype(object if spec.dtype == "string" else spec.dtype), rng)


@settings(max_examples=40)
@given(dicts(specs), dicts(specs, 0), st.lists(sizes, min_size=1, max_size=3), st.integers(0, 99))
def test_random_schemas_come_back_equal(tmp_path_factory, steps, metadata, lengths, seed):
    rng, schema = np.random.default_rng(seed), rb.Schema(steps, metadata)
    written = [rb.Episode(random_value(steps, rng, length), random_value(metadata, rng)) for length in lengths]
    folder = rb.write_rlds(tmp_path_factory.mktemp("data"), written, name="made", schema=schema, shard_bytes=500)
    ours = rb.open_dataset(folder)
    assert ours.schema == schema
    for original, mine, theirs in zip(written, ours, read_with_tfds(folder), strict=True):
        assert_episode(original, theirs)
        assert_episode(mine, theirs)


@given(st.lists(st.integers(-(2**63), 2**63 - 1)))
def test_varints(values):
    data = varint.encode(np.array(values, np.int64))
    assert data == b"".join(varint.encode_one(value % 2**64) for value in values)
    assert varint.decode(data).tolist() == values


def test_inferred_schema_keeps_every_value(tmp_path):
    rng = np.random.default_rng(0)
    steps = {
        "time": 1.7e9 + rng.random(2),
        "depth": rng.random((2, 5, 4, 1), np.float32),
        "image": rng.integers(0, 256, (2, 5, 4, 3), np.uint8),
        "labels": rng.integers(0, 256, (2, 40, 40), np.uint8),
    }
    folder = rb.write_rlds(
        tmp_path, [rb.Episode({**steps, "torch": torch.ones(2, requires_grad=True)}, {"note": "é"})], name="made"
    )
    (theirs,) = read_with_tfds(folder)
    assert theirs["note"] == "é".encode()
    assert_value(at({**steps, "torch": np.ones(2, np.float32)}, 1), theirs["steps"][1], "")


def test_jpeg_empty_episodes_and_empty_splits(tmp_path):
    schema = rb.Schema({"image": rb.ImageSpec((16, 16, 3), format="jpeg"), "x": rb.TensorSpec((2,))})
    full = rb.Episode({"image": np.full((1, 16, 16, 3), 90, np.uint8), "x": [[1, 2]]})
    folder = rb.write_rlds(
        tmp_path, {"train": [full, rb.Episode({"image": [], "x": []})], "val": []}, name="made", schema=schema
    )
    for ours, theirs in zip(rb.open_dataset(folder), read_with_tfds(folder), strict=True):
        assert_episode(ours, theirs)
    assert rb.open_dataset(folder)[0].steps["image"].encoded(0).startswith(b"\xff\xd8")
    assert rb.open_dataset(folder)[1].steps["x"].shape == (0, 2)
    assert len(rb.open_dataset(folder, "val")) == 0


@needs_shared
def test_a_copy_keeps_the_stored_images(tmp_path):
    source = rb.open_dataset(SHARED / "rlds/bridge_dataset")[:2]
    copy = rb.open_dataset(rb.write_rlds(tmp_path, source, name="copy"))
    assert copy.schema == source.schema
    assert copy[1].steps["observation"]["image_0"].encoded(3) == source[1].steps["observation"]["image_0"].encoded(3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"action": np.zeros((2, 4))}, r"'steps/action': expected shape \(3,\), found \(4,\)"),
        ({"action": np.zeros((5, 3))}, "expected 2 steps"),
        ({"action": np.full((2, 3), 1e300)}, "cannot hold"),
        ({"actoin": np.zeros((2, 3))}, "Did you mean 'steps/action'"),
        ({"language_instruction": [1, 2]}, "expected text"),
        ({"language_instruction": "ab"}, "expected a sequence"),
    ],
)
def test_a_bad_episode_is_named_and_leaves_nothing(tmp_path, change, message):
    bad = episode(1, 2)
    bad.steps.update(change)
    with pytest.raises(rb.DataError, match=f"Episode 1 of 'train'.*{message}"):
        rb.write_rlds(tmp_path, [episode(0, 2), bad], name="made", shard_bytes=1)
    assert not list(tmp_path.iterdir())


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(rb.ConfigError, match="not empty"):
        rb.write_rlds(tmp_path, [episode(0, 2)], name="made")


def test_what_tfds_could_not_read_is_refused(tmp_path):
    with pytest.raises(rb.ConfigError, match="needs the encoding"):
        rb.write_rlds(tmp_path, [], name="made", schema=rb.Schema({"x": rb.TensorSpec((None,))}))
    with pytest.raises(rb.ConfigError, match="fixed length"):
        rb.write_rlds(tmp_path, [], name="made", schema=rb.Schema({"x": rb.SequenceSpec(rb.TextSpec(), 2)}))
    with pytest.raises(rb.ConfigError, match="dataset name"):
        rb.write_rlds(tmp_path, [episode(0, 2)], name="my data")
