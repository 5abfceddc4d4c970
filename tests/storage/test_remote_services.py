"""Each kind of store through its real client at its default settings, against stand-ins on loopback."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

import rlds_bridge as rb
from rlds_bridge.storage import remote_file
from rlds_bridge.storage.files import location
from support.lerobot_sets import make
from support.toy_data import assert_same, python

pytestmark = pytest.mark.filterwarnings("ignore:A global shuffle", "ignore:.*does not vary")
STORES = ["web", "s3", "gs", "hub"]
CLIENT = """
import os, sys
def guard(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect"):
        address = arguments if event == "socket.getaddrinfo" else arguments[1]
        if isinstance(address, tuple) and address[:2] != ("127.0.0.1", int(sys.argv[1])):
            print("A request for", address, file=sys.stderr)
            os._exit(1)
sys.addaudithook(guard)
from torch.utils.data import DataLoader
import rlds_bridge as rb
for root in sys.argv[2:]:
    sources = [rb.Source(f"{root}/{name}", split="train") for name in ("toy", "videos")]
    pipeline = rb.Pipeline(sources, cameras=[rb.Camera("primary", (8, 8))], blocks=rb.Blocks(window=16, lanes=2))
    loaders = [DataLoader(rb.TorchRLDSDataset(pipeline, repeat=False), None, num_workers=1, timeout=120)]
    if root.startswith("gs://"):
        loaders.append(rb.TorchRLDSDataset(pipeline, repeat=False, processes=1))
    for loader in loaders:
        print([int(sample["observation"]["image_primary"].sum()) for sample in loader])
"""


def test_forked_workers_and_decoding_processes_give_the_local_samples(services):
    roots = [services.root, "s3://bucket", "gs://bucket", "lab/data"]
    lines = python(CLIENT, services.server_port, *roots).splitlines()
    assert len(json.loads(lines[0])) == 26 and lines == lines[:1] * 5


@pytest.mark.parametrize("store", ["s3", "gs"])
def test_a_bucket_that_may_not_be_listed_opens(services, store):
    services.may_list = False
    (version,) = (path.parent.relative_to(services.root) for path in services.root.glob("toy/**/dataset_info.json"))
    far, near = (
        list(rb.TorchRLDSDataset(rb.Pipeline([f"{root}/{version}"]), repeat=False))
        for root in (services.roots[store], services.root)
    )
    assert_same(far, near)


@pytest.mark.parametrize("store", STORES)
def test_a_read_is_one_request(services, store):
    path = next(services.root.glob("videos/videos/*/*/*.mp4"))
    file = location(services.roots[store]) / str(path.relative_to(services.root))
    file.status()
    services.requests.clear()
    assert file.read(10, 50) == path.read_bytes()[10:60]
    assert len(services.requests) == 1


def test_parquet_takes_one_request_for_a_small_file(services):
    make(services.root / "many", [2] * 12, cameras="images")
    episodes = list(rb.open_dataset("lab/data/many"))
    assert len(episodes) == 12
    assert sum("/many/data/" in request and "/resolve/" in request for request in services.requests) == 1


def test_a_large_parquet_file_is_read_in_blocks(services, monkeypatch):
    monkeypatch.setattr(remote_file, "_BLOCK_BYTES", 5000)
    monkeypatch.setattr(remote_file, "_TAIL_BYTES", 700)
    path = shutil.copy(next(services.root.glob("videos/meta/episodes/*/*")), services.root / "table")
    with (location("s3://bucket") / "table").open("rb") as file:
        np.testing.assert_equal(pq.ParquetFile(file).read().to_pydict(), pq.ParquetFile(path).read().to_pydict())
    assert 3 < sum(request.startswith("GET") for request in services.requests) <= 2 * path.stat().st_size / 5000
