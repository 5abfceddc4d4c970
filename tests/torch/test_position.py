"""A dataset's position under any use, against a list of the samples that each epoch should give."""

import copy
import functools
import gc
import json
import multiprocessing
import pickle
import subprocess
import sys
import time

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test
from torch.utils.data import DataLoader, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

import rlds_bridge as rb
from support.toy_data import head, ids, python, write

pytestmark = pytest.mark.filterwarnings(
    "ignore:This DataLoader will create", "ignore:.*fork", "ignore:'set_vital'", "ignore:Two iterators"
)
BATCH = 4
SIZE = 19
EPOCHS = st.integers(0, 2)
COPIES = st.sampled_from([copy.copy, copy.deepcopy, lambda dataset: pickle.loads(pickle.dumps(dataset))])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("data"))


def make(path, batched=True, kind=rb.TorchRLDSDataset):
    return kind(rb.Pipeline(path, cameras=[]), batch_size=BATCH if batched else None, repeat=False, threads=0)


@functools.cache
def order(path, epoch):
    dataset = make(path, False, rb.NumpyDataset)
    dataset.set_epoch(epoch)
    return ids(dataset)


class Positions(RuleBasedStateMachine):
    """`start` is where a new loop should begin, and `reached` how far the latest has come."""

    path = None

    @initialize(batched=st.booleans())
    def open(self, batched):
        self.batched = batched
        self.adopt(make(self.path, batched))
        self.start = self.reached = (0, 0)
        self.began = None
        self.in_workers = False

    def teardown(self):
        self.loop = self.persistent = None  # left to the garbage collector, workers take seconds to end

    def adopt(self, dataset):
        self.dataset = dataset
        self.persistent = self.loader(2, persistent_workers=True)
        self.loop = None

    def loader(self, workers, kind=DataLoader, dataset=None, **options):
        dataset = self.dataset if dataset is None else dataset
        return kind(dataset, None if self.batched else BATCH, num_workers=workers, **options)

    def rest(self, position):
        epoch, offset = position
        return order(self.path, epoch)[offset:]

    def moved(self, position):
        self.start = self.reached = position
        self.loop = self.began = None
        self.in_workers = False

    @rule(workers=st.sampled_from([0, 0, 2, "persistent"]), batches=st.integers(2, 7))
    def begin_a_loop(self, workers, batches):
        self.loop = None
        self.loop = iter(self.persistent if workers == "persistent" else self.loader(workers))
        self.began = self.reached = self.start
        self.in_workers = bool(workers)
        self.go_on(batches)

    @precondition(lambda self: self.loop is not None)
    @rule(batches=st.integers(1, 4))
    def go_on(self, batches):
        expected = self.rest(self.reached)
        got = head(self.loop, batches)
        assert ids(got) == expected[: batches * BATCH]
        self.reached = (self.reached[0], self.reached[1] + len(ids(got)))
        if self.reached[1] == SIZE:
            assert not list(self.loop)
            self.loop = None
            self.start = (self.start[0], 0)
        self.check_the_state()

    @rule(through_a_loader=st.booleans())
    def peek(self, through_a_loader):
        if self.rest(self.start):
            peeked = ids([next(iter(self.loader(0) if through_a_loader else self.dataset))])
            assert peeked == self.rest(self.start)[: len(peeked)]
        self.check_the_state()

    @precondition(lambda self: self.loop is None and self.rest(self.start))
    @rule()
    def peek_through_workers(self):
        peek = iter(self.loader(2))
        assert ids([next(peek)]) == self.rest(self.start)[:BATCH]
        time.sleep(0.05)  # the workers read ahead, perhaps to the end
        self.began = self.reached = self.start
        self.in_workers = True

    @precondition(lambda self: self.loop is not None and not self.in_workers)
    @rule(offset=st.integers(0, SIZE), epoch=EPOCHS)
    def use_another_iterator(self, offset, epoch):
        other = iter(self.dataset)
        other.load_state_dict({**self.dataset.state_dict(), "epoch": epoch, "position": offset})
        got = ids(head(other, 2))
        assert got == self.rest((epoch, offset))[: len(got)]
        assert other.state_dict()["position"] == offset + len(got)
        if offset + len(got) == SIZE and (epoch, offset) == self.start and not list(other):
            self.start = (epoch, 0)
        del other
        self.check_the_state()

    @rule(epoch=EPOCHS)
    def set_epoch(self, epoch):
        if epoch != self.start[0]:
            self.loop = None
            self.dataset.set_epoch(epoch)
            self.moved((epoch, 0))
        self.dataset.set_epoch(epoch)

    @rule(epoch=EPOCHS, offset=st.integers(0, SIZE))
    def load_a_state(self, epoch, offset):
        self.loop = None
        self.dataset.load_state_dict({**make(self.path).state_dict(), "epoch": epoch, "position": offset})
        self.moved((epoch, offset))

    @rule(duplicate=COPIES, go_on_with_it=st.booleans())
    def make_a_copy(self, duplicate, go_on_with_it):
        kept = duplicate(self.dataset)
        if go_on_with_it:
            left = self.dataset
            self.adopt(kept)
        else:
            left = kept
        assert ids(left) == self.rest(self.start)
        left.set_epoch(9)
        self.check_the_state()

    @precondition(lambda self: self.loop is None)
    @rule(workers=st.sampled_from([0, 2]), batches=st.integers(0, 6), then=st.sampled_from([None, 0, 1]))
    def resume_a_stateful_loader(self, workers, batches, then):
        saved = self.loader(workers, StatefulDataLoader, copy.deepcopy(self.dataset))
        seen = head(saved, batches)
        has_ended = len(seen) < batches
        resumed = self.loader(workers, StatefulDataLoader, make(self.path, self.batched))
        resumed.load_state_dict(saved.state_dict())
        epoch = self.start[0] + (then or 0)
        if then is not None:
            resumed.dataset.set_epoch(epoch)
        is_partial_last_batch = not (self.batched or workers or has_ended) and len(ids(seen)) % BATCH
        if then and is_partial_last_batch:
            assert not list(resumed)  # torchdata itself still has that pass to end
        whole = self.rest((epoch, 0))
        if then and workers and not has_ended:
            assert sorted(ids(resumed)) == sorted(whole)  # torchdata still begins with the worker whose turn it was
        else:
            assert ids(resumed) == (whole if has_ended or then else self.rest(self.start)[batches * BATCH :])
        assert ids(resumed) == whole

    @rule()
    def check_the_state(self):
        consumed = self.reached[1] - self.began[1] if self.in_workers else None
        state = json.loads(json.dumps(self.dataset.state_dict(consumed)))
        assert (state["epoch"], state["position"]) == self.reached
        if self.in_workers:
            with pytest.raises(rb.ConfigError, match="consumed="):
                self.dataset.state_dict()


def test_any_use_against_a_list(path):
    machine = type("Positions", (Positions,), {"path": path})
    run_state_machine_as_test(
        machine, settings=settings(max_examples=40, stateful_step_count=14, phases=[Phase.generate])
    )


def restored(path, offset, batched=True):
    dataset = make(path, batched)
    dataset.load_state_dict(dataset.state_dict(consumed=offset))
    return dataset


@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": 0},
        {"num_workers": 2},
        {"num_workers": 2, "persistent_workers": True},
        {"num_workers": 1, "multiprocessing_context": "spawn", "persistent_workers": True},
    ],
    ids=["no workers", "fork", "persistent", "spawn"],
)
def test_a_peek_that_reads_to_the_end_keeps_a_restored_position(path, options):
    loader = DataLoader(restored(path, 16, batched=False), BATCH, **options)
    peek = iter(loader)
    next(peek)
    time.sleep(0.3)
    del peek
    assert [ids(loader) for _ in range(2)] == [order(path, 0)[16:], order(path, 0)]


def test_a_dropped_loader_ends_its_workers_at_once(path):
    gc.disable()
    try:
        before = set(multiprocessing.active_children())
        next(iter(DataLoader(make(path), None, num_workers=2)))
        assert set(multiprocessing.active_children()) <= before
    finally:
        gc.enable()


class Wrapper(IterableDataset):
    def __init__(self, dataset):
        self.dataset = dataset

    def __iter__(self):
        yield from self.dataset

    def state_dict(self):
        return self.dataset.state_dict()

    def load_state_dict(self, state):
        self.dataset.load_state_dict(state)


@pytest.mark.parametrize("workers", [0, 2])
def test_inside_the_users_own_dataset(path, workers):
    loader = DataLoader(Wrapper(restored(path, 8)), None, num_workers=workers)
    assert [ids(loader) for _ in range(2)] == [order(path, 0)[8:], order(path, 0)]
    first, second = (StatefulDataLoader(Wrapper(make(path)), None, num_workers=workers) for _ in range(2))
    seen = head(first, 3)
    second.load_state_dict(first.state_dict())
    assert ids(seen) + ids(second) == order(path, 0)


@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "persistent_workers": True}], ids=["none", "persistent"])
def test_a_stateful_loader_can_go_back_and_be_saved_between_epochs(path, options):
    loader = StatefulDataLoader(make(path), None, **options)
    seen = head(loader, 2)
    early = loader.state_dict()
    loader.dataset.set_epoch(1)
    assert ids(loader) == order(path, 1)
    between = loader.state_dict()
    loader.load_state_dict(early)
    assert ids(seen) + ids(loader) == order(path, 0)
    resumed = StatefulDataLoader(make(path), None, **options)
    resumed.load_state_dict(between)
    resumed.dataset.set_epoch(2)
    assert ids(resumed) == order(path, 2)


RANKS = """
import json, sys, torch, rlds_bridge as rb

def rank_main(rank, dataset, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/group", world_size=2, rank=rank)
    loader = torch.utils.data.DataLoader(dataset, None, num_workers=1, multiprocessing_context="fork")
    passes = []
    for turn in (0, 1, 0, 1):  # one rank ends its pass before the other begins
        if rank == turn:
            passes.append([row for batch in loader for row in batch["sample_id"].tolist()])
        torch.distributed.barrier()
    open(f"{folder}/{rank}.json", "w").write(json.dumps(passes))

if __name__ == "__main__":
    dataset = rb.TorchRLDSDataset(rb.Pipeline(sys.argv[1], cameras=[]), batch_size=4, repeat=False)
    dataset.load_state_dict(dataset.state_dict(consumed=6))
    torch.multiprocessing.start_processes(rank_main, (dataset, sys.argv[2]), 2, start_method=sys.argv[3])
    assert dataset.state_dict()["position"] == 6
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_ranks_started_from_one_object_have_their_own_positions(path, tmp_path, monkeypatch, method):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    (script := tmp_path / "ranks.py").write_text(RANKS)
    subprocess.run([sys.executable, script, path, tmp_path, method], check=True, timeout=200)
    everything = list(map(list, order(path, 0)))
    for rank in range(2):
        assert json.loads((tmp_path / f"{rank}.json").read_text()) == [everything[6 + rank :: 2], everything[rank::2]]


@pytest.mark.parametrize("from_a_pickle", [False, True])
def test_a_spawned_worker_may_be_the_first_to_use_a_dataset(path, tmp_path, from_a_pickle):
    (tmp_path / "pickle").write_bytes(pickle.dumps(make(path)))
    code = (
        "import pickle, sys, torch, rlds_bridge as rb\n"
        "dataset = pickle.load(open(sys.argv[2], 'rb')) if sys.argv[3] == 'True' else "
        "rb.TorchRLDSDataset(rb.Pipeline(sys.argv[1], cameras=[]), batch_size=4, repeat=False)\n"
        "print(len(list(torch.utils.data.DataLoader(dataset, None, num_workers=1, multiprocessing_context='spawn'))))"
    )
    assert python(code, path, tmp_path / "pickle", from_a_pickle).strip() == "5"


def test_an_error_does_not_end_the_pass(path):
    failures = [5]

    def flaky(sample, rng):
        if failures and ids([sample]) == order(path, 0)[5:6]:
            raise OSError(failures.pop())
        return sample

    iterator = iter(rb.NumpyDataset(rb.Pipeline(path, cameras=[], transforms=[flaky]), repeat=False))
    seen = head(iterator, 5)
    with pytest.raises(OSError):
        next(iterator)
    assert ids(seen) + ids(iterator) == order(path, 0)


def test_a_stop_iteration_in_a_transform_is_an_error(path):
    def exhausted(sample, rng):
        return next(iter([])) if ids([sample]) == order(path, 0)[5:6] else sample

    for batch_size in (None, BATCH):
        pipeline = rb.Pipeline(path, cameras=[], transforms=[exhausted])
        with pytest.raises(RuntimeError, match="StopIteration"):
            list(rb.NumpyDataset(pipeline, batch_size=batch_size, repeat=False))


def test_an_iterator_left_in_a_variable_does_not_hide_a_later_loop(path):
    dataset = make(path)
    peek = iter(dataset)
    next(peek)
    head(dataset, 3)
    assert dataset.state_dict()["position"] == 3 * BATCH
    next(peek)
    head(dataset, 3)
    with pytest.warns(UserWarning, match="Two iterators"):
        assert dataset.state_dict()["position"] == 3 * BATCH


def test_a_short_look_after_a_loop_is_not_saved_in_silence(path):
    dataset = make(path)
    head(dataset, 4)
    head(dataset, 2)
    with pytest.warns(UserWarning, match="Two iterators"):
        dataset.state_dict()


def test_a_loader_that_would_add_an_axis_to_whole_batches_warns(path):
    with pytest.warns(UserWarning, match="batch_size=None"):
        next(iter(DataLoader(make(path))))


def test_a_closed_iterator_gives_no_more_and_keeps_its_state(path):
    dataset = make(path)
    iterator = iter(dataset)
    head(iterator, 2)
    iterator.close()
    assert list(iterator) == []
    assert iterator.state_dict()["position"] == dataset.state_dict()["position"] == 2 * BATCH


def test_a_peek_through_the_users_own_dataset_keeps_a_restored_position(path):
    loader = DataLoader(Wrapper(restored(path, 12)), None, num_workers=2)
    peek = iter(loader)
    next(peek)
    time.sleep(0.3)
    del peek
    assert ids(DataLoader(make(path), None, num_workers=2)) == order(path, 0)  # nor does another loader's end count
    assert [ids(loader) for _ in range(2)] == [order(path, 0)[12:], order(path, 0)]


class Twice(Wrapper):
    def __iter__(self):
        yield from self.dataset
        yield from self.dataset


@pytest.mark.parametrize("workers", [0, 2])
def test_the_second_pass_of_a_cycle_is_whole(path, workers):
    loader = DataLoader(Twice(restored(path, 8)), None, num_workers=workers)
    assert sorted(ids(loader)) == sorted(order(path, 0)[8:] + order(path, 0))
