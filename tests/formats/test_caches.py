"""What readers keep between episodes follows the work: nothing is decoded twice, and nothing piles up."""

import collections
import gc
import os
import struct
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest

import rlds_bridge as rb
from rlds_bridge.core.cpus import usable_cores
from rlds_bridge.formats.lerobot import row_groups
from rlds_bridge.formats.mp4 import decoding
from rlds_bridge.formats.mp4.track import box, read_track
from support.lerobot_sets import make

EPISODES = 40


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = make(tmp_path_factory.mktemp("data") / "many", [2] * EPISODES)
    (path,) = root.glob("data/*/*.parquet")
    pq.write_table(pq.read_table(path), path, row_group_size=8)  # four episodes each
    return root


@pytest.fixture
def reads(monkeypatch):
    """How often each reader went to Parquet for each thing, and the decoded columns that are still alive."""
    counts = collections.Counter()
    alive = weakref.WeakValueDictionary()
    decode, read_contents = row_groups.RowReader._decode, row_groups.RowReader._read_contents

    def counted_decode(reader, stretch):
        counts[reader, stretch] += 1
        columns = decode(reader, stretch)
        alive[reader, stretch] = columns["action"]
        return columns

    def counted_contents(reader):
        counts[reader] += 1
        return read_contents(reader)

    monkeypatch.setattr(row_groups, "_STRETCH_BYTES", 1)
    monkeypatch.setattr(row_groups.RowReader, "_decode", counted_decode)
    monkeypatch.setattr(row_groups.RowReader, "_read_contents", counted_contents)
    return counts, alive


@pytest.mark.parametrize(("threads", "files"), [(16, 16), (64, 64), (16, 1), (16, 4)])
def test_each_stretch_is_decoded_once_and_then_let_go(root, reads, threads, files):
    counts, alive = reads
    datasets = [rb.open_dataset(root) for _ in range(files)]
    most_alive = []
    in_step = threading.Barrier(threads, lambda: most_alive.append(len(alive)), timeout=60)

    def read(thread):
        for number in range(12):
            assert datasets[thread % files][number].steps["episode_index"].tolist() == [number] * 2
            in_step.wait()

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(read, range(threads)))
    assert len(counts) == files * (3 + 1) and set(counts.values()) == {1}
    assert files <= max(most_alive) <= files + 4
    gc.collect()
    assert len(alive) <= 4


def test_one_reader_holds_a_few_stretches_of_many(root, reads):
    counts, alive = reads
    assert len(list(rb.open_dataset(root))) == EPISODES
    assert sum(counts.values()) == 10 + 1 and len(alive) == 4


def test_a_stretch_of_small_row_groups_ends_at_their_number(root, reads, monkeypatch):
    counts, _ = reads
    monkeypatch.setattr(row_groups, "_STRETCH_BYTES", 1 << 30)
    monkeypatch.setattr(row_groups, "_STRETCH_GROUPS", 3)
    numbers = [episode.steps["episode_index"].tolist() for episode in rb.open_dataset(root)]
    assert numbers == [[number] * 2 for number in range(EPISODES)]
    assert sum(counts.values()) == 4 + 1


def test_decoders_of_many_kinds_of_video_are_opened_once(root, monkeypatch):
    entry = read_track(next(root.glob("videos/*/*/*.mp4"))).entry
    kinds = [box(entry[4:8], entry[8:], box(b"free", struct.pack("I", kind))) for kind in range(40)]
    opened = []
    decoder = decoding._Decoder
    monkeypatch.setattr(decoding, "_Decoder", lambda kind: opened.append(kind) or decoder(kind))
    for kind in kinds * 3:
        with decoding._pool(kind).borrow() as one, decoding._pool(kind).borrow() as other:
            assert one is not other
    assert collections.Counter(opened) == dict.fromkeys(kinds, 2)


def test_the_core_count_follows_affinity_and_quota(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    for quota, expected in ((3, 3), (32, 8)):
        monkeypatch.setattr("loky.backend.context._cpu_count_cgroup", lambda _, quota=quota: quota)
        assert usable_cores() == expected
