"""The port in OpenVLA-OFT's own training and inference code. Run it in OFT's environment:

pytest --confcutdir tests/ports tests/ports/test_inside_oft.py -s
"""

import itertools
import json
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("prismatic", reason="it needs OpenVLA-OFT's environment")

import tokenizers
import torch
import transformers
from experiments.robot.openvla_utils import normalize_proprio
from footage import frames, motion
from prismatic.extern.hf.modeling_prismatic import OpenVLAForActionPrediction
from prismatic.extern.hf.processing_prismatic import PrismaticImageProcessor
from prismatic.models.backbones.llm.prompting import PurePromptBuilder
from prismatic.util.data_utils import PaddedCollatorForActionPrediction
from prismatic.vla.action_tokenizer import ActionTokenizer
from prismatic.vla.datasets import RLDSBatchTransform, RLDSDataset
from prismatic.vla.datasets.rlds.utils.data_utils import save_dataset_statistics
from torch.utils.data import DataLoader

import rlds_bridge as rb
from peers.ask import keep_tfds_local
from rlds_bridge import ports

NAME = "libero_spatial_no_noops"
STEPS = 20
SAMPLES = 2 * (STEPS - 7)


def episode(number):
    observation = {
        "image": frames(f"tabletop/00{number}/cam_high.mp4", STEPS, (256, 256)),
        "wrist_image": frames(f"tabletop/00{number}/cam_left_wrist.mp4", STEPS, (256, 256)),
        "state": motion(number, STEPS, 8),
    }
    instructions = [f"Stack bowl {number}"] * STEPS
    return rb.Episode(
        {"observation": observation, "action": motion(10 + number, STEPS, 7), "language_instruction": instructions}
    )


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("oft")
    rb.write_rlds(folder / NAME / "1.0.0", [episode(1), episode(2)], name=NAME)
    keep_tfds_local()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RLDS_BRIDGE_CACHE", str(folder / "cache"))
        yield folder


@pytest.fixture(scope="module")
def batch_transform():
    """OFT's own, with a token for each character in place of Llama's vocabulary."""
    characters = [*map(chr, range(128)), *map(chr, range(0x4E00, 0x4E00 + 257))]
    model = tokenizers.Tokenizer(tokenizers.models.BPE({text: at for at, text in enumerate(characters)}, []))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=model)
    half = [(0.5, 0.5, 0.5)]
    images = PrismaticImageProcessor(False, "resize-naive", [(3, 224, 224)], ["bicubic"], half, half)
    return RLDSBatchTransform(
        ActionTokenizer(tokenizer),
        tokenizer,
        images.apply_transform,
        PurePromptBuilder,
        use_wrist_image=True,
        use_proprio=True,
    )


def first_batch(dataset, size, **options):
    return next(iter(DataLoader(dataset, size, collate_fn=PaddedCollatorForActionPrediction(2048, 0), **options)))


@pytest.mark.parametrize("workers", [0, 1])
def test_its_collator_gives_the_same_batches(data_dir, batch_transform, workers):
    theirs = first_batch(RLDSDataset(data_dir, NAME, batch_transform, (224, 224), shuffle_buffer_size=1), 4 * SAMPLES)
    pipeline = ports.openvla_oft("libero", data_dir, NAME, augment=False, batch_transform=batch_transform)
    ours = first_batch(rb.TorchRLDSDataset(pipeline, repeat=False), 4 * SAMPLES, num_workers=workers)

    distances = torch.cdist(ours["proprio"], theirs["proprio"])
    assert len(ours["proprio"]) == len(set(distances.argmin(dim=0).tolist())) == SAMPLES
    rows = distances.argmin(dim=1)
    assert ours.keys() == theirs.keys()
    assert set(ours["dataset_names"]) == set(theirs["dataset_names"])
    for key in ("input_ids", "labels", "attention_mask", "actions", "proprio"):
        torch.testing.assert_close(ours[key], theirs[key][rows], atol=2e-5, rtol=0)
    levels = ((ours["pixel_values"] - theirs["pixel_values"][rows]).abs() * 127.5).round()
    print(f"\npixels differ by {levels.mean():.4f} on average, and by at most {levels.max():.0f}")
    assert levels.max() <= 1


def test_its_augmentations_spread_the_images_as_far(data_dir):
    def spread(samples):
        images = [sample["observation"]["image_primary"][0] for sample in itertools.islice(samples, 1000)]
        means = np.array([image.mean() for image in images])
        return [means.mean(), means.std(), np.mean([image.std() for image in images])]

    theirs = spread(RLDSDataset(data_dir, NAME, dict, (224, 224), shuffle_buffer_size=1, image_aug=True))
    ours = spread(rb.NumpyDataset(ports.openvla_oft("libero", data_dir, NAME)))
    print(f"\nbrightness, its deviation, and contrast: ours {np.round(ours, 1)}, theirs {np.round(theirs, 1)}")
    assert ours == pytest.approx(theirs, rel=0.08)


@pytest.mark.parametrize("writer", ["ours", "its own"])
def test_its_inference_reads_our_statistics(data_dir, tmp_path, writer):
    def samples(**options):
        pipeline = ports.openvla_oft("libero", data_dir, NAME, **options)
        dataset = rb.TorchRLDSDataset(pipeline, batch_size=SAMPLES, shuffle=False)
        batch = next(iter(dataset))
        return dataset, batch["action"].numpy(), batch["observation"]["proprio"].numpy()

    dataset, action, proprio = samples()
    _, raw_action, raw_proprio = samples(normalization=None)
    if writer == "ours":
        dataset.save_statistics(tmp_path / "dataset_statistics.json")
    else:
        dataset.dataset_statistics = {name: own.to_dict() for name, own in dataset.statistics.items()}
        save_dataset_statistics(dataset.dataset_statistics, tmp_path)
    saved = json.loads((tmp_path / "dataset_statistics.json").read_text())[NAME]

    model = SimpleNamespace(get_action_stats=lambda _: saved["action"])
    commands = OpenVLAForActionPrediction._unnormalize_actions(model, action)
    is_unclipped = np.abs(action) < 1
    np.testing.assert_allclose(commands[is_unclipped], raw_action[is_unclipped], atol=2e-5)
    np.testing.assert_allclose(normalize_proprio(raw_proprio, saved["proprio"]), proprio, atol=2e-5)
    read_back = rb.Statistics.load(tmp_path / "dataset_statistics.json")
    np.testing.assert_allclose(read_back.action.unnormalize(action), commands, atol=2e-5)
