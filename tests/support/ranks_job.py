"""What each rank does under torchrun. It writes its findings as JSON."""

import json
import sys
import warnings
from pathlib import Path

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from accelerate.utils import send_to_device
from torch import distributed
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import rlds_bridge as rb
from support.toy_data import head, ids


def pipeline(path, **options):
    return rb.Pipeline(
        [path], cameras=[rb.Camera("primary", augment=[rb.RandomBrightness()])], goal=rb.Goal(), **options
    )


def summary(batches):
    return [
        [[*i, int(image.sum())] for i, image in zip(ids([b]), b["task"]["image_primary"], strict=True)] for b in batches
    ]


def in_step(loader):
    """A collective call for each batch, which would hang if a rank had one more."""
    for batch in loader:
        distributed.all_reduce(torch.ones(1))
        yield batch


def refusal(accelerator, loader):
    try:
        return ids(accelerator.prepare(loader))
    except rb.ConfigError as error:
        return str(error)


def main(path, out):
    distributed.init_process_group("gloo")
    found = {}
    for name, blocks in (("global", None), ("blocks", rb.Blocks(window=16, lanes=4))):
        dataset = rb.TorchRLDSDataset(pipeline(path, blocks=blocks))
        found[name] = summary(head(DataLoader(dataset, 3, num_workers=2), 4))
        found[f"{name} state"] = dataset.state_dict(consumed=4 * 3)
    first, second = (StatefulDataLoader(rb.TorchRLDSDataset(pipeline(path)), 3, num_workers=2) for _ in range(2))
    seen = head(first, 1)
    second.load_state_dict(first.state_dict())
    found["stateful"] = summary(seen + head(second, 3))

    def one_pass(**options):
        return rb.TorchRLDSDataset(pipeline(path), repeat=False, **options)

    found["pass"] = ids(in_step(DataLoader(one_pass(batch_size=3), None, num_workers=2)))
    found["dropped"] = ids(in_step(DataLoader(one_pass(drop_tail=True), 3)))
    with warnings.catch_warnings(record=True) as caught:
        found["uneven"] = ids(DataLoader(one_pass(), 3))
    found["warnings"] = [str(warning.message) for warning in caught]

    default = Accelerator(cpu=True)
    found["unprepared"] = ids(send_to_device(batch, default.device) for batch in DataLoader(one_pass(), 2))
    for dispatch in (True, False):
        accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=dispatch))
        if not dispatch:
            found["whole"] = ids(
                head(accelerator.prepare(DataLoader(rb.TorchRLDSDataset(pipeline(path), rank=0, world_size=1), 3)), 3)
            )
        if default.is_main_process or not dispatch:  # the others would wait for rank 0 to send a batch
            found[f"dispatch {dispatch}"] = refusal(accelerator, DataLoader(one_pass(), 2, num_workers=int(dispatch)))
    Path(out, f"{distributed.get_rank()}.json").write_text(json.dumps(found))
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
