import contextlib
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

import rlds_bridge as rb
from rlds_bridge.formats.policy import BadDataPolicy
from rlds_bridge.formats.registry import open_checked
from rlds_bridge.index.build import load_index
from rlds_bridge.index.columns import RecipeColumns
from rlds_bridge.index.layout import FILES
from rlds_bridge.recipes.infer import default_recipe
from support.marked_frames import long_dataset
from support.recording import files
from support.toy_data import python


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return long_dataset(tmp_path_factory.mktemp("source"), 24, 60)


@pytest.fixture(scope="module")
def expected(source, tmp_path_factory):
    rb.convert(source, out := tmp_path_factory.mktemp("expected"), fps=10, workers=1)
    return files(out)


@contextlib.contextmanager
def unreadable(paths):
    """Zero these files for a while, and keep their sizes and times, so that only reading them would show it."""

    def overwrite(path, content):
        before = path.stat()
        path.write_bytes(content)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    contents = {path: path.read_bytes() for path in paths}
    try:
        for path, content in contents.items():
            overwrite(path, bytes(len(content)))
        yield
    finally:
        for path, content in contents.items():
            overwrite(path, content)


@pytest.mark.parametrize("count", [2, 5], ids=["threads", "processes"])
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_the_same_command_resumes_to_the_same_bytes(source, expected, tmp_path, how, count):
    out, units = tmp_path / "out", tmp_path / "out.partial/units"
    command = [sys.executable, "-m", "rlds_bridge", "convert", source, out, "--fps", "10", "--workers", str(count)]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)
    ) as process:
        while len(list(units.glob("*.zip"))) < 3:
            assert process.poll() is None
            time.sleep(0.005)
        workers = psutil.Process(process.pid).children()
        process.send_signal(how)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode and not out.exists() and not list(tmp_path.rglob("info.json"))
    assert (len(workers) >= count) == (count == 5)
    assert all(w.status() == psutil.STATUS_ZOMBIE for w in psutil.wait_procs(workers, 5)[1])
    with pytest.raises(rb.ConfigError, match="other options or data"):
        rb.convert(source, out, fps=20)
    done = {int(path.stem) for path in units.glob("*.zip")} - {0}  # the first episode is read for the mapping
    assert len(done) >= 2
    with unreadable([source / f"long-train.tfrecord-{number:05d}" for number in done]):
        resumed = subprocess.run(command, capture_output=True, text=True)
    assert resumed.returncode == 0, resumed.stderr
    assert files(out) == expected and os.listdir(tmp_path) == ["out"]


ON_RAY = """
import os, pathlib, signal, sys, ray.cluster_utils, rlds_bridge as rb
from rlds_bridge.cli import main
source, out, notes = sys.argv[1:]

def keep(episode):
    pathlib.Path(notes, ray.get_runtime_context().get_node_id()).touch() if ray.is_initialized() else None
    if os.getpid() != int(os.environ["DRIVER"]) and len(os.listdir(f"{out}.partial/units")) > 4:
        try:
            os.mkdir(f"{notes}/killed")
        except FileExistsError:
            return True
        os.kill(os.getpid(), signal.SIGKILL)
    return True

# The dashboard's process asks cloud metadata servers where it runs, even with usage reports off.
assert ray._private.node.Node.start_api_server
ray._private.node.Node.start_api_server = lambda *_, **__: None
os.environ["DRIVER"] = str(os.getpid())
node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 80 << 20, "include_dashboard": False}
cluster = ray.cluster_utils.Cluster(initialize_head=True, head_node_args=node)
try:
    cluster.add_node(**node)
    assert main(["index", source, "--ray", cluster.address, "--publish"]) == 0
    print(rb.convert(source, out, fps=10, keep=keep, ray=cluster.address).written)
finally:
    cluster.shutdown()
"""


def test_a_ray_cluster_of_two_nodes_indexes_and_converts_and_loses_a_worker(source, expected, tmp_path):
    (notes := tmp_path / "notes").mkdir()
    local = {**os.environ, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}  # loopback only
    local |= {"RLDS_BRIDGE_CACHE": str(tmp_path / "cache"), "RLDS_BRIDGE_INDEXES": str(tmp_path / "published")}
    assert python(ON_RAY, source, tmp_path / "out", notes, env=local).split()[-1] == "24"
    assert len(os.listdir(notes)) == 3 and (notes / "killed").exists()
    ours = files(tmp_path / "out")
    assert ours.keys() == expected.keys()
    assert [name for name in ours if ours[name] != expected[name]] == ["meta/rlds_bridge.json"]  # it had a `keep`
    reader = open_checked(source)
    here = files(load_index(reader, RecipeColumns(default_recipe(reader)), BadDataPolicy()).folder)
    published = files(next((tmp_path / "published").iterdir()))
    assert {name: published[name] for name in FILES} == {name: here[name] for name in FILES}
