"""`Pipeline(transforms=)` and users' own augmentations."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import rlds_bridge as rb
from support.toy_data import assert_same, first_batch, head, write

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return write(tmp_path_factory.mktemp("data"))


def tokenize(sample, rng):
    text = sample["task"].pop("language_instruction")
    return {**sample, "tokens": np.frombuffer(text.encode(), np.uint8), "words": text.upper(), "count": len(text)}


def jitter(sample, rng):
    sample["action"] += rng.normal(size=sample["action"].shape).astype(np.float32)
    return {**sample, "draw": rng.random(), "tensor": torch.ones(2)}


def speckle(images, rng):
    images[:, 0, 0] = rng.integers(1, 256, 3)
    return images


def pipeline(path, **options):
    camera = rb.Camera("primary", augment=[rb.RandomBrightness(), speckle, rb.RandomFlipLeftRight()])
    return rb.Pipeline(path, cameras=camera, window=2, goal=rb.Goal(), transforms=[tokenize, jitter], **options)


def test_transforms_run_in_order_on_every_sample(toy):
    plain = head(rb.NumpyDataset(rb.Pipeline(toy, window=2, goal=rb.Goal())), 30)
    changed = head(rb.NumpyDataset(pipeline(toy)), 30)
    for before, after in zip(plain, changed, strict=True):
        text = before["task"]["language_instruction"]
        assert (after["tokens"].tobytes(), after["words"]) == (text.encode(), text.upper())
        assert "language_instruction" not in after["task"] and (after["action"] != before["action"]).all()
    assert len({sample["draw"] for sample in changed}) == 30
    assert "tokens" in next(iter(rb.NumpyDataset(pipeline(toy), train=False)))


@pytest.mark.parametrize(("workers", "context"), [(0, None), (2, "fork"), (1, "spawn")])
def test_batches_equal_collated_samples_however_they_are_made(toy, workers, context):
    expected = head(DataLoader(rb.TorchRLDSDataset(pipeline(toy), threads=0), 4), 6)
    dataset = rb.TorchRLDSDataset(pipeline(toy), batch_size=4)
    assert_same(head(DataLoader(dataset, None, num_workers=workers, multiprocessing_context=context), 6), expected)


def test_draws_follow_the_seed_and_the_samples_number_alone(toy):
    whole = head(rb.TorchRLDSDataset(pipeline(toy)), 30)
    resumed = rb.TorchRLDSDataset(pipeline(toy), rank=1, world_size=3)
    resumed.load_state_dict(rb.TorchRLDSDataset(pipeline(toy)).state_dict(consumed=11))
    assert_same(head(resumed, 6), whole[12::3])
    other_seed = head(rb.TorchRLDSDataset(pipeline(toy, seed=1)), 30)
    assert not {sample["draw"] for sample in whole} & {sample["draw"] for sample in other_seed}


@pytest.mark.parametrize("at", [0, 1, 2])
def test_an_augmentation_runs_in_its_place_among_the_built_in_ones(tmp_path, at):
    picture = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    steps = {"action": np.arange(5.0), "observation": {"image": [picture] * 5}}
    folder = rb.write_rlds(tmp_path, [rb.Episode(steps)], name="toy")
    seen = []

    def look(images, rng):
        seen.append(images.copy())
        return images

    def images(augment):
        described = rb.Pipeline(folder, cameras=rb.Camera("primary", augment=augment), window=2, goal=rb.Goal())
        batch = first_batch(described, 12, threads=0)
        return np.concatenate([batch["observation/image_primary"], batch["task/image_primary"][:, None]], axis=1)

    built_in = [rb.RandomRot90(), rb.RandomFlipUpDown()]
    np.testing.assert_array_equal(images([*built_in[:at], look, *built_in[at:]]), images(built_in))
    np.testing.assert_array_equal(seen, images(built_in[:at]), strict=True)


def test_padding_stays_black_and_validation_is_not_augmented(toy):
    cameras = [rb.Camera(view, augment=lambda images, rng: images * 0 + 7) for view in ("primary", "wrist")]
    goal = rb.Goal(keep_image_probability=0.5)
    described = rb.Pipeline(toy, cameras=cameras, goal=goal, image_dropout=rb.ImageDropout(0.5))
    batch = first_batch(described)
    for part in ("observation", "task"):
        mask = batch[f"{part}/pad_mask_dict/image_wrist"]
        assert 0 < mask.mean() < 1 and (batch[f"{part}/image_wrist"] == 7 * mask[..., None, None, None]).all()
    assert (first_batch(described, train=False)["task/image_wrist"][..., 2] == 200).all()


def ragged(sample, rng):
    return {**sample, "tokens": np.zeros(rng.integers(1, 9))}


def test_single_samples_may_differ_in_shape(toy):
    assert len({len(s["tokens"]) for s in head(rb.TorchRLDSDataset(rb.Pipeline(toy, transforms=ragged)), 20)}) > 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"transforms": [lambda sample, rng: None]}, "must return the sample, a dict; found None"),
        (lambda: {"transforms": [lambda sample: sample]}, r"is called as f\(sample, rng\)"),
        (lambda: {"transforms": ["tokenize"]}, r"list of functions f\(sample, rng\)"),
        (lambda: {"transforms": [rb.RandomHue()]}, r"Put it in Camera\(augment=\)"),
        (lambda: {"transforms": [ragged]}, "'/tokens' has the shapes.*leave batch_size out"),
        (lambda: {"transforms": [lambda s, rng: {**s, str(rng.random()): 1}]}, "one has .* and another"),
        (lambda: {"cameras": rb.Camera("primary", augment=[rb.RandomHue])}, r"Pass RandomHue\(\)"),
        (lambda: {"cameras": rb.Camera("primary", augment=[lambda x: x])}, r"is called as f\(images, rng\)"),
        (lambda: {"cameras": rb.Camera("primary", augment=lambda x, rng: x / 2)}, r"uint8.*found float64"),
        (lambda: {"cameras": rb.Camera("primary", augment=lambda x, rng: x[:, 1:])}, r"\(1, 8, 8, 3\); found"),
    ],
)
def test_mistakes(toy, options, message):
    with pytest.raises(rb.ConfigError, match=message):
        first_batch(rb.Pipeline(toy, **options()))
