"""Links, read by our own readers. tests/interop reads them through the real LeRobot."""

import json
import os
import pickle
import shutil

import fsspec
import numpy as np
import pytest
import torch

import rlds_bridge as rb
from rlds_bridge.cli import main
from rlds_bridge.pipeline.lerobot_items import LeRobotItems
from support.lerobot_sets import edit_info, make, meta, tree_bytes
from support.linked_sets import COPIED, RECIPE, write_all_kinds
from support.marked_frames import mark, read_mark, record
from support.toy_data import SHARED, needs_shared, write

pytestmark = pytest.mark.filterwarnings("ignore:Saving is more than")
LENGTHS = (5, 1, 8)
MARKS = [mark(e, t) for e, length in enumerate(LENGTHS) for t in range(length)]


@pytest.fixture
def linked(tmp_path):
    rb.link(record(tmp_path / "log", LENGTHS), tmp_path / "link", workers=1)
    return tmp_path / "link"


def items(root, episodes=None):
    return LeRobotItems(root, episodes, {}, return_uint8=True, tolerance_seconds=1e-4)


def marks(root):
    opened = items(root)
    images = [item["observation.images.front"] for item in opened.load(range(len(opened)), threads=2)]
    return [read_mark(image.transpose(1, 2, 0) * (255 if image.dtype == np.float32 else 1)) for image in images]


def shards(folder):
    return sorted(folder.rglob("*.tfrecord*"))


def assert_same_items(link, copy):
    ours, theirs = (list(rb.LeRobotStream(root, shuffle=False)) for root in (link, copy))
    assert len(ours) == len(theirs) > 0
    for one, other in zip(ours, theirs, strict=True):
        assert one.keys() == other.keys()
        for key, value in other.items():
            if isinstance(value, str):
                assert one[key] == value
            else:
                torch.testing.assert_close(one[key], value, rtol=0, atol=0, equal_nan=True)
    assert (link / "meta/stats.json").read_bytes() == (copy / "meta/stats.json").read_bytes()
    assert meta(link)["features"] == meta(copy)["features"]


@pytest.mark.parametrize("bgr", [False, True])
def test_every_kind_of_camera_is_as_in_a_conversion(tmp_path, bgr):
    source = write_all_kinds(tmp_path / "source")
    report = rb.link(source, tmp_path / "link", recipe=RECIPE, bgr=bgr, workers=1)
    rb.convert(source, tmp_path / "copy", recipe=RECIPE, bgr=bgr, cameras="images", workers=1)
    assert [note.split()[0] for note in report.notes if "copied into" in note] == COPIED
    assert_same_items(tmp_path / "link", tmp_path / "copy")
    rb.merge([tmp_path / "link"], tmp_path / "merged")
    assert "storage_format" not in meta(tmp_path / "merged")
    shutil.rmtree(source)
    merged, copy = (rb.open_dataset(tmp_path / name)[2].steps["observation"]["images"] for name in ("merged", "copy"))
    for key, frames in copy.items():
        np.testing.assert_array_equal(merged[key], frames, key)


@needs_shared
@pytest.mark.parametrize(
    "name",
    [
        "bridge_dataset",
        "berkeley_autolab_ur5",
        "utaustin_mutex",
        "nyu_franka_play_dataset_converted_externally_to_rlds",
    ],
)
def test_catalogue_recipes(name, tmp_path):
    rb.link(SHARED / "oxe" / name, tmp_path / "link", workers=1)
    rb.convert(SHARED / "oxe" / name, tmp_path / "copy", cameras="images", workers=1)
    assert_same_items(tmp_path / "link", tmp_path / "copy")


def test_no_image_is_copied_into_the_link_or_the_index(tmp_path, monkeypatch):
    monkeypatch.setenv("RLDS_BRIDGE_CACHE", str(tmp_path / "cache"))
    source = write_all_kinds(tmp_path / "source", [20] * 2)
    before = tree_bytes(source)
    rb.link(source, tmp_path / "link", recipe=RECIPE, bgr=True, rename=dict.fromkeys(COPIED), workers=1)
    assert len(items(tmp_path / "link")) == 20
    for folder in ("link/data", "cache/index"):
        assert 0 < sum(map(len, tree_bytes(tmp_path / folder).values())) < 20_000
    assert tree_bytes(source) == before


def test_a_link_is_a_dataset_to_the_other_tools(linked):
    assert main(["verify", str(linked)]) == 0
    batch = next(iter(rb.NumpyDataset(rb.Pipeline([rb.Source(linked, normalization=None)]), batch_size=4)))
    assert batch["action"].shape[0] == 4
    frames = rb.open_dataset(linked)[2].steps["observation"]["images"]["front"]
    assert list(map(read_mark, frames)) == MARKS[6:]


def test_items_by_number(linked):
    chosen = pickle.loads(pickle.dumps(items(linked, [2, 0])))
    assert chosen.dataset_rows().tolist() == [*range(5), *range(6, 14)]
    assert [item["index"] for item in chosen.load([5, 4, -1, 5], threads=0)] == [6, 4, 13, 6]
    assert chosen.load([], threads=0) == []
    for number in (13, -14):
        with pytest.raises(IndexError, match="has 13 items"):
            chosen.load([number], threads=0)
    with pytest.raises(rb.ConfigError, match="No episode"):
        items(linked, [])


def test_a_recording_that_has_grown(linked, tmp_path):
    record(tmp_path / "log", (2,), first=3)
    with pytest.warns(UserWarning, match="has 4 episodes, and had 3 .* --overwrite"):
        assert marks(linked) == MARKS
    rb.link(tmp_path / "log", linked, overwrite=True, workers=1)
    assert marks(linked) == [*MARKS, mark(3, 0), mark(3, 1)]


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[20] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(1, 1))  # whatever the clock's resolution


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda files: files[0].unlink(), "is missing"),
        (lambda files: shutil.copy(files[2], files[0]), r"has \d+ bytes, and had"),
        (lambda files: flip_a_bit(files[0]), "has other content"),
    ],
)
def test_a_source_that_has_changed_is_refused(linked, tmp_path, change, message):
    opened = items(linked)
    change(shards(tmp_path / "log"))
    with pytest.raises(rb.DataError, match="while in use"):
        opened.load([0], threads=0)
    for reopen in (items, lambda root: rb.LeRobotStream(root, skip_bad=True), lambda root: rb.open_dataset(root)[0]):
        with pytest.raises(rb.DataError, match=f"has changed since .*{message}.* --overwrite"):
            reopen(linked)


def test_a_moved_source(linked, tmp_path):
    shutil.copytree(tmp_path / "log", tmp_path / "other/log", copy_function=shutil.copy)  # new time stamps
    shutil.copytree(linked, tmp_path / "other/link")
    shutil.rmtree(tmp_path / "log")
    assert marks(tmp_path / "other/link") == MARKS
    with pytest.raises(rb.DataError, match=r'is not there. If that dataset was moved, set "source" in'):
        items(linked)
    (linked / "meta/link.json").write_text(json.dumps(meta(linked, "link") | {"source": str(tmp_path / "other/log")}))
    assert marks(linked) == MARKS


@pytest.mark.parametrize("make_source", [record, make])
def test_a_remote_source(tmp_path, make_source):
    url = f"memory://{tmp_path.name}/source"
    fsspec.filesystem("memory").put(str(make_source(tmp_path / "source", LENGTHS)), url, recursive=True)
    shutil.rmtree(tmp_path / "source")
    rb.link(url, tmp_path / "link", workers=1)
    assert marks(tmp_path / "link") == MARKS
    assert len(list(rb.LeRobotStream(tmp_path / "link", blocks=rb.Blocks()))) == len(MARKS)


@pytest.mark.parametrize(("change", "message"), [({"version": 2}, "has version 2"), ({"files": 1}, "not describe")])
def test_a_link_file_that_is_not_understood(linked, change, message):
    (linked / "meta/link.json").write_text(json.dumps(meta(linked, "link") | change))
    with pytest.raises(rb.DataError, match=message):
        items(linked)


@pytest.mark.parametrize("source", ["log", "lerobot"])
def test_nothing_but_a_link_is_replaced(linked, tmp_path, source):
    make(tmp_path / "lerobot")
    make(tmp_path / "dataset")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/a.txt").write_text("mine")
    shutil.copytree(linked, tmp_path / "used")
    (tmp_path / "used/meta/modality.json").write_text("{}")
    refusals = {
        "dataset": "is not a link",
        "notes": "is not a link",
        "notes/a.txt": "is not a link",
        "used": "holds meta/modality.json",
        source: "one inside the other",
        f"{source}/inner": "one inside the other",
    }
    before = tree_bytes(tmp_path)
    for name, message in refusals.items():
        with pytest.raises(rb.ConfigError, match=message):
            rb.link(tmp_path / source, tmp_path / name, overwrite=True, workers=1)
    with pytest.raises(rb.ConfigError, match="Pass --overwrite"):
        rb.link(tmp_path / source, linked, workers=1)
    assert tree_bytes(tmp_path) == before
    rb.link(tmp_path / source, linked, overwrite=True, workers=1)
    assert meta(linked, "link")["has_rows"] == (source == "log")


def test_converting_a_link_never_replaces_its_source(tmp_path):
    rb.link(source := write(tmp_path / "source"), tmp_path / "link", fps=10, workers=2)
    with pytest.raises(rb.ConfigError, match="one inside the other"):
        rb.convert(tmp_path / "link", meta(tmp_path / "link", "link")["source"], overwrite=True, workers=1)
    assert len(rb.open_dataset(source)) == 4


def test_an_unfinished_conversion_is_kept_and_an_unfinished_link_resumes(tmp_path):
    source = record(tmp_path / "log", LENGTHS)
    flip_a_bit(shards(source)[2])
    for job, name in ((rb.convert, "copy"), (rb.link, "link")):
        with pytest.raises(rb.DataError):
            job(source, tmp_path / name, workers=1)
    before = tree_bytes(tmp_path / "copy.partial")
    with pytest.raises(rb.ConfigError, match="unfinished conversion. Finish it"):
        rb.link(source, tmp_path / "copy", overwrite=True, skip_bad=True, workers=1)
    assert tree_bytes(tmp_path / "copy.partial") == before
    assert list(tmp_path.glob("link.partial/units/*.zip"))
    assert len(rb.link(source, tmp_path / "link", skip_bad=True, workers=1).skipped) == 1
    assert marks(tmp_path / "link") == MARKS[:6]


def flip_short_episodes(episode):
    if len(episode) < 3:
        episode.steps["observation"]["jpeg"] = np.asarray(episode.steps["observation"]["jpeg"])[:, ::-1]
    return episode


def test_a_recipe_that_changes_only_some_episodes_images(tmp_path):
    recipe = rb.Recipe(action=[rb.Field("action")], cameras={"a": "observation/jpeg"}, transform=flip_short_episodes)
    with pytest.raises(rb.ConfigError, match="changes it in a later one"):
        rb.link(write_all_kinds(tmp_path / "source"), tmp_path / "link", recipe=recipe, fps=10, workers=1)


def test_a_link_to_lerobot_follows_its_source(tmp_path):
    source = make(tmp_path / "source", LENGTHS)
    report = rb.link(source, link := tmp_path / "link")
    assert (report.written, report.frames) == (3, 14)
    assert [path.name for path in link.iterdir()] == ["meta"]
    assert marks(link) == MARKS

    def replace_source(lengths):
        shutil.rmtree(source)
        shutil.move(make(tmp_path / f"new{sum(lengths)}", lengths), source)

    replace_source((*LENGTHS, 2))
    with pytest.warns(UserWarning, match="has 4 episodes, and had 3"):
        assert marks(link) == MARKS
    replace_source((5, 2, 8))
    with pytest.raises(rb.DataError, match="has other episodes"):
        items(link)
    replace_source(LENGTHS)
    (source / "meta/stats.json").write_text("{}")
    with pytest.raises(rb.DataError, match="has other statistics"):
        items(link)
    edit_info(source, fps=20)
    with pytest.raises(rb.DataError, match="has other features or fps"):
        items(link)


def test_what_cannot_be_linked(linked, tmp_path):
    with pytest.raises(rb.ConfigError, match="is a link already"):
        rb.link(linked, tmp_path / "out")
    with pytest.raises(rb.ConfigError, match="linked whole"):
        rb.link(make(tmp_path / "new"), tmp_path / "out", episodes=[0])
    with pytest.raises(rb.ConfigError, match="rewrites it as v3.0"):
        rb.link(make(tmp_path / "old", format="lerobot-v2.1"), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_command(tmp_path, capsys):
    arguments = [
        "link",
        str(record(tmp_path / "log", LENGTHS)),
        str(tmp_path / "link"),
        "--success-only",
        "--workers=1",
    ]
    assert main([*arguments, "--dry-run"]) == 0
    assert "to a link for LeRobot" in capsys.readouterr().out
    assert not (tmp_path / "link").exists()
    assert main(arguments) == 0
    assert f"--dataset.root={tmp_path / 'link'}" in capsys.readouterr().out
    assert marks(tmp_path / "link") == MARKS[:5] + MARKS[6:]
