"""Decoding in other processes: the same batches, left intact, and nothing left behind."""

import copy
import gc
import itertools
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import psutil
import pytest
from torch.utils.data import DataLoader

import rlds_bridge as rb
from rlds_bridge.core.cpus import usable_cores
from rlds_bridge.pipeline.ring import segment_of
from support.lerobot_sets import make as make_lerobot
from support.toy_data import assert_same, episode, head, python, write

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="decoding processes need Linux"),
    pytest.mark.filterwarnings("ignore:.*fork", "ignore:.*does not vary"),
]
needs_two_cores = pytest.mark.skipif(usable_cores() < 2, reason="one core gets threads by default")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("data"), side=16)


def pipeline(path, **options):
    cameras = [rb.Camera("primary", (12, 12), [rb.RandomResizedCrop(), rb.RandomHue()]), "wrist"]
    return rb.Pipeline(path, cameras=cameras, window=2, goal=rb.Goal(), **options)


def decoders(parent=None):
    """The decoding processes of this one, with the one that watches them first."""
    found = []
    for child in psutil.Process(parent).children(recursive=True):
        if child.status() != psutil.STATUS_ZOMBIE and "decoder_process" in " ".join(child.cmdline()):
            found.append(child)
    return found


@pytest.fixture(autouse=True)
def without_other_tests_processes():
    gc.collect()


def in_shared_memory(batch):
    return segment_of(batch["task"]["image_primary"]) is not None


def until_in_shared_memory(iterator):
    deadline = time.monotonic() + 120
    seen = [copy.deepcopy(next(iterator))]
    while not in_shared_memory(batch := next(iterator)):
        assert time.monotonic() < deadline
        seen.append(copy.deepcopy(batch))
        time.sleep(0.02)
    return [*seen, batch]


def brighter(images, rng):
    return images | rng.integers(0, 4, dtype=np.uint8)


def tagged(sample, rng):
    return sample | {"tag": rng.random()}


@pytest.mark.parametrize("batch_size", [None, 1, 50])
def test_the_samples_are_those_of_threads(path, batch_size):
    camera = rb.Camera("primary", (12, 12), [rb.RandomResizedCrop(), brighter])
    own = rb.Pipeline(path, cameras=[camera, "wrist"], window=2, transforms=[tagged] if batch_size == 1 else [])
    found, expected = (rb.NumpyDataset(own, batch_size=batch_size, **how) for how in ({"processes": 2}, {"threads": 0}))
    assert_same(head(found, 40), head(expected, 40))
    assert len(decoders()) == 3


def test_video_and_a_last_short_batch(tmp_path):
    root = make_lerobot(tmp_path / "set")
    found, expected = (rb.LeRobotStream(root, batch_size=5, **how) for how in ({"processes": 2}, {"threads": 0}))
    for _ in range(2):
        assert_same(list(found), list(expected))


@needs_two_cores
def test_by_default_they_take_over_from_threads_and_serve_later_loops(path):
    dataset = rb.NumpyDataset(pipeline(path), batch_size=16)
    next(iter(dataset))
    assert decoders() == []  # a peek is not worth it
    iterator = iter(dataset)
    seen = until_in_shared_memory(iterator) + head(iterator, 3)
    assert_same(seen, head(rb.NumpyDataset(pipeline(path), batch_size=16, threads=0), len(seen)))
    started = decoders()
    assert len(started) == usable_cores() + 1
    del iterator
    assert in_shared_memory(next(iter(dataset))) and decoders() == started
    del dataset
    assert decoders() == []
    assert seen[-1]["task"]["image_primary"].any()


def test_ranks_share_the_cores(path, monkeypatch):
    monkeypatch.setattr("rlds_bridge.pipeline.ranks.usable_cores", lambda: 12)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    iterator = iter(rb.NumpyDataset(pipeline(path), batch_size=64))
    until_in_shared_memory(iterator)
    assert len(decoders()) == 3 + 1


def test_held_batches_stay_intact_and_others_memory_is_used_again(path):
    expected = head(rb.NumpyDataset(pipeline(path), batch_size=8, threads=0), 150)
    iterator = iter(rb.TorchRLDSDataset(pipeline(path), batch_size=8, processes=2))
    addresses = set()
    small_values = []
    for batch in itertools.islice(iterator, 50):
        addresses.add(batch["task"]["image_primary"].data_ptr())
        small_values.append(batch["sample_id"])
    assert len(addresses) <= 12  # those that are being filled, and the one in hand
    descriptors = psutil.Process().num_fds()
    views = [batch["task"]["image_wrist"][1:].numpy() for batch in itertools.islice(iterator, 100)]
    assert psutil.Process().num_fds() < descriptors + 50
    np.testing.assert_array_equal(views, [batch["task"]["image_wrist"][1:] for batch in expected[50:]])
    np.testing.assert_array_equal(small_values, [batch["sample_id"] for batch in expected[:50]])


def test_iterators_in_several_threads_and_dropped_ones_share_the_processes(path):
    dataset = rb.NumpyDataset(pipeline(path), batch_size=8, processes=2)
    expected = head(rb.NumpyDataset(pipeline(path), batch_size=8, threads=0), 30)
    with ThreadPoolExecutor(3) as pool:
        for count, found in zip(range(1, 30, 3), pool.map(lambda n: head(dataset, n), range(1, 30, 3)), strict=True):
            assert_same(found, expected[:count])
    assert len(decoders()) == 3


def test_more_tasks_than_the_socket_holds(path):
    own = rb.Pipeline(path, cameras=[rb.Camera("primary", (2, 2))])
    found, expected = (rb.NumpyDataset(own, batch_size=8192, **how) for how in ({"processes": 1}, {"threads": 0}))
    assert_same(head(found, 1), head(expected, 1))


def test_more_iterators_than_the_ring_serves(path):
    own = rb.Pipeline(path, cameras=[rb.Camera("primary", (2, 2))])
    iterators = [iter(dataset) for dataset in [rb.NumpyDataset(own, batch_size=512, processes=8)] * 12]
    expected = head(rb.NumpyDataset(own, batch_size=512, threads=0), 1)
    for iterator in iterators:
        assert_same([next(iterator)], expected)


def test_a_fork_keeps_its_batch_and_goes_on_with_its_own_processes(path):
    expected = head(rb.NumpyDataset(pipeline(path), batch_size=8, threads=0), 40)
    iterator = iter(rb.NumpyDataset(pipeline(path), batch_size=8, processes=1))
    batch = next(iterator)
    read_end, write_end = os.pipe()
    if not (child := os.fork()):
        status = 1
        try:
            os.read(read_end, 1)
            assert_same([batch, *head(iterator, 39)], expected)
            status = 0
        finally:
            os._exit(status)
    del batch
    for wanted in expected[1:]:
        assert_same([next(iterator)], [wanted])
    os.write(write_end, b"!")
    assert os.waitpid(child, 0)[1] == 0


@needs_two_cores
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_dataset_with_running_processes_goes_to_workers_and_pickles(path, context):
    dataset = rb.TorchRLDSDataset(pipeline(path), batch_size=16)
    expected = head(dataset, 3)
    iterator = iter(dataset)
    while not decoders():
        next(iterator)
    assert_same(head(DataLoader(dataset, None, num_workers=1, multiprocessing_context=context), 3), expected)
    assert_same(head(pickle.loads(pickle.dumps(dataset)), 3), expected)


def test_a_killed_decoder_is_reported_and_no_sample_is_lost(path):
    expected = head(rb.NumpyDataset(pipeline(path), batch_size=8, threads=0), 60)
    dataset = rb.NumpyDataset(pipeline(path), batch_size=8, processes=2)
    iterator = iter(dataset)
    seen = [copy.deepcopy(next(iterator))]
    next(other := iter(dataset))
    watcher, first, _ = decoders()
    first.kill()
    while watcher.status() != psutil.STATUS_ZOMBIE:
        time.sleep(0.01)
    with pytest.raises(rb.BridgeError, match="decoding process has ended.*processes=0"):
        for batch in itertools.islice(iterator, 50):
            seen.append(copy.deepcopy(batch))
    with pytest.raises(rb.BridgeError, match="decoding process has ended"):
        head(other, 50)
    assert_same(seen + head(iterator, 60 - len(seen)), expected)


def test_they_outlast_a_default_timeout_and_a_notice_of_pre_emption(path):
    socket.setdefaulttimeout(60)
    try:
        iterator = iter(rb.NumpyDataset(pipeline(path), batch_size=8, processes=2))
        next(iterator)
    finally:
        socket.setdefaulttimeout(None)
    for process, notice in itertools.product(decoders(), (signal.SIGUSR1, signal.SIGTERM)):
        process.send_signal(notice)
    assert len(head(iterator, 50)) == 50


def test_tiny_batches_on_many_cores_need_few_descriptors(path):
    before = psutil.Process().num_fds()
    iterator = iter(rb.NumpyDataset(pipeline(path), batch_size=1, processes=12))
    for _ in range(300):
        next(iterator)
    assert psutil.Process().num_fds() < before + 128


@pytest.mark.filterwarnings("ignore:.*masked as padding")
def test_a_task_may_have_any_number_of_damaged_images(tmp_path):
    damaged = episode(0, 40, wrist=False)
    damaged.steps["observation"]["image"] = [damaged.steps["observation"]["image"][0]] + [b"\xff\xd8\xff cut"] * 39
    source = rb.Source(rb.write_rlds(tmp_path, [damaged], name="toy"), split="train", skip_bad=True)
    found, expected = (
        rb.NumpyDataset(rb.Pipeline(source, window=16), batch_size=64, **how)
        for how in ({"processes": 1}, {"threads": 0})
    )
    assert_same(head(found, 1), head(expected, 1))


SCRIPT = """
import os, sys, time, rlds_bridge as rb
print("top", flush=True)
batches = iter(rb.NumpyDataset(rb.Pipeline(sys.argv[1]), batch_size=8, processes=2))
next(batches)
if sys.argv[2] == "SIGKILL" and not os.fork():  # a child that outlives us must not keep the decoders
    os.close(1), os.close(2), time.sleep(20), os._exit(0)
try:
    print("running", flush=True)
    while True:
        next(batches)
except KeyboardInterrupt:
    next(batches)
    print("went on")
"""


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGINT"])
def test_a_script_without_a_main_guard_leaves_nothing_however_it_ends(path, tmp_path, name):
    (script := tmp_path / "train.py").write_text(SCRIPT)
    (scratch := tmp_path / "tmp").mkdir()
    process = subprocess.Popen(
        [sys.executable, script, path, name],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        env={**os.environ, "TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    assert [process.stdout.readline(), process.stdout.readline()] == ["top\n", "running\n"]
    started = decoders(process.pid)
    assert len(started) == 3
    assert not any("/dev/shm" in part.path for each in started for part in each.memory_maps())
    (os.kill if name == "SIGKILL" else os.killpg)(process.pid, getattr(signal, name))
    out, errors = process.communicate(timeout=15)  # the decoders hold stderr, so this also waits for them
    assert (out, "Traceback" in errors) == ("went on\n" if name == "SIGINT" else "", False)
    assert not any(each.is_running() for each in started[1:]) and not list(scratch.iterdir())


def test_a_damaged_image_is_named_or_masked_and_replaced_data_raises(tmp_path):
    damaged = episode(0, 3, side=16, wrist=False)
    pixels = damaged.steps["observation"]["image"][0]
    damaged.steps["observation"]["image"] = [pixels, b"\xff\xd8\xff\xe0 cut", pixels]
    folder = rb.write_rlds(tmp_path, [damaged], name="toy")

    def outcome(skip_bad, **how):
        own = rb.Pipeline(rb.Source(folder, split="train", skip_bad=skip_bad))
        return rb.NumpyDataset(own, batch_size=3, repeat=False, shuffle=False, **how)

    messages = []
    for how in ({"threads": 0}, {"processes": 1}):
        with pytest.raises(rb.DataError, match="sample at step 1") as caught:
            list(outcome(False, **how))
        messages.append(str(caught.value))
    assert messages[0] == messages[1]
    tolerant = outcome(True, processes=1)
    with pytest.warns(UserWarning, match="masked as padding"):
        (batch,) = tolerant
    assert batch["observation"]["pad_mask_dict"]["image_primary"].ravel().tolist() == [True, False, True]
    os.utime(next(folder.glob("*tfrecord*")), (1, 1))
    with pytest.raises(rb.DataError, match="changed or replaced"):
        list(tolerant)


@needs_two_cores
def test_where_they_cannot_start_threads_go_on_with_a_warning(path, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/bin/false")
    with pytest.warns(UserWarning, match="Threads are used instead"):
        for _ in itertools.islice(rb.NumpyDataset(pipeline(path), batch_size=64), 30):
            time.sleep(0.01)
    with pytest.raises(rb.BridgeError, match="could not be started.*processes=0"):
        next(iter(rb.NumpyDataset(pipeline(path), processes=1)))


def test_a_store_that_only_this_process_has_gets_threads(path):
    fsspec.filesystem("memory").put(str(path), "/for-threads", recursive=True)
    own = pipeline("memory://for-threads", blocks=rb.Blocks())
    dataset = rb.NumpyDataset(own, batch_size=64)
    head(dataset, 12)
    assert decoders() == []
    with pytest.raises(rb.ConfigError, match="Leave processes out"):
        rb.NumpyDataset(own, processes=2)


def test_the_training_process_decodes_nothing(path, monkeypatch):
    monkeypatch.setattr("rlds_bridge.pipeline.threads.load_images", None)
    before = set(threading.enumerate())
    assert len(head(rb.NumpyDataset(pipeline(path), batch_size=8, processes=1), 20)) == 20
    assert all(thread.name.startswith("rlds-bridge") for thread in set(threading.enumerate()) - before)


def test_decoders_import_no_torch(path):
    code = "import sys, rlds_bridge.pipeline.decoder_process; print('torch' in sys.modules)"
    assert python(code).strip() == "False"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"processes": -1}, "0 or more"),
        ({"processes": 2.0}, "whole number"),
        ({"processes": 2, "threads": 2}, "not both"),
    ],
)
def test_mistakes(path, options, words):
    with pytest.raises(rb.ConfigError, match=words):
        rb.NumpyDataset(pipeline(path), **options)


def test_processes_within_workers_are_refused(path):
    with pytest.raises(rb.ConfigError, match="num_workers=0"):
        next(iter(DataLoader(rb.TorchRLDSDataset(pipeline(path), processes=2), num_workers=1)))
