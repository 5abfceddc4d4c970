"""Extras, instructions by episode, closing steps, and the way from a sample back to its stored step."""

import json
import pickle

import numpy as np
import pytest
import torch

import rlds_bridge as rb
from rlds_bridge import octo
from rlds_bridge.core.tree import take
from rlds_bridge.recipes.entry import CatalogEntry
from rlds_logger import EpisodeLogger
from support.toy_data import episode, first_batch, ids, raw, write


def everything(pipeline, **options):
    return first_batch(pipeline, 1000, repeat=False, **options)


def every_other(stored):
    return rb.Episode(take(stored.steps, slice(1, None, 2)))


def rebuilt(stored):
    """Drops every key that it does not know, as Octo's `standardize_fn`s do."""
    steps = stored.steps
    return rb.Episode({"action": steps["action"][1::2], "observation": take(steps["observation"], slice(1, None, 2))})


@pytest.fixture
def rewarded(tmp_path):
    episodes = [episode(number, length) for number, length in enumerate((5, 3, 7))]
    for number, one in enumerate(episodes):
        t = np.arange(len(one))
        one.steps.update(reward=100.0 * number + t, done=t == t[-1], embedding=np.outer(t, np.ones(600, "f2")))
        one.metadata["about"] = {"operator": f"é{number}", "seed": np.int64(2**60 + number)}
    return rb.write_rlds(tmp_path / "rewarded", episodes, name="rewarded")


@pytest.mark.parametrize("transform", [None, every_other, rebuilt])
def test_extras_are_as_stored_whatever_the_recipe_keeps(rewarded, transform):
    keys = {"reward": "reward", "done": "done", "e": "embedding", "who": "about/operator", "seed": "about/seed"}
    source = rb.Source(rewarded, split="train", recipe=rb.Recipe(transform=transform))
    batch = everything(rb.Pipeline([source], cameras=[], extras={**keys, "next": ("reward", [0, 1])}))
    _, number, step = batch["sample_id"].T
    stride = 2 if transform else 1
    stored = step * stride + stride - 1
    length = np.array([5, 3, 7])[number]
    np.testing.assert_array_equal(batch["extras/reward"], 100.0 * number + stored, strict=True)
    np.testing.assert_array_equal(batch["extras/done"], stored == length - 1, strict=True)
    np.testing.assert_array_equal(batch["extras/e"], np.outer(stored, np.ones(600)))
    np.testing.assert_array_equal(batch["extras/seed"], 2**60 + number, strict=True)
    assert batch["extras/who"].tolist() == [f"é{n}" for n in number]
    has_next = stored + stride < length
    np.testing.assert_array_equal(batch["extras_pad_mask/next"][:, 1], has_next)
    np.testing.assert_array_equal(batch["extras/next"][:, 1], batch["extras/reward"] + stride * has_next)
    assert not batch["task/language_instruction"].astype(bool).any()  # a text extra is no instruction


def test_an_extra_that_one_dataset_lacks_is_masked_there(rewarded, tmp_path):
    pipeline = rb.Pipeline([write(tmp_path), rb.Source(rewarded, split="train")], extras={"r": "reward"})
    with pytest.warns(UserWarning, match="'reward' is masked in toy"):
        batch = everything(pipeline)
    assert (batch["extras_pad_mask/r"] == (batch["dataset_name"] == "rewarded")).all()
    assert not batch["extras/r"][batch["dataset_name"] == "toy"].any()


def test_extras_pass_through_a_data_loader(rewarded):
    pipeline = rb.Pipeline([rb.Source(rewarded, split="train")], extras={"r": "reward", "who": "about/operator"})
    batch = next(iter(torch.utils.data.DataLoader(rb.TorchRLDSDataset(pipeline), batch_size=4, num_workers=1)))
    _, number, step = batch["sample_id"].T
    assert batch["extras"]["r"].tolist() == (100 * number + step).tolist()
    assert list(batch["extras"]["who"]) == [f"é{n}" for n in number]


@pytest.mark.parametrize(
    ("extras", "message"),
    [
        ({"r": "rewards"}, "No dataset has the extra 'rewards'.*Did you mean 'reward'"),
        ({"i": "observation/image"}, "holds images"),
        ({"w": ("about/operator", [0, 1])}, "is text"),
        (["reward"], "a dict of keys by name"),
    ],
)
def test_mistaken_extras_are_explained(rewarded, extras, message):
    with pytest.raises(rb.ConfigError, match=message):
        rb.NumpyDataset(rb.Pipeline([rb.Source(rewarded, split="train")], extras=extras))


@pytest.mark.parametrize("transform", [None, every_other, rebuilt])
def test_a_sample_is_located_in_its_file(tmp_path, transform):
    folder = write(tmp_path)
    pipeline = rb.Pipeline([raw(folder, recipe=rb.Recipe(transform=transform), split="train[1:]")], cameras=[])
    for train, split in ((True, "train"), (False, "val")):
        dataset = rb.NumpyDataset(pipeline, train, repeat=False)
        for sample in dataset:
            found = dataset.locate(torch.tensor(sample["sample_id"]))
            assert (found.dataset, found.split) == ("toy", split)
            assert [found.episode, found.step] == sample["action"][0, 0, :2].tolist()
            before = sum(path.name < found.file.rpartition("/")[2] for path in folder.glob(f"*-{split}.*"))
            lengths = next(
                s for s in json.loads((folder / "dataset_info.json").read_text())["splits"] if s["name"] == split
            )
            assert sum(map(int, lengths["shardLengths"][:before])) + found.record == found.episode


def test_what_cannot_be_located_is_said(tmp_path):
    recipe = rb.Recipe(transform=lambda stored: rb.Episode({"action": stored.steps["action"][1:]}))
    dataset = rb.NumpyDataset(rb.Pipeline([raw(write(tmp_path), recipe=recipe)], cameras=[]))
    with pytest.raises(rb.ConfigError, match="train episode 2 in .*no way to tell which stored step became step 1"):
        dataset.locate([0, 2, 1])
    with pytest.raises(rb.ConfigError, match="pickled dataset has no recipe"):
        pickle.loads(pickle.dumps(dataset)).locate([0, 2, 1])
    for sample_id in ([0, 2, 6], [0, 4, 0], [1, 0, 0], [-1, 0, 0]):
        with pytest.raises(rb.ConfigError, match="has no sample"):
            dataset.locate(sample_id)
    with pytest.raises(rb.ConfigError, match="one sample's id"):
        dataset.locate([[0, 0, 0]])


def instructions_seen(source, train=True, **options):
    batch = first_batch(rb.Pipeline([source], cameras=[], **options), train=train)
    seen = {}
    for number, text in zip(
        batch["sample_id"][:, 1].tolist(), batch["task/language_instruction"].tolist(), strict=True
    ):
        seen.setdefault(number, set()).add(text)
    return seen


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_instructions_come_from_a_side_file_without_a_new_index(tmp_path, own_cache, encoding):
    folder, file = write(tmp_path), tmp_path / "instructions.json"
    assert instructions_seen(raw(folder))[1] == {"task 1"}
    indexed = {path: path.stat().st_mtime_ns for path in own_cache.rglob("steps")}
    file.write_text(json.dumps({"1": "café", "2": ["one", "other"], "3": ""}, ensure_ascii=False), encoding)
    source = raw(folder, instructions=file)
    assert instructions_seen(source) == {0: {"task 0"}, 1: {"café"}, 2: {"one", "other"}, 3: {""}}
    assert instructions_seen(source, filter=rb.Filter(require_language=True)).keys() == {0, 1, 2}
    assert instructions_seen(source, train=False) == {0: {"task 0"}, 1: {"task 1"}}
    assert instructions_seen(raw(folder, instructions={"val": {1: "held out"}}), train=False)[1] == {"held out"}
    assert {path: path.stat().st_mtime_ns for path in own_cache.rglob("steps")} == indexed


def test_given_instructions_count_as_language(tmp_path):
    source = raw(write(tmp_path, text=""), instructions={2: "lift"})
    assert instructions_seen(source, filter=rb.Filter(require_language=True)) == {2: {"lift"}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"0": "a", "0": "b"}', "has '0' twice"),
        (b'{"0": "a", "train": {"0": "b"}}', "has episode 0 twice"),
        (b'{"4": "a"}', "from 0 to 3; found 4"),
        (b'{"episode_1": "a"}', "found 'episode_1'"),
        (b'{"test": {"0": "a"}}', "no split 'test'"),
        (b'{"0": null}', "episode 0: expected text"),
        (b'{"0": "caf\xe9"}', "not UTF-8"),
        (b'["a"]', "holds a JSON list"),
        (b"episode,instruction", "not valid JSON"),
    ],
)
def test_a_mistaken_side_file_is_explained(tmp_path, content, message):
    (tmp_path / "i.json").write_bytes(content)
    with pytest.raises(rb.BridgeError, match=f"i.json.*{message}"):
        rb.NumpyDataset(rb.Pipeline([raw(write(tmp_path), instructions=tmp_path / "i.json")]))


def test_episodes_are_excluded_by_a_list(tmp_path):
    folder = write(tmp_path)
    assert instructions_seen(raw(folder, exclude=np.array([1, 3]))).keys() == {0, 2}
    assert instructions_seen(raw(folder, exclude=[1]), train=False).keys() == {0, 1}
    assert instructions_seen(raw(folder, exclude={"val": {1}}), train=False).keys() == {0}
    for mistake, message in (([4], "from 0 to 3; found 4"), (2, "a list of episodes")):
        with pytest.raises(rb.ConfigError, match=message):
            instructions_seen(raw(folder, exclude=mistake))


@pytest.fixture
def recording(tmp_path):
    """Two takes of four actions, which count from 1."""
    with EpisodeLogger(tmp_path / "log", "log") as logger:
        for _ in range(2):
            logger.reset({"state": np.zeros(1, "f")})
            for t in range(1, 5):
                logger.step(np.full(7, t, "f"), {"state": np.full(1, t, "f")}, terminated=t == 4)
    return tmp_path / "log"


@pytest.mark.parametrize(
    ("recipe", "first_values"),
    [
        (None, [1, 2, 3, 4]),
        (rb.Recipe(), [1, 2, 3, 4]),
        (rb.Recipe(action=rb.Field("action", convert=lambda action: action + 1)), [2, 3, 4, 5]),
        (rb.Recipe(transform=lambda e: rb.Episode(take(e.steps, slice(-1)))), [1, 2, 3, 4]),
        (rb.Recipe(transform=lambda e: rb.Episode(take(e.steps, slice(None, None, 2)))), [1, 3]),
        (rb.Recipe(transform=lambda e: rb.Episode({"action": e.steps["action"] + 1})), [2, 3, 4, 5]),
        (rb.Recipe(transform=lambda e: rb.Episode({"action": e.steps["action"][1:]})), [2, 3, 4]),
        (rb.Recipe(transform=lambda e: rb.Episode({"action": np.diff(e.steps["observation"]["state"].T).T})), [1] * 4),
        (rb.Recipe(transform=lambda e: rb.Episode({"action": np.roll(e.steps["action"], -1, axis=0)})), [2, 3, 4]),
        (rb.Recipe(keep_steps=lambda e: np.arange(len(e)) > 1), [3, 4]),
        (CatalogEntry(action=rb.RECIPES["mujoco_manip"].action), [1, 2, 3, 4]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*does not vary")
def test_no_recipe_trains_on_the_closing_step(recording, recipe, first_values):
    pipeline = rb.Pipeline([raw(recording, recipe=recipe, split="train")], cameras=[], horizon=5)
    batch = everything(pipeline, shuffle=False)
    assert batch["action"][:, 0, 0, 0].tolist() == first_values * 2
    assert set(batch["action"][:, 0, -1, 0].tolist()) == {first_values[-1]}  # nor does a chunk reach it


def test_nor_does_octos_api(recording):
    _, statistics = octo.make_dataset_from_rlds("log", recording.parent, train=True)
    assert statistics["num_transitions"] == 8


def test_the_end_flags_move_to_the_last_action(recording):
    pipeline = rb.Pipeline([raw(recording, split="train")], cameras=[], extras={"done": "is_terminal"})
    samples = list(rb.NumpyDataset(pipeline, shuffle=False, repeat=False))
    assert ids(sample for sample in samples if sample["extras"]["done"]) == [(0, 0, 3), (0, 1, 3)]


@pytest.mark.parametrize(("kept", "done"), [(slice(2), []), (slice(None, None, 2), [(0, 0, 1), (0, 1, 1)])])
def test_an_episode_that_is_cut_short_does_not_seem_done(recording, kept, done):
    recipe = rb.Recipe(transform=lambda stored: rb.Episode(take(stored.steps, kept)))
    pipeline = rb.Pipeline([raw(recording, split="train", recipe=recipe)], cameras=[], extras={"done": "is_terminal"})
    samples = list(rb.NumpyDataset(pipeline, shuffle=False, repeat=False))
    assert ids(sample for sample in samples if sample["extras"]["done"]) == done


def test_an_extra_that_is_not_text_keeps_its_bytes(tmp_path):
    stored = rb.Episode({"action": np.eye(2), "blob": [b"\x80\x00", b"\xff"]})
    source = raw(rb.write_rlds(tmp_path / "binary", [stored], name="binary"), split="train")
    pipeline = rb.Pipeline([source], cameras=[], extras={"blob": "blob"})
    batch = next(iter(rb.NumpyDataset(pipeline, batch_size=2, shuffle=False)))
    assert batch["extras"]["blob"] == [b"\x80\x00", b"\xff"]
