import json
import shutil

import numpy as np
import pytest
import tensorflow_datasets as tfds

import rlds_bridge as rb
from support.tfds_oracle import F, assert_episode, random_value, read_with_tfds, write_with_tfds
from support.toy_data import SHARED, needs_shared, python, write


def assert_reads_like_tfds(folder, split="train"):
    ours, theirs = rb.open_dataset(folder, split), read_with_tfds(folder, split)
    assert len(ours) == len(theirs) > 0
    for pair in zip(ours, theirs, strict=True):
        assert_episode(*pair)


def check_features(folder, features, count=2):
    rng = np.random.default_rng(0)
    assert_reads_like_tfds(write_with_tfds(folder, features, [random_value(features, rng) for _ in range(count)]))


def shrink(node):
    if isinstance(node, dict):
        if "dimensions" in node:
            node["dimensions"] = [str(min(int(size), 12)) for size in node["dimensions"]]
        for child in node.values():
            shrink(child)
    return node


@needs_shared
@pytest.mark.parametrize(
    "path", sorted(SHARED.glob("schemas/**/features.json")), ids=lambda p: p.relative_to(SHARED).parts[1]
)
def test_every_published_schema(path, tmp_path):
    check_features(tmp_path, F.FeatureConnector.from_json(shrink(json.loads(path.read_text()))))


def test_every_kind_of_feature(tmp_path):
    step = {
        "a/b": {"c/d": np.float32, "e": F.Scalar(np.uint8)},
        "half": F.Tensor(shape=(2, 3), dtype=np.float16),
        "double": F.Tensor(shape=(2,), dtype=np.float64),
        "zlib": F.Tensor(shape=(3,), dtype=np.float64, encoding="zlib"),
        "bytes": F.Tensor(shape=(None, 2), dtype=np.int16, encoding="bytes"),
        "cloud": F.Tensor(shape=(None, None), dtype=np.float32, encoding="zlib"),
        "large": F.Tensor(shape=(2,), dtype=np.int64),
        "words": F.Tensor(shape=(2,), dtype=np.str_),
        "text": F.Text(),
        "jpeg": F.Image(shape=(17, 9, 3), encoding_format="jpeg"),
        "grey": F.Image(shape=(8, 8, 1), encoding_format="jpeg"),
        "any_size": F.Image(shape=(None, None, 3)),
        "rgba": F.Image(shape=(3, 5, 4)),
        "uint16": F.Image(shape=(3, 5, 1), dtype=np.uint16),
        "uint16_colour": F.Image(shape=(3, 5, 3), dtype=np.uint16),
        "float32": F.Image(shape=(3, 5, 1), dtype=np.float32),
        "objects": F.Sequence({"name": F.Text(), "pose": F.Tensor(shape=(3,), dtype=np.float32)}),
        "crops": F.Sequence(F.Sequence(F.Image(shape=(2, 2, 3)))),
    }
    metadata = {
        "id": F.Text(),
        "map": F.Image(shape=(4, 4, 3)),
        "list": F.Tensor(shape=(None,), dtype=np.int32),
        "none": {},
        "pair": F.Sequence(np.int32, length=2),
    }
    check_features(tmp_path, F.FeaturesDict({"steps": F.Dataset(step), "episode_metadata": metadata}), 3)


def test_labels_optional_values_and_the_old_json_form(tmp_path):
    steps = F.Dataset({"mode": F.ClassLabel(names=["a", "b"])})
    features = F.FeaturesDict({"steps": steps, "score": F.Scalar(np.int32, optional=True)})
    examples = [{"steps": [{"mode": "b"}], "score": score} for score in (None, 3)]
    assert_reads_like_tfds(write_with_tfds(tmp_path, features, examples))

    def old(kind, content):
        return {"type": f"tensorflow_datasets.core.features.{kind}", "content": content}

    mode = old("tensor_feature.Tensor", {"shape": [], "dtype": "int64", "encoding": "none"})
    steps = old(
        "dataset_feature.Dataset", {"feature": old("features_dict.FeaturesDict", {"mode": mode}), "length": None}
    )
    (tmp_path / "features.json").write_text(json.dumps(old("features_dict.FeaturesDict", {"steps": steps})))
    assert rb.open_dataset(tmp_path)[0].steps["mode"].tolist() == [1]


@needs_shared
@pytest.mark.parametrize("name", ["bridge_dataset/1.0.0", "language_table/0.0.1", "oxe_envlogger_clean"])
def test_real_files(name):
    assert_reads_like_tfds(SHARED / "rlds" / name, "train[:3]" if "bridge" in name else "train")


@needs_shared
def test_folder_and_metadata_may_disagree_on_the_version():
    (episode,) = rb.open_dataset(SHARED / "rlds/bridge")
    assert episode.steps["observation"]["image"][0].shape == (480, 640, 3)


@pytest.mark.parametrize(
    "split",
    [
        "train[:95%]",
        "train[95%:]",
        "train[25%:62.5%]",
        "train[3:-2]",
        "train[1shard:3shard]",
        "train[-4:] + val",
        "all",
    ],
)
def test_split_expressions(tmp_path, split):
    assert_reads_like_tfds(write(tmp_path, [2] * 30), split)


def test_shards_named_x_of_y(tmp_path):
    folder = write(tmp_path, val=())
    info = json.loads((folder / "dataset_info.json").read_text())
    del info["splits"][0]["filepathTemplate"]
    (folder / "dataset_info.json").write_text(json.dumps(info))
    shards = sorted(folder.glob("*.tfrecord-*"))
    for shard in shards:
        shard.rename(f"{shard}-of-{len(shards):05d}")
    assert_reads_like_tfds(folder)


def test_newest_version_is_opened(tmp_path):
    shutil.move(write(tmp_path, [1]), tmp_path / "data" / "1.9.0")
    shutil.move(write(tmp_path, [1, 1]), tmp_path / "data" / "1.10.0")
    assert len(rb.open_dataset(tmp_path / "data")) == 2


@pytest.mark.parametrize(
    ("split", "message"),
    [("trian", "Did you mean 'train'"), ("train[:200%]", "not valid"), ("train[9:]", "4 episodes")],
)
def test_bad_splits(tmp_path, split, message):
    with pytest.raises(rb.ConfigError, match=message):
        rb.open_dataset(write(tmp_path), split)


def test_other_paths_are_explained(tmp_path):
    write(tmp_path)
    with pytest.raises(rb.DataError, match="Did you mean 'toy'"):
        rb.open_dataset(tmp_path / "tou")
    with pytest.raises(rb.DataError, match=r"Name one of: .*toy"):
        rb.open_dataset(tmp_path)
    features = F.FeaturesDict({"label": np.int32})
    with pytest.raises(rb.DataError, match="expected an RLDS episode"):
        rb.open_dataset(write_with_tfds(tmp_path / "plain", features, [{"label": 1}]))
    assert tfds.builder_from_directory(str(tmp_path / "plain")).info.splits["train"].num_examples == 1


def test_frames_read_nothing_until_asked(tmp_path):
    folder = write(tmp_path)
    dataset = rb.open_dataset(folder)
    assert [len(episode) for episode in dataset[::-2]] == [4, 3]
    frames = dataset[2].steps["observation"]["image"]
    assert np.asarray(frames[1::2])[:, 0, 0].tolist() == [[3, 1, 100], [3, 3, 100], [3, 5, 100]]
    assert frames[..., ::-1][6, 0, 0].tolist() == [100, 6, 3]
    assert frames.encoded(-1).startswith(b"\x89PNG")
    shutil.rmtree(folder)
    assert frames[np.arange(7) > 2][[0, 0]].shape == (2, 8, 8, 3)
    with pytest.raises(rb.DataError, match="removed while in use"):
        frames[0]


def test_reading_and_streaming_load_no_tensorflow_and_open_no_socket(tmp_path):
    code = """
import sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and print(event))
import rlds_bridge as rb
rb.open_dataset(sys.argv[1], "train[:50%]")[0].steps["observation"]["image"][0]
print([name for name in ("torch", "numba", "tensorflow") if name in sys.modules])
next(iter(rb.TorchRLDSDataset(rb.Pipeline(sys.argv[1]))))
print("tensorflow" in sys.modules)
"""
    assert python(code, write(tmp_path, val=())).split() == ["[]", "False"]
