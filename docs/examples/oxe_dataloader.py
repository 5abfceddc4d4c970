"""Stream an Open X-Embodiment mix into PyTorch with Octo's pretraining settings."""

import argparse
import itertools

from torch.utils.data import DataLoader
from tqdm import tqdm

import rlds_bridge as rb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", help="the folder that holds one folder per dataset")
    parser.add_argument("--mix", default="oxe_magic_soup")
    parser.add_argument("--batches", type=int, default=5000)
    options = parser.parse_args()

    colour = [rb.RandomBrightness(), rb.RandomContrast(), rb.RandomSaturation(), rb.RandomHue()]
    pipeline = rb.Pipeline(
        rb.oxe_mix(options.mix, options.data_dir),
        cameras=[
            rb.Camera("primary", (256, 256), [rb.RandomResizedCrop(), *colour]),
            rb.Camera("wrist", (128, 128), colour),
        ],
        window=2,
        horizon=4,
        goal=rb.Goal(),
        subsample_length=100,
    )
    dataset = rb.TorchRLDSDataset(pipeline, batch_size=16)
    print(dataset)

    loader = DataLoader(dataset, batch_size=None)
    for batch in tqdm(itertools.islice(loader, options.batches), total=options.batches):
        images = batch["observation"]["image_primary"]
        actions = batch["action"]
    print(f"images {list(images.shape)}, actions {list(actions.shape)}")


if __name__ == "__main__":
    main()
