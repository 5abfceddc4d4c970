"""Train a small policy with JAX, without torch. Started again, it goes on from its last checkpoint.

python docs/examples/train_jax.py data/reach reach.npz

On several hosts, call jax.distributed.initialize() before main().
"""

import json
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import rlds_bridge as rb


@jax.jit
def train_step(weights: jax.Array, images: jax.Array, actions: jax.Array) -> tuple[jax.Array, jax.Array]:
    def loss_of(weights: jax.Array) -> jax.Array:
        return jnp.mean((images.reshape(len(images), -1) / 255 @ weights - actions) ** 2)

    loss, gradient = jax.value_and_grad(loss_of)(weights)
    return weights - 1e-4 * gradient, loss


def main(data: str, checkpoint: str, steps: int = 20) -> None:
    pipeline = rb.Pipeline([rb.Source(data)], cameras=[rb.Camera("primary", (32, 32), [rb.RandomResizedCrop()])])
    dataset = rb.NumpyDataset(pipeline, batch_size=16, rank=jax.process_index(), world_size=jax.process_count())
    (statistics,) = dataset.statistics.values()
    weights = np.zeros((32 * 32 * 3, len(statistics.action.mean)), np.float32)
    done = 0
    if Path(checkpoint).exists():
        saved = np.load(checkpoint)
        weights = saved["weights"]
        done = int(saved["step"])
        dataset.load_state_dict(json.loads(str(saved["data"])))

    by_rows = NamedSharding(Mesh(np.array(jax.devices()), "batch"), PartitionSpec("batch"))
    for step, batch in zip(range(done + 1, steps + 1), dataset, strict=False):
        images = jax.make_array_from_process_local_data(by_rows, batch["observation"]["image_primary"][:, -1])
        actions = jax.make_array_from_process_local_data(by_rows, batch["action"][:, -1, 0])
        weights, loss = train_step(weights, images, actions)
        if step % 10 == 0 and jax.process_index() == 0:
            np.savez(checkpoint, weights=weights, step=step, data=json.dumps(dataset.state_dict()))
            print(f"step {step}: loss {loss:.8f}")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
