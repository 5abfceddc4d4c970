"""`LeRobotDataset` by itself and through a link, loaded as `lerobot-train` does. Run it where lerobot is installed."""

import argparse
import importlib
import os
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import rlds_bridge as rb
from lerobot_data import second_pass
from measuring import machine, measure, row, serve

POLICIES = ("act", "diffusion")


def load(root: str, policy: str, items: int) -> dict[str, float]:
    """The speed of the dataset that LeRobot makes for a policy, in a `DataLoader` with its default settings."""
    from lerobot.configs.default import DatasetConfig
    from lerobot.configs.train import TrainPipelineConfig
    from lerobot.datasets.factory import make_dataset
    from lerobot.policies.factory import make_policy_config
    from torch import Generator
    from torch.utils.data import DataLoader, RandomSampler

    importlib.import_module("rlds_bridge.lerobot_plugin")
    config = TrainPipelineConfig(DatasetConfig("local/set", root=root), policy=make_policy_config(policy, device="cpu"))
    dataset = make_dataset(config)
    loader = DataLoader(
        dataset,
        config.batch_size,
        sampler=RandomSampler(dataset, num_samples=items, generator=Generator().manual_seed(0)),
        num_workers=config.num_workers,
        prefetch_factor=config.prefetch_factor,
        persistent_workers=config.persistent_workers,
        multiprocessing_context=config.dataloader_multiprocessing_context,
    )

    def one_pass() -> int:
        count = 0
        for batch in loader:
            count += len(batch["index"])
            for name in dataset.meta.camera_keys:
                batch[name].numpy().reshape(-1)[::1024].sum()  # shared memory is mapped only when touched
        return count

    return second_pass(one_pass)


def compare(roots: dict[str, Path], policy: str, items: int, rounds: int) -> None:
    """Print a row for each root, beside the first."""

    def run(root: Path) -> Any:
        return measure("lerobot_link.py", "load", root=root, policy=policy, items=items)

    runs = [{label: run(root) for label, root in roots.items()} for _ in range(rounds)]
    rates = {label: median(run[label]["rate"] for run in runs) for label in roots}
    cpu = {label: median(run[label]["cpu"] for run in runs) for label in roots}
    first = next(iter(roots))
    for label in roots:
        speed = f"{rates[label] / rates[first]:.2f}x the speed"
        cost = f"{cpu[label]:.2f} ms of CPU an item, {cpu[first] / cpu[label]:.2f}x less"
        row(f"{policy}: {label}", f"{rates[label]:.0f} items/s", f"{speed}; {cost}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="a LeRobot v3.0 dataset")
    parser.add_argument("--rlds", type=Path, help="the RLDS dataset that it was converted from, to link that too")
    parser.add_argument("--policies", nargs="+", choices=POLICIES, default=POLICIES, help="whose delta_timestamps")
    parser.add_argument("--items", type=int, default=1600, help="in each pass")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(RLDS_BRIDGE_CACHE=f"{scratch}/cache", HF_HOME=f"{scratch}/hub", HF_HUB_OFFLINE="1")
        roots = {"LeRobot's own reader": options.dataset}
        for label, source in {"a link to it": options.dataset, "a link to its RLDS source": options.rlds}.items():
            if source:
                roots[label] = Path(scratch, str(len(roots)))
                rb.link(source, roots[label])
        for policy in options.policies:
            compare(roots, policy, options.items, options.rounds)


if __name__ == "__main__":
    serve(globals()) if sys.argv[-1].startswith("{") else main()
