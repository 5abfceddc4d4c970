"""Data behind a real S3 server and a real web server, on loopback."""

import gc
import shutil
import tempfile
from dataclasses import replace

import numpy as np
import pytest
from torch.utils.data import DataLoader

import rlds_bridge as rb
from object_store import has_rclone, serving
from rlds_bridge.cli import main
from rlds_bridge.storage import clients, retries
from support.lerobot_sets import make, tree_bytes
from support.toy_data import assert_same, episode, head, ids, write

pytestmark = [
    pytest.mark.skipif(not has_rclone(), reason="rclone 1.65 or later, the S3 server, is not on the PATH"),
    pytest.mark.filterwarnings(
        "ignore:This DataLoader will create", "ignore:A global shuffle", "ignore:.*does not vary"
    ),
]
BLOCKS = rb.Blocks(window=64, lanes=4)


def noisy(number):
    steps = episode(number, 20).steps
    images = np.random.default_rng(number).integers(0, 256, (2, 20, 32, 32, 3), np.uint8)
    return rb.Episode({**steps, "observation": {**steps["observation"], "image": images[0], "wrist_image": images[1]}})


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    bucket = tmp_path_factory.mktemp("store") / "bucket"
    rb.write_rlds(
        bucket / "noise é/1.0.0",
        {"train": map(noisy, range(24)), "val": [noisy(24)]},
        name="noise",
        shard_bytes=500_000,
    )
    shutil.copytree(bucket / "noise é/1.0.0", bucket / "published")
    write(bucket)
    make(bucket / "videos", val=(2,))
    return bucket


@pytest.fixture(scope="module")
def servers(local):
    with serving(local.parent) as s3, serving(local.parent, "http") as web:
        clients._client.cache_clear()  # only now: an earlier test's threads may still be making clients
        yield {"s3://bucket": s3, f"{web.url}/bucket": web}


@pytest.fixture
def s3(servers, own_cache, monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_PAUSE", 0.002)
    for proxy in servers.values():
        proxy.delay = proxy.faults = proxy.bytes = proxy.injected = 0
    return servers["s3://bucket"]


def pipeline(root, names=("noise é",), **options):
    cameras = [rb.Camera("primary", (32, 32), [rb.RandomHue()]), rb.Camera("wrist", (32, 32))]
    return rb.Pipeline([f"{root}/{name}" for name in names], cameras=cameras, window=2, goal=rb.Goal(), **options)


def batches(pipeline, count=6, workers=0, context=None, **options):
    dataset = rb.TorchRLDSDataset(pipeline, batch_size=8, **options)
    return head(DataLoader(dataset, None, num_workers=workers, multiprocessing_context=context), count)


@pytest.mark.parametrize("store", [0, 1], ids=["s3", "http"])
def test_samples_equal_the_local_ones_through_delays_errors_and_dropped_connections(local, servers, s3, store):
    url, proxy = list(servers.items())[store]
    proxy.delay, proxy.faults, names = 0.003, 0.06, ("noise é", "toy", "videos")
    assert_same(batches(pipeline(url, names, blocks=BLOCKS), 20), batches(pipeline(local, names, blocks=BLOCKS), 20))
    assert proxy.injected >= 5


@pytest.mark.parametrize(
    ("options", "how"),
    [
        ({}, {}),
        ({}, {"train": False}),
        ({"blocks": BLOCKS}, {"workers": 2}),
        ({"blocks": BLOCKS}, {"workers": 1, "context": "spawn"}),
    ],
    ids=["global order", "in order", "fork", "spawn"],
)
def test_every_way_of_reading(local, s3, options, how):
    names = ("toy", "videos")
    assert_same(
        batches(pipeline("s3://bucket", names, **options), **how), batches(pipeline(local, names, **options), **how)
    )


def test_episodes_conversion_and_merging(local, s3, tmp_path):
    frames = [rb.open_dataset(f"{root}/noise é/")[7].steps["observation"]["image"] for root in ("s3://bucket", local)]
    np.testing.assert_array_equal(*frames)
    assert_same(*(list(rb.LeRobotStream(f"{root}/videos", [1, 3])) for root in ("s3://bucket", local)))
    assert rb.convert("s3://bucket/toy", tmp_path / "toy", fps=5, cameras="images").written == 6
    for name, root in (("far", "s3://bucket"), ("near", local)):
        rb.merge([f"{root}/videos"] * 2, tmp_path / name)
    assert tree_bytes(tmp_path / "far/videos") == tree_bytes(tmp_path / "near/videos")


def test_workers_and_ranks_fetch_an_episode_once_between_them(local, s3):
    described = pipeline("s3://bucket", blocks=BLOCKS)
    rb.TorchRLDSDataset(described)
    s3.bytes = 0
    seen = [ids(batches(described, 99, 2, repeat=False, rank=rank, world_size=2)) for rank in range(2)]
    assert len({*seen[0], *seen[1]}) == 480
    assert 0.8 < s3.bytes / sum(path.stat().st_size for path in local.glob("noise*/*/*train*")) < 1.1


def test_the_disk_cache_outlives_the_dataset_and_keeps_its_limit(local, s3, tmp_path):
    def size():
        return sum(path.stat().st_size for path in (tmp_path / "pieces").iterdir())

    described = pipeline("s3://bucket", blocks=BLOCKS, disk_cache=rb.DiskCache(tmp_path / "pieces", 1))
    expected = batches(described, 99, repeat=False)
    s3.bytes = 0
    assert_same(batches(described, 99, repeat=False), expected)
    assert s3.bytes < 50_000 < 2_000_000 < size()
    small = replace(described, disk_cache=rb.DiskCache(tmp_path / "pieces", 0.0005))
    assert_same(batches(small, 99, 2, repeat=False), expected)
    assert 0 < size() <= 500_020


def test_without_a_cache_nothing_stays_on_disk(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    dataset = rb.TorchRLDSDataset(pipeline("s3://bucket", ["toy"], blocks=BLOCKS), repeat=False, threads=0)
    assert len(list(dataset)) == 19 and list(tmp_path.glob("rlds-bridge-*/*.piece"))
    del dataset
    gc.collect()
    assert not list(tmp_path.glob("rlds-bridge-*"))


def test_a_published_index_serves_other_machines_and_other_copies(local, s3, tmp_path, monkeypatch, capsys):
    def on_a_new_machine(path, **options):
        monkeypatch.setenv("RLDS_BRIDGE_CACHE", tempfile.mkdtemp(dir=tmp_path))
        capsys.readouterr()
        dataset = rb.TorchRLDSDataset(rb.Pipeline([rb.Source(path, **options)]), threads=0)
        return head(dataset, 3), "Indexing" in capsys.readouterr().err

    copy = local / "published"
    expected, _ = on_a_new_machine(copy)
    assert main(["index", "s3://bucket/published", "--publish"]) == 0
    for path in ("s3://bucket/published", copy):
        samples, indexed = on_a_new_machine(path)
        assert_same(samples, expected)
        assert not indexed
    assert on_a_new_machine(copy, recipe=rb.Recipe(cameras={"primary": "observation/image"}))[1]
    (steps,) = copy.glob("rlds_bridge_index/*/steps")
    steps.write_bytes(steps.read_bytes()[::-1])
    with pytest.warns(UserWarning, match="checksums do not match"):
        assert_same(on_a_new_machine(copy)[0], expected)


def test_mistakes_and_outages(servers, s3, monkeypatch):
    with pytest.raises(rb.DataError, match="s3://bucket/toi is not a folder. Did you mean 'toy'"):
        rb.open_dataset("s3://bucket/toi")
    with pytest.raises(rb.ConfigError, match="nothing:// cannot be read"):
        rb.open_dataset("nothing://bucket/toy")
    with pytest.raises(rb.ConfigError, match="needs a local path"):
        rb.merge(["s3://bucket/toy"], "s3://bucket/out")
    url, web = list(servers.items())[1]
    dataset, web.faults = rb.open_dataset(f"{url}/toy"), 1
    monkeypatch.setattr(retries, "_ATTEMPTS", 3)
    with pytest.raises(rb.BridgeError, match="cannot be reached after 3 tries") as caught:
        dataset[0]
    assert not isinstance(caught.value, rb.DataError)  # or skip_bad would drop the episode
