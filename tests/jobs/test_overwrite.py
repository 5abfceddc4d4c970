"""What `overwrite=True` replaces, what it keeps, and what it refuses."""

import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

import rlds_bridge as rb
from rlds_logger import EpisodeLogger
from support.kills import stopped_at_each_change
from support.lerobot_sets import make, tree_bytes
from support.toy_data import write

pytestmark = pytest.mark.filterwarnings("ignore:The work in")


def record(folder, count=1):
    with EpisodeLogger(folder, rate=10) as logger:
        for _ in range(count):
            logger.reset({"x": np.zeros(2, np.float32)})
            logger.step(np.ones(2, np.float32), {"x": np.ones(2, np.float32)}, truncated=True)
    return folder


def add_files(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"my {name}")


def dataset_bytes(folder):
    return {name: data for name, data in tree_bytes(folder).items() if not str(name).startswith(".rlds-")}


@pytest.mark.parametrize(
    ("number", "can_swap"), [(signal.SIGKILL, True), (signal.SIGKILL, False), (signal.SIGINT, True)]
)
def test_a_dataset_that_is_being_replaced_survives_a_kill_at_any_point(number, can_swap, tmp_path):
    source = write(tmp_path, (2,), val=())
    rb.merge(write(tmp_path, (3,), name="earlier", val=()), tmp_path / "old")
    add_files(tmp_path / "old", ".git/HEAD")
    code = f"rb.merge({str(source)!r}, out, overwrite=True, workers=1)"
    stopped, whole = stopped_at_each_change(code, tmp_path / "old", tmp_path / "runs", number, can_swap, stride=2)
    versions = [tree_bytes(tmp_path / "old"), tree_bytes(whole)]
    seen = set()
    for out in stopped:
        if not can_swap:
            rb.open_dataset(out)  # it finishes the moves
        seen.add(versions.index(dataset_bytes(out)))
        rb.merge(source, out, overwrite=True)
        assert tree_bytes(out) == versions[1]
        assert os.listdir(out.parent) == ["out"]
    assert seen == {0, 1}


def test_other_files_and_the_folder_itself_stay(tmp_path):
    out = tmp_path / "out"
    rb.merge(make(tmp_path / "long", (2, 3, 4), cameras="images"), out, format="lerobot-v2.1")
    mine = (".git/HEAD", "LICENSE", "meta/modality.json", "README.md", "tuesday/notes.txt")
    add_files(out, *mine)
    inode = out.stat().st_ino
    report = rb.merge(make(tmp_path / "short", (2,), cameras="images"), out, overwrite=True)
    assert [(out / name).read_text() for name in mine] == [f"my {name}" for name in mine]
    assert any("README.md has been edited" in note for note in report.notes)
    assert len(rb.open_dataset(out)) == 1
    assert [path.name for path in out.glob("data/*/*")] == ["file-000.parquet"]
    assert out.stat().st_ino == inode


def test_a_new_repository_takes_a_dataset_without_overwrite(tmp_path):
    add_files(tmp_path / "out", ".git/HEAD", ".gitattributes")
    rb.merge(record(tmp_path / "log"), tmp_path / "out")
    assert len(rb.open_dataset(tmp_path / "out")) == 1
    assert (tmp_path / "out/.git/HEAD").exists()


def recorded_into(out, log):
    rb.merge(log, out)
    record(out)
    return "recording-train.tfrecord-00001"


def recorded_into_after_the_first_release(out, log):
    rb.merge(log, out)
    provenance = out / "meta/rlds_bridge.json"
    provenance.write_text(json.dumps({"version": 1, "key": None}))
    for path in out.rglob("*"):
        os.utime(path, (1e9, 1e9))
    record(out)
    return "recording-train.tfrecord-00001"


def killed_in(out, log):
    rb.merge(log, out)
    add_files(out, ".rlds-logger/000000001.journal")
    return "000000001.journal"


def written_by_someone_else(out, log):
    rb.write_rlds(out, rb.open_dataset(log), name="theirs")
    return "dataset_info.json"


def in_the_way(out, log):
    rb.merge(log, out, name="other")
    add_files(out, "recording-train.tfrecord-00000")
    return "recording-train.tfrecord-00000"


def no_dataset(out, log):
    add_files(out, "thesis.tex")
    return "thesis.tex"


@pytest.mark.parametrize(
    "prepare",
    [recorded_into, recorded_into_after_the_first_release, killed_in, written_by_someone_else, in_the_way, no_dataset],
)
def test_what_could_not_be_made_again_is_refused_by_name(prepare, tmp_path):
    log = record(tmp_path / "log")
    name = prepare(tmp_path / "out", log)
    before = tree_bytes(tmp_path)
    with pytest.raises(rb.ConfigError, match=name):
        rb.merge(log, tmp_path / "out", overwrite=True)
    assert tree_bytes(tmp_path) == before


def test_an_open_recorder_is_respected(tmp_path):
    log = record(tmp_path / "log")
    rb.merge(log, tmp_path / "out")
    with EpisodeLogger(tmp_path / "out"), pytest.raises(rb.ConfigError, match="being written by a recorder"):
        rb.merge(log, tmp_path / "out", overwrite=True)


def test_a_damaged_result_is_replaced(tmp_path):
    log = record(tmp_path / "log")
    rb.merge(log, tmp_path / "out")
    (tmp_path / "out/features.json").unlink()
    rb.merge(log, tmp_path / "out", overwrite=True)
    assert len(rb.open_dataset(tmp_path / "out")) == 1


IN_A_MOUNT_POINT = """
import os, subprocess, sys, rlds_bridge as rb
log, out, *mount = sys.argv[1:]
subprocess.run(["mount", *mount, out], check=True)
rb.merge(log, out)
rb.merge([log, log], out, overwrite=True)
print(len(rb.open_dataset(out)), [name for name in os.listdir(out) if name.startswith(".")])
"""


@pytest.mark.parametrize("kind", ["another disk", "bound"])
def test_the_destination_may_be_a_mount_point(kind, tmp_path):
    probe = ["unshare", "-rm", "mount", "-t", "tmpfs", "none", tmp_path]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("this machine lets nobody mount")
    (tmp_path / "out").mkdir()
    (tmp_path / "volume").mkdir()
    mount = ["--bind", tmp_path / "volume"] if kind == "bound" else ["-t", "tmpfs", "none"]
    command = ["unshare", "-rm", sys.executable, "-c", IN_A_MOUNT_POINT, record(tmp_path / "log"), tmp_path / "out"]
    assert subprocess.run([*command, *mount], capture_output=True, text=True, check=True).stdout == "2 []\n"
    assert sorted(os.listdir(tmp_path)) == ["log", "out", "volume"]


def test_no_folder_is_removed_while_a_file_in_it_is_open(tmp_path, monkeypatch):
    """On NFS, such a file stays in its folder under another name."""
    rmdir = os.rmdir

    def rmdir_as_on_nfs(path, **options):
        links = [f"/proc/self/fd/{number}" for number in os.listdir("/proc/self/fd")]
        if any(os.path.realpath(link).startswith(f"{path}/") for link in links):
            raise OSError(39, "Directory not empty")
        rmdir(path, **options)

    monkeypatch.setattr(os, "rmdir", rmdir_as_on_nfs)
    log = record(tmp_path / "log")
    rb.merge(log, tmp_path / "out")
    rb.merge(log, tmp_path / "out", overwrite=True)
    assert sorted(os.listdir(tmp_path)) == ["log", "out"]
    assert not list(tmp_path.glob("*/.*"))
