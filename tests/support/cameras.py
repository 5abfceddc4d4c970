"""Datasets with given stored images, and the loader's batches by each way of decoding them."""

import io

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader

import rlds_bridge as rb
from rlds_bridge.core.tree import map_leaves
from support.toy_data import head

WAYS = ["no threads", "threads", "processes", "workers", "single samples"]


def source(path, **options):
    return rb.Source(path, split="train", validation_split="train", **options)


def write_cameras(folder, cameras, *, depth=None, format="jpeg", length=4, swap=(), **options):
    """A source with these views, each a list of encoded images that is cut into episodes of `length`."""
    depth = depth or {}
    columns = cameras | {f"{view}_depth": images for view, images in depth.items()}
    specs = {view: rb.ImageSpec(_shape(images[0]), "uint8", format) for view, images in cameras.items()}
    specs |= {f"{view}_depth": rb.ImageSpec(images.shape[1:], "uint16") for view, images in depth.items()}
    episodes = []
    for first in range(0, len(next(iter(columns.values()))), length):
        observation = {key: column[first : first + length] for key, column in columns.items()}
        action = np.random.default_rng(first).random((length, 2), np.float32)
        episodes.append(rb.Episode({"observation": observation, "action": action}))
    schema = rb.Schema({"observation": specs, "action": rb.TensorSpec((2,), "float32")})
    recipe = rb.Recipe(
        cameras={view: f"observation/{view}" for view in cameras},
        depth={view: f"observation/{view}_depth" for view in depth},
        action=[rb.Field("action")],
        swap=swap,
    )
    return source(rb.write_rlds(folder, episodes, name=folder.name, schema=schema), recipe=recipe, **options)


def batches(pipeline, way, count=2, size=8):
    """Copies of the first training batches, as NumPy arrays."""
    if way == "workers":
        loader = DataLoader(rb.TorchRLDSDataset(pipeline, batch_size=size), batch_size=None, num_workers=1)
    elif way == "single samples":
        loader = DataLoader(rb.TorchRLDSDataset(pipeline), batch_size=size)
    else:
        options = {"no threads": {"threads": 0}, "threads": {"threads": 2}, "processes": {"processes": 1}}[way]
        loader = rb.TorchRLDSDataset(pipeline, batch_size=size, **options)
    return head((map_leaves(_copied, batch) for batch in loader), count)


def _shape(data):
    return np.asarray(Image.open(io.BytesIO(data))).shape


def _copied(leaf):
    return leaf.numpy().copy() if torch.is_tensor(leaf) else leaf
