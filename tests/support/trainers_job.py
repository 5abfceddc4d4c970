"""Real trainers, alone or as a rank under torchrun, in one process to share its start. It writes what each saw."""

import itertools
import json
import os
import runpy
import sys
import warnings
from pathlib import Path

import lightning
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader
from transformers import Trainer, TrainingArguments

import rlds_bridge as rb
from support.logged_decoding import decoded, logged_pipeline, rows, rows_of
from support.toy_data import ROOT

RANK = int(os.environ.get("RANK", 0))
WORLD_SIZE = int(os.environ.get("WORLD_SIZE", 1))
BATCH = 4 // WORLD_SIZE  # of 24 steps, so an epoch has 6 batches
EPOCHS = 3
LOG = f"decoded-{RANK}.txt"


def wait_for_all():
    if torch.distributed.is_initialized():
        torch.distributed.barrier()


class HuggingFacePolicy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.seen = []

    def forward(self, observation, task, action, sample_id):
        assert task["language_instruction"] == [f"task {episode}" for episode in sample_id[:, 1].tolist()]
        self.seen.append(rows(sample_id, observation["image_primary"]))
        return {"loss": (self.weight - action.mean()) ** 2}


def hugging_face(data, name, make=rb.MapDataset, **options):
    def train(checkpoint=None):
        policy = HuggingFacePolicy()
        arguments = TrainingArguments(name, per_device_train_batch_size=BATCH, save_steps=2, use_cpu=True, **options)
        Trainer(policy, arguments, train_dataset=make(logged_pipeline(data, LOG))).train(checkpoint)
        wait_for_all()
        return policy.seen

    found = {"seen": train(), "decoded": decoded(LOG)}
    return found | {"resumed": {step: train(f"{name}/checkpoint-{step}") for step in (6, 8)}}


def accelerate(data, seedable, **options):
    def train(done=0):
        torch.manual_seed(0)
        accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(use_seedable_sampler=seedable))
        dataset = rb.MapDataset(logged_pipeline(data, LOG))
        loader = accelerator.prepare(DataLoader(dataset, BATCH, shuffle=True, **options))
        seen = []
        first_epoch, skipped = divmod(done, len(loader))
        if done:
            loader.set_epoch(first_epoch)
            seen += map(rows_of, accelerator.skip_first_batches(loader, skipped))
            first_epoch += 1
            loader.set_epoch(first_epoch)
        for _ in range(first_epoch, EPOCHS):
            seen += map(rows_of, loader)
        return seen

    found = {"seen": train(), "decoded": decoded(LOG)}
    return found | {"resumed": {step: train(step) for step in ((6, 8) if seedable else ())}}


def prepared_iterable(data):
    loader = Accelerator(cpu=True).prepare(DataLoader(rb.TorchRLDSDataset(logged_pipeline(data, LOG)), BATCH))
    try:
        return list(map(rows_of, itertools.islice(loader, 2)))
    except rb.ConfigError as error:
        return str(error)


class LightningPolicy(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.seen = []

    def training_step(self, batch):
        self.seen.append(rows_of(batch))
        return (self.weight - batch["action"].mean()) ** 2

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(loader, checkpoint=None, validation=None, **options):
    policy = LightningPolicy()
    options = {"max_epochs": EPOCHS, **options}
    trainer = lightning.Trainer(accelerator="cpu", devices=WORLD_SIZE, **options)
    trainer.fit(policy, loader, validation, ckpt_path=checkpoint)
    wait_for_all()
    return policy.seen


def with_lightning(data, name, make_loader, resume_at, every_steps=None, validates=False, **options):
    """Checkpoints are saved every so many steps, or as by default at the end of each epoch."""

    def train(checkpoint=None):
        folder = f"{name} resumed" if checkpoint else name
        saver = ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=every_steps)
        validation = DataLoader(rb.TorchRLDSDataset(rb.Pipeline([data]), False), BATCH) if validates else None
        return fit(make_loader(logged_pipeline(data, LOG)), checkpoint, validation, callbacks=[saver], **options)

    found = {"seen": train(), "decoded": decoded(LOG)}
    return found | {"resumed": {step: train(f"{name}/step={step}.ckpt") for step in resume_at}}


def raise_max_steps(data, make_loader):
    """Three runs, each from the last checkpoint of the one before, which stopped in the middle of an epoch."""
    seen = []
    checkpoint = None
    for steps in (8, 13, 18):
        saver = ModelCheckpoint("raised", "{step}", save_top_k=-1)
        loader = make_loader(logged_pipeline(data, LOG))
        seen += fit(loader, checkpoint, callbacks=[saver], max_epochs=None, max_steps=steps)
        checkpoint = f"raised/step={steps}.ckpt"
    return seen


def replay_warnings(loader):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit(loader, limit_train_batches=3)
    return [str(warning.message) for warning in caught if "replays" in str(warning.message)]


def run_example(name, *arguments):
    runpy.run_path(str(ROOT / f"docs/examples/{name}.py"))["main"](*arguments)
    wait_for_all()


def main(data, demo):
    persistent = {"num_workers": 1, "persistent_workers": True}

    def endless(pipeline):
        return rb.EpochLoader(rb.TorchRLDSDataset(pipeline, batch_size=BATCH))

    def passes(pipeline):
        return rb.EpochLoader(rb.TorchRLDSDataset(pipeline, repeat=False), BATCH, **persistent)

    def mapped(pipeline):
        return DataLoader(rb.MapDataset(pipeline), BATCH, shuffle=True)

    found = {
        "hugging face": hugging_face(data, "hf"),
        "hugging face, persistent workers": hugging_face(
            data, "hf workers", dataloader_num_workers=1, dataloader_persistent_workers=True
        ),
        "accelerate": accelerate(data, seedable=False),
        "accelerate, seedable, persistent workers": accelerate(data, seedable=True, **persistent),
        "prepared iterable": prepared_iterable(data),
    }
    if WORLD_SIZE == 1:
        found["hugging face, iterable"] = hugging_face(data, "hf iterable", rb.TorchRLDSDataset)
    for _ in range(2):  # the second time they resume
        run_example("train_hugging_face", demo, "hf example")
        run_example("train_accelerate", demo, "accelerate example")
    found |= {
        "lightning": with_lightning(data, "epochs", endless, [6, 12]),
        "lightning, persistent workers": with_lightning(data, "steps", passes, [2, 6, 8], every_steps=2),
        "lightning, limited": with_lightning(data, "limit", endless, [2, 4, 6], every_steps=2, limit_train_batches=4),
        "lightning, validating": with_lightning(data, "val", endless, [6], validates=True),
        "lightning, max_steps": with_lightning(data, "max", endless, [6, 8], 2, max_epochs=None, max_steps=18),
        "lightning, max_steps, epoch end": with_lightning(data, "end", endless, [6], max_epochs=None, max_steps=18),
        "lightning, max_steps, validating": with_lightning(
            data, "max val", endless, [4], validates=True, max_epochs=None, max_steps=12, limit_train_batches=4
        ),
        "lightning, max_steps raised": raise_max_steps(data, endless),
        "lightning, map": with_lightning(data, "map", mapped, [6] if WORLD_SIZE > 1 else []),
        "replays": replay_warnings(DataLoader(rb.TorchRLDSDataset(logged_pipeline(data, LOG)), BATCH)),
        "no replays": replay_warnings(endless(logged_pipeline(data, LOG))),
    }
    if WORLD_SIZE == 1:  # it asks for one process on a CPU
        run_example("train_lightning", demo)
    Path(f"{RANK}.json").write_text(json.dumps(found))
    wait_for_all()
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
