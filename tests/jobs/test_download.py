"""`download`, from folders and from servers on loopback."""

import collections
import dataclasses
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import rlds_bridge as rb
from rlds_bridge.cli import main
from rlds_bridge.formats.provenance import DownloadRecord
from rlds_bridge.formats.registry import open_reader
from rlds_bridge.jobs.download.folder import _are_same
from rlds_bridge.recipes.catalogue import bgr_keys, built_in
from support import lerobot_sets, toy_data
from support.tfds_oracle import read_with_tfds

MUTEX = "utaustin_mutex"


class Files(BaseHTTPRequestHandler):
    """A public bucket as the web sees it: ranges, and no listing."""

    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.answer(with_body=False)

    def do_GET(self):
        self.answer(with_body=True)

    def answer(self, with_body):
        path = self.server.root / self.path.lstrip("/").removeprefix("gresearch/robotics/")
        data = path.read_bytes() if path.is_file() else b""
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        body = data[int(span[1]) : int(span[2]) + 1] if span else data
        if with_body:
            if path.name in self.server.stalled:
                self.server.released.wait()
            self.server.sent[path.name] += len(body)
        self.send_response(404 if not path.is_file() else 206 if span else 200)
        if span:
            self.send_header("Content-Range", f"bytes {span[1]}-{int(span[1]) + len(body) - 1}/{len(data)}")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        if with_body:
            self.wfile.write(body)


@pytest.fixture
def mirror(tmp_path):
    """A folder with utaustin_mutex, whose cameras are BGR: six episodes in three shards, and one to validate on."""

    def episode(number):
        image = np.broadcast_to(np.uint8([200, 100, 10 * number]), (3, 48, 64, 3))
        observation = {
            "image": image,
            "wrist_image": np.random.default_rng(number).integers(0, 255, image.shape, np.uint8),
            "depth": np.full((3, 64, 80), 1.5, np.float32),
            "state": np.full((3, 24), number, np.float32),
        }
        action = np.full((3, 7), number / 10, np.float32)
        return rb.Episode({"observation": observation, "action": action, "language_instruction": ["go"] * 3})

    splits = {"train": map(episode, range(6)), "val": [episode(9)]}
    rb.write_rlds(tmp_path / "mirror" / MUTEX / "0.1.0", splits, name=MUTEX, version="0.1.0", shard_bytes=40_000)
    return tmp_path / "mirror"


@pytest.fixture
def server(mirror, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        server.root = mirror
        server.sent = collections.Counter()
        server.stalled = set()
        server.released = threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != "download.json"}


def shard(number, split="train"):
    return f"{MUTEX}-{split}.tfrecord-{number:05d}"


def numbers(path, split="all"):
    return [int(episode.steps["observation"]["state"][0, 0]) for episode in rb.open_dataset(path, split=split)]


def run_command_in(message):
    words = shlex.split(re.search(r"`rlds-bridge (download .*?)`", message)[1])
    assert main(words) == 0


def test_a_catalogue_name_comes_from_the_public_bucket_and_is_indexed(server, mirror, tmp_path, own_cache, capsys):
    report = rb.download(MUTEX, tmp_path / "data")
    assert report.paths == {MUTEX: tmp_path / "data" / MUTEX / "0.1.0"}
    assert contents(report.paths[MUTEX]) == contents(mirror / MUTEX / "0.1.0")
    assert [path.name for path in (tmp_path / "data" / MUTEX).iterdir()] == ["0.1.0"]
    assert "Indexing" in capsys.readouterr().err
    rb.NumpyDataset(rb.Pipeline(rb.oxe_mix(MUTEX, tmp_path / "data")))
    assert "Indexing" not in capsys.readouterr().err
    server.sent.clear()
    rb.download(MUTEX, tmp_path / "data")
    assert not any("tfrecord" in name for name in server.sent)


def test_a_dry_run_tells_the_catalogue_and_asks_no_server(server, tmp_path, capsys):
    assert main(["download", "oxe_magic_soup", str(tmp_path / "data"), "--dry-run"]) == 0
    assert main(["download", "droid", str(tmp_path / "data"), "--dry-run"]) == 0
    printed = capsys.readouterr().out
    assert "gs://gresearch/robotics/bc_z/0.1.0" in printed
    assert "droid: 1.7 TB, version 1.0.1, inner name droid_101" in printed
    assert not server.sent and not (tmp_path / "data").exists()


def test_episodes_fetches_only_what_it_needs(server, mirror, tmp_path):
    path = rb.download(MUTEX, tmp_path / "data", source=server.url, episodes=3).paths[MUTEX]
    assert (numbers(path, "train"), numbers(path, "val")) == ([0, 1, 2], [9])
    assert (
        server.sent[shard(1)] == (path / shard(1)).stat().st_size < (mirror / MUTEX / "0.1.0" / shard(1)).stat().st_size
    )
    assert shard(2) not in server.sent
    assert len(read_with_tfds(path)) == 3


def test_resize_makes_rgb_jpegs_and_says_so(mirror, tmp_path):
    path = rb.download(MUTEX, tmp_path / "data", source=mirror, resize=128).paths[MUTEX]
    assert len(read_with_tfds(path)) == 6
    assert open_reader(path).schema.steps["observation"]["image"] == rb.ImageSpec((128, 128, 3), "uint8", "jpeg")
    observation = rb.open_dataset(path)[2].steps["observation"]
    np.testing.assert_allclose(observation["image"][0], np.broadcast_to([20, 100, 200], (128, 128, 3)), atol=3)
    np.testing.assert_allclose(np.asarray(observation["depth"]), np.full((3, 128, 128), 1.5), rtol=1e-6)
    assert numbers(path) == [0, 1, 2, 3, 4, 5, 9]

    rb.merge([path], tmp_path / "merged")
    again = rb.download(MUTEX, tmp_path / "again", source=tmp_path / "data", resize=32).paths[MUTEX]
    np.testing.assert_allclose(rb.open_dataset(again)[2].steps["observation"]["image"][0][0, 0], [20, 100, 200], atol=4)
    for reader in map(open_reader, [path, tmp_path / "merged", again]):
        assert not bgr_keys(reader, built_in(reader), None)
    (path / "download.json").unlink()  # as a copy that others made
    assert bgr_keys(open_reader(path), rb.RECIPES[MUTEX], None)
    with pytest.raises(rb.ConfigError, match="is BGR in .* and RGB in an earlier source"):
        rb.merge([tmp_path / "merged", path], tmp_path / "mixed")


@pytest.mark.parametrize("options", [{}, {"episodes": 1}, {"resize": 16}])
def test_records_may_lie_across_blocks(mirror, tmp_path, monkeypatch, options):
    expected = rb.download(MUTEX, tmp_path / "large", source=mirror, index=False, **options).paths[MUTEX]
    monkeypatch.setattr("rlds_bridge.storage.streaming._BLOCK", 997)
    path = rb.download(MUTEX, tmp_path / "small", source=mirror, index=False, **options).paths[MUTEX]
    assert contents(path) == contents(expected)


def test_resize_drops_the_failures_of_kuka(tmp_path):
    episodes = [toy_data.episode(number, 2) for number in range(4)]
    rb.write_rlds(tmp_path / "mirror/kuka/0.1.0", episodes, name="kuka", version="0.1.0", shard_bytes=1)
    path = rb.download("kuka", tmp_path / "data", source=tmp_path / "mirror", resize=16, index=False).paths["kuka"]
    assert numbers(path) == [0, 2]
    assert len(read_with_tfds(path)) == 2


def test_processes_write_the_same_files(tmp_path):
    toy_data.write(tmp_path / "mirror", [2] * 5, shard_bytes=1)
    options = {"source": tmp_path / "mirror", "resize": 16, "index": False}
    one, five = (rb.download("toy", tmp_path / str(count), workers=count, **options).paths["toy"] for count in (1, 5))
    assert contents(one) == contents(five)


@pytest.mark.parametrize("options", [[], ["--resize", "32"]])
def test_a_killed_download_is_called_partial_and_resumes(server, mirror, tmp_path, options):
    server.stalled.add(shard(2))
    arguments = ["download", MUTEX, str(tmp_path / "data"), "--from", server.url, "--no-index", *options]
    draft = tmp_path / "data" / MUTEX / "0.1.0.partial/draft"
    with subprocess.Popen([sys.executable, "-m", "rlds_bridge", *arguments], stderr=subprocess.DEVNULL) as process:
        while not ((draft / shard(0)).exists() and (draft / shard(1)).exists()):
            assert process.poll() is None
            time.sleep(0.02)
        with pytest.raises(rb.ConfigError, match="Another download is writing"):
            rb.download(MUTEX, tmp_path / "data", source=server.url, resize=32 if options else None)
        process.send_signal(signal.SIGKILL)
    server.released.set()
    server.sent.clear()
    with pytest.raises(rb.ConfigError, match="holds a partial download with other options"):
        rb.download(MUTEX, tmp_path / "data", source=server.url, episodes=1)
    with pytest.raises(rb.DataError, match="is a partial download") as raised:
        rb.open_dataset(tmp_path / "data" / MUTEX)
    run_command_in(str(raised.value))
    assert shard(0) not in server.sent and shard(1) not in server.sent
    whole = rb.download(MUTEX, tmp_path / "whole", source=mirror, resize=32 if options else None, index=False)
    assert contents(tmp_path / "data" / MUTEX / "0.1.0") == contents(whole.paths[MUTEX])


def test_a_failure_at_any_rename_of_a_replacement_is_finished_by_the_next_run(mirror, tmp_path, monkeypatch):
    replace = os.replace
    for fails_at in range(1, 100):
        data = tmp_path / str(fails_at)
        path = rb.download(MUTEX, data, source=mirror, episodes=1, index=False).paths[MUTEX]
        (path / "notes.txt").write_text("mine")
        calls = iter(range(1, 1000))

        def failing(old, new, calls=calls, fails_at=fails_at):
            if next(calls) == fails_at:
                raise OSError("the power is cut")
            replace(old, new)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", failing)
            try:
                rb.download(MUTEX, data, source=mirror, overwrite=True, index=False)
                break
            except OSError:
                pass
        rb.download(MUTEX, data, source=mirror, overwrite=True, index=False)
        assert contents(path) == contents(mirror / MUTEX / "0.1.0") | {"notes.txt": b"mine"}
        assert list(path.parent.iterdir()) == [path]
    assert 10 < fails_at < 99


def test_a_lost_shard_of_ours_is_named_and_fetched_again(mirror, tmp_path):
    path = rb.download(MUTEX, tmp_path / "data", source=mirror, resize=32, index=False).paths[MUTEX]
    before = contents(path)
    (path / shard(1)).unlink()
    with pytest.raises(rb.DataError, match="This is a partial download") as raised:
        numbers(path)
    run_command_in(str(raised.value))
    assert contents(path) == before


def test_a_copy_that_someone_left_in_part_is_completed(server, mirror, tmp_path):
    path = shutil.copytree(mirror / MUTEX / "0.1.0", tmp_path / "data" / MUTEX / "0.1.0")
    os.truncate(path / shard(1), 1000)
    (path / shard(2)).unlink()
    for split in ("train[2:4]", "train[4:]"):
        with pytest.raises(rb.DataError, match="partial download or copy") as raised:
            numbers(path, split)
    run_command_in(str(raised.value))
    cut = {f".{shard(1)}.replaced-1": (path / shard(1)).read_bytes()[:1000]}
    assert contents(path) == contents(mirror / MUTEX / "0.1.0") | cut
    assert shard(0) not in server.sent
    with pytest.raises(rb.ConfigError, match="is not ours, so it is never replaced"):
        rb.download(MUTEX, tmp_path / "data", source=mirror, resize=32, overwrite=True)


def test_what_is_not_ours_is_never_replaced(mirror, tmp_path):
    other = rb.write_rlds(tmp_path / "data" / MUTEX / "0.1.0", [toy_data.episode(0, 2)], name=MUTEX)
    before = contents(other)
    with pytest.raises(rb.ConfigError, match="was not downloaded by rlds-bridge"):
        rb.download(MUTEX, tmp_path / "data", source=mirror, overwrite=True)
    assert contents(other) == before
    other.rename(other.with_name("0.1.0.partial"))
    with pytest.raises(rb.ConfigError, match="is in the way"):
        rb.download(MUTEX, tmp_path / "data", source=mirror, overwrite=True)
    with pytest.raises(rb.ConfigError, match="one inside the other"):
        rb.download(MUTEX, mirror, source=mirror)


@pytest.mark.parametrize("resize", [None, 32])
def test_a_wrong_checksum_stops_it(mirror, tmp_path, resize):
    with (mirror / MUTEX / "0.1.0" / shard(1)).open("r+b") as file:
        file.seek(5000)
        file.write(b"oops")
    with pytest.raises(rb.DataError, match=f"{shard(1)}: the record at byte 0 is corrupt"):
        rb.download(MUTEX, tmp_path / "data", source=mirror, resize=resize)
    assert not list((tmp_path / "data").rglob(shard(1)))


def test_space_is_checked_first_and_resizing_counts(mirror, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(rb.ConfigError, match=r"needs about 2\d\d\.\d kB in .*, and 100.0 kB is free"):
        rb.download(MUTEX, tmp_path / "data", source=mirror)
    assert not (tmp_path / "data").exists()
    assert rb.download(MUTEX, tmp_path / "data", source=mirror, resize=16, index=False).episodes == {MUTEX: 7}


def test_every_member_of_a_mix_is_checked_before_the_first_is_fetched(tmp_path):
    def publish(name, version):
        rb.write_rlds(tmp_path / "mirror" / name / version, [toy_data.episode(0, 2)], name=name, version=version)

    publish("bridge_dataset", "1.0.0")
    options = {"source": tmp_path / "mirror", "index": False}
    with pytest.raises(rb.ConfigError, match=r"no dataset at .*fractal20220817_data/0\.1\.0"):
        rb.download("bridge_rt_1", tmp_path / "data", **options)
    assert not (tmp_path / "data").exists()
    publish("fractal20220817_data", "0.1.0")
    publish("fractal20220817_data", "0.2.0")
    paths = rb.download("bridge_rt_1", tmp_path / "data", **options).paths.values()
    assert [str(path.relative_to(tmp_path / "data")) for path in paths] == [
        "bridge_orig/1.0.0",
        "fractal20220817_data/0.1.0",
    ]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("kukka", {}, "Did you mean 'kuka'"),
        ("rh20t", {}, "No public address is known for rh20t"),
        ("../kuka", {}, "Expected a dataset"),
        ("kuka", {"episodes": 0}, "1 or more"),
        ("kuka", {"resize": (256, 256)}, "one side in pixels"),
    ],
)
def test_mistakes(server, tmp_path, name, options, message):
    with pytest.raises(rb.ConfigError, match=message):
        rb.download(name, tmp_path / "data", **options)


def test_a_repository_of_lerobot(tmp_path):
    source = lerobot_sets.make(tmp_path / "hub/lab/pick")
    path = rb.download("lab/pick", tmp_path / "data", source=tmp_path / "hub").paths["lab/pick"]
    assert path == tmp_path / "data/lab/pick"
    assert json.loads((path / "download.json").read_text())["files"].keys() > {"meta/info.json"}
    (path / "download.json").unlink()
    assert lerobot_sets.tree_bytes(path) == lerobot_sets.tree_bytes(source)
    for _ in range(2):
        few = rb.download("lab/pick", tmp_path / "few", source=tmp_path / "hub", episodes=2).paths["lab/pick"]
        assert [len(episode) for episode in rb.open_dataset(few)] == [5, 1]
        assert list(few.parent.iterdir()) == [few]
    with pytest.raises(rb.ConfigError, match="--resize is for RLDS"):
        rb.download("lab/pick", tmp_path / "small", source=tmp_path / "hub", resize=32)


def test_a_repository_that_holds_rlds_datasets_becomes_a_data_dir(mirror, tmp_path):
    shutil.copytree(mirror, tmp_path / "hub/lab/many")
    report = rb.download("lab/many", tmp_path / "data", source=tmp_path / "hub", index=False)
    assert report.paths == {MUTEX: tmp_path / "data" / MUTEX / "0.1.0"}


def test_a_lerobot_copy_that_lacks_a_video_is_completed(tmp_path):
    source = lerobot_sets.make(tmp_path / "hub/lab/pick", format="lerobot-v2.1")
    path = shutil.copytree(source, tmp_path / "data/lab/pick")
    max(path.rglob("*.mp4")).unlink()
    with pytest.raises(rb.DataError, match="partial download or copy") as raised:
        rb.NumpyDataset(rb.Pipeline([rb.Source(path)]))
    run_command_in(str(raised.value).replace("` completes", f" --from {tmp_path / 'hub'}` completes"))
    (path / "download.json").unlink()
    assert lerobot_sets.tree_bytes(path) == lerobot_sets.tree_bytes(source)


def test_a_file_that_was_edited_is_kept(mirror, tmp_path):
    folder = rb.download(MUTEX, tmp_path / "data", source=mirror).paths[MUTEX]
    edited = (folder / "features.json").read_text() + "\n\n"
    (folder / "features.json").write_text(edited)
    with pytest.warns(UserWarning, match="kept as .features.json.replaced-1"):
        rb.download(MUTEX, tmp_path / "data", source=mirror)
    assert (folder / ".features.json.replaced-1").read_text() == edited
    (folder / "features.json").write_text(edited)
    with pytest.warns(UserWarning, match="kept as .features.json.replaced-2"):
        rb.download(MUTEX, tmp_path / "data", source=mirror, resize=16, overwrite=True)


def test_a_newer_version_that_hides_the_download_is_named(mirror, tmp_path):
    shutil.copytree(mirror / MUTEX / "0.1.0", tmp_path / "data" / MUTEX / "1.0.0")
    with pytest.warns(UserWarning, match="means .*1.0.0, and not the version that was downloaded"):
        rb.download(MUTEX, tmp_path / "data", source=mirror)


def test_a_destination_may_be_a_link_and_not_a_file(mirror, tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "data" / MUTEX).mkdir(parents=True)
    (tmp_path / "data" / MUTEX / "0.1.0").symlink_to(tmp_path / "disk")
    rb.download(MUTEX, tmp_path / "data", source=mirror)
    assert len(rb.open_dataset(tmp_path / "data" / MUTEX, split="train")) == 6
    with pytest.raises(rb.ConfigError, match="is a file"):
        rb.download(MUTEX, tmp_path / "disk/features.json", source=mirror)


def test_resizing_keeps_labels_and_whole_depths(tmp_path):
    labels = np.random.default_rng(0).choice(np.uint8([0, 7]), (2, 70, 90, 3))
    observation = {"segmentation_mask": labels, "depth": np.full((2, 70, 90, 1), 1000, np.uint16)}
    episode = rb.Episode({"observation": observation, "action": np.eye(2)})
    rb.write_rlds(tmp_path / "mirror/own", [episode], name="own")
    folder = rb.download("own", tmp_path / "data", source=tmp_path / "mirror", resize=50).paths["own"]
    resized = rb.open_dataset(folder)[0].steps["observation"]
    np.testing.assert_array_equal(resized["segmentation_mask"], labels)
    np.testing.assert_array_equal(resized["depth"], np.full((2, 50, 50, 1), 1000))


def test_other_data_of_the_same_sizes_is_not_taken_for_done():
    record = DownloadRecord(command="", source="", content="same", episodes=None, resize=None, checksums="one")
    assert not _are_same(record, dataclasses.replace(record, checksums="other"))
    assert _are_same(record, dataclasses.replace(record, checksums=None))  # a mirror that lists none
