"""The iterable dataset in other people's loops: `EpochLoader`, Accelerate in one process, warnings and pytrees."""

import contextlib
import copy
import warnings

import pytest
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader, Subset

import rlds_bridge as rb
from support.toy_data import head, ids, python, write

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
WORKERS = [{}, {"num_workers": 2}, {"num_workers": 1, "persistent_workers": True}]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("loops"))  # 19 steps


@pytest.fixture
def pipeline(path):
    return rb.Pipeline([path], cameras=[])


@contextlib.contextmanager
def warned():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")  # such as those of what other tests left to the garbage collector
        warnings.simplefilter("always", UserWarning)
        warnings.filterwarnings("ignore", "This DataLoader will create")
        yield caught


def in_epoch(dataset, epoch, count=19):
    dataset = copy.copy(dataset)
    dataset.set_epoch(epoch)
    return ids(head(dataset, count))


def prepare(dataset, dispatch=None):
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=dispatch))
    return accelerator.prepare(DataLoader(dataset, 4))


@pytest.mark.parametrize("options", WORKERS)
@pytest.mark.parametrize(("repeat", "samples"), [(True, 16), (False, 19)])
def test_an_epoch_loader_moves_on_and_resumes(pipeline, options, repeat, samples):
    dataset = rb.TorchRLDSDataset(pipeline, repeat=repeat)
    expected = [i for epoch in range(3) for i in in_epoch(dataset, epoch, samples)]
    loader = rb.EpochLoader(dataset, 4, **options)
    seen = []
    states = {}
    for _ in range(3):
        for batch in loader:
            seen += ids([batch])
            states[len(seen)] = loader.state_dict()
    assert seen == expected and len(states) == 3 * len(loader)
    for done in (8, samples):
        resumed = rb.EpochLoader(rb.TorchRLDSDataset(pipeline, repeat=repeat, batch_size=4), **options)
        resumed.load_state_dict(states[done])
        assert ids(resumed) + ids(resumed) == expected[done : (done // samples + 2) * samples]


def test_an_epoch_loader_refuses_what_it_cannot_resume(pipeline):
    with pytest.raises(rb.ConfigError, match="found a MapDataset"):
        rb.EpochLoader(rb.MapDataset(pipeline), 4)
    with pytest.raises(rb.ConfigError, match="not to both"):
        rb.EpochLoader(rb.TorchRLDSDataset(pipeline, batch_size=4), 4)
    with pytest.raises(rb.ConfigError, match="in_order"):
        rb.EpochLoader(rb.TorchRLDSDataset(pipeline), 4, in_order=False)


@pytest.mark.parametrize("dispatch", [None, False])
def test_a_prepared_loader_saves_the_loops_position_and_keeps_a_loaded_one(pipeline, dispatch):
    dataset = rb.TorchRLDSDataset(pipeline, repeat=False)
    expected = [i for epoch in range(4) for i in in_epoch(dataset, epoch)]
    loader = prepare(dataset, dispatch)
    seen = []
    states = {}
    for _ in range(2):
        for batch in loader:
            seen += ids([batch])
            states[len(seen)] = dataset.state_dict()
    assert seen == expected[:38]
    for done, state in states.items():
        dataset.load_state_dict(state)
        for resumed in (prepare(copy.copy(dataset), dispatch), loader):
            assert ids(resumed) + ids(resumed) == expected[done : (done // 19 + 2) * 19]


def test_a_prepared_loader_takes_the_datasets_epoch_and_whole_batches(pipeline):
    dataset = rb.TorchRLDSDataset(pipeline, batch_size=4)
    loader = Accelerator(cpu=True).prepare(DataLoader(dataset, None))
    dataset.set_epoch(3)
    batches = head(loader, 2)
    assert ids(batches) == in_epoch(dataset, 3, 2) and len(batches[0]["task"]["language_instruction"]) == 4


@pytest.mark.parametrize("options", WORKERS)
def test_a_replay_is_warned_of_once(pipeline, options):
    dataset = rb.TorchRLDSDataset(pipeline)
    loader = DataLoader(dataset, 4, **options)
    with warned() as caught:
        head(loader, 1)
        head(dataset, 5)
        head(DataLoader(dataset, 4), 3)
        for epoch in (0, 1, 1):
            head(loader, 3)
            dataset.set_epoch(epoch)
        head(loader, 3)
        assert not caught
        head(loader, 3)
        head(loader, 3)
    (warning,) = caught
    assert "set_epoch" in str(warning.message)


def test_a_replay_without_a_loader_is_warned_of_unless_it_is_validation(pipeline):
    validation = rb.TorchRLDSDataset(pipeline, train=False)
    training = rb.NumpyDataset(pipeline, batch_size=4, repeat=False)
    with warned() as caught:
        for loop in (validation, DataLoader(validation, 2)):
            assert ids(loop) == ids(loop)
        head(training, 2)
        list(training)
    assert not caught
    with pytest.warns(UserWarning, match="replays the last one"):
        list(training)


@pytest.mark.parametrize("options", WORKERS)
def test_an_endless_stream_passes_its_length_in_silence(pipeline, options):
    loader = DataLoader(rb.TorchRLDSDataset(pipeline, batch_size=8), None, **options)
    with warned() as caught:
        for epoch in range(2):
            loader.dataset.set_epoch(epoch)
            assert len(head(loader, len(loader) + 3)) == 6
    assert not caught


@pytest.mark.parametrize("kind", [rb.MapDataset, rb.TorchRLDSDataset])
def test_the_default_collator_of_transformers_keeps_its_own_rules(path, kind):
    from transformers import default_data_collator

    def first_batch(transform):
        dataset = kind(rb.Pipeline([path], transforms=[transform]))
        return next(iter(DataLoader(dataset, 3, collate_fn=default_data_collator)))

    nested = first_batch(lambda sample, rng: sample | {"label": 7})
    assert nested["labels"].tolist() == [7] * 3 and "label" not in nested and nested["dataset_name"] == ["toy"] * 3
    assert nested["observation"]["image_primary"].shape == (3, 1, 8, 8, 3)
    flat = first_batch(lambda sample, rng: {"action": sample["action"], "text": "which it drops"})
    assert list(flat) == ["action"]


def test_pytree_libraries_look_inside_a_loaders_samples(path):
    """In a new interpreter, since JAX's threads do not mix with the forks of other tests."""
    code = """
import sys
import jax, numpy as np, optree, tree
from torch.utils import _pytree
from torch.utils.data import DataLoader
import rlds_bridge as rb

pipeline = rb.Pipeline([sys.argv[1]])
for tree_map in (jax.tree.map, optree.tree_map, tree.map_structure, _pytree.tree_map):
    collate = lambda samples: tree_map(lambda *leaves: np.stack(leaves), *samples)
    for dataset in (rb.TorchRLDSDataset(pipeline), rb.MapDataset(pipeline)):
        print(next(iter(DataLoader(dataset, 2, collate_fn=collate)))["observation"]["image_primary"].shape)
        assert type(next(iter(dataset))) is dict
"""
    assert python(f"import os; os.environ['JAX_PLATFORMS'] = 'cpu'\n{code}", path) == "(2, 1, 8, 8, 3)\n" * 8


def test_a_map_dataset_warns_of_a_replay(pipeline):
    dataset = rb.MapDataset(pipeline)
    loader = Accelerator(cpu=True).prepare(DataLoader(dataset, 4, shuffle=True))
    with pytest.warns(UserWarning, match="replays epoch 0"):
        for _ in range(3):
            head(loader, 2)  # Accelerate counts only the passes that end
    with warned() as caught:
        for epoch in range(3):
            dataset.set_epoch(epoch)
            head(loader, 2)
    assert not caught


def test_a_subset_that_holds_nothing_out_is_warned_of(pipeline):
    with pytest.warns(UserWarning, match="a Subset holds nothing out"):
        list(DataLoader(Subset(rb.MapDataset(pipeline, length=12), range(8)), 4))
    with warned() as caught:
        list(DataLoader(Subset(rb.MapDataset(pipeline), range(8)), 4))
    assert not caught


@pytest.mark.parametrize("mistake", ["replays the last one", "cycling this loader"])
def test_lightning_warns_of_a_reloaded_or_cycled_stream(pipeline, mistake):
    import lightning

    dataset = rb.TorchRLDSDataset(pipeline, batch_size=4)

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch):
            return self.layer.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

        def train_dataloader(self):
            if "replays" in mistake:
                return DataLoader(dataset, None)
            return [rb.EpochLoader(dataset), rb.EpochLoader(rb.TorchRLDSDataset(pipeline, batch_size=2))]

    options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=2, reload_dataloaders_every_n_epochs=1, **options)
    with pytest.warns(UserWarning, match=mistake):
        trainer.fit(Model())
