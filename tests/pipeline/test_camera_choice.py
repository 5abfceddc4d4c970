"""`Camera(choose_from=)`. Each view's images are of one flat level, which tells what a sample got."""

from dataclasses import replace

import fsspec
import numpy as np
import pytest

import rlds_bridge as rb
from rlds_bridge.core.tree import flatten
from support.cameras import WAYS, batches, write_cameras
from support.jpegs import encoded
from support.toy_data import assert_same, first_batch

LEVELS = {"left": 10, "right": 20, "top": 30}
VIEWS = list(LEVELS)
ANY = rb.Camera("any", (4, 4), choose_from=VIEWS)


def flat(view, count=8):
    return [encoded(np.full((6, 6, 3), LEVELS[view], np.uint8), "PNG")] * count


def write(folder, views, **options):
    return write_cameras(folder, {view: flat(view) for view in views}, format="png", **options)


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    depth = {view: np.full((8, 6, 6, 1), LEVELS[view], np.uint16) for view in ("left", "top")}
    return write(tmp_path_factory.mktemp("choice") / "three", VIEWS, depth=depth)


def levels(batch, key="image_any"):
    """The one level of each sample's images, which is 0 exactly where they are masked."""
    images = batch[f"observation/{key}"].reshape(len(batch["action"]), -1).round()
    assert (images == images[:, :1]).all()
    assert ((images[:, :1] > 0) == batch[f"observation/pad_mask_dict/{key}"]).all()
    return images[:, 0]


def assert_even(found, expected):
    values, counts = np.unique(found, return_counts=True)
    assert values.tolist() == expected
    share = 1 / len(expected)
    assert np.abs(counts - share * len(found)).max() <= 4 * np.sqrt(len(found) * share * (1 - share))


def test_each_sample_draws_evenly_among_the_views_of_its_dataset(three, tmp_path):
    others = [write(tmp_path / "two", ["right", "top"]), write(tmp_path / "one", ["top"])]
    none = write_cameras(tmp_path / "none", {"wrist": flat("top")}, format="png")
    pipeline = rb.Pipeline([three, *others, none], cameras=[ANY], window=3, goal=rb.Goal())
    batch = first_batch(pipeline, 3000)
    for dataset, expected in enumerate([[10, 20, 30], [20, 30], [30], [0]]):
        assert_even(levels(batch)[batch["sample_id"][:, 0] == dataset], expected)
    np.testing.assert_array_equal(batch["task/image_any"][:, 0, 0, 0], levels(batch))
    assert levels(first_batch(pipeline, train=False)).tolist() == np.repeat([10, 20, 30, 0], 8).tolist()


def test_the_draw_depends_only_on_the_seed_and_the_number(three):
    pipeline = rb.Pipeline([three], cameras=[ANY])
    whole = levels(first_batch(pipeline, 64))
    for way in WAYS:
        np.testing.assert_array_equal(np.ravel([levels(flatten(batch)) for batch in batches(pipeline, way, 8)]), whole)
    backwards = replace(pipeline, cameras=[replace(ANY, choose_from=VIEWS[::-1])])
    np.testing.assert_array_equal(levels(first_batch(backwards, 64)), whole)
    assert (levels(first_batch(replace(pipeline, seed=1), 64)) != whole).any()


def test_a_choice_needs_no_new_index_and_changes_nothing_else(three, own_cache):
    pipeline = rb.Pipeline([three], cameras=[rb.Camera("top", None, [rb.RandomBrightness()])], goal=rb.Goal())
    before = first_batch(pipeline)
    indexes = set(own_cache.rglob("index.json"))
    after = first_batch(replace(pipeline, cameras=[ANY, *pipeline.cameras]))
    assert_same([{key: after[key] for key in before}], [before])
    assert set(own_cache.rglob("index.json")) == indexes != set()


def test_cameras_with_the_same_views_get_different_ones(three, tmp_path):
    cameras = [ANY, rb.Camera("other", (4, 4), choose_from=VIEWS[::-1])]
    pipeline = rb.Pipeline([three, write(tmp_path / "one", ["right"])], cameras=cameras)

    def pairs(batch, dataset):
        return (10 * levels(batch).astype(int) + levels(batch, "image_other"))[batch["sample_id"][:, 0] == dataset]

    batch = first_batch(pipeline, 2000)
    assert_even(pairs(batch, 0), [120, 130, 210, 230, 310, 320])
    assert_even(pairs(batch, 1), [200])
    assert_even(pairs(first_batch(pipeline, train=False), 0), [120])


def test_cameras_with_other_views_choose_independently(three):
    batch = first_batch(rb.Pipeline([three], cameras=[ANY, rb.Camera("other", choose_from=VIEWS[:2])]), 2000)
    assert_even(10 * levels(batch).astype(int) + levels(batch, "image_other"), [110, 120, 210, 220, 310, 320])


def test_depth_follows_colour_and_chooses_by_itself_without_it(three):
    batch = first_batch(rb.Pipeline([three], cameras=[replace(ANY, name="first"), ANY], depth=[ANY]))
    np.testing.assert_array_equal(levels(batch, "depth_any"), np.where(levels(batch) == 20, 0, levels(batch)))
    alone = rb.Pipeline([three], cameras=[], depth=[replace(ANY, choose_from=["left", "top"])])
    assert_even(levels(first_batch(alone), "depth_any"), [10, 30])


def test_a_view_that_is_empty_in_an_episode_is_passed_over(tmp_path):
    cameras = {"left": flat("left", 4) + [b""] * 8, "right": flat("right", 8) + [b""] * 4}
    source = write_cameras(tmp_path / "gaps", cameras, format="png")
    pipeline = rb.Pipeline([source], cameras=[replace(ANY, choose_from=["left", "right"])])
    batch = first_batch(pipeline, 600)
    for episode, expected in enumerate([[10, 20], [20], [0]]):
        assert_even(levels(batch)[batch["sample_id"][:, 1] == episode], expected)
    assert levels(first_batch(pipeline, train=False)).tolist() == np.repeat([10, 20, 0], 4).tolist()


def test_views_are_chosen_after_the_recipes_swap(tmp_path):
    source = write(tmp_path / "swapping", VIEWS, swap=("left", "right"))
    cameras = [replace(ANY, choose_from=["left", "top"]), rb.Camera("right")]
    batch = first_batch(rb.Pipeline([source], cameras=cameras), 1000)
    assert_even(10 * levels(batch).astype(int) + levels(batch, "image_right"), [120, 210, 310, 320])


def test_a_choice_can_be_dropped_or_kept(three):
    pipeline = rb.Pipeline([three], cameras=[ANY, "top"], image_dropout=rb.ImageDropout(1, keep="any"))
    batch = first_batch(pipeline)
    assert levels(batch).all() and not levels(batch, "image_top").any()


def test_blocks_from_a_url(three):
    store = fsspec.filesystem("memory")
    store.put(str(three.path), "/choice/three", recursive=True)
    local = rb.Pipeline([three], cameras=[ANY], window=2, blocks=rb.Blocks(window=8, lanes=1))
    remote = replace(local, sources=[replace(three, path="memory://choice/three")])
    try:
        found = first_batch(remote)
    finally:
        store.rm("/choice", recursive=True)
    assert_same([found], [first_batch(local)])
    assert_even(levels(found), [10, 20, 30])


def test_mistakes_are_named(three, tmp_path):
    with pytest.raises(rb.ConfigError, match="twice"):
        rb.Camera("any", choose_from=["left", "left"])
    with pytest.raises(rb.ConfigError, match="list of str"):
        rb.Camera("any", choose_from=[rb.Camera("left")])
    with pytest.raises(rb.ConfigError, match=r"view 'rigth'.*right.*out of choose_from"):
        rb.NumpyDataset(rb.Pipeline([three], cameras=[replace(ANY, choose_from=["left", "rigth"])]))
    unequal = {"left": flat("left"), "right": [encoded(np.zeros((5, 7, 3), np.uint8), "PNG")] * 8}
    source = write_cameras(tmp_path / "unequal", unequal, format="png")
    with pytest.raises(rb.ConfigError, match=r"no one size.*unequal/right"):
        rb.NumpyDataset(rb.Pipeline([source], cameras=[rb.Camera("any", choose_from=["left", "right"])]))
