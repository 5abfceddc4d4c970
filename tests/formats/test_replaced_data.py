"""Files replaced under an open dataset raise, on disk and behind real servers."""

import contextlib
import os
import shutil

import numpy as np
import pytest

import rlds_bridge as rb
from object_store import has_rclone, serving
from rlds_bridge.core.errors import DataChangedError
from rlds_bridge.formats.episodes import EpisodeSequence
from rlds_bridge.formats.registry import open_checked
from rlds_bridge.review.checks import check_episode
from rlds_bridge.storage import clients
from support.lerobot_sets import make


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    """Datasets in both formats. The new ones have smaller files, so that old offsets lie past their ends."""
    folder = tmp_path_factory.mktemp("versions")
    make(folder / "old", (9, 9, 9))
    make(folder / "new", (1, 1, 1), first=5)
    return folder


@pytest.fixture(scope="module", params=["disk", "s3", "http"])
def store(request, tmp_path_factory):
    bucket = tmp_path_factory.mktemp("store") / "bucket"
    bucket.mkdir()
    if request.param == "disk":
        yield bucket, str(bucket)
        return
    if not has_rclone():
        pytest.skip("rclone 1.65 or later, the server, is not on the PATH")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RCLONE_DIR_CACHE_TIME", "0s")  # the server itself must see the change
        with serving(bucket.parent, request.param) as server:
            clients._client.cache_clear()  # only now: an earlier test's threads may still be making clients
            yield bucket, "s3://bucket" if request.param == "s3" else f"{server.url}/bucket"


@pytest.fixture(params=["-rlds", ""], ids=["rlds", "lerobot"])
def dataset(request, versions, store):
    """Its address, its folder, and a function that puts the new version's files in its place."""
    bucket, url = store
    name = f"data{len(os.listdir(bucket))}"
    folder = shutil.copytree(versions / f"old{request.param}", bucket / name)

    def replace():
        shutil.copytree(versions / f"new{request.param}", folder, dirs_exist_ok=True)

    return f"{url}/{name}", folder, replace


def front(episode):
    observation = episode.steps["observation"]
    return observation.get("images", observation)["front"]


@contextlib.contextmanager
def refused():
    with pytest.raises(DataChangedError, match="while in use") as caught:
        yield
    assert "skip_bad" not in str(caught.value)


def test_before_anything_was_read(dataset):
    url, _, replace = dataset
    episodes = rb.open_dataset(url)
    replace()
    with refused():
        episodes[0]


@pytest.mark.parametrize("skip_bad", [False, True])
def test_with_offsets_and_rows_cached(dataset, skip_bad):
    url, _, replace = dataset
    episodes = rb.open_dataset(url, skip_bad=skip_bad)
    frames = front(episodes[2])
    replace()
    # Rows that were fetched from a store are still given, which takes no request. Nothing new is mixed with them.
    is_local = "://" not in url
    for number in (2, 0):
        with refused():
            episodes[number] if is_local else np.asarray(front(episodes[number]))
    for read in (lambda: np.asarray(frames), lambda: frames[8]):
        with refused():
            read()
    assert len(rb.open_dataset(url)[2]) == 1


def test_skip_bad_does_not_take_it_for_damage(dataset):
    url, _, replace = dataset
    reader = open_checked(url, skip_bad=True)
    reader.shards[0].check()
    replace()
    with refused():
        EpisodeSequence(reader, "train", skip_bad=True)


def test_a_file_of_the_same_size_and_a_removed_one(dataset):
    url, folder, _ = dataset
    episodes = rb.open_dataset(url)
    path = next(path for pattern in ("*.tfrecord*", "videos/*front/*/*.mp4") for path in folder.glob(pattern))
    path.write_bytes(path.read_bytes()[::-1])
    os.utime(path, (0, path.stat().st_mtime + 5))  # servers tell whole seconds
    with refused():
        episodes[0]
    path.unlink()
    with refused():
        episodes[0]


def test_writing_and_checking_do_not_take_it_for_damage(versions, tmp_path):
    folder = shutil.copytree(versions / "old-rlds", tmp_path / "data")
    episode = rb.open_dataset(folder)[0]
    shutil.copytree(versions / "new-rlds", folder, dirs_exist_ok=True)
    with refused():
        rb.write_rlds(tmp_path / "copy", [episode], name="copy")
    with refused():
        check_episode(episode, None, None)
