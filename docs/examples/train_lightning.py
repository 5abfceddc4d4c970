"""Train a small policy with Lightning, on every GPU or rank that it finds.

python docs/examples/train_lightning.py data/reach
"""

import sys
from typing import Any

import lightning
import torch
from torch import nn

import rlds_bridge as rb


class Policy(lightning.LightningModule):
    def __init__(self, action_dim: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Flatten(), nn.Linear(32 * 32 * 3, action_dim))

    def training_step(self, batch: dict[str, Any]) -> torch.Tensor:
        images = batch["observation"]["image_primary"][:, -1] / 255
        return nn.functional.mse_loss(self.layers(images), batch["action"][:, -1, 0])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 1e-4)


def main(data: str, checkpoint: str | None = None) -> None:
    camera = rb.Camera("primary", (32, 32), [rb.RandomResizedCrop()])
    dataset = rb.TorchRLDSDataset(rb.Pipeline([rb.Source(data)], cameras=[camera]), batch_size=16)
    (statistics,) = dataset.statistics.values()

    loader = rb.EpochLoader(dataset)  # in place of a DataLoader
    trainer = lightning.Trainer(max_epochs=2, limit_train_batches=10)
    trainer.fit(Policy(len(statistics.action.mean)), loader, ckpt_path=checkpoint)


if __name__ == "__main__":
    main(*sys.argv[1:])
