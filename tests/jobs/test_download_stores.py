"""`download` through the real clients of S3, GCS and the Hub, and on Ray."""

import base64
import hashlib
import os

import google_crc32c
import pytest

import rlds_bridge as rb
from support import lerobot_sets, toy_data
from support.services import Request, forget_stores, serving


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    toy_data.write(folder)
    lerobot_sets.make(folder / "videos", (3, 4, 2))
    return folder


@pytest.fixture
def services(datasets):
    with serving(datasets) as server:
        server.repositories["lab/videos"] = {"main": datasets / "toy", "v3.0": datasets / "videos"}
        yield server


def lengths(path):
    return [len(episode) for episode in rb.open_dataset(path)]


@pytest.mark.parametrize("may_list", [True, False])
@pytest.mark.parametrize("store", ["s3", "gs"])
def test_from_a_bucket(services, tmp_path, store, may_list):
    services.may_list = may_list
    report = rb.download("toy", tmp_path, source=services.roots[store], index=False)
    assert lengths(report.paths["toy"]) == lengths(services.root / "toy")


def test_a_hub_repository_comes_at_lerobots_revision(services, tmp_path):
    assert lengths(rb.download("lab/videos", tmp_path / "all").paths["lab/videos"]) == [3, 4, 2]
    assert lengths(rb.download("lab/videos", tmp_path / "few", episodes=2).paths["lab/videos"]) == [3, 4]
    assert rb.download("lab/videos@main", tmp_path / "main").paths == {"lab/videos": tmp_path / "main/videos/1.0.0"}


def listed(kind, data):
    if kind == "crc32c":
        return {"crc32c": base64.b64encode(google_crc32c.Checksum(data).digest()).decode()}
    if kind == "git":
        return {"oid": hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()}
    return {"lfs": {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 130}}


@pytest.mark.parametrize("kind", ["sha256", "git", "crc32c"])
def test_a_file_is_held_to_the_checksum_that_its_store_lists(services, tmp_path, monkeypatch, kind):
    send = Request.send
    damage = b"!"
    root = services.root if kind == "crc32c" else services.root / "videos"

    def send_with_checksums(request, status, content=b"", headers=None):
        for entry in content.get("items", [content]) if isinstance(content, dict) else content:
            if isinstance(entry, dict) and (name := entry.get("path") or entry.get("name", "")).endswith(".mp4"):
                entry |= listed(kind, (root / name).read_bytes() + damage)
        return send(request, status, content, headers)

    monkeypatch.setattr(Request, "send", send_with_checksums)
    name, source = ("videos", "gs://bucket") if kind == "crc32c" else ("lab/videos", None)
    with pytest.raises(rb.DataError, match=f"mp4: its {kind} checksum is"):
        rb.download(name, tmp_path, source=source, index=False)
    damage = b""
    forget_stores()  # what a commit holds is remembered
    with pytest.raises(rb.ConfigError, match="of other data"):  # the sizes are the same, and the checksums are not
        rb.download(name, tmp_path, source=source, index=False)
    assert rb.download(name, tmp_path, source=source, index=False, overwrite=True).episodes == {name: 3}


ON_RAY = """
import sys, ray.cluster_utils, rlds_bridge as rb
# The dashboard's process asks cloud metadata servers where it runs, even with usage reports off.
assert ray._private.node.Node.start_api_server
ray._private.node.Node.start_api_server = lambda *_, **__: None
node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 80 << 20, "include_dashboard": False}
cluster = ray.cluster_utils.Cluster(initialize_head=True, head_node_args=node)
try:
    rb.download("toy", sys.argv[2], source=sys.argv[1], resize=16, ray=cluster.address, index=False)
finally:
    cluster.shutdown()
"""


def test_ray_writes_the_same_files(datasets, tmp_path):
    local = {**os.environ, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}  # loopback only
    toy_data.python(ON_RAY, datasets, tmp_path / "ray", env=local)
    rb.download("toy", tmp_path / "here", source=datasets, resize=16, index=False)
    on_ray, here = (
        {path.name: path.read_bytes() for path in (tmp_path / name).rglob("toy-*")} for name in ("ray", "here")
    )
    assert len(here) > 2 and on_ray == here
