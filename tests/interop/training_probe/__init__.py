"""Loaded into `lerobot-train` as a plugin. It changes nothing, and logs what each rank decodes and trains on."""

import json
import os
import zlib

import torch
from lerobot.policies.pretrained import PreTrainedPolicy

from rlds_bridge.pipeline import lerobot_items

_load_images = lerobot_items.load_images


def _log(kind, value):
    with open(f"{os.environ['PROBE_LOG']}.{kind}.{os.environ.get('RANK', 0)}", "a") as file:
        print(json.dumps(value), file=file)


def _log_batch(module, arguments):
    if isinstance(module, PreTrainedPolicy):
        (batch,) = arguments
        pixels = [zlib.crc32(image.numpy().tobytes()) for image in batch["observation.images.front"]]
        _log("batches", {"index": batch["index"].tolist(), "pixels": pixels})


def _logged_load_images(fetcher, requests, arrays, rows):
    for request in requests:
        _log("decoded", request.refs[["file", "offset"]][rows].ravel().tolist())
    return _load_images(fetcher, requests, arrays, rows)


torch.nn.modules.module.register_module_forward_pre_hook(_log_batch)
lerobot_items.load_images = _logged_load_images
