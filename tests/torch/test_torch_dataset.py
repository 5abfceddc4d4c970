import itertools
import json
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, default_collate
from torchdata.stateful_dataloader import StatefulDataLoader

import rlds_bridge as rb
from support.toy_data import SHARED, assert_same, head, ids, needs_shared, python, write

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork", "ignore:'set_vital'")
STEPS = 19 + 12


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    return write(root), write(root, (6, 6), name="other", shard_bytes=10**6)


def make(folders, seed=0, **options):
    recipe = rb.Recipe(cameras={"primary": "observation/image"}, language="language_instruction", keep=lambda e: True)
    camera = rb.Camera("primary", (6, 6), [rb.RandomResizedCrop(), rb.RandomBrightness()])
    pipeline = rb.Pipeline(
        [rb.Source(folders[0], recipe=recipe), folders[1]], cameras=camera, window=2, goal=rb.Goal(), seed=seed
    )
    return rb.TorchRLDSDataset(pipeline, **options)


def loader(folders, batched, workers=0, context=None, kind=DataLoader, **options):
    dataset = make(folders, batch_size=4 if batched else None, **options)
    return kind(dataset, None if batched else 4, num_workers=workers, multiprocessing_context=context)


def test_samples_collate_with_the_default_function(folders):
    sample = next(iter(make(folders)))
    assert type(sample["dataset_name"]) is type(sample["task"]["language_instruction"]) is str
    batch = next(iter(loader(folders, False)))
    assert (batch["sample_id"].dtype, batch["sample_id"].shape) == (torch.int64, (4, 3))
    assert batch["observation"]["image_primary"].shape == (4, 2, 6, 6, 3)


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(("workers", "context"), [(0, None), (1, "fork"), (3, "fork"), (2, "spawn")])
def test_batches_are_the_same_however_they_are_made(folders, batched, workers, context):
    expected = head(loader(folders, False, threads=0), 10)
    assert_same(head(loader(folders, batched, workers, context), 10), expected)


class OwnIter(rb.TorchRLDSDataset):
    def __iter__(self):
        for sample in super().__iter__():
            yield {**sample, "extra": 1}


@pytest.mark.parametrize("workers", [0, 2])
def test_default_collate_gives_the_same_whether_or_not_anyone_sees_the_samples(folders, workers):
    dataset = make(folders, repeat=False)
    seen = list(DataLoader(dataset, 4, num_workers=workers, collate_fn=lambda samples: default_collate(samples)))
    assert_same(list(DataLoader(dataset, 4, num_workers=workers)), seen)
    assert_same(list(DataLoader(dataset, 4, num_workers=workers, drop_last=True)), seen[:-1])
    assert next(iter(DataLoader(OwnIter(rb.Pipeline(folders[0])), 2, num_workers=workers)))["extra"].tolist() == [1, 1]


@pytest.mark.skipif(sys.platform != "linux", reason="decoding processes need Linux")
def test_default_collate_copies_no_images(folders):
    batch = next(iter(DataLoader(make(folders, processes=1), 4)))
    assert "memfd:rlds-bridge" in mapping_of(batch["observation"]["image_primary"].data_ptr())


def mapping_of(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(part, 16) for part in line.split()[0].split("-"))
        if start <= address < end:
            return line


def test_order_depends_on_the_seed_alone(folders):
    expected = ids(head(make(folders), 40))
    np.random.seed(1), torch.manual_seed(1)
    assert ids(head(make(folders, threads=5), 40)) == expected != ids(head(make(folders, seed=1), 40))


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(("world_size", "workers"), [(1, 0), (1, 3), (2, 2), (3, 0), (40, 0)])
def test_one_pass_gives_each_sample_once_and_len_is_exact(folders, batched, world_size, workers):
    seen = []
    for rank in range(world_size):
        batches = loader(folders, batched, workers, repeat=False, rank=rank, world_size=world_size)
        items = list(batches)
        assert len(items) == len(batches)
        seen += ids(items)
    assert len(seen) == len(set(seen)) == STEPS


def test_ranks_share_out_one_global_order(folders):
    ranks = [head(make(folders, rank=rank, world_size=3), 5) for rank in range(3)]
    assert_same([sample for trio in zip(*ranks, strict=True) for sample in trio], head(make(folders), 15))
    assert [len(make(folders, rank=rank, world_size=3)) for rank in range(3)] == [11] * 3


RANK = """
import json, sys, torch, rlds_bridge as rb
if __name__ == "__main__":
    dataset = rb.TorchRLDSDataset(rb.Pipeline(sys.argv[1]), repeat=False)
    torch.distributed.init_process_group("gloo", f"file://{sys.argv[2]}", world_size=2, rank=int(sys.argv[3]))
    for context in ("fork", "spawn"):
        loader = torch.utils.data.DataLoader(dataset, 2, num_workers=1, multiprocessing_context=context)
        print(json.dumps([row for batch in loader for row in batch["sample_id"].tolist()]))
    torch.distributed.barrier()
"""


def test_ranks_come_from_the_process_group(folders, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    (script := tmp_path / "rank.py").write_text(RANK)
    command = [sys.executable, script, folders[0], tmp_path / "store"]
    ranks = [subprocess.Popen([*command, str(rank)], stdout=subprocess.PIPE) for rank in range(2)]
    outputs = [rank.communicate(timeout=200)[0].splitlines() for rank in ranks]
    everything = [list(row) for row in ids(rb.TorchRLDSDataset(rb.Pipeline(folders[0]), repeat=False))]
    assert [[json.loads(line) for line in lines] for lines in outputs] == [
        [everything[rank::2]] * 2 for rank in range(2)
    ]


@pytest.mark.parametrize("options", [{}, {"repeat": False}, {"repeat": False, "batch_size": 4}])
def test_resume_from_every_position(folders, options):
    dataset = make(folders, **options)
    states, items = [dataset.state_dict()], []
    for item in dataset:
        items.append(item)
        states.append(json.loads(json.dumps(dataset.state_dict())))
        if len(items) == 40:
            break
    for count, state in enumerate(states):
        resumed = make(folders, **options)
        resumed.load_state_dict(state)
        assert resumed.state_dict() == state
        assert_same(head(resumed, 40 - count), items[count:])


@pytest.mark.parametrize("batched", [False, True])
def test_resume_after_workers_with_other_ranks_and_workers(folders, batched):
    before = loader(folders, batched, 2, rank=1, world_size=2)
    head(before, 3)
    with pytest.raises(rb.ConfigError, match="consumed="):
        before.dataset.state_dict()
    after = loader(folders, batched, 3)
    after.dataset.load_state_dict(before.dataset.state_dict(consumed=3 * 4))
    assert_same(head(after, 4), head(loader(folders, batched), 10)[6:])


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("workers", [0, 2])
def test_resume_through_stateful_dataloader(folders, batched, workers):
    state, seen = None, []
    for count in (3, 1, 4):
        batches = loader(folders, batched, workers, kind=StatefulDataLoader)
        if state:
            batches.load_state_dict(state)
        seen += head(batches, count)
        state = batches.state_dict()
    assert_same(seen, head(loader(folders, batched), 8))


@pytest.mark.parametrize("workers", [0, 2])
def test_the_pass_after_a_resumed_one_is_whole(folders, workers):
    batches = loader(folders, True, workers, repeat=False)
    batches.dataset.load_state_dict(batches.dataset.state_dict(consumed=8))
    batches.dataset.set_epoch(0)
    assert [len(ids(batches)) for _ in range(2)] == [STEPS - 8, STEPS]


def test_epochs_differ_also_in_persistent_workers(folders):
    dataset = make(folders, repeat=False)
    batches, epochs = DataLoader(dataset, 4, num_workers=2, persistent_workers=True), []
    for epoch in (0, 1, 0):
        dataset.set_epoch(epoch)
        epochs.append(ids(batches))
    assert epochs[0] == epochs[2] != epochs[1] and sorted(epochs[0]) == sorted(epochs[1])


def test_state_survives_moving_the_data_but_not_changing_it(folders, tmp_path):
    state = make(folders).state_dict(consumed=7)
    moved = make([shutil.copytree(folder, tmp_path / folder.name) for folder in folders])
    moved.load_state_dict(state)
    assert_same(head(moved, 2), head(make(folders), 9)[7:])
    with pytest.raises(rb.ConfigError, match=r"saved seed: 0\s+current seed: 5"):
        make(folders, seed=5).load_state_dict(state)
    with pytest.raises(rb.ConfigError, match="saved datasets"):
        make([folders[0], write(tmp_path / "new", (6, 6), name="other", text="new")]).load_state_dict(state)


def test_a_dropped_iterator_leaves_no_threads(folders):
    dataset = make(folders, threads=3)
    before = set(threading.enumerate())
    next(iterator := iter(dataset))
    started = set(threading.enumerate()) - before
    assert started
    del iterator
    deadline = time.monotonic() + 30
    while any(thread.is_alive() for thread in started):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_worker_never_reuses_memory_that_is_still_held(folders):
    expected, kept = head(loader(folders, True), 120), {}
    for number, batch in enumerate(itertools.islice(loader(folders, True, 1), 120)):
        assert_same([batch], [expected[number]])
        if number % 3 == 0:  # more than the worker keeps track of, and only through a view
            kept[number] = batch["task"]["image_primary"].numpy()[1:]
    for number, images in kept.items():
        np.testing.assert_array_equal(images, expected[number]["task"]["image_primary"][1:])


def test_samples_that_the_user_changed_still_collate(folders):
    samples = head(make(folders), 3)
    for sample in samples:
        sample.update(weight=0.5, tokens=torch.ones(2), action=sample["action"][0])
    assert_same([default_collate(samples)], [default_collate([dict(sample) for sample in samples])])


def test_the_process_exits_quietly_in_mid_stream(folders):
    code = "import sys, rlds_bridge as rb; it = iter(rb.TorchRLDSDataset(rb.Pipeline(sys.argv[1]))); next(it)"
    done = subprocess.run([sys.executable, "-c", code, folders[0]], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0 and "Error" not in done.stderr


@pytest.mark.parametrize("blocks", ["None", "rb.Blocks(window=64, lanes=4)"])
def test_memory_stays_flat(tmp_path, blocks):
    """In a process of its own, since tracing also counts the threads that other tests' libraries leave behind."""
    code = f"""
import gc, sys, tracemalloc
import rlds_bridge as rb
batches = iter(rb.TorchRLDSDataset(rb.Pipeline([sys.argv[1]], blocks={blocks}), batch_size=64, threads=0))
for _ in range(8):
    next(batches)
tracemalloc.start()
for _ in range(3):
    for _ in range(32):
        next(batches)
    gc.collect()
    sys._clear_type_cache()  # it holds on to thousands of attribute names
    print(tracemalloc.get_traced_memory()[0])
"""
    first, _, last = map(int, python(code, write(tmp_path)).split())
    assert last - first < 30_000  # under 8 bytes a sample


@needs_shared
@pytest.mark.parametrize("workers", [0, 2])
def test_real_bridge_data_streams_on_the_fast_path(workers):
    path = SHARED / "rlds/bridge_dataset"
    pipeline = rb.Pipeline(rb.Source(path, bgr=False), window=2, horizon=4, proprio=True)
    batches = list(DataLoader(rb.TorchRLDSDataset(pipeline, batch_size=64, repeat=False), None, num_workers=workers))
    episodes = list(rb.open_dataset(path, "train"))
    assert len(set(ids(batches))) == sum(len(episode) - 1 for episode in episodes)  # the last step has no next state
    for image, (_, episode, step) in zip(batches[0]["observation"]["image_primary"], ids(batches[:1]), strict=True):
        np.testing.assert_array_equal(image[-1], episodes[episode].steps["observation"]["image_0"][step])
