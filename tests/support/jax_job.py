"""One process of a JAX job, where torch is not installed. It writes what it saw."""

import importlib.util
import json
import runpy
import sys
from pathlib import Path

import jax
import numpy as np
from jax.experimental import multihost_utils

import rlds_bridge as rb
from support.logged_decoding import decoded, logged_pipeline, rows
from support.toy_data import ROOT


def train(data, log, state=None):
    """Three epochs, or the rest of them, with the state after each batch."""
    ranks = {"rank": jax.process_index(), "world_size": jax.process_count()}
    dataset = rb.NumpyDataset(logged_pipeline(data, log), batch_size=4 // jax.process_count(), repeat=False, **ranks)
    if state:
        dataset.load_state_dict(json.loads(state))
    seen = []
    states = []
    for epoch in range(dataset.state_dict()["epoch"], 3):
        dataset.set_epoch(epoch)
        for batch in dataset:
            observation = jax.device_put(batch["observation"])
            seen.append(rows(batch["sample_id"], observation["image_primary"]))
            states.append(json.dumps(dataset.state_dict()))
    return seen, states


def example(demo):
    """The sum of its weights after 20 steps, taken at once and in two runs."""
    main = runpy.run_path(str(ROOT / "docs/examples/train_jax.py"))["main"]
    for checkpoint, steps in (("whole.npz", 20), ("resumed.npz", 10), ("resumed.npz", 20)):
        main(demo, checkpoint, steps)
        multihost_utils.sync_global_devices("saved")
    return {name: float(np.load(f"{name}.npz")["weights"].sum()) for name in ("whole", "resumed")}


def main(data, demo, world_size, rank):
    assert importlib.util.find_spec("torch") is None
    if world_size > 1:
        address = "unix:coordinator:0"  # a file in this folder, so that no port is raced for
        jax.distributed.initialize(
            address, world_size, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
        )
    log = f"decoded-{rank}.txt"
    seen, states = train(data, log)
    found = {"seen": seen, "decoded": decoded(log), "example": example(demo)}
    found["resumed"] = {step: train(data, log, states[step - 1])[0] for step in (6, 8)}
    mapped = rb.MapDataset(logged_pipeline(data, log))
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), mapped[0], *mapped.__getitems__([1]))
    found["stacked"] = stacked["observation"]["image_primary"].shape
    Path(f"{rank}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
