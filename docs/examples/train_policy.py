"""Train a small image policy on a recording. Killed and started again, it ends as if it never had been.

python teleop_examples/real_robot.py --log_dir logs/reach --scripted 20
torchrun --nproc-per-node 2 docs/examples/train_policy.py logs/reach --checkpoint reach.pt
"""

import argparse
import os
from pathlib import Path

import torch
from torch import distributed, nn
from torch.utils.data import DataLoader

import rlds_bridge as rb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--checkpoint", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch-size", type=int, default=32, help="over all ranks")
    parser.add_argument("--save-every", type=int, default=20)
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    distributed.init_process_group("gloo")
    is_first = distributed.get_rank() == 0
    size = options.batch_size // distributed.get_world_size()

    camera = rb.Camera("primary", (48, 48), [rb.RandomResizedCrop(), rb.RandomBrightness()])
    dataset = rb.TorchRLDSDataset(rb.Pipeline([rb.Source(options.data)], cameras=[camera]), batch_size=size)
    width = len(next(iter(dataset.statistics.values())).action.mean)
    torch.manual_seed(0)
    layers = [
        nn.Conv2d(3, 16, 5, 2),
        nn.ReLU(),
        nn.Conv2d(16, 16, 3, 2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(1600, width),
    ]
    policy = nn.Sequential(*layers)
    done = 0
    optimizer = torch.optim.Adam(policy.parameters(), 1e-3)
    if options.checkpoint.exists():
        saved = torch.load(options.checkpoint)
        policy.load_state_dict(saved["policy"])
        optimizer.load_state_dict(saved["optimizer"])
        dataset.load_state_dict(saved["data"])
        done = saved["step"]

    parallel = nn.parallel.DistributedDataParallel(policy)
    loader = DataLoader(dataset, batch_size=None, num_workers=options.workers)
    for step, batch in zip(range(done + 1, options.steps + 1), loader, strict=False):
        images = batch["observation"]["image_primary"][:, -1].permute(0, 3, 1, 2) / 255 - 0.5
        loss = nn.functional.mse_loss(parallel(images), batch["action"][:, -1, 0])
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call, unused-ignore]
        optimizer.step()
        if step % options.save_every == 0 or step == options.steps:
            distributed.all_reduce(total := loss.detach())
            if is_first:
                state = {"policy": policy.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
                # Workers read ahead, so the loop says how much of this run's data it has used.
                state["data"] = dataset.state_dict(consumed=(step - done) * size)
                torch.save(state, draft := f"{options.checkpoint}.draft")
                os.replace(draft, options.checkpoint)
                print(f"step {step}: loss {total / distributed.get_world_size():.8f}", flush=True)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
