"""Damaged input gives only our own errors, and oversized input is refused without taking memory.

Checksums are made to match, or they would stop nearly everything. FUZZ_ROUNDS makes the run longer.
"""

import contextlib
import io
import json
import os
import pickle
import random
import shutil
import struct
import tracemalloc
import zlib

import numpy as np
import pytest

import rlds_bridge as rb
from rlds_bridge.core import codecs
from rlds_bridge.formats.mp4.video import Video
from rlds_bridge.formats.registry import open_checked
from rlds_bridge.formats.rlds import tfrecord
from rlds_bridge.review.verification import verify
from rlds_logger import recover
from support.lerobot_sets import edit_info, make
from support.toy_data import ROOT, episode, head, write

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "150"))
pytestmark = pytest.mark.filterwarnings("ignore")
ODD = [None, -1, 0, 2**31, 2**70, 1e400, "", "-1", "../x", "{0}", [], {}, [[]], True]


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 6])):
        at, size = rng.randrange(len(data) + 1), rng.choice([1, 1, 1, 4, 8])
        new = rng.choice([rng.randbytes(size), b"\xff" * size, b"\x7f" * size, bytes(size), b"\1" * size])
        data[at : at + (size if rng.random() < 0.85 else rng.randrange(9))] = new
    return bytes(data)


def mutated_json(data, rng):
    content = node = json.loads(data)
    while True:
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not (node[key] and isinstance(node[key], dict | list)) or rng.random() < 0.15:
            node[key] = rng.choice(ODD)
            return json.dumps(content).encode()
        node = node[key]


def reframed(path):
    records = [tfrecord.read(path, span)[0] for span in tfrecord.spans(path)]

    def mutate(_, rng):
        at = rng.randrange(len(records))
        changed = [*records[:at], mutated(records[at], rng), *records[at + 1 :]]
        return b"".join(chunk for record in changed for chunk in tfrecord.frame(len(record), [record]))

    return mutate


def fuzz(path, mutate, use, rounds=ROUNDS):
    original, refused = path.read_bytes(), 0
    for seed in range(rounds):
        path.write_bytes(mutate(original, random.Random(seed)))
        try:
            use()
        except rb.BridgeError:
            refused += 1
    if path.parent.exists():  # an index that was built again is in another folder
        path.write_bytes(original)
    return refused


def read_all(path):
    findings = [finding for finding in verify(open_checked(path)) if finding.kind in ("damaged", "image")]
    if findings:
        raise rb.DataError(str(findings[0]))


@pytest.mark.parametrize("what", ["framing", "example", "features.json", "dataset_info.json"])
def test_rlds(what, tmp_path):
    steps = {**episode(0, 2, side=2).steps, "count": np.array([3, 2**40]), "deep": np.ones((2, 32, 32), np.uint16)}
    path = rb.write_rlds(tmp_path, [rb.Episode(steps, {"who": "me"})], name="toy")
    shard = path / "toy-train.tfrecord-00000"
    target, mutate = {"framing": (shard, mutated), "example": (shard, reframed(shard))}.get(
        what, (path / what, mutated_json)
    )
    assert fuzz(target, mutate, lambda: read_all(path))


@pytest.mark.parametrize("what", ["meta/info.json", "meta/episodes/*/*", "data/*/*"])
def test_lerobot(what, tmp_path):
    root = make(tmp_path / "set", (2,))
    assert fuzz(next(root.glob(what)), mutated_json if "json" in what else mutated, lambda: read_all(root), ROUNDS // 3)


def test_mp4(tmp_path):
    path = next(make(tmp_path / "set", (3,)).rglob("*.mp4"))
    assert fuzz(path, lambda data, rng: mutated(data[:900], rng) + data[900:], lambda: list(Video(path).decode([0, 2])))


def test_the_journal(tmp_path):
    journal = shutil.copy(ROOT / "tests/data/version-1.journal", tmp_path / "one")

    def use():
        shutil.rmtree(log := tmp_path / "log", ignore_errors=True)
        (log / ".rlds-logger").mkdir(parents=True)
        shutil.copy(journal, log / ".rlds-logger/1.journal")
        recover(log)

    use()
    assert len(rb.open_dataset(tmp_path / "log")) == 1
    assert fuzz(journal, reframed(journal), use, ROUNDS // 2)


@pytest.mark.parametrize("name", ["index.json", "episodes", "steps", "min_max", "blobs"])
def test_the_index_and_the_kernels_behind_it(name, tmp_path, own_cache):
    cameras = [rb.Camera("primary", (5, 7), [rb.RandomResizedCrop(), rb.RandomHue()])]
    pipeline = rb.Pipeline([write(tmp_path, (2, 3), val=(1,))], cameras=cameras, goal=rb.Goal(), window=2, proprio=True)

    def use():
        assert len(head(rb.TorchRLDSDataset(pipeline, batch_size=5, repeat=False, threads=0), 1)) == 1

    use()
    mutate = mutated_json if "json" in name else mutated
    for seed in range(ROUNDS // 3):
        path = max(own_cache.glob(f"*/*/{name}"))
        fuzz(path, lambda data, _, seed=seed: mutate(data, random.Random(seed)), use, rounds=1)
    use()


@contextlib.contextmanager
def refused_cheaply(words):
    tracemalloc.start()
    try:
        with pytest.raises(rb.DataError, match=words):
            yield
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()


def test_limits(tmp_path):
    pixels = np.zeros((8, 8, 3), np.uint8)
    png, jpeg = (codecs.encode(rb.ImageSpec(pixels.shape, format=format), pixels) for format in ("png", "jpeg"))
    at = jpeg.index(b"\xff\xc0") + 5
    for image in (
        png[:16] + struct.pack(">II", 60_000, 60_000) + png[24:],
        jpeg[:at] + b"\xea\x60" * 2 + jpeg[at + 4 :],
    ):
        with refused_cheaply("limit of 67108864 pixels"):
            codecs.decode_image(image, 3)
    packer = zlib.compressobj()
    block = packer.compress(bytes(1 << 24)) + packer.flush(zlib.Z_FULL_FLUSH)
    bomb = block + (packer.compress(bytes(1 << 24)) + packer.flush(zlib.Z_FULL_FLUSH)) * 80
    for shape in ((4,), (None,)):
        with refused_cheaply("inflate past"):
            codecs.decode(rb.TensorSpec(shape, "uint8", "zlib"), bomb)
    path = write(tmp_path)
    with (path / "toy-val.tfrecord-00000").open("wb") as file:
        file.write(next(tfrecord.frame(1 << 32, [])))
        file.truncate(1 << 33)
    with refused_cheaply("claims 4294967296 bytes"):
        rb.open_dataset(path, "val")[0]
    node = json.loads((path / "features.json").read_text())
    for _ in range(40):
        node = {"featuresDict": {"features": {"a": node}}}
    (path / "features.json").write_text(json.dumps(node))
    with refused_cheaply("32 levels"):
        rb.open_dataset(path)


@pytest.mark.parametrize(
    "template", ["../../{file_index}", "/etc/hostname", "{file_index.__class__}", "{file_index:999999999d}"]
)
def test_names_from_metadata_stay_in_the_folder(template, tmp_path):
    root = make(tmp_path / "set", (1,))
    shutil.rmtree(root / "data")
    edit_info(root, data_path=template)
    with pytest.raises(rb.DataError, match="outside the dataset's folder|may only use"):
        rb.open_dataset(root, skip_bad=True)


class MakesFolder:
    """Unpickling it leaves a trace."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.makedirs, (str(self.path), 0o700, True)


@pytest.mark.parametrize("as_npy", [False, True], ids=["pickle", "npy"])
def test_nothing_is_unpickled(as_npy, tmp_path, own_cache):
    trace = tmp_path / "trace"
    buffer = io.BytesIO()
    if as_npy:
        np.save(buffer, np.array([MakesFolder(trace)]))
    else:
        pickle.dump(MakesFolder(trace), buffer)
    np.load(io.BytesIO(buffer.getvalue()), allow_pickle=True)
    trace.rmdir()  # it is there, so a careless reader would show

    files = tmp_path / "files"
    datasets = [rb.write_rlds(files / "rlds", [episode(0, 2)], name="toy"), make(files / "lerobot", (2,))]
    statistics = files / "statistics.json"

    def load(path, **options):
        return rb.TorchRLDSDataset(rb.Pipeline([rb.Source(path, **options)], cameras=[]), threads=0)

    def use():
        head(load(datasets[0], statistics=statistics), 1)
        head(load(datasets[1]), 1)
        for path in datasets:
            read_all(path)

    load(datasets[0]).save_statistics(statistics)
    use()
    given = [path for path in files.rglob("*") if path.is_file()]
    cached = [path for path in own_cache.rglob("*") if path.is_file()]
    assert cached
    refused = 0
    for path in [*cached, *given]:
        if path.exists():  # an index that was built again may have other files
            refused += fuzz(path, lambda *_: buffer.getvalue(), use, rounds=1)
            assert not trace.exists(), path
    assert refused
