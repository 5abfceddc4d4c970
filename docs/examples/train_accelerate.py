"""Train a small policy with Accelerate. Started again, it goes on from its last checkpoint.

torchrun --nproc-per-node 2 docs/examples/train_accelerate.py data/reach runs/reach
"""

import sys
from pathlib import Path

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch import nn
from torch.utils.data import DataLoader

import rlds_bridge as rb

EPOCHS = 2
SAVE_EVERY = 5


def main(data: str, output: str) -> None:
    camera = rb.Camera("primary", (32, 32), [rb.RandomResizedCrop()])
    dataset = rb.MapDataset(rb.Pipeline([rb.Source(data)], cameras=[camera]))
    policy = nn.Sequential(nn.Flatten(), nn.Linear(32 * 32 * 3, dataset[0]["action"].shape[-1]))
    optimizer = torch.optim.Adam(policy.parameters(), 1e-4)
    loader = DataLoader(dataset, batch_size=16, shuffle=True)

    # With this, the order depends only on the seed and the epoch, so a checkpoint can find its place in it again.
    seeded = DataLoaderConfiguration(use_seedable_sampler=True, data_seed=0)
    accelerator = Accelerator(cpu=not torch.cuda.is_available(), dataloader_config=seeded)
    policy, optimizer, loader = accelerator.prepare(policy, optimizer, loader)
    step = max((int(folder.name) for folder in Path(output).glob("[0-9]*")), default=0)
    if step:
        accelerator.load_state(f"{output}/{step}")

    for epoch in range(step // len(loader), EPOCHS):
        loader.set_epoch(epoch)
        for batch in accelerator.skip_first_batches(loader, step % len(loader)):
            predicted = policy(batch["observation"]["image_primary"][:, -1] / 255)
            loss = nn.functional.mse_loss(predicted, batch["action"][:, -1, 0])
            optimizer.zero_grad()
            accelerator.backward(loss)
            optimizer.step()
            step += 1
            if step % SAVE_EVERY == 0:
                accelerator.save_state(f"{output}/{step}")
                accelerator.print(f"step {step}: loss {loss.item():.8f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
