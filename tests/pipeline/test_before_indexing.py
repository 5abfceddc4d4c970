"""What is checked from metadata before any shard is read, and reading no more shards than a split needs."""

import numpy as np
import pytest

import rlds_bridge as rb
from rlds_bridge.cli import main
from rlds_bridge.formats.reader import EpisodeRef
from support.toy_data import episode, first_batch, ids, write

STATISTICS = rb.Statistics.from_dict({"action": {"mean": [0, 0, 0], "std": [1, 1, 1]}})


@pytest.fixture
def reads(monkeypatch, own_cache):
    """The numbers of the episodes that were read."""
    numbers = []
    read = EpisodeRef.read
    monkeypatch.setattr(EpisodeRef, "read", lambda self: numbers.append(self.number) or read(self))
    return numbers


@pytest.mark.parametrize(
    ("written", "of_source", "of_pipeline", "message"),
    [
        ({}, {"split": "test"}, {}, "has no split 'test'"),
        ({}, {"split": "train[2:2]"}, {}, "last has no episode left"),
        ({}, {"recipe": rb.Recipe(action="actions")}, {}, "no array under 'actions'. Did you mean 'action'"),
        ({}, {"recipe": rb.Recipe(language="task")}, {}, "no array under 'task'"),
        ({}, {"recipe": rb.Recipe(cameras={"primary": "rgb"})}, {}, "last has no 'rgb'"),
        ({}, {"statistics": "nowhere.json"}, {}, "nowhere.json cannot be read"),
        ({"width": 4}, {"statistics": STATISTICS}, {"action_dim": 4}, "4 action dimensions, but the statistics"),
        ({}, {"instructions": {9: "lift"}}, {}, "from 0 to 3; found 9"),
        ({"width": 4}, {}, {}, "action widths are {'first': 3, 'last': 4}"),
        ({"width": 4}, {}, {"action_dim": 4, "proprio": True}, "proprio widths"),
        ({"side": 16}, {}, {}, "has no one size"),
        ({}, {}, {"cameras": ["wirst"]}, "Did you mean 'wrist'"),
        ({}, {}, {"extras": {"r": "reward"}}, "No dataset has the extra 'reward'"),
        ({}, {"name": "first"}, {}, "share a name"),
    ],
)
def test_a_fault_of_the_last_source_shows_before_the_first_is_read(
    tmp_path, reads, written, of_source, of_pipeline, message
):
    sources = [write(tmp_path, name="first"), rb.Source(write(tmp_path, name="last", **written), **of_source)]
    with pytest.raises(rb.BridgeError, match=message):
        rb.NumpyDataset(rb.Pipeline(sources, **of_pipeline))
    assert reads == []


def test_the_missing_shards_of_all_sources_are_named_together(tmp_path, reads):
    folders = [write(tmp_path, name=name) for name in ("whole", "one", "other")]
    for folder in folders[1:]:
        min(folder.glob("*train.tfrecord*")).unlink()
    with pytest.raises(rb.DataError, match="(?s)one-train.*other-train"):
        rb.NumpyDataset(rb.Pipeline(folders))
    assert reads == []


def test_a_slice_with_statistics_reads_only_its_episodes(tmp_path, reads, own_cache):
    folder = write(tmp_path, (5, 3, 7, 4, 6, 2))
    pipeline = rb.Pipeline([rb.Source(folder, split="train[1:3]", statistics=STATISTICS)])
    sliced = first_batch(pipeline)
    assert sorted(reads) == [1, 2]
    state = rb.NumpyDataset(pipeline).state_dict()

    assert main(["index", str(folder)]) == 0
    reads.clear()
    other = rb.Pipeline([rb.Source(folder, split="train[3:]", statistics=STATISTICS)])
    assert {episode for _, episode, _ in ids(rb.NumpyDataset(other, repeat=False))} == {3, 4, 5}
    assert reads == []  # the index of all serves any slice
    for key, value in first_batch(pipeline).items():
        np.testing.assert_array_equal(value, sliced[key], key)
    rb.NumpyDataset(pipeline).load_state_dict(state)

    for shard in [*folder.glob("*val.tfrecord*"), max(folder.glob("*train.tfrecord*"))]:
        shard.unlink()
    assert ids([first_batch(pipeline)]) == ids([sliced])


def test_a_published_index_serves_a_slice(tmp_path, reads, monkeypatch):
    folder = write(tmp_path)
    assert main(["index", str(folder), "--publish"]) == 0
    monkeypatch.setenv("RLDS_BRIDGE_CACHE", str(tmp_path / "another machine"))
    reads.clear()
    assert len(rb.NumpyDataset(rb.Pipeline([rb.Source(folder, split="train[:2]", statistics=STATISTICS)]))) == 8
    assert reads == []


def test_a_camera_that_no_source_has_is_warned_of(tmp_path):
    pipeline = rb.Pipeline([write(tmp_path, wrist=False)], cameras=[rb.Camera("wrist", (4, 4))])
    with pytest.warns(
        UserWarning, match="No dataset has the image view 'wrist', so it is black.*Known: image, primary"
    ):
        rb.NumpyDataset(pipeline)
    blind = rb.Source(write(tmp_path, name="blind"), recipe=rb.Recipe())
    with pytest.warns(UserWarning, match="the stored images are: observation/image, observation/wrist_image"):
        rb.NumpyDataset(rb.Pipeline([blind], cameras=[rb.Camera("primary", (4, 4))]))


def test_a_warning_escapes_a_datasets_keys(tmp_path):
    steps = {**episode(0, 3).steps, "observation": {"k\x1b[2J": np.ones(3)}}
    folder = rb.write_rlds(tmp_path / "odd", [rb.Episode(steps)], name="odd")
    with pytest.warns(UserWarning) as caught:
        rb.NumpyDataset(rb.Pipeline([rb.Source(folder, split="train")], cameras=[], proprio=True))
    assert any("k\\x1b[2J does not vary" in str(warning.message) for warning in caught)


def test_a_catalogue_name_that_is_only_asked_for_does_not_pass_in_silence(tmp_path):
    with pytest.warns(UserWarning, match=r"recipe is inferred.*RECIPES\['droid'\]"):
        rb.NumpyDataset(rb.Pipeline([rb.Source(write(tmp_path), name="droid")]))
