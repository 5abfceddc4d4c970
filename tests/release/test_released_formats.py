"""One file of every stored format, as the release wrote it, opens with the right values."""

import json
import shutil

import filelock
import numpy as np
import pytest
import released_batches as batches
from released_files import HOME, assert_as_released, unpack, unpacked  # noqa: F401
from released_outputs import OUTPUTS, episodes, outcome
from released_values import assert_same, plain

import rlds_bridge as rb
import rlds_logger


@pytest.fixture
def home(monkeypatch):
    """The release's files at the path where it wrote them, with the cache that it left."""
    with filelock.FileLock(f"{HOME}.lock"):
        shutil.rmtree(HOME, ignore_errors=True)
        monkeypatch.setenv("RLDS_BRIDGE_CACHE", str(HOME / "cache"))
        yield unpack(HOME)
        shutil.rmtree(HOME)


def read_json(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize("name", ["arm", "cart", "lerobot_video", "lerobot_images", "recording", "round_trip"])
def test_a_dataset(name, data):
    assert_as_released(f"episodes/{name}", episodes(data / name))


def test_the_journal(data, tmp_path):
    folder = shutil.copytree(data / "killed_recording", tmp_path / "log")
    assert len(episodes(folder)) == 1
    recovery = rlds_logger.recover(folder)
    assert (recovery.complete, recovery.partial, recovery.kept) == (0, 1, [])
    assert_as_released("episodes/recording", episodes(folder))
    assert read_json(folder / "recording.json")["recovered"] == {"train": [1]}


@pytest.mark.parametrize("name", ["recording", "killed_recording"])
def test_recording_goes_on(name, data, tmp_path):
    folder = shutil.copytree(data / name, tmp_path / "log")
    observation = {"image": np.full((16, 16, 3), 9, np.uint8), "joints": np.ones(2, np.float32)}
    with rlds_logger.EpisodeLogger(folder) as logger:
        logger.reset(observation)
        logger.step(np.full(3, 7, np.float32), observation)
    *earlier, added = episodes(folder)
    assert_as_released("episodes/recording", earlier)
    assert added.steps["action"].tolist() == [[7, 7, 7], [0, 0, 0]]
    notes = read_json(folder / "recording.json")
    assert (notes["rate"], notes["recovered"]) == (15, {"train": [1]})
    with pytest.raises(rb.BridgeError, match="15"):
        rlds_logger.EpisodeLogger(folder, rate=30)


@pytest.mark.parametrize("workers", [0, 2], ids=["counted", "consumed"])
@pytest.mark.parametrize("name", batches.RESUMABLE)
def test_loader_state(name, workers, data):
    key = f"state/{name}/{workers}"
    dataset = batches.RESUMABLE[name](data)
    dataset.load_state_dict(read_json(data / "states.json")[key])
    assert_as_released(key, batches.continuation(dataset))


def test_loader_state_on_another_number_of_ranks(data):
    dataset = rb.TorchRLDSDataset(batches.mixture(data), batch_size=8)
    dataset.load_state_dict(read_json(data / "states.json")["state/second_rank/2"])
    whole = rb.TorchRLDSDataset(batches.mixture(data), batch_size=8)
    whole.set_epoch(1)
    assert batches.ids(dataset, 3) == batches.ids(whole, 6)[3:]


def test_loader_state_of_another_order_is_refused(data):
    dataset = rb.TorchRLDSDataset(batches.mixture(data, seed=4))
    with pytest.raises(rb.ConfigError, match="seed"):
        dataset.load_state_dict(read_json(data / "states.json")["state/second_rank/0"])


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("name", batches.STATEFUL)
def test_the_state_of_a_stateful_dataloader(name, workers, data):
    key = f"stateful/{name}/{workers}"
    loader = batches.stateful_loader(data, name, workers)
    loader.load_state_dict(read_json(data / "states.json")[key])
    assert_as_released(key, batches.continuation(loader))


def test_the_list_of_bad_episodes(data, tmp_path):
    source = rb.Source(data / "spoilt", split="train", exclude=data / "bad.json")
    samples = batches.ids(rb.TorchRLDSDataset(rb.Pipeline([source]), repeat=False))
    assert {episode for _, episode, _ in samples} == {0, 2, 3, 4}
    rb.merge([data / "spoilt"], tmp_path / "merged", exclude=data / "bad.json")
    assert [len(episode) for episode in episodes(tmp_path / "merged")] == [5, 1, 4, 4]
    report = rb.convert(data / "spoilt", tmp_path / "out", fps=10, exclude=data / "bad.json", workers=1)
    assert (report.written, report.frames) == (4, 14)


def test_the_record_of_a_conversion_lets_it_be_replaced(data, tmp_path):
    """Without meta/rlds_bridge.json, a folder with recording.json is a recording, which is never replaced."""
    folder = shutil.copytree(data / "round_trip", tmp_path / "old")
    with pytest.raises(rb.ConfigError, match="overwrite"):
        rb.merge([data / "cart"], folder)
    rb.merge([data / "cart"], folder, overwrite=True)
    assert_as_released("episodes/cart", episodes(folder))


def test_a_merge_uses_the_pixel_counts(data, tmp_path):
    """They are of the pixels before encoding, which the video cannot give."""
    rb.merge([data / "lerobot_video"] * 2, tmp_path / "merged", count_pixels=True)
    found = read_json(tmp_path / "merged/meta/stats.json")["observation.images.image"]
    pixels = np.concatenate([episode.steps["observation"]["image"] for episode in episodes(data / "arm")] * 2) / 255
    for name, share in {"min": 0, "q01": 0.01, "q50": 0.5, "q99": 0.99, "max": 1}.items():
        np.testing.assert_allclose(np.ravel(found[name]), np.quantile(pixels, share, axis=(0, 1, 2)), atol=1e-9)


@pytest.mark.parametrize(("file", "name"), [("statistics.json", "arm"), ("cart_statistics.json", "cart")])
def test_a_statistics_file(file, name, data):
    statistics = rb.Statistics.load(data / file, name)
    actions = np.concatenate([episode.steps["action"] for episode in episodes(data / name)]).astype(np.float64)
    assert statistics.num_transitions == len(actions)
    np.testing.assert_allclose(statistics.action.mean, actions.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(statistics.action.p99, np.quantile(actions, 0.99, axis=0), atol=1e-6)
    own = rb.TorchRLDSDataset(rb.Pipeline([data / name], proprio=True))
    assert_same(plain(batches.released_keys(statistics)), plain(batches.released_keys(own.statistics[name])))
    given = rb.TorchRLDSDataset(rb.Pipeline([rb.Source(data / name, statistics=data / file)], proprio=True))
    assert_same(plain(batches.head(given, 4)), plain(batches.head(own, 4)))


@pytest.mark.parametrize("name", ["weighted_mixture", "lerobot_stream_of_video"])
def test_an_index_cache_is_used_or_rebuilt(name, home):
    assert_as_released(name, batches.BATCHES[name](home))


def test_a_published_index_is_used_or_rebuilt(data):
    assert_as_released("weighted_mixture", batches.weighted_mixture(data / "published"))


def test_an_unfinished_conversion_is_resumed_or_refused(home):
    folder = home / "unfinished"
    try:
        report = OUTPUTS["to_v3.0"](home, folder)
    except rb.ConfigError as error:
        assert "overwrite" in str(error)
        assert not folder.exists()
        report = rb.convert(home / "arm", folder, fps=10, workers=1, overwrite=True)
    assert_as_released("to_v3.0", outcome(report, folder), encoded=True)
    assert not (home / "unfinished.partial").exists()
