"""A new format is one module and one line in the registry. The module is docs/examples/npz_format.py."""

import json

import numpy as np
import pytest

import rlds_bridge as rb
from rlds_bridge.cli import main
from rlds_bridge.core.tree import flatten
from rlds_bridge.formats.registry import FORMATS, Format
from support.toy_data import ROOT, episode, raw, write


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs/examples")
    monkeypatch.setitem(FORMATS, "npz", Format("episodes.json", "npz_format", "npz_format:NpzEncoder"))


@pytest.fixture
def rlds(tmp_path):
    return write(tmp_path)


@pytest.fixture
def npz(rlds, tmp_path):
    assert main(["convert", str(rlds), str(tmp_path / "npz"), "--format", "npz", "--fps", "5"]) == 0
    return tmp_path / "npz"


def assert_holds(folder, sources, split="all"):
    """Every value of the sources' episodes is in the folder's, under the same key."""
    expected = [episode for source in sources for episode in rb.open_dataset(source, split)]
    for found, wanted in zip(rb.open_dataset(folder, split), expected, strict=True):
        assert found.metadata == wanted.metadata
        for key, values in flatten(wanted.steps).items():
            np.testing.assert_array_equal(np.asarray(flatten(found.steps)[key]), np.asarray(values), key, strict=True)


def test_rlds_converts_to_it_and_it_opens(npz, rlds):
    assert json.loads((npz / "episodes.json").read_text()) == {"rate": 5, "splits": {"train": 4, "val": 2}}
    assert_holds(npz, [rlds])
    assert_holds(npz, [rlds], "val")


def test_it_streams_the_same_samples_as_its_source(npz, rlds):
    def samples(path):
        pipeline = rb.Pipeline([raw(path, name="toy")], cameras=[rb.Camera("primary", (8, 8))], window=2, proprio=True)
        return [flatten(sample) for sample in rb.TorchRLDSDataset(pipeline, repeat=False)]

    found = samples(npz)
    assert len(found) == 19
    for sample, expected in zip(found, samples(rlds), strict=True):
        assert sample.keys() == expected.keys()
        for key in sample:
            np.testing.assert_array_equal(sample[key], expected[key], key)


def test_it_converts_to_rlds(npz, rlds, tmp_path):
    assert rb.convert(npz, tmp_path / "back").written == 6
    assert_holds(tmp_path / "back", [rlds])
    assert rb.open_dataset(tmp_path / "back")[1].steps["is_last"].tolist() == [False, False, True]


def test_it_converts_to_lerobot_as_its_source_does_and_back(npz, rlds, tmp_path):
    rb.convert(npz, tmp_path / "lerobot", format="lerobot-v3.0", cameras="images")
    rb.convert(rlds, tmp_path / "expected", fps=5, cameras="images")
    assert_holds(tmp_path / "lerobot", [tmp_path / "expected"])
    rb.convert(tmp_path / "lerobot", tmp_path / "back", format="npz")
    steps = rb.open_dataset(tmp_path / "back")[2].steps
    np.testing.assert_array_equal(steps["observation"]["image"], episode(2, 7).steps["observation"]["image"])
    assert steps["language_instruction"].tolist() == [b"task 2"] * 7


def test_it_merges(npz, rlds, tmp_path):
    assert rb.merge([npz, npz], tmp_path / "twice").written == 12
    assert_holds(tmp_path / "twice", [rlds, rlds], "train")
    assert_holds(tmp_path / "twice", [rlds, rlds], "val")
    rb.merge(npz, tmp_path / "other", rename={"observation/image": "observation/top"}, drop="observation/state")
    assert sorted(rb.open_dataset(tmp_path / "other")[0].steps["observation"]) == ["top", "wrist_image"]
    with pytest.raises(rb.ConfigError, match=r"(?s)sources differ.*observation/top"):
        rb.merge([npz, tmp_path / "other"], tmp_path / "out")


def test_a_list_of_dicts_is_one_key_to_rename(tmp_path):
    schema = rb.Schema({"action": rb.TensorSpec(), "objects": rb.SequenceSpec({"x": rb.TensorSpec()})})
    steps = {"action": [1, 2], "objects": {"x": [[3, 4], [5, 6]]}}
    source = rb.write_rlds(tmp_path / "source", [rb.Episode(steps)], name="toy", schema=schema)
    rb.convert(source, tmp_path / "npz", format="npz", rename={"objects": "things"})
    assert rb.open_dataset(tmp_path / "npz")[0].steps["things"]["x"].tolist() == [[3, 4], [5, 6]]


def test_its_damaged_episodes_stop_a_job_or_are_skipped(npz, tmp_path):
    (npz / "2.npz").write_bytes((npz / "2.npz").read_bytes()[:-9])
    with pytest.raises(rb.DataError, match=r"2\.npz is not a whole.*skip_bad"):
        rb.merge(npz, tmp_path / "out")
    assert rb.merge(npz, tmp_path / "out", skip_bad=True).written == 5


def test_a_format_without_an_encoder_is_only_read(npz, rlds, tmp_path, monkeypatch):
    monkeypatch.setitem(FORMATS, "npz", Format("episodes.json", "npz_format"))
    rb.convert(npz, tmp_path / "back")
    assert_holds(tmp_path / "back", [rlds])
    with pytest.raises(rb.ConfigError, match="can only be read"):
        rb.merge(npz, tmp_path / "out")
