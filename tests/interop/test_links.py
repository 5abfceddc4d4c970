"""What the real LeRobot reads through a link, beside what it reads by itself from a converted copy or the source."""

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from lerobot.datasets import language
from lerobot.datasets.feature_utils import get_hf_features_from_features
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.utils.collate import lerobot_collate_fn
from test_reading import DEPTH, SETS
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import rlds_bridge as rb
import rlds_bridge.lerobot_plugin
from support.lerobot_sets import edit_info, make, meta
from support.linked_sets import RECIPE, write_all_kinds
from support.marked_frames import record
from support.toy_data import SHARED, needs_shared

pytestmark = pytest.mark.filterwarnings("ignore:Saving is more than", "ignore:.*fork")


def link_and_copy(source, folder, **options):
    rb.link(source, folder / "link", workers=1, **options)
    rb.convert(source, folder / "copy", cameras="images", workers=1, **options)
    return folder / "link", folder / "copy"


def link_and_source(source, folder):
    rb.link(source, folder / "link")
    return folder / "link", source


PAIRS = {
    "recording": lambda folder: link_and_copy(record(folder / "log", (4, 1, 3), with_depth=True), folder),
    "all kinds": lambda folder: link_and_copy(write_all_kinds(folder / "rlds"), folder, recipe=RECIPE),
    "BGR": lambda folder: link_and_copy(write_all_kinds(folder / "rlds"), folder, recipe=RECIPE, bgr=True),
    "its video": lambda folder: link_and_source(SETS["its video"](folder), folder),
    "its images": lambda folder: link_and_source(SETS["its images"](folder), folder),
    "our video": lambda folder: link_and_source(SETS["our video"](folder), folder),
}


@pytest.fixture(scope="module", params=PAIRS)
def pair(request, tmp_path_factory):
    return PAIRS[request.param](tmp_path_factory.mktemp("pair"))


def open_both(pair, **options):
    ours, theirs = (LeRobotDataset("local/set", root=root, video_backend="pyav", **options) for root in pair)
    assert type(ours.reader).__module__.startswith(rlds_bridge.lerobot_plugin.__name__)
    assert type(theirs.reader).__module__.startswith("lerobot.")
    return ours, theirs


def assert_equal(ours, theirs, dataset):
    assert ours.keys() == theirs.keys()
    for key, value in theirs.items():
        if not isinstance(value, torch.Tensor):
            assert ours[key] == value, key
            continue
        is_depth_video = key == DEPTH and key in dataset.meta.video_keys  # we round that to the millimetre
        tolerance = is_depth_video * (1 if dataset.depth_output_unit == "mm" else 0.001)
        torch.testing.assert_close(
            ours[key], value, rtol=0, atol=tolerance, equal_nan=True, msg=lambda m, k=key: f"{k}: {m}"
        )


def windows(root, offsets):
    keys = [key for key, feature in meta(root)["features"].items() if feature["dtype"] != "string"]
    keys = [key for key in keys if key not in ("timestamp", "task_index")]  # LeRobot raises on windows of those
    return {key: [offset / meta(root)["fps"] for offset in offsets] for key in keys}


@pytest.mark.parametrize(
    ("offsets", "options"),
    [
        (None, {}),
        ((-2, 0, 1), {"return_uint8": True, "depth_output_unit": "m"}),
        ((0,), {"episodes": [1], "image_transforms": v2.CenterCrop(32)}),
        ((0, 3), {"episodes": [1, 0, 99], "return_uint8": True}),
    ],
    ids=["plain", "as lerobot-train", "one episode, transformed", "episodes out of order"],
)
def test_items_and_metadata_are_equal(pair, offsets, options):
    ours, theirs = open_both(pair, delta_timestamps=offsets and windows(pair[1], offsets), **options)
    for name in ("num_frames", "num_episodes", "fps", "features", "absolute_to_relative_idx"):
        assert getattr(ours, name) == getattr(theirs, name), name
    assert ours.episodes == theirs.reader.episodes
    np.testing.assert_equal(ours.meta.stats, theirs.meta.stats)
    assert ours.meta.tasks.equals(theirs.meta.tasks)
    for at in range(-1, len(theirs)):
        assert_equal(ours[at], theirs[at], theirs)


def assert_equal_batches(ours, theirs, context):
    loader = DataLoader(ours, 3, num_workers=1, multiprocessing_context=context)
    for batches in zip(loader, DataLoader(theirs, 3), strict=True):
        assert_equal(*batches, theirs)


def test_forked_workers_after_the_parent_has_read(pair):
    ours, theirs = open_both(pair, delta_timestamps=windows(pair[1], (-1, 0)), return_uint8=True)
    assert_equal(ours[0], theirs[0], theirs)
    assert_equal_batches(ours, theirs, "fork")


def test_spawned_workers(tmp_path):
    ours, theirs = open_both(PAIRS["its video"](tmp_path), episodes=[1], return_uint8=True)
    for dataset in (ours, theirs):
        dataset.set_image_transforms(v2.CenterCrop(32))
    assert_equal_batches(ours, theirs, "spawn")


def test_the_stream_describes_the_dataset_as_lerobot_does(pair):
    theirs = LeRobotDataset("local/set", root=pair[1], video_backend="pyav")
    for root in pair:
        stream = rb.LeRobotStream(root)
        assert (stream.fps, type(stream.fps), stream.features) == (theirs.fps, type(theirs.fps), theirs.features)
        np.testing.assert_equal(stream.stats, theirs.meta.stats)


@needs_shared
@pytest.mark.parametrize("name", ["rlds/bridge_dataset", "oxe/berkeley_autolab_ur5", "oxe/taco_play", "oxe_more/droid"])
def test_catalogue_recipes(name, tmp_path):
    ours, theirs = open_both(link_and_copy(SHARED / name, tmp_path, episodes=[0, 1]))
    np.testing.assert_equal(ours.meta.stats, theirs.meta.stats)
    for at in range(0, len(theirs), len(theirs) // 6 + 1):
        assert_equal(ours[at], theirs[at], theirs)


def test_language_columns(tmp_path):
    source = make(tmp_path / "source", (2, 3), cameras="images")
    edit_info(source, features=meta(source)["features"] | language.language_feature_info())
    (path,) = source.glob("data/*/*.parquet")
    said = {"role": "assistant", "content": "reach", "style": "subtask", "camera": None, "tool_calls": None}
    columns = {
        "language_persistent": [[said | {"timestamp": 0.1}]] * 5,
        "language_events": [[], [said | {"style": "interjection"}], [], [], []],
    }
    features = get_hf_features_from_features({name: language.language_feature_info()[name] for name in columns})
    written = datasets.Dataset.from_dict(columns, features).data
    table = pq.read_table(path)
    for name in columns:
        table = table.append_column(name, written[name])
    pq.write_table(table, path)
    ours, theirs = open_both(link_and_source(source, tmp_path))
    batches = [next(iter(DataLoader(dataset, 5, collate_fn=lerobot_collate_fn))) for dataset in (ours, theirs)]
    assert batches[0]["language_persistent"][0][0]["content"] == "reach"
    assert_equal(*batches, theirs)


def test_a_url_as_the_root_is_left_to_other_readers():
    with pytest.raises(FileNotFoundError, match="A link is a local folder"):
        LeRobotDataset("local/set", root="memory://nothing/here")
