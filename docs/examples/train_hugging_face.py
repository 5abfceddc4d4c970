"""Train a small policy with Hugging Face's Trainer. Started again, it goes on from its last checkpoint.

torchrun --nproc-per-node 2 docs/examples/train_hugging_face.py data/reach runs/reach
"""

import sys
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import Trainer, TrainingArguments

import rlds_bridge as rb


class Policy(nn.Module):
    def __init__(self, action_dim: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Flatten(), nn.Linear(32 * 32 * 3, action_dim))

    # The Trainer passes those keys of a sample that are named here.
    def forward(self, observation: dict[str, Any], action: torch.Tensor) -> dict[str, torch.Tensor]:
        predicted = self.layers(observation["image_primary"][:, -1] / 255)
        return {"loss": nn.functional.mse_loss(predicted, action[:, -1, 0])}


def main(data: str, output: str) -> None:
    camera = rb.Camera("primary", (32, 32), [rb.RandomResizedCrop()])
    dataset = rb.MapDataset(rb.Pipeline([rb.Source(data)], cameras=[camera]))

    arguments = TrainingArguments(output, max_steps=20, save_steps=10, use_cpu=not torch.cuda.is_available())
    trainer = Trainer(Policy(dataset[0]["action"].shape[-1]), arguments, train_dataset=dataset)
    trainer.train(resume_from_checkpoint=any(Path(output).glob("checkpoint-*")))
    if trainer.is_world_process_zero():
        dataset.save_statistics(Path(output) / "dataset_statistics.json")


if __name__ == "__main__":
    main(*sys.argv[1:])
