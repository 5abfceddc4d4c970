"""`LeRobotStream`. tests/interop compares its items with the real library's."""

import shutil

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import rlds_bridge as rb
from support.lerobot_sets import FRONT, WRIST, make, meta
from support.marked_frames import mark, read_mark, state, task
from support.toy_data import assert_same, head, write

LENGTHS = (5, 1, 8, 4)
pytestmark = pytest.mark.filterwarnings("ignore:.*set_vital", "ignore:This DataLoader will create")


@pytest.fixture(scope="module", params=["av1", "images"])
def root(request, tmp_path_factory):
    return make(tmp_path_factory.mktemp("sets") / "a", cameras=request.param, video_file_mb=1e-6, data_file_mb=1e-6)


def indices(items):
    return [index for item in items for index in item["index"].reshape(-1).tolist()]


def test_items_with_windows(root):
    deltas = {FRONT: [-0.2, 0, 0.1], "action": [0, 0.1], "task": [0.1]}
    items = list(rb.LeRobotStream(root, delta_timestamps=deltas))
    assert sorted(indices(items)) == list(range(18)) != indices(items)
    for item in items:
        e, t = int(item["episode_index"]), int(item["frame_index"])
        steps = np.clip(t + np.array([-2, 0, 1]), 0, LENGTHS[e] - 1)
        assert [read_mark(image.permute(1, 2, 0) * 255) for image in item[FRONT]] == [mark(e, s) for s in steps]
        assert item[WRIST].shape == (3, 64, 64) and item[WRIST].dtype == item["extra.exact"].dtype == torch.float32
        assert item[f"{FRONT}_is_pad"].tolist() == [t < 2, False, t == LENGTHS[e] - 1]
        np.testing.assert_array_equal(item["action"], [-state(e, s) - 1 for s in steps[1:]])
        assert item["task"] == [task(e, steps[2])]


@pytest.mark.parametrize("format", ["lerobot-v3.0", "lerobot-v2.1"])
def test_the_rate_features_and_statistics(format, tmp_path):
    stream = rb.LeRobotStream(root := make(tmp_path / "set", format=format), episodes=[1])
    assert stream.fps == 10
    assert stream.features.keys() == meta(root)["features"].keys()
    assert stream.features[FRONT]["shape"] == (64, 96, 3)
    states = np.array([state(e, t) for e, length in enumerate(LENGTHS) for t in range(length)], np.float64)
    for name in ("mean", "std", "min", "max"):
        np.testing.assert_allclose(stream.stats["observation.state"][name], getattr(states, name)(axis=0), atol=1e-6)
    assert stream.stats[FRONT]["mean"].shape == (3, 1, 1)
    assert stream.stats[FRONT]["count"].tolist() == [18]


def test_a_dataset_without_statistics_streams_and_says_so(tmp_path):
    root = make(tmp_path / "set")
    (root / "meta/stats.json").unlink()
    stream = rb.LeRobotStream(root)
    with pytest.raises(rb.DataError, match="stats.json cannot be read"):
        print(stream.stats)


def test_return_uint8_gives_video_as_bytes_and_leaves_images_as_floats(root):
    floats, given = (
        next(iter(rb.LeRobotStream(root, None, {FRONT: [-0.1, 0]}, return_uint8=flag, batch_size=18)))
        for flag in (False, True)
    )
    for key in (FRONT, WRIST):
        is_video = meta(root)["features"][key]["dtype"] == "video"
        assert given[key].dtype == (torch.uint8 if is_video else torch.float32)
        assert torch.equal(given[key] / 255 if is_video else given[key], floats[key])


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_batches_are_the_same_however_they_are_made_also_after_use_in_the_parent(root, context):
    stream, batched = (rb.LeRobotStream(root, None, {WRIST: [-0.1, 0]}, seed=3, batch_size=n) for n in (None, 4))
    expected = list(DataLoader(stream, 4))
    assert len(expected) == len(batched) == 5 and len(stream) == 18
    assert_same(list(batched), expected)
    for dataset, size in [(stream, 4), (batched, None)][: 2 if context == "fork" else 1]:
        assert_same(list(DataLoader(dataset, size, num_workers=2, multiprocessing_context=context)), expected)


def test_the_order_follows_the_seed_and_epoch_alone(root):
    order = indices(rb.LeRobotStream(root))
    torch.manual_seed(5)
    assert indices(stream := rb.LeRobotStream(root)) == order != indices(rb.LeRobotStream(root, seed=1))
    stream.set_epoch(1)
    assert indices(stream) != order and indices(rb.LeRobotStream(root, shuffle=False)) == list(range(18))
    shares = [indices(rb.LeRobotStream(root, rank=rank, world_size=4)) for rank in range(4)]
    assert shares == [order[rank::4] for rank in range(4)]


def noise(image):
    return image[:, :8] + torch.rand(1)


def test_resuming_is_exact_transforms_included(root):
    def loader():
        return StatefulDataLoader(rb.LeRobotStream(root, image_transforms=noise), 2, num_workers=2)

    whole, first, before = list(loader()), loader(), torch.get_rng_state()
    assert whole[0][FRONT].shape == (2, 3, 8, 96) and len({float(batch[FRONT].min()) for batch in whole}) == 9
    assert_same(list(rb.LeRobotStream(root, image_transforms=noise, batch_size=2)), whole)
    assert torch.equal(before, torch.get_rng_state())
    seen, second = head(first, 3), loader()
    second.load_state_dict(first.state_dict())
    assert_same(seen + list(second), whole)
    with pytest.raises(rb.ConfigError, match="saved datasets: .'18 rows"):
        rb.LeRobotStream(root, [0]).load_state_dict(rb.LeRobotStream(root).state_dict())


def test_chosen_episodes_need_only_their_own_files(root, tmp_path):
    part = shutil.copytree(root, tmp_path / "part")
    for path in [*part.glob("data/*/*"), *part.glob("videos/*/*/*")]:
        if path.stem == "file-000":
            path.write_bytes(b"not to be read")
        elif path.stem != "file-002":
            path.unlink()
    assert indices(rb.LeRobotStream(part, episodes=[2], shuffle=False)) == list(range(6, 14))


def test_mistakes(root, tmp_path):
    cases = {
        "no episode 4": {"episodes": [4]},
        "no rows": {"episodes": []},
        "Did you mean 'action'": {"delta_timestamps": {"actions": [0]}},
        r"\[0.15\], not multiples of 1/10": {"delta_timestamps": {"action": [0, 0.15]}},
        "list of seconds": {"delta_timestamps": {"action": 0.1}},
    }
    for words, options in cases.items():
        with pytest.raises(rb.ConfigError, match=words):
            rb.LeRobotStream(root, **options)
    with pytest.raises(rb.ConfigError, match="is RLDS"):
        rb.LeRobotStream(write(tmp_path))
